"""The default student: it learns from cases that its teacher generates and labels, and from the clinic's own.

Up to three networks share its answer: one trained on the clinic's labels alone, one solved for all those cases, and the
teacher's, without the inputs that the clinic lacks. Here each is calibrated for balanced classes.
"""

import dataclasses

import numpy as np
import pandas as pd

from latentjax.adaptation.bridges import bridged, class_bias
from latentjax.adaptation.inheritance import inherit_prototypes, inherit_ranges, narrow_examples, narrow_network
from latentjax.adaptation.teacher import TeacherOutputs, guessed_latents
from latentjax.config.decision import check_operating_point
from latentjax.data.splits import Labels
from latentjax.diagnosis.decision import fit_decision
from latentjax.diagnosis.fitting import calibration_of, training_record
from latentjax.diagnosis.history import subjects_by_class
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.prototypes import distances
from latentjax.diagnosis.referral import FEWEST_HELD_OUT, HeldOut, Referral, fit_runner_up
from latentjax.diagnosis.rehearsal import Lesson, Solved, deal_labels, rehearse, solve
from latentjax.diagnosis.widening import widened
from latentjax.features.examples import case_weights
from latentjax.features.population import summarise
from latentjax.inputs.kind import EncodedCases
from latentjax.models.batches import Output
from latentjax.models.fusion import fused
from latentjax.models.network import Network
from latentjax.training.inference import run_on_cases
from latentjax.training.learner import NestedNetworks, out_of_fold
from latentjax.training.study import Study
from latentjax.transforms.calibration import Calibration, fit_calibration, fit_shares, log_prior, log_softmax

GENERATED_CASES = 1500
# The clinic's own network is expected to earn its share of the subjects, up to this.
MOST_OWN_SHARE = 0.98


def distil(
    teacher: Model, study: Study, cases: np.ndarray, own: NestedNetworks | None, outputs: TeacherOutputs
) -> Model:
    """The student of the clinic's `cases`. `own` are networks trained on them alone, if they have enough labels."""
    lesson, goals, reliable = _lesson(teacher, study, cases, outputs)
    codes, weights = lesson.labels.codes, case_weights(lesson.labels.subjects)
    labelled = np.isin(lesson.cases, np.flatnonzero(study.labels.codes[cases] >= 0))
    theirs = subjects_by_class(teacher.history, teacher.classes)
    theirs = teacher.population.subjects if teacher.population else theirs
    others = labelled & ~pd.Index(lesson.names).isin(outputs.seen)
    everyone = theirs + np.bincount(codes[others], weights[others], len(theirs))
    prior = (
        log_prior(codes[labelled], weights[labelled])
        if _plenty(lesson, labelled)
        else np.log(everyone / everyone.sum())
    )

    parts, shares = _taught(teacher, study, lesson, theirs)
    on_trial = np.tensordot(shares, [part.held_out for part in parts], 1)
    if own:
        share = min(weights[labelled].sum() / everyone.sum(), MOST_OWN_SHARE)
        parts, shares = [_own(own, study.labels, cases, len(codes)), *parts], np.r_[share, (1 - share) * shares]
    shares, calibration, answers = _mixed(parts, shares, lesson, prior)
    if own:
        # The teacher remembers its own subjects, so only the clinic's network can be tested on them.
        answers = np.where(np.isnan(answers), parts[0].held_out + prior, answers)
    held_out, trial = _answers(lesson, answers, labelled), _answers(lesson, on_trial + prior, lesson.trial)
    network = _network(teacher, parts, shares, lesson, goals, weights * reliable)
    network = dataclasses.replace(
        network, constants=network.constants | {"class_bias": class_bias(calibration, prior, study.settings)}
    )
    student = Model(
        classes=teacher.classes,
        positive=study.positive,
        reading=study.reading,
        settings=study.settings,
        preprocessor=study.preprocessor,
        network=network,
        prototypes=inherit_prototypes(teacher, study.preprocessor, network),
        calibration=calibration,
        decision=fit_decision(study.settings, study.positive_code, np.exp(prior), _surest(held_out, trial, study)),
        ranges=inherit_ranges(teacher, study.preprocessor),
        referral=_referral(teacher, study, trial),
        fingerprints=(),
        history=(training_record(study, cases),),
        synthetic=study.cohort.synthetic,
        population=teacher.population
        and summarise(lesson.examples, lesson.labels, lesson.taught).of_size(everyone.sum()),
    )
    data = EncodedCases(study.cohort, study.examples, cases)
    return widened(student, data, held_out if held_out.size >= FEWEST_HELD_OUT else None)


