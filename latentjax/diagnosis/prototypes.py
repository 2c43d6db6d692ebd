"""Prototypes (Kollia et al. 2019, III.A): centroids of the training latents, each with a real exemplar."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import jax
import numpy as np

from latentjax.config.training import Settings
from latentjax.data.splits import Labels
from latentjax.features.examples import Examples
from latentjax.models.batches import SCORES, Input
from latentjax.transforms.kmeans import kmeans


@dataclass(frozen=True)
class Annotation:
    """What a clinician wrote on a prototype's card."""

    name: str = ""
    stage: str = ""
    note: str = ""

    def __str__(self) -> str:
        return " | ".join(part for part in (self.name, self.stage, self.note) if part)


@dataclass(frozen=True)
class Trait:
    """One way in which a prototype's subjects differ from all others, or from the others `within_class`.

    Attributes:
        kind: A `mean`, the `share` that has something, or an `overall` distance between images, which has no sign.
        effect: The difference between `group` and `others`, in standard deviations of the training subjects.
    """

    input: str
    kind: Literal["mean", "share", "overall"]
    effect: float
    group: float | None
    others: float | None
    within_class: bool


@dataclass(frozen=True)
class Prototype:
    """One prototype's card. Users see prototypes numbered from 1.

    Attributes:
        share: The part of the training data that is nearest to it, with every subject weighing the same.
        purity: The part of that share which has its label.
        subjects: How many training subjects it is the prototype of.
        stability: How well networks trained with other seeds, on part of the subjects, find the same group of
            subjects: the mean of the best Jaccard overlap. None without an inner loop.
        profile: For each score of the exemplar, its value and its z-score among the training subjects.
        added: Whether an update made it, for a group of new subjects.
        traits: What set its group apart when it was made. None before format 5.
        sides: For each picture of the exemplar that is not aligned, its `Series.sides`.
    """

    label: str
    share: float
    purity: float
    subjects: int
    stability: float | None = None
    profile: dict[str, tuple[float | None, float | None]] = field(default_factory=dict)
    annotation: Annotation = Annotation()
    added: bool = False
    traits: tuple[Trait, ...] | None = None
    sides: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Prototypes:
    """The prototypes of a model. Every array has an entry for each, in the order of `cards`.

    Attributes:
        radius: The usual distance of a training subject from their prototype.
        exemplars: The exemplars as a batch for the network.
        latents: The exemplars' latents when the prototypes were made. Drift is measured from these.
        images: For each modality, uint8: each exemplar's aligned brain, or else one input of the backbone. Black
            where it lacks the modality.
    """

    cards: tuple[Prototype, ...]
    centroids: np.ndarray
    radius: float
    exemplars: Mapping[str, Input]
    latents: np.ndarray
    images: Mapping[str, np.ndarray]

    @property
    def identity(self) -> str:
        """The same for every model that inherits these prototypes, so that annotations can follow them."""
        return _digest(self.centroids)

    @property
    def smallest_gap(self) -> float:
        """The distance between the two nearest centroids. For a lone prototype, its radius."""
        gaps = distances(self.centroids, self.centroids)
        return float(gaps[gaps > 0].min()) if gaps.any() else self.radius

    @property
    def identities(self) -> list[str]:
        """The `identity` of the first one, the first two and so on, as an update adds prototypes at the end."""
        return [_digest(self.centroids[: count + 1]) for count in range(len(self.cards))]


def _digest(centroids: np.ndarray) -> str:
    return hashlib.sha256(centroids.astype("<f4").tobytes()).hexdigest()[:16]


class Clusters(NamedTuple):
    """Centroids, and the class of each."""

    centroids: np.ndarray
    codes: np.ndarray


