"""What a student takes over from its teacher: the prototypes, the ranges and the network, each cut to its inputs."""

import copy
import dataclasses

import numpy as np

from latentjax.checks.score_profile import narrow_profile
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.prototypes import Prototypes
from latentjax.features.examples import Examples, as_examples
from latentjax.inputs.kind import TrainingRange
from latentjax.inputs.preprocessor import Preprocessor
from latentjax.models.batches import SCORES, Input
from latentjax.models.bridge import Narrowed
from latentjax.models.network import Network, join_networks
from latentjax.training.inference import run_on_batch


def narrow_network(teacher: Model, preprocessor: Preprocessor) -> Network:
    """The teacher's network on the inputs of `preprocessor`, with stand-ins for the others."""
    exemplars, shares = teacher.prototypes.exemplars, [card.share for card in teacher.prototypes.cards]
    stand_ins = {
        kind.name: kind.stand_in(exemplars[kind.name], shares)._asdict() for kind in teacher.preprocessor.kinds
    }
    columns = {"columns": _kept_scores(teacher, preprocessor)} if preprocessor.columns else {}
    # Flax shares the weights of one module that is used twice, as a user's own is if the student has it too.
    whole = dataclasses.replace(teacher.network, module=copy.deepcopy(teacher.network.module))
    return join_networks(Narrowed, {"whole": whole}, stand_ins=stand_ins, **columns)


def narrow_examples(teacher: Model, preprocessor: Preprocessor, examples: Examples) -> Examples:
    """The teacher's `examples`, with only the inputs of `preprocessor`."""
    names = [kind.name for kind in preprocessor.kinds]
    features = {name: examples.features[name] for name in names}
    if preprocessor.columns:
        features[SCORES] = features[SCORES][:, _kept_scores(teacher, preprocessor)]
    return Examples(features, {name: examples.index[name] for name in names}, examples.case)


def inherit_ranges(teacher: Model, preprocessor: Preprocessor) -> dict[str, TrainingRange]:
    ranges = {kind.name: teacher.ranges[kind.name] for kind in preprocessor.kinds}
    if preprocessor.columns:
        (centre, width, _, profile), kept = ranges[SCORES], _kept_scores(teacher, preprocessor)
        profile = profile and narrow_profile(profile, teacher.preprocessor.columns, preprocessor.columns)
        ranges[SCORES] = TrainingRange(centre[kept], width[kept], None, profile)
    return ranges


def inherit_prototypes(teacher: Model, preprocessor: Preprocessor, network: Network) -> Prototypes:
    """The teacher's prototypes, with the exemplars as the student sees them."""
    prototypes = teacher.prototypes
    narrowed = narrow_examples(teacher, preprocessor, as_examples(prototypes.exemplars))
    exemplars = narrowed.inputs(narrowed.case)
    if preprocessor.backbone and not _shares_features(teacher, preprocessor):
        for kind in preprocessor.scans:
            features, present = (
                [kind.encode_shown(image) for image in prototypes.images[kind.name]],
                exemplars[kind.name].present,
            )
            exemplars[kind.name] = Input(np.stack(features) * present[:, None, None], present)
    return dataclasses.replace(prototypes, exemplars=exemplars, latents=run_on_batch(network, exemplars).latent)


def _shares_features(teacher: Model, preprocessor: Preprocessor) -> bool:
    """False where the teacher or the student fine-tuned its backbone."""
    ours, theirs = preprocessor.backbone, teacher.preprocessor.backbone
    return ours is None or (theirs is not None and ours.identity == theirs.identity)


def _kept_scores(teacher: Model, preprocessor: Preprocessor) -> np.ndarray:
    return np.flatnonzero(np.isin(teacher.preprocessor.score_names, preprocessor.score_names)).astype(np.int32)
