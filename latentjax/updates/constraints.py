"""What an update must achieve, as inequalities that are linear in each example's scores.

An example's scores are its logits as the decision weighs them, then its nearness to each prototype. Every
requirement is that a case's mean of one score leads its mean of a rival score.
"""

import hashlib
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from latentjax.config.update import UpdateSettings
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.prototypes import distances
from latentjax.features.examples import Examples, as_examples, join_examples
from latentjax.inputs.kind import EncodedCases
from latentjax.models.batches import Output
from latentjax.training.inference import run_network
from latentjax.training.study import label_cases

NEW, OLD, EXEMPLAR = "new subject", "old subject", "the exemplar of prototype"
# The smallest gap between centroids counts as this much log odds, so that one margin serves all scores.
GAP_IN_LOG_ODDS = 10.0


class OutputScores(NamedTuple):
    """Turns a network's output into scores."""

    slope: float
    bias: np.ndarray
    centroids: np.ndarray
    gap: float

    @classmethod
    def of(cls, model: Model) -> "OutputScores":
        bias = np.add(model.calibration.bias, model.decision.offsets, dtype=np.float32)
        return cls(model.calibration.slope, bias, model.prototypes.centroids, model.prototypes.smallest_gap)

    def logits(self, output: Output) -> jax.Array:
        return self.slope * output.logits + self.bias

    def __call__(self, output: Output) -> jax.Array:
        squares = jnp.sum(((output.latent[:, None] - self.centroids) / self.gap) ** 2, axis=-1)
        # A latent can lie exactly on a centroid, where the square root has no gradient without a small constant.
        return jnp.hstack([self.logits(output), -GAP_IN_LOG_ODDS * jnp.sqrt(squares + 1e-12)])

    def position(self, output: Output) -> jax.Array:
        """The logits and the latent, scaled so that a limit on each coordinate is that limit on the distance."""
        return jnp.hstack(
            [self.logits(output), GAP_IN_LOG_ODDS * output.latent.shape[1] ** 0.5 / self.gap * output.latent]
        )


@dataclass(frozen=True, eq=False)
class Constraints:
    """The cases of an update, and the inequalities on them.

    Attributes:
        examples: The new cases, the exemplars and the old cases. Where every new example is constrained, each
            is a case of its own.
        role: For each case: `NEW`, `EXEMPLAR` or `OLD`.
        subjects: For each case, its subject, or an exemplar's number.
        codes: For each case, its class, or -1.
        targets: For each case, the diagnosis that it must get, or -1 if it is free.
        latents: For each example, its latent before the update.
        case: For each inequality, its case. Its score `winner` must lead its score `rival` by `floor`.
    """

    examples: Examples
    role: np.ndarray
    subjects: np.ndarray
    codes: np.ndarray
    targets: np.ndarray
    latents: np.ndarray
    case: np.ndarray
    winner: np.ndarray
    rival: np.ndarray
    floor: np.ndarray

    def leads(self, model: Model) -> np.ndarray:
        """How far each winner leads its rival under `model`."""
        scores, _ = _case_scores(model, self.examples)
        return scores[self.case, self.winner] - scores[self.case, self.rival]

    def name(self, case: int) -> str:
        subject = self.subjects[case]
        return f"{self.role[case]} {subject if self.role[case] == EXEMPLAR else repr(subject)}"

    def contradictions(self) -> list[tuple[int, int]]:
        """Pairs of cases, the first of them new, that have the same inputs and must get different labels."""
        first: dict[bytes, dict[int, int]] = {}
        pairs = []
        for case in np.flatnonzero(self.targets >= 0).tolist():
            digest = hashlib.sha256()
            for values, present in self.examples.inputs(self.examples.rows(np.array([case]))).values():
                digest.update(np.nan_to_num(values, nan=np.inf).tobytes() + present.tobytes())
            alike, code = first.setdefault(digest.digest(), {}), self.targets[case]
            pairs += [(other, case) for label, other in alike.items() if label != code and self.role[other] == NEW]
            alike.setdefault(code, case)
        return pairs


def gather_constraints(
    model: Model, new: EncodedCases, old: EncodedCases | None, settings: UpdateSettings
) -> Constraints:
    """New cases get their labels, and old cases keep their prototype and, unless it is wrong, diagnosis.

    Where only outputs are held, as in the paper, the exemplars get their labels too and old cases are free.
    """
    cards, classes = model.prototypes.cards, len(model.classes)
    exemplars = as_examples(model.prototypes.exemplars)
    parts = [
        _part(model, new, NEW, settings.constrain == "examples"),
        _Part(exemplars, np.full(len(cards), EXEMPLAR), np.arange(1, len(cards) + 1), model.prototype_codes),
        *([_part(model, old, OLD, False)] if old else []),
    ]
    examples = join_examples([part.examples for part in parts])
    role, subjects, codes = map(np.concatenate, zip(*(part[1:] for part in parts), strict=True))
    scores, latents = _case_scores(model, examples)

    kept = (role == OLD) & (settings.hold == "latents")
    taught = (role == NEW) | ((role == EXEMPLAR) & (settings.hold == "outputs"))
    predicted = scores[:, :classes].argmax(axis=1)
    labelled = taught | (kept & ((predicted == codes) | (codes < 0)))
    targets = np.where(taught, codes, np.where(labelled | (role == EXEMPLAR), predicted, -1))
    is_logit = np.arange(scores.shape[1]) < classes
    winners = np.where(is_logit, targets[:, None], classes + scores[:, classes:].argmax(axis=1, keepdims=True))
    wanted = np.where(is_logit, labelled[:, None], kept[:, None]) & (winners != np.arange(scores.shape[1]))
    case, rival = np.nonzero(wanted)
    winner = winners[case, rival]
    floor = np.where(taught[case], settings.margin, settings.margin / 2)
    return Constraints(examples, role, subjects, codes, targets, latents, case, winner, rival, floor)


class _Part(NamedTuple):
    examples: Examples
    role: np.ndarray
    subjects: np.ndarray
    codes: np.ndarray


def _part(model: Model, group: EncodedCases, role: str, each_example: bool) -> _Part:
    examples, cases, labels = group.examples.select(group.cases), group.cases, label_cases(group.cohort, model.classes)
    if each_example:
        cases, examples = cases[examples.case], replace(examples, case=np.arange(len(examples.case)))
    return _Part(examples, np.full(len(cases), role), labels.subjects[cases], labels.codes[cases])


def _case_scores(model: Model, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    """Each case's mean scores, and each example's latent."""
    output = run_network(model.network, examples, np.arange(len(examples.case)))
    scorer = OutputScores.of(model)
    nearness = -GAP_IN_LOG_ODDS * distances(output.latent, scorer.centroids) / scorer.gap
    scores = np.hstack([scorer.logits(output), nearness])
    return examples.pool(scores, np.arange(examples.case[-1] + 1)), output.latent
