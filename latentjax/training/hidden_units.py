"""The over-complete first layer of a closed-form stack: weights on the ramps of the scores, drawn and not trained."""

from typing import NamedTuple

import numpy as np

from latentjax.models.autoencoders import BinEncoding

BINS, UNITS = 8, 128
# Bins are narrower towards the ends, where the limits of what is normal lie.
LEVELS = (1 - np.cos(np.linspace(0, np.pi, BINS + 1))) / 2
# A landmark is the mean of this many neighbouring subjects, and there is at most one for every three, so that
# nobody's scores can be solved for.
NEIGHBOURS = 5


class Units(NamedTuple):
    """`tanh(ramps @ kernel + bias)`, with each row's ramps in one line."""

    kernel: np.ndarray
    bias: np.ndarray


def view_of(name: str, ramps: np.ndarray, encoding: BinEncoding) -> np.ndarray:
    """`[scores, BINS + 1, width]`: from each score's ramps to a view of variance 1, and from its flag to itself.

    `plain` is a z-score, `robust` one whose tails are drawn in, and `ramps` leaves them apart, for any curve.
    """
    start, slope, _, scale = encoding
    view = np.tile(np.eye(BINS + 1, dtype=np.float32), (len(start), 1, 1))
    if name != "ramps":
        last = np.divide(1, slope[:, -1:], out=np.zeros((len(start), 1)), where=slope[:, -1:] > 0)
        edges = np.hstack([start, start[:, -1:] + last]) - start[:, BINS // 2, None]
        middle, whole = edges[:, -3] - edges[:, 2], edges[:, -1] - edges[:, 0]
        edges /= np.where(middle > 0, middle, whole + 1e-30)[:, None]
        view = view[..., -2:].copy()
        view[:, :-1, 0] = np.diff(
            np.arcsinh(edges) if name == "robust" else edges / (abs(edges).max(axis=1)[:, None] + 1e-30)
        )
    spread = np.sqrt(((ramps.swapaxes(0, 1) @ view[..., :-1]) ** 2).mean(axis=1).sum(axis=1))
    view[..., :-1] /= np.where(spread > 0, spread, np.inf)[:, None, None]
    view[..., -1] /= np.where(scale[:, -1:] > 0, scale[:, -1:], np.inf)
    return view


def random_units(
    rng: np.random.Generator, ramps: np.ndarray, view: np.ndarray, shares: np.ndarray, sharpness: float
) -> Units:
    """Each is a soft split on three scores, drawn by their `shares`, and lies near where some subject does."""
    kernel, units = np.zeros((UNITS, *view.shape[:2]), np.float32), np.arange(UNITS)
    for scores in rng.choice(len(shares), (3, UNITS), p=shares):
        kernel[units, scores] += (view[scores] @ rng.normal(0, sharpness / 3**0.5, (UNITS, view.shape[2], 1)))[..., 0]
    through = np.einsum("usb,usb->u", ramps[rng.integers(len(ramps), size=UNITS)], kernel)
    # The jitter keeps a bias from giving that subject's scores away.
    return Units(kernel.reshape(UNITS, -1).T, (rng.normal(0, 0.3, UNITS) - through).astype(np.float32))


def landmark_units(
    rng: np.random.Generator, ramps: np.ndarray, encoding: BinEncoding, shares: np.ndarray, sharpness: float
) -> Units:
    """Each levels off with the distance in ranks from a group of neighbours, as a Laplace kernel does.

    That distance is linear in the ramps: it counts those that are high in the one and low in the other. `ramps`
    must have one row for each subject.
    """
    flat, shares = ramps.reshape(len(ramps), -1), np.repeat(shares, BINS + 1).astype(np.float32)
    firsts = flat[rng.permutation(len(flat))[: min(UNITS, len(flat) // 3) if len(flat) > 2 * NEIGHBOURS else 0]]
    apart = flat**2 @ shares - 2 * (firsts * shares) @ flat.T
    landmarks = flat[np.argsort(apart, axis=1, kind="stable")[:, :NEIGHBOURS]].mean(axis=1)
    low, high = (((end - encoding.centre) * encoding.scale).ravel() for end in (0, 1))
    # The ramps are centred, so this is over the mean distance between two subjects.
    rates = sharpness * shares / ((-2 * low * high) @ shares + 1e-30)
    return Units((rates * (high + low - 2 * landmarks)).T, (landmarks * (high + low) - 2 * low * high) @ rates)