def _lesson(
    teacher: Model, study: Study, cases: np.ndarray, outputs: TeacherOutputs
) -> tuple[Lesson, np.ndarray, np.ndarray]:
    """The clinic's cases and then generated ones; the teacher's latent of each; and whether that is to be relied on.

    The teacher labels any case that has no label, but has the inputs that the student lacks.
    """
    labels, rng = study.labels, np.random.default_rng((study.settings.seed, 1))
    clinic = Lesson.of(study.examples, labels, cases)
    known, informed = clinic.labels.codes >= 0, outputs.informed[cases]
    clinic.labels.codes[informed & ~known] = deal_labels(np.exp(outputs.log_probabilities[cases[informed & ~known]]))
    clinic = clinic._replace(honest=known & ~pd.Index(clinic.names).isin([*outputs.seen, *outputs.suspects]))
    goals = guessed_latents(teacher, outputs, labels, cases)[cases]
    if teacher.population is None:
        return clinic, goals, np.ones(len(cases), bool)
    generated = rehearse(teacher, teacher.population, teacher.population.subjects.sum(), GENERATED_CASES, rng)
    latents = run_on_cases(teacher.network, generated.examples, generated.cases).latent
    generated = generated._replace(examples=narrow_examples(teacher, study.preprocessor, generated.examples))
    return Lesson.join([clinic, generated]), np.vstack([goals, latents]), np.r_[informed, generated.cases >= 0]


def _taught(teacher: Model, study: Study, lesson: Lesson, counts: np.ndarray) -> tuple[list[Solved], np.ndarray]:
    """The networks that hold what the teacher knows, and their shares.

    Short of inputs, the teacher leans to some class and is less sure. The trial cases show by how much.
    """
    network, calibration = narrow_network(teacher, study.preprocessor), teacher.calibration
    logits, prior = run_on_cases(network, lesson.examples, lesson.cases).logits, np.log(counts / counts.sum())
    if not (trial := lesson.trial).any():
        return [_balanced(Solved(network, calibration, calibration.log_probabilities(logits)), prior)], np.ones(1)
    codes, weights = lesson.labels.codes, case_weights(lesson.labels.subjects)
    prior = log_prior(codes[trial], weights[trial])
    centre = np.mean([logits[trial & (codes == code)].mean(axis=0) for code in range(len(counts))], axis=0)
    slope = min(fit_calibration(logits[trial] - centre, codes[trial], weights[trial]).slope, calibration.slope)
    solved = solve(study.preprocessor, lesson, lesson.honest, study.settings.seed)
    parts = [
        _balanced(solved, lesson.prior),
        Solved(network, Calibration(slope, tuple(-slope * centre)), slope * (logits - centre)),
    ]
    trial = trial & ~np.isnan(solved.held_out[:, 0])
    evidence = np.stack([part.held_out[trial] for part in parts]) + prior
    return parts, fit_shares(evidence, codes[trial], weights[trial], np.array([0.5, 0.5]))


