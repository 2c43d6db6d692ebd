"""Adding a solved network to those that a model has."""

from typing import Any, NamedTuple

import numpy as np

from latentjax.diagnosis.model import Model
from latentjax.diagnosis.rehearsal import Solved
from latentjax.models.network import Network
from latentjax.models.updated import Updated
from latentjax.transforms.calibration import Calibration

# An earlier update's network is dropped below this share of the answer, so that a model does not grow without end.
LEAST_SHARE = 0.05


class Part(NamedTuple):
    """`move` holds the two layers by which it moves the latent, if it does."""

    network: Network
    trust: float
    share: float
    move: dict[str, Any]


def mix(model: Model, solved: Solved, share: float) -> tuple[Network, Calibration]:
    """A mean of the calibrated logits of both, in which `solved` has `share`. The latent is the model's."""
    first, *later = (part._replace(share=(1 - share) * part.share) for part in parts_of(model.network))
    kept = [first, *(part for part in later if part.move or part.share >= LEAST_SHARE)]
    factor = model.calibration.slope * (1 - share) ** 2 / max(sum(part.share for part in kept), 1e-30)
    parts = [part._replace(trust=factor * part.trust) for part in kept]
    bias = (1 - share) * np.array(model.calibration.bias) + share * np.array(solved.calibration.bias)
    added = Part(solved.network, share * solved.calibration.slope, share, {})
    return network_of([*parts, added]), Calibration(1.0, tuple(bias.tolist()))


def parts_of(network: Network) -> list[Part]:
    if not isinstance(network.module, Updated):
        return [Part(network, 1.0, 1.0, {})]
    params, constants = network.params, network.constants
    return [
        Part(
            Network(module, params[f"parts_{at}"], constants.get(f"parts_{at}", {})),
            constants["trust"][at],
            constants["shares"][at],
            {layer: params[f"{layer}_{at}"] for layer in ("units", "move") if network.module.moves[at]},
        )
        for at, module in enumerate(network.module.parts)
    ]


def network_of(parts: list[Part]) -> Network:
    params: dict[str, Any] = {}
    constants = {}
    for at, part in enumerate(parts):
        params |= {f"parts_{at}": part.network.params} | {f"{layer}_{at}": one for layer, one in part.move.items()}
        constants[f"parts_{at}"] = part.network.constants
    trust, shares = np.array([part[1:3] for part in parts], np.float32).T
    moves = tuple(len(part.move["units"]["bias"]) if part.move else 0 for part in parts)
    module = Updated(tuple(part.network.module for part in parts), moves)
    return Network(module, params, constants | {"trust": trust, "shares": shares / shares.sum()})
