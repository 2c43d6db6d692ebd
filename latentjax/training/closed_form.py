"""An ensemble of stacks whose weights are drawn or solved for, with no gradient descent and nothing to compile.

Bayesian ridge regression reads the classes from a member's over-complete first layer, which makes the member a
Gaussian process. Two more members are boosted rules. A bottleneck holds its member's answer,
and the best linear autoencoder of what the answer leaves open.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from latentjax.data.splits import Labels
from latentjax.features.examples import case_weights
from latentjax.features.scaling import known_moments
from latentjax.features.score_encoding import fit_encoding
from latentjax.models.autoencoders import BinEncoding, Ensemble, encode, padded_width
from latentjax.models.network import Network
from latentjax.training.hidden_units import BINS, LEVELS, UNITS, Units, landmark_units, random_units, view_of
from latentjax.training.ridge import fit_ridge, principal_axes
from latentjax.training.rules import boost_rules
from latentjax.transforms.calibration import fit_slopes, log_prior

# Of a wider table, the most telling scores are kept. The limit is halved where there are many subjects too.
MOST_SCORES, MANY_SUBJECTS = 512, 1500
# Principal components in a bottleneck, and their variance beside that of the answer.
COMPONENTS, COMPONENT_SHARE = 4, 0.25
# Answers pass through tanh at this scale, where it is all but linear.
GENTLE = 0.5
# The usual slope from a regression's answer to a logit, for each class that there is.
USUAL_SLOPE = 1.5


class Member(NamedTuple):
    """How one member sees the scores.

    Attributes:
        view: A name for `view_of`.
        units: `random`, `landmarks` or `none`, with their `sharpness`.
        focus: The power of its class statistic by which a score's variance is weighted.
        linear: The weight of the view itself, beside the units.
    """

    view: str
    units: str
    sharpness: float
    focus: float
    linear: float


# They count equally. Weighting them by their evidence did worse, most of all on small cohorts.
MEMBERS = (
    Member("robust", "none", 0, focus=1, linear=1),
    Member("plain", "random", 2, focus=1, linear=0.6),
    Member("plain", "random", 3, focus=0.5, linear=0.6),
    Member("ramps", "landmarks", 1.5, focus=0.5, linear=0.7),
    Member("ramps", "landmarks", 1.5, focus=1, linear=1.3),
)


# The depths of the members that are rules. Rules need more people, so they count for `RULES_SHARE` in a large cohort,
# and for half of that with `RULES_HALF` subjects.
RULE_DEPTHS, RULES_SHARE, RULES_HALF = (2, 3), 0.45, 100


class _Table(NamedTuple):
    """One training set: `ramps` `[rows, scores, BINS + 1]` of everyone, and the classes of the `labelled` rows.

    `one_each` are rows of different subjects, one for each.
    """

    ramps: np.ndarray
    encoding: BinEncoding
    statistic: np.ndarray
    one_each: np.ndarray
    labelled: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


def solve_ensemble(scores: np.ndarray, labels: Labels, cases: np.ndarray, seed: tuple[int, ...]) -> Network:
    """From the rows of `scores` at `cases`. Those with no label shape the encoding, the units and the components."""
    rng, classes = np.random.default_rng(seed), len(labels.classes)
    labelled = np.flatnonzero(labels.codes[cases] >= 0)
    codes, weights = labels.codes[cases[labelled]], case_weights(labels.subjects[cases[labelled]])
    targets = np.eye(classes)[codes] - np.bincount(codes, weights, classes) / weights.sum()
    columns = _telling_columns(scores[cases[labelled]], codes, weights)
    values = scores[np.ix_(cases, columns)]
    encoding = fit_encoding(values, case_weights(labels.subjects[cases]), LEVELS)
    ramps = encode(values, encoding).reshape(len(cases), len(columns), -1)
    order = np.random.default_rng((*seed, 1)).permutation(len(cases))
    one_each = np.sort(order[np.unique(labels.subjects[cases[order]], return_index=True)[1]])
    statistic = _class_statistic(ramps[labelled], codes, weights)
    table = _Table(ramps, encoding, statistic, one_each, labelled, targets, weights)
    smooth, left_out = zip(*(_solve_member(rng, member, table) for member in MEMBERS), strict=True)

    usual = USUAL_SLOPE * classes
    (slope,), bias = fit_slopes(usual * np.mean(left_out, axis=0)[None], codes, weights)
    output = np.eye(classes + COMPONENTS, classes) * usual / GENTLE
    stacks = [
        stack | {"output": {"kernel": slope * output, "bias": bias - log_prior(codes, weights)}} for stack in smooth
    ]
    for depth in RULE_DEPTHS:
        units, kernel, bias = boost_rules(rng, ramps[labelled], encoding, codes, weights, depth)
        hidden = np.tanh(ramps.reshape(len(cases), -1) @ units.kernel + units.bias)
        centre, answer = hidden.mean(axis=0), (kernel / usual).astype(np.float32)
        readout = np.hstack([answer, _components(hidden - centre, answer)])
        stack = _encoders(np.zeros((len(units.kernel), len(readout.T))), units, readout, -centre @ readout)
        stacks.append(stack | {"output": {"kernel": output, "bias": bias + centre @ kernel}})
    share = RULES_SHARE * weights.sum() / (weights.sum() + RULES_HALF)
    counts = len(MEMBERS), len(RULE_DEPTHS)
    # Blank scores bring tables of similar width to one compiled shape.
    blank = padded_width(len(columns)) - len(columns)
    for stack in stacks:
        stack["encoder_0"]["kernel"] = np.pad(stack["encoder_0"]["kernel"], ((0, blank * (BINS + 1)), (0, 0)))
    constants = {
        "weights": np.repeat(np.divide([1 - share, share], counts), counts).astype(np.float32),
        "best": np.array(np.argmin([weights @ ((each - targets) ** 2).sum(axis=1) for each in left_out]), np.int32),
        "columns": np.pad(columns, (0, blank)).astype(np.int32),
        "encoding_0": {name: np.pad(part, ((0, blank), (0, 0))) for name, part in encoding._asdict().items()},
    }
    module = Ensemble(((classes + COMPONENTS + UNITS, classes + COMPONENTS),), len(stacks), classes)
    return Network(module, {"group_0": jax.tree.map(lambda *each: np.stack(each, dtype="f4"), *stacks)}, constants)


def _telling_columns(scores: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    most = MOST_SCORES if len(scores) <= MANY_SUBJECTS else MOST_SCORES // 2
    if scores.shape[1] <= most:
        return np.arange(scores.shape[1])
    mean, spread = known_moments(scores.astype(float), weights)
    statistic = _class_statistic(np.nan_to_num((scores - mean) / (spread + 1e-30))[..., None], codes, weights)
    return np.sort(np.argsort(-statistic, kind="stable")[:most])


def _class_statistic(values: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each score of `values` `[rows, scores, parts]`, the chi-square of the classes. It is about 1 by chance."""
    members, flat = ((codes == np.unique(codes)[:, None]) * weights).astype(np.float32), values.reshape(len(values), -1)
    (mean, spread), sizes = known_moments(flat, weights), members.sum(axis=1, keepdims=True)
    between = ((members @ flat - sizes * mean) ** 2 / sizes).sum(axis=0).reshape(values.shape[1:]).sum(axis=1)
    return between / ((spread**2).reshape(values.shape[1:]).sum(axis=1) + 1e-12) / max(len(members) - 1, 1)


