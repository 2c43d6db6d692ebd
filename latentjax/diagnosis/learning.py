"""Training the networks of a study: for each training set, one on all of it and one for each inner fold."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from latentjax import runtime
from latentjax.data.examples import Encoder, Examples, case_weights
from latentjax.data.features import Backbone
from latentjax.data.image_stream import ImageStream
from latentjax.data.splits import Labels, Split, stratified_folds
from latentjax.diagnosis.calibration import fit_slopes, log_softmax
from latentjax.diagnosis.study import Study
from latentjax.models.autoencoders import Ensemble
from latentjax.models.fusion import Fusion
from latentjax.models.network import Network
from latentjax.training.checkpoints import Run, Track, current_run
from latentjax.training.fine_tuning import fine_tune
from latentjax.training.inference import run_network
from latentjax.training.scans import train_scan_head
from latentjax.training.sweep import train_ensembles

# In standard errors of the paired difference.
CLEAR_GAIN = 4


class Plan(NamedTuple):
    """One network to train. `split.test` is the inner fold that it leaves out, empty for the final one."""

    split: Split
    seed: tuple[int, ...]

    @property
    def name(self) -> str:
        """As in `repeat1-fold2-inner3`, from the numbers that follow the user's own in `seed`."""
        *_, repeat, fold, inner = (0, *self.seed[1:])
        return f"repeat{repeat + 1}-fold{fold + 1}-{f'inner{inner}' if inner else 'final'}"


@dataclass(frozen=True, eq=False)
class Trained:
    """A network, with the encoder that feeds it and the whole cohort's examples from that encoder."""

    plan: Plan
    network: Network
    encoder: Encoder
    examples: Examples

    def pooled(self, cases: np.ndarray, method: str = "__call__") -> np.ndarray:
        """Each case's mean logits."""
        result = run_network(self.network, self.examples, self.examples.rows(cases), method)
        return self.examples.pool(result.logits if method == "__call__" else result, cases)


# The final network of one training set, then its inner networks.
Family = list[Trained]


def learn(
    study: Study, training_sets: Sequence[np.ndarray], seed: tuple[int, ...], numbers: Sequence[int] | None = None
) -> Iterator[Family]:
    """A family for each training set. None of them sees a case outside its set. `numbers` are the sets' folds."""
    folds = zip(numbers or range(len(training_sets)), training_sets, strict=True)
    plans = [plan_family(study, cases, (*seed, at)) for at, cases in folds]
    study, run = _with_pretrained_backbone(study), current_run()
    if not study.encoder.columns:
        return _scan_families(study, plans, run)
    if not study.encoder.modalities:
        return _score_families(study, plans, run)
    pairs = zip(_scan_families(study, plans, run), _score_families(study, plans, run), strict=True)
    return (_fuse(scans, scores, study.labels) for scans, scores in pairs)


def plan_family(study: Study, cases: np.ndarray, seed: tuple[int, ...]) -> list[Plan]:
    folds = min(study.settings.inner_folds, study.labels.subject_counts(cases).min())
    inner = stratified_folds(study.labels, cases, folds, seed) if folds else []
    return [Plan(split, (*seed, at)) for at, split in enumerate([Split(cases, cases[:0]), *inner])]