def distances(latents: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """`[examples, centroids]`. Each is computed alone, so it does not depend on the other examples."""
    return np.stack([np.linalg.norm(latents - centroid, axis=1) for centroid in centroids], axis=1)


def cluster(
    latents: np.ndarray,
    examples: Examples,
    labels: Labels,
    cases: np.ndarray,
    settings: Settings,
    seed: tuple[int, ...],
) -> Clusters:
    """k-means++ on the latents of the labelled `cases`: within each class, or pooled as in the paper.

    Clusters come in the order of their classes, and within a class from the largest. An empty one is dropped.
    """
    codes = labels.codes[examples.case[examples.rows(cases)]]
    weights = examples.weights(cases, labels.subjects)
    key = jax.random.key(np.random.default_rng(seed).integers(2**31))
    if settings.clustering == "pooled":
        groups = [(np.ones(len(codes), bool), min(settings.prototypes, len(codes)))]
    else:
        shares = share_out(settings.prototypes, labels.subject_counts(cases))
        groups = [(codes == code, int(share)) for code, share in enumerate(shares)]
    found = []
    for members, k in groups:
        # Rows of weight zero bring nearby sizes to one shape, which is compiled once.
        padding = (0, max(256, 1 << int(members.sum() - 1).bit_length()) - members.sum())
        padded = np.pad(latents[members], (padding, (0, 0)))
        result = kmeans(key, padded, k, weights=np.pad(weights[members], padding).astype(np.float32), hasty=True)
        mass = np.zeros((k, len(labels.classes)))
        np.add.at(mass, (np.asarray(result.labels)[: members.sum()], codes[members]), weights[members])
        centroids = np.asarray(result.centroids)
        found += [(held.argmax(), -held.sum(), centroids[at]) for at, held in enumerate(mass) if held.any()]
    found.sort(key=lambda one: one[:2])
    return Clusters(np.stack([one[2] for one in found]), np.array([one[0] for one in found]))


def share_out(prototypes: int, subject_counts: np.ndarray) -> np.ndarray:
    """One prototype for each class, then each further one to the class with most subjects for each it has."""
    shares = np.ones(len(subject_counts), int)
    while shares.sum() < min(prototypes, subject_counts.sum()):
        # From the last class on a tie, which for labels such as 0 and 1 is the disease.
        shares[-1 - np.argmax((subject_counts / shares)[::-1])] += 1
    return shares


def describe(
    clusters: Clusters,
    latents: np.ndarray,
    examples: Examples,
    labels: Labels,
    cases: np.ndarray,
    other_groupings: list[np.ndarray],
    balanced: bool = False,
) -> tuple[list[Prototype], np.ndarray]:
    """A card for each cluster, and where its exemplar is among `examples.rows(cases)`.

    `other_groupings` each give the cases' prototypes under another network. If the classes are `balanced`, no
    prototype bears a class of which it holds a smaller share than the cohort does.
    """
    codes = labels.codes[examples.case[examples.rows(cases)]]
    weights = examples.weights(cases, labels.subjects)
    apart = distances(latents, clusters.centroids)
    nearest, grouping = apart.argmin(axis=1), examples.pool(apart, cases).argmin(axis=1)
    cards, exemplars, lacking = [], [], lacking_shares(examples, examples.rows(cases))
    for at, code in enumerate(clusters.codes):
        held, members = weights * (nearest == at), grouping == at
        lift = np.bincount(codes, held) / np.bincount(codes, weights) * weights.sum() / max(held.sum(), 1e-12)
        code = lift.argmax() if balanced and held.any() and lift[code] < 1 else code
        overlaps = [max(_jaccard(members, other == one) for one in set(other)) for other in other_groupings]
        cards.append(
            Prototype(
                label=labels.classes[code],
                share=float(held.sum() / weights.sum()),
                purity=float(held[codes == code].sum() / max(held.sum(), 1e-12)),
                subjects=len(set(labels.subjects[cases[members]])),
                stability=float(np.mean(overlaps)) if overlaps else None,
            )
        )
        exemplars.append(choose_exemplar(apart[:, at], nearest == at, codes == code, lacking))
    return cards, np.array(exemplars)


def choose_exemplar(apart: np.ndarray, belongs: np.ndarray, has_label: np.ndarray, lacking: np.ndarray) -> int:
    """The nearest example that has the label, belongs if any does, and is among the quarter that lack least."""
    eligible = has_label & belongs if (has_label & belongs).any() else has_label
    return int(np.lexsort((apart, lacking > np.quantile(lacking[eligible], 0.25, method="lower"), ~eligible))[0])


def lacking_shares(examples: Examples, rows: np.ndarray) -> np.ndarray:
    """For each of `rows`, how many inputs it lacks. Scores count by the share of them that is missing."""
    lacking = np.sum([index[rows, 0] < 0 for index in examples.index.values()], axis=0, dtype=float)
    if SCORES in examples.index:
        lacking += np.isnan(examples.features[SCORES][examples.index[SCORES][rows, 0]]).mean(axis=1)
    return lacking


def _jaccard(one: np.ndarray, other: np.ndarray) -> float:
    return float((one & other).sum() / (one | other).sum())
