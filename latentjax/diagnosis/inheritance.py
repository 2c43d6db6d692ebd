"""What a student takes over from its teacher: the prototypes and, where that is safe, the network itself."""

import dataclasses
from collections.abc import Collection
from typing import Any

import numpy as np

from latentjax.data.examples import Encoder, case_weights
from latentjax.data.features import Extractor
from latentjax.data.splits import Labels
from latentjax.diagnosis.calibration import fit_slopes
from latentjax.diagnosis.learning import Family, Trained, held_out, out_of_fold
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.prototypes import Prototypes
from latentjax.diagnosis.requirements import as_examples
from latentjax.models.autoencoders import SCORES
from latentjax.models.bridge import Heir, Narrowed
from latentjax.models.layers import Input
from latentjax.models.network import Network
from latentjax.training.inference import run_network


def narrow_encoder(encoder: Encoder, inputs: Collection[str]) -> Encoder:
    modalities = tuple(name for name in encoder.modalities if name in inputs)
    return dataclasses.replace(
        encoder,
        modalities=modalities,
        backbone=encoder.backbone if modalities else None,
        columns={name: categories for name, categories in encoder.columns.items() if name in inputs},
    )


def narrow_network(teacher: Model, encoder: Encoder) -> Network:
    """The teacher's network on the inputs of `encoder`.

    Other scans are absent, as in training. Other scores take the exemplars' mean, since a teacher may have
    learnt that a missing score tells of disease.
    """
    stand_ins = {}
    for name, (values, _) in teacher.prototypes.exemplars.items():
        shares = [card.share for card in teacher.prototypes.cards]
        usual = np.ma.average(np.ma.masked_invalid(values), axis=0, weights=shares, keepdims=True)
        present = np.full(1, name == SCORES, np.float32)
        stand_ins[name] = {"values": np.ma.filled(usual * present, np.nan).astype(np.float32), "present": present}
    constants: dict[str, Any] = {"whole": teacher.network.constants, "stand_ins": stand_ins}
    if encoder.columns:
        constants["columns"] = _kept_scores(teacher, encoder)
    return Network(Narrowed(teacher.network.module), {"whole": teacher.network.params}, constants)


def inherit_network(teacher: Model, family: Family, labels: Labels) -> Family:
    """Joins each network to the teacher's, which must never have seen these subjects.

    Each is trusted in proportion to the subjects that it learnt from, as far as the inner folds agree.
    """
    final = family[0]
    narrowed = narrow_network(teacher, final.encoder)
    cases = labels.labelled(final.plan.split.train)
    logits = np.zeros((len(labels.codes), len(labels.classes)))
    logits[cases] = dataclasses.replace(final, network=narrowed).pooled(cases)

    def offset(trained: Trained) -> np.ndarray:
        some = labels.labelled(trained.plan.split.train)
        weights = case_weights(labels.subjects[some]) / labels.subject_counts(some)[labels.codes[some]]
        return np.average(logits[some], axis=0, weights=weights)

    counts = np.array([labels.subject_counts(cases).sum(), _subjects_learnt(teacher)])
    trust = counts / counts.sum()
    if len(family) > 1:
        theirs = np.concatenate([logits[inner.plan.split.test] - offset(inner) for inner in family[1:]])
        evidence = np.stack([out_of_fold(family), theirs])
        trust /= (evidence - evidence.mean(axis=2, keepdims=True)).std(axis=(1, 2)) + 1e-3
        trust *= fit_slopes(trust[:, None, None] * evidence, *held_out(family, labels))[0]

    def join(trained: Trained) -> Trained:
        own = trained.network
        factors = {"trust": (trust / trust.sum()).astype("f4"), "offset": offset(trained).astype("f4")}
        network = Network(
            Heir(own.module, narrowed.module),  # type: ignore[arg-type]
            {"own": own.params, "teacher": narrowed.params},
            {"own": own.constants, "teacher": narrowed.constants, **factors},
        )
        return dataclasses.replace(trained, network=network)

    return [join(trained) for trained in family]


def inherit_prototypes(teacher: Model, student: Trained) -> Prototypes:
    """The teacher's prototypes, with the exemplars as the student sees them."""
    encoder, prototypes = student.encoder, teacher.prototypes
    exemplars = {name: prototypes.exemplars[name] for name in student.examples.banks}
    if encoder.columns:
        values, present = exemplars[SCORES]
        exemplars[SCORES] = Input(values[..., _kept_scores(teacher, encoder)], present)
    if encoder.backbone and not _shares_features(teacher, encoder):
        extractor = Extractor(encoder.backbone)
        for name in encoder.modalities:
            values, present = exemplars[name]
            # A model keeps only the middle image of a window, which therefore stands for all of it.
            features = np.stack([extractor([image]) for image in prototypes.images[name]])
            exemplars[name] = Input(np.ones_like(values) * features * present[:, None, None], present)
    examples = as_examples(exemplars)
    latents = run_network(student.network, examples, examples.case).latent
    return dataclasses.replace(prototypes, exemplars=exemplars, latents=latents)


def _shares_features(teacher: Model, encoder: Encoder) -> bool:
    """False where the teacher or the student fine-tuned its backbone."""
    ours, theirs = encoder.backbone, teacher.encoder.backbone
    return ours is None or (theirs is not None and ours.digest == theirs.digest)


def _kept_scores(teacher: Model, encoder: Encoder) -> np.ndarray:
    return np.flatnonzero(np.isin(teacher.encoder.score_names, encoder.score_names)).astype(np.int32)


def _subjects_learnt(teacher: Model) -> int:
    """How many labelled subjects the teacher's network was trained on, as far as its history says."""
    total = 0
    for record in teacher.history:
        if record["step"] == "update":
            total += record["new"]["subjects"]
        elif "subjects" in record:
            total = sum(record["subjects"].values()) + total * record.get("inherited", False)
    return total