def _mixed(
    parts: list[Solved], expected: np.ndarray, lesson: Lesson, prior: np.ndarray
) -> tuple[np.ndarray, Calibration, np.ndarray]:
    """The shares and the calibration that the clinic's strangers call for, and their held-out log probabilities."""
    codes, weights = lesson.labels.codes, case_weights(lesson.labels.subjects)
    evidence = np.stack([part.held_out for part in parts])
    fair = lesson.honest & ~np.isnan(evidence).any(axis=(0, 2))
    shares = fit_shares(evidence[:, fair] + prior, codes[fair], weights[fair], expected)
    mixed, answers = np.tensordot(shares, evidence[:, fair], 1), np.full(evidence.shape[1:], np.nan)
    last = (
        fit_calibration(mixed, codes[fair], weights[fair]) if _plenty(lesson, fair) else Calibration(1.0, tuple(prior))
    )
    answers[fair] = last.log_probabilities(mixed)
    bias = last.slope * shares @ [part.calibration.bias for part in parts] + last.bias
    return shares, Calibration(last.slope, tuple(bias.tolist())), answers


def _network(
    teacher: Model, parts: list[Solved], shares: np.ndarray, lesson: Lesson, goals: np.ndarray, weights: np.ndarray
) -> Network:
    """The parts fused, with a bridge from their latents to the `goals`."""
    logits, latents = zip(*(run_on_cases(part.network, lesson.examples, lesson.cases) for part in parts), strict=True)
    trust = shares * [part.calibration.slope for part in parts]
    scales = 1 / np.sqrt([latent.var(axis=0).sum() + 1e-12 for latent in latents])
    output = Output(np.tensordot(trust, logits, 1), np.hstack([a * b for a, b in zip(scales, latents, strict=True)]))
    codes = teacher.prototype_codes[distances(goals, teacher.prototypes.centroids).argmin(axis=1)]
    return bridged(teacher, fused([part.network for part in parts], trust, scales), output, goals, codes, weights)


def _plenty(lesson: Lesson, among: np.ndarray) -> bool:
    counts = lesson.labels.subject_counts(lesson.cases[among])
    return bool(counts.sum() >= FEWEST_HELD_OUT and counts.min() >= 2)


def _answers(lesson: Lesson, logits: np.ndarray, among: np.ndarray) -> HeldOut:
    among = among & ~np.isnan(logits[:, 0])
    return HeldOut.of(np.exp(log_softmax(logits[among])), lesson.labels.codes[among], lesson.labels.subjects[among])


def _balanced(solved: Solved, prior: np.ndarray) -> Solved:
    calibration = Calibration(solved.calibration.slope, tuple(np.subtract(solved.calibration.bias, prior)))
    return Solved(solved.network, calibration, solved.held_out - prior)


def _own(nested: NestedNetworks, labels: Labels, cases: np.ndarray, size: int) -> Solved:
    calibration, held_out = calibration_of(nested, labels), np.full((size, len(labels.classes)), np.nan)
    if len(nested) > 1:
        tested = np.concatenate([trained.training_set.held_out for trained in nested])
        held_out[pd.Index(cases).get_indexer(tested)] = calibration.log_probabilities(out_of_fold(nested))
    labelled = labels.labelled(cases)
    prior = log_prior(labels.codes[labelled], case_weights(labels.subjects[labelled]))
    return _balanced(Solved(nested[0].network, calibration, held_out), prior)


def _surest(held_out: HeldOut, trial: HeldOut, study: Study) -> HeldOut:
    """The answers on which to set a sensitivity or a specificity."""
    enough = held_out.size >= FEWEST_HELD_OUT and len(set(held_out.codes)) == len(study.labels.classes)
    check_operating_point(study.settings, study.labels.classes, study.positive, enough or trial.size > 0)
    return held_out if enough else trial


def _referral(teacher: Model, study: Study, trial: HeldOut) -> Referral | None:
    """The teacher's limits and those of the `trial` cases, until real subjects say otherwise."""
    if not study.settings.inner_folds:
        return None
    known = teacher.referral or Referral((), 0.0, {})
    novelty = {kind.name: known.novelty.get(kind.name, 0.0) for kind in study.preprocessor.kinds}
    limits = fit_runner_up(trial, study.settings.referral_risk) if trial.size else (0.0,) * len(teacher.classes)
    return Referral(limits, known.distance, novelty)