def _solve_member(rng: np.random.Generator, member: Member, table: _Table) -> tuple[dict[str, Any], np.ndarray]:
    """Its two encoders, and its leave-one-out answers."""
    ramps, flat = table.ramps, table.ramps.reshape(len(table.ramps), -1)
    shares = (table.statistic.astype(float) + 0.5) ** member.focus * ramps.any(axis=(0, 2)) + 1e-12
    shares, view = shares / shares.sum(), view_of(member.view, ramps, table.encoding)
    if member.units == "random":
        units = random_units(rng, ramps, view, shares, member.sharpness)
    elif member.units == "landmarks":
        units = landmark_units(rng, ramps[table.one_each], table.encoding, shares, member.sharpness)
    else:
        units = Units(np.zeros((flat.shape[1], 0), np.float32), np.zeros(0, np.float32))
    view *= (member.linear * np.sqrt(shares))[:, None, None]
    seen = (ramps.swapaxes(0, 1) @ view).swapaxes(0, 1).reshape(len(flat), -1)
    hidden, varies = np.tanh(flat @ units.kernel + units.bias), seen.any(axis=0)
    centre = hidden.mean(axis=0)
    mixing = _mixing(hidden - centre, overlapping=member.units == "landmarks")
    features = np.hstack([seen[:, varies], (hidden - centre) @ mixing])
    answer = fit_ridge(features[table.labelled], table.targets, table.weights)

    readout = np.hstack([answer.kernel, _components(features, answer.kernel)])
    of_view, of_units = np.zeros((len(varies), len(readout.T))), mixing @ readout[varies.sum() :]
    of_view[varies] = readout[: varies.sum()]
    linear = (view @ of_view.reshape(len(view), -1, len(readout.T))).reshape(flat.shape[1], -1)
    return _encoders(linear, units, of_units, np.pad(answer.bias, (0, COMPONENTS)) - centre @ of_units), answer.left_out


