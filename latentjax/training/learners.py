"""The built-in learners: heads on images or on voxels, fine-tuning, ensembles on scores, and their fusion."""

import dataclasses
import functools
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing

import numpy as np
from threadpoolctl import threadpool_limits

from latentjax.data.splits import Labels, stratified_folds
from latentjax.features.backbones import Pretrained
from latentjax.features.image_stream import ImageStream
from latentjax.models.batches import SCORES
from latentjax.models.fusion import fused
from latentjax.models.network import Network
from latentjax.runtime import machine
from latentjax.training.checkpoints import Track
from latentjax.training.closed_form import solve_ensemble
from latentjax.training.ensembles import train_ensembles
from latentjax.training.fine_tuning import fine_tune
from latentjax.training.heads import train_scan_head
from latentjax.training.learner import Learner, NestedNetworks, NestedSets, Trained, TrainingSet, held_out, out_of_fold
from latentjax.training.linear import fit_linear_head
from latentjax.training.sharing import shared_out
from latentjax.training.study import Study
from latentjax.transforms.calibration import fit_slopes, log_softmax

# A smaller ensemble is the best of many by the same held-out subjects, so it must win by this many standard errors.
CLEAR_GAIN = 4


def learn(
    study: Study, training_sets: Sequence[np.ndarray], seed: tuple[int, ...], numbers: Sequence[int] | None = None
) -> Generator[NestedNetworks, None, None]:
    """The networks of each set of cases. None of them sees a case outside its set. `numbers` are the sets' folds."""
    sets = []
    for number, cases in zip(numbers or range(len(training_sets)), training_sets, strict=True):
        folds = min(study.settings.inner_folds, study.labels.subject_counts(cases).min())
        splits = [(cases, cases[:0]), *(stratified_folds(study.labels, cases, folds, (*seed, number)) if folds else [])]
        sets.append([TrainingSet(train, test, (*seed, number, at)) for at, (train, test) in enumerate(splits)])
    every = (study.learner or _built_in(study)).fit_all(study, sets)
    # Networks are trained side by side, so the threads of NumPy's products would only wait for each other.
    with threadpool_limits(None if study.learner else 1, "blas"):
        yield from every


def _built_in(study: Study) -> Learner:
    preprocessor, scans = study.preprocessor, FineTuningLearner() if study.settings.fine_tune else HeadLearner()
    parts: list[Learner] = [scans] if preprocessor.modalities else []
    parts += [LinearLearner(kind.name) for kind in preprocessor.measures]
    parts += (
        [EnsembleLearner() if study.settings.solver == "gradient" else ClosedFormLearner()]
        if preprocessor.columns
        else []
    )
    return FusionLearner(tuple(parts)) if len(parts) > 1 else parts[0]


class SharedLearner(Learner):
    """Its networks have one shape and each fits one device, so hosts and devices share them out."""

    def fit_tracked(self, study: Study, training_set: TrainingSet, track: Track) -> Network:
        raise NotImplementedError

    def fit(self, study: Study, training_set: TrainingSet) -> Network:
        return self.fit_tracked(study, training_set, self.track(study, training_set))

    def track(self, study: Study, training_set: TrainingSet) -> Track:
        return Track()

    def fit_all(self, study: Study, sets: Sequence[NestedSets]) -> Iterator[NestedNetworks]:
        every = [one for nested in sets for one in nested]
        networks = shared_out(
            functools.partial(self.fit_tracked, study), every, [self.track(study, one) for one in every]
        )
        for nested in sets:
            yield [Trained(one, next(networks), study.preprocessor, study.examples) for one in nested]


@dataclasses.dataclass(frozen=True)
class LinearLearner(SharedLearner):
    """On the input `name`, which has one item for each case."""

    name: str

    def fit_tracked(self, study: Study, training_set: TrainingSet, track: Track) -> Network:
        return fit_linear_head(self.name, study.examples, study.labels, training_set.cases)


class HeadLearner(SharedLearner):
    def track(self, study: Study, training_set: TrainingSet) -> Track:
        return study.run.track(training_set.name, "head", training_set.cases)

    def fit_tracked(self, study: Study, training_set: TrainingSet, track: Track) -> Network:
        cases, _, seed = training_set
        return train_scan_head(study.examples, study.labels, cases, study.settings, seed, track)


