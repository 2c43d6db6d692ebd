"""What a student takes over from its teacher: the prototypes and, where that is safe, the network itself."""

import dataclasses

import numpy as np

from latentjax.data.splits import Labels
from latentjax.diagnosis.history import labelled_subjects
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.prototypes import Prototypes
from latentjax.features.examples import case_weights
from latentjax.inputs.preprocessor import Preprocessor
from latentjax.models.bridge import Narrowed, WithTeacher
from latentjax.models.layers import SCORES, Input
from latentjax.models.network import Network, join_networks
from latentjax.training.inference import run_on_batch
from latentjax.training.learner import NestedNetworks, Trained, held_out, out_of_fold
from latentjax.transforms.calibration import fit_slopes


def narrow_network(teacher: Model, preprocessor: Preprocessor) -> Network:
    """The teacher's network on the inputs of `preprocessor`, with stand-ins for the others."""
    exemplars, shares = teacher.prototypes.exemplars, [card.share for card in teacher.prototypes.cards]
    stand_ins = {
        kind.name: kind.stand_in(exemplars[kind.name], shares)._asdict() for kind in teacher.preprocessor.kinds
    }
    columns = {"columns": _kept_scores(teacher, preprocessor)} if preprocessor.columns else {}
    return join_networks(Narrowed, {"whole": teacher.network}, stand_ins=stand_ins, **columns)


def inherit_network(teacher: Model, nested: NestedNetworks, labels: Labels) -> NestedNetworks:
    """Joins each network to the teacher's, which must never have seen these subjects.

    Each is trusted in proportion to the subjects that it learnt from, as far as the inner folds agree.
    """
    final = nested[0]
    narrowed = narrow_network(teacher, final.preprocessor)
    cases = labels.labelled(final.training_set.cases)
    logits = np.zeros((len(labels.codes), len(labels.classes)))
    logits[cases] = dataclasses.replace(final, network=narrowed).pooled(cases)

    def offset(trained: Trained) -> np.ndarray:
        some = labels.labelled(trained.training_set.cases)
        weights = case_weights(labels.subjects[some]) / labels.subject_counts(some)[labels.codes[some]]
        return np.average(logits[some], axis=0, weights=weights)

    counts = np.array([labels.subject_counts(cases).sum(), labelled_subjects(teacher.history)])
    trust = counts / counts.sum()
    if len(nested) > 1:
        theirs = np.concatenate([logits[inner.training_set.held_out] - offset(inner) for inner in nested[1:]])
        evidence = np.stack([out_of_fold(nested), theirs])
        trust /= (evidence - evidence.mean(axis=2, keepdims=True)).std(axis=(1, 2)) + 1e-3
        trust *= fit_slopes(trust[:, None, None] * evidence, *held_out(nested, labels))[0]

    def join(trained: Trained) -> Trained:
        factors = {"trust": (trust / trust.sum()).astype("f4"), "offset": offset(trained).astype("f4")}
        network = join_networks(WithTeacher, {"own": trained.network, "teacher": narrowed}, **factors)
        return dataclasses.replace(trained, network=network)

    return [join(trained) for trained in nested]


def inherit_prototypes(teacher: Model, student: Trained) -> Prototypes:
    """The teacher's prototypes, with the exemplars as the student sees them."""
    preprocessor, prototypes = student.preprocessor, teacher.prototypes
    exemplars = {name: prototypes.exemplars[name] for name in student.examples.features}
    if preprocessor.columns:
        values, present = exemplars[SCORES]
        exemplars[SCORES] = Input(values[..., _kept_scores(teacher, preprocessor)], present)
    if preprocessor.backbone and not _shares_features(teacher, preprocessor):
        for kind in preprocessor.scans:
            features, present = (
                [kind.encode_shown(image) for image in prototypes.images[kind.name]],
                exemplars[kind.name].present,
            )
            exemplars[kind.name] = Input(np.stack(features) * present[:, None, None], present)
    return dataclasses.replace(prototypes, exemplars=exemplars, latents=run_on_batch(student.network, exemplars).latent)


def _shares_features(teacher: Model, preprocessor: Preprocessor) -> bool:
    """False where the teacher or the student fine-tuned its backbone."""
    ours, theirs = preprocessor.backbone, teacher.preprocessor.backbone
    return ours is None or (theirs is not None and ours.identity == theirs.identity)


def _kept_scores(teacher: Model, preprocessor: Preprocessor) -> np.ndarray:
    return np.flatnonzero(np.isin(teacher.preprocessor.score_names, preprocessor.score_names)).astype(np.int32)