def _encoders(linear: np.ndarray, units: Units, kernel: np.ndarray, bias: np.ndarray) -> dict[str, Any]:
    """Two layers that give about `GENTLE * (ramps @ linear + units @ kernel + bias)`.

    What is linear in the ramps passes through the first layer in units of its own.
    """
    width, spare = len(bias), UNITS - len(units.bias)
    first = np.pad(np.hstack([GENTLE * linear, units.kernel]), ((0, 0), (0, spare)))
    second = np.pad(np.vstack([np.eye(width), GENTLE * kernel]), ((0, spare), (0, 0)))
    return {
        "encoder_0": {"kernel": first, "bias": np.pad(units.bias, (width, spare))},
        "encoder_1": {"kernel": second, "bias": GENTLE * bias},
    }


def _mixing(hidden: np.ndarray, overlapping: bool) -> np.ndarray:
    """From centred units to features of total variance 1. Units that overlap are half whitened, after Nystrom."""
    mixing = np.eye(hidden.shape[1], dtype=np.float32)
    if overlapping and hidden.any():
        variances, axes = np.linalg.eigh((hidden.T @ hidden).astype(np.float64))
        mixing = (axes / (variances / variances[-1] + 0.01) ** 0.25).astype(np.float32)
    return mixing / np.float32(np.sqrt(((hidden @ mixing) ** 2).sum() / len(hidden)) + 1e-3)


def _components(features: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """`[features, COMPONENTS]`: the main directions that the answer leaves open, which set prototypes apart."""
    answers = principal_axes(features @ kernel)[0].astype(np.float32)
    rest = features - answers @ (answers.T @ features)
    # A few rounds of subspace iteration are exact enough, and much cheaper than finding every axis.
    axes = rest.T @ np.cos(np.outer(np.arange(len(rest)), np.arange(1, COMPONENTS + 1)), dtype=np.float32)
    for _ in range(4):
        axes = np.linalg.qr(rest.T @ (rest @ axes))[0]
    # Where nothing is left open, the axes would be those of rounding errors.
    axes *= np.linalg.norm(rest @ axes, axis=0) > 1e-3 * np.linalg.norm(features)
    axes = np.pad(axes, ((0, 0), (0, COMPONENTS - axes.shape[1])))
    return axes * np.sqrt(COMPONENT_SHARE * ((features @ kernel) ** 2).sum() / (((features @ axes) ** 2).sum() + 1e-12))