class FineTuningLearner(HeadLearner):
    """Each network tunes a backbone of its own, which is frozen again and gets a new head.

    The head that was tuned with it is scaled for the old features, and has got used to augmented images.
    """

    def fit_all(self, study: Study, sets: Sequence[NestedSets]) -> Iterator[NestedNetworks]:
        with (
            closing(ImageStream(study.examples.sources, study.preprocessor.triplets)) as stream,
            machine.progress("Fine-tuning", sum(map(len, sets)), "network") as bar,
        ):
            for nested in sets:
                yield [self.tune(study, one, stream) for one in nested]
                bar.update(len(nested))

    def tune(self, study: Study, training_set: TrainingSet, stream: ImageStream) -> Trained:
        (cases, _, seed), labels, settings, backbone = (
            training_set,
            study.labels,
            study.settings,
            study.preprocessor.backbone,
        )
        assert isinstance(backbone, Pretrained)
        head, track = self.fit(study, training_set), study.run.track(training_set.name, "tuned", cases)
        backbone = fine_tune(head, backbone, study.examples, stream, labels, cases, settings, seed, track)
        preprocessor = dataclasses.replace(study.preprocessor, backbone=backbone)
        examples = preprocessor(study.cohort)
        return Trained(training_set, train_scan_head(examples, labels, cases, settings, seed), preprocessor, examples)


class ClosedFormLearner(SharedLearner):
    """Its members' shares are fixed, so the inner folds choose nothing, and calibrate without bias."""

    def fit_tracked(self, study: Study, training_set: TrainingSet, track: Track) -> Network:
        return solve_ensemble(study.examples.features[SCORES], study.labels, training_set.cases, training_set.seed)


class EnsembleLearner(Learner):
    """Trains the whole grid of autoencoders, and lets the inner folds choose among them."""

    def fit_all(self, study: Study, sets: Sequence[NestedSets]) -> Iterator[NestedNetworks]:
        networks = iter(train_ensembles(study, [one for nested in sets for one in nested]))
        for own in sets:
            nested = [Trained(one, next(networks), study.preprocessor, study.examples) for one in own]
            if len(nested) > 1:
                members = out_of_fold(nested, "member_logits")
                weights, best = choose_members(members, *held_out(nested, study.labels), study.settings.least_members)
                nested = [trained.with_constants(weights=weights, best=best) for trained in nested]
            yield nested


def choose_members(
    logits: np.ndarray, codes: np.ndarray, weights: np.ndarray, least: int
) -> tuple[np.ndarray, np.ndarray]:
    """The ensemble's make-up and its best member, from out-of-fold `logits` `[cases, members, classes]`.

    Members are ranked by their Brier score on balanced classes, and the best-scoring run of leaders is kept.
    A small cohort ranks them mostly by luck, so a run shorter than `least` must be clearly better.
    """
    weights = weights / np.bincount(codes, weights)[codes]
    errors = np.exp(log_softmax(logits)) - np.eye(logits.shape[-1])[codes][:, None]
    ranking = np.argsort(np.einsum("c,cmk->m", weights, errors**2), kind="stable")
    sizes = np.arange(1, len(ranking) + 1)
    losses = ((np.cumsum(errors[:, ranking], axis=1) / sizes[:, None]) ** 2).sum(axis=-1)
    together = weights @ losses
    size = sizes[np.where(sizes >= min(least, len(sizes)), together, np.inf).argmin()]
    gains = weights * (losses[:, size - 1] - losses[:, together.argmin()])
    if gains.sum() > CLEAR_GAIN * gains.std() * np.sqrt(len(gains)):
        size = sizes[together.argmin()]
    chosen = np.isin(np.arange(len(ranking)), ranking[:size])
    return (chosen / size).astype(np.float32), np.array(ranking[0], np.int32)


@dataclasses.dataclass(frozen=True)
class FusionLearner(Learner):
    """Each part is trusted as far as it earned out of fold, and its latent counts as much as its evidence."""

    parts: tuple[Learner, ...]

    def fit_all(self, study: Study, sets: Sequence[NestedSets]) -> Iterator[NestedNetworks]:
        for parts in zip(*(part.fit_all(study, sets) for part in self.parts), strict=True):
            yield fuse(parts, study.labels)


def fuse(nested_parts: Sequence[NestedNetworks], labels: Labels) -> NestedNetworks:
    trust = np.ones(len(nested_parts))
    if len(nested_parts[0]) > 1:
        trust, _ = fit_slopes(
            np.stack([out_of_fold(part) for part in nested_parts]), *held_out(nested_parts[0], labels)
        )
    nested = []
    for parts in zip(*nested_parts, strict=True):
        scale = []
        for part in parts:
            logits, latent = part.outputs(part.training_set.cases)
            evidence = logits - logits.mean(axis=1, keepdims=True)
            scale.append(np.sqrt(evidence.var(axis=0).sum() / (latent.var(axis=0).sum() + 1e-12)))
        network = fused([part.network for part in parts], trust, trust * scale)
        nested.append(dataclasses.replace(parts[0], network=network))
    return nested