def held_out(family: Family, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
    """The classes and weights of the inner folds' test cases, fold after fold."""
    cases = np.concatenate([trained.plan.split.test for trained in family])
    return labels.codes[cases], case_weights(labels.subjects[cases])


def out_of_fold(family: Family, method: str = "__call__") -> np.ndarray:
    """Pooled logits in the order of `held_out`."""
    return np.concatenate([trained.pooled(trained.plan.split.test, method) for trained in family[1:]])


def _with_pretrained_backbone(study: Study) -> Study:
    """A teacher's fine-tuned backbone may have memorised the subjects that a student's inner folds test."""
    backbone = study.encoder.backbone
    if backbone is None or backbone.tuned is None:
        return study
    backbone = Backbone.pretrained(backbone.source, backbone.stage, backbone.pooling, backbone.precision)
    encoder = dataclasses.replace(study.encoder, backbone=backbone)
    return dataclasses.replace(study, encoder=encoder, examples=encoder(study.cohort))


def _track(run: Run, study: Study, plan: Plan, part: str) -> Track:
    return run.track(f"{plan.name}-{part}", study.labels, plan.split.train)


def _scan_families(study: Study, plans: list[list[Plan]], run: Run) -> Iterator[Family]:
    every = [plan for family in plans for plan in family]
    trained = (_fine_tuned if study.settings.fine_tune else _heads)(study, every, run)
    for family in plans:
        yield [next(trained) for _ in family]


def _head(study: Study, plan: Plan, run: Run, on_steps: Callable[[int], object]) -> Trained:
    track = _track(run, study, plan, "head")
    network = train_scan_head(
        study.examples, study.labels, plan.split.train, study.settings, plan.seed, on_steps, track
    )
    return Trained(plan, network, study.encoder, study.examples)


def _heads(study: Study, plans: list[Plan], run: Run) -> Iterator[Trained]:
    with runtime.progress("Training heads", len(plans) * study.settings.steps, "step") as bar:
        train = functools.partial(_head, study, run=run, on_steps=bar.update)
        threads = runtime.concurrent_programs()
        # With several devices all programs start from one thread, and so in the same order on each device.
        yield from runtime.ahead(train, plans, threads) if threads > 1 else map(train, plans)


def _fine_tuned(study: Study, plans: list[Plan], run: Run) -> Iterator[Trained]:
    """Each network tunes a backbone of its own, which is frozen again and gets a new head.

    The head that was tuned with it is scaled for the old features, and has got used to augmented images.
    """
    settings, labels, pretrained = study.settings, study.labels, study.encoder.backbone
    assert pretrained is not None
    with (
        closing(ImageStream(study.examples.sources, study.encoder.triplets)) as stream,
        runtime.progress("Fine-tuning", len(plans) * settings.tune_steps, "step") as bar,
    ):
        for plan in plans:
            cases, track = plan.split.train, _track(run, study, plan, "tuned")
            head = _head(study, plan, run, lambda steps: None).network
            backbone = fine_tune(
                head, pretrained, study.examples, stream, labels, cases, settings, plan.seed, bar.update, track
            )
            encoder = dataclasses.replace(study.encoder, backbone=backbone)
            examples = encoder(study.cohort)
            yield Trained(plan, train_scan_head(examples, labels, cases, settings, plan.seed), encoder, examples)


def _ensembles(study: Study, plans: list[Plan], run: Run) -> list[Network]:
    """They are trained together, so they are restored only if all of them were saved."""
    tracks = [_track(run, study, plan, "scores") for plan in plans]
    if len(saved := [one for track in tracks if (one := track.restore())]) == len(plans):
        widths, members = saved[0]["widths"], int(saved[0]["members"])
        module = Ensemble(tuple(tuple(each.tolist()) for each in widths), members, len(study.labels.classes))
        return [Network(module, one["params"], one["constants"]) for one in saved]
    sets, seeds = [plan.split.train for plan in plans], [plan.seed for plan in plans]
    networks = train_ensembles(study.examples, study.labels, sets, study.settings, seeds)
    for track, network in zip(tracks, networks, strict=True):
        ensemble = network.module
        shape = {"widths": list(map(np.array, ensemble.widths)), "members": np.array(ensemble.members)}
        track.save(study.settings.sae_steps, network.variables | shape)
    return networks


def _score_families(study: Study, plans: list[list[Plan]], run: Run) -> Iterator[Family]:
    networks = iter(_ensembles(study, [plan for family in plans for plan in family], run))
    for family_plans in plans:
        family = [Trained(plan, next(networks), study.encoder, study.examples) for plan in family_plans]
        if len(family) > 1:
            members = out_of_fold(family, "member_logits")
            weights, best = choose_members(members, *held_out(family, study.labels), study.settings.least_members)
            family = [_with_constants(trained, weights=weights, best=best) for trained in family]
        yield family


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


def _with_constants(trained: Trained, **constants: np.ndarray) -> Trained:
    network = dataclasses.replace(trained.network, constants={**trained.network.constants, **constants})
    return dataclasses.replace(trained, network=network)


def _fuse(scans: Family, scores: Family, labels: Labels) -> Family:
    """Each part is trusted as far as it earned out of fold, and its latent counts as much as its evidence."""
    trust = np.ones(2)
    if len(scans) > 1:
        trust, _ = fit_slopes(np.stack([out_of_fold(scans), out_of_fold(scores)]), *held_out(scans, labels))
    fused = []
    for parts in zip(scans, scores, strict=True):
        scale = []
        for part in parts:
            logits, latent = run_network(part.network, part.examples, part.examples.rows(part.plan.split.train))
            evidence = logits - logits.mean(axis=1, keepdims=True)
            scale.append(np.sqrt(evidence.var(axis=0).sum() / (latent.var(axis=0).sum() + 1e-12)))
        of_scans, of_scores = (part.network for part in parts)
        network = Network(
            Fusion(of_scans.module, of_scores.module),  # type: ignore[arg-type]
            {"scans": of_scans.params, "scores": of_scores.params},
            {
                "scans": of_scans.constants,
                "scores": of_scores.constants,
                "trust": trust.astype(np.float32),
                "latent_scale": (trust * scale).astype(np.float32),
            },
        )
        fused.append(dataclasses.replace(parts[0], network=network))
    return fused
