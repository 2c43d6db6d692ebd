"""From trained networks to models: prototypes, calibration and referral."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing

import numpy as np

from latentjax.checks.fingerprints import take_fingerprints
from latentjax.checks.screening import has_input
from latentjax.data.cohort import Cohort
from latentjax.data.splits import Labels
from latentjax.diagnosis.decision import fit_decision
from latentjax.diagnosis.exemplars import exemplar_images, score_profiles
from latentjax.diagnosis.history import TrainingRecord
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.prototypes import Clusters, Prototypes, cluster, describe, distances
from latentjax.diagnosis.referral import HeldOut, Referral, fit_limits, fit_runner_up
from latentjax.diagnosis.traits import traits_of
from latentjax.features.examples import case_weights
from latentjax.features.population import summarise
from latentjax.inputs.kind import EncodedCases, novelty_of
from latentjax.models.batches import SCORES
from latentjax.training.learner import NestedNetworks, Trained, held_out, out_of_fold
from latentjax.training.learners import learn
from latentjax.training.study import Study, check_training_set, label_cases
from latentjax.transforms.calibration import Calibration, fit_calibration, log_prior


@dataclasses.dataclass(frozen=True, eq=False)
class Fitted:
    """A model, and its networks with the whole cohort's examples as that model encodes them."""

    model: Model
    nested: NestedNetworks
    exemplar_rows: np.ndarray

    @property
    def trained(self) -> Trained:
        return self.nested[0]

    def described(self, cohort: Cohort) -> Model:
        """The model with its prototypes' traits and pictures, which only one that is shown needs."""
        model, labels = self.model, label_cases(cohort, self.model.classes)
        cases, clusters = (
            labels.labelled(self.trained.training_set.cases),
            Clusters(model.prototypes.centroids, model.prototype_codes),
        )
        groups, batch = (
            _case_distances(self.trained, clusters, cases).argmin(axis=1),
            self.trained.examples.case_inputs(cases),
        )
        traits = traits_of(model.preprocessor, batch, case_weights(labels.subjects[cases]), groups, clusters.codes)
        images, sides = exemplar_images(model.network, model.preprocessor, self.trained.examples, self.exemplar_rows)
        each = zip(model.prototypes.cards, traits, sides, strict=True)
        cards = tuple(dataclasses.replace(card, traits=own, sides=one) for card, own, one in each)
        return dataclasses.replace(model, prototypes=dataclasses.replace(model.prototypes, cards=cards, images=images))

    def finished(self, cohort: Cohort) -> Model:
        """The model with the fingerprints and summary of its training data, which only one that is kept needs."""
        examples, cases = self.trained.examples, self.trained.training_set.cases
        population = summarise(examples, label_cases(cohort, self.model.classes), cases)
        return dataclasses.replace(
            self.described(cohort), fingerprints=(take_fingerprints(cohort, examples, cases),), population=population
        )


def fit(study: Study, training_sets: Sequence[np.ndarray], repeat: int = 0) -> Iterator[Fitted]:
    """A model for each set of cases, which depends on no case outside that set. See `Fitted.finished`."""
    if any(case.failures for case in study.cohort.cases):
        # A case that is left with no input is still tested, and gets no answer, but has nothing to teach.
        usable = has_input(study.cohort)
        training_sets = [cases[usable[cases]] for cases in training_sets]
    for cases in training_sets:
        check_training_set(study.cohort, study.labels, cases, study.settings)
    # Sets that have the same categories are trained together, as their networks have one shape.
    studies = [study.knowing_only(cases).adjusted_on(cases) for cases in training_sets]
    # An adjusted set has examples of its own, and is trained alone.
    shapes = [(*own.preprocessor.columns.items(), own.preprocessor.adjustment) for own in studies]
    all_nested = {}
    # Each of these sets a limit on threads while it is open, so they must be closed in reverse.
    with ExitStack() as opened:
        for shape, own in dict(zip(shapes, studies, strict=True)).items():
            folds = [at for at, other in enumerate(shapes) if other == shape]
            learning = learn(own, [training_sets[at] for at in folds], (study.settings.seed, repeat), folds)
            all_nested[shape] = opened.enter_context(closing(learning))
        for shape, own in zip(shapes, studies, strict=True):
            nested = next(all_nested[shape])
            clusterings = [_cluster(own, trained) for trained in nested]
            prototypes, rows = _prototypes(own, nested, clusterings)
            yield Fitted(assemble(own, nested, clusterings, prototypes), nested, rows)


def assemble(study: Study, nested: NestedNetworks, clusterings: list[Clusters], prototypes: Prototypes) -> Model:
    """The model of these networks, calibrated on the inner folds. Each network has its entry in `clusterings`."""
    final, labels = nested[0], study.labels
    cases = final.training_set.cases
    labelled = labels.labelled(cases)
    calibration = calibration_of(nested, labels)
    answers = referral = None
    if len(nested) > 1:
        tested = np.concatenate([trained.training_set.held_out for trained in nested])
        answers = HeldOut.of(
            calibration.probabilities(out_of_fold(nested)), labels.codes[tested], labels.subjects[tested]
        )
        referral = Referral(fit_runner_up(answers, study.settings.referral_risk), *_limits(study, nested, clusterings))
    prior = np.exp(log_prior(labels.codes[labelled], case_weights(labels.subjects[labelled])))
    data = EncodedCases(study.cohort, final.examples, cases)
    ranges = {}
    for kind in final.preprocessor.kinds:
        known = kind.fit_range(final.examples, labels, cases)._replace(
            reach=referral.novelty[kind.name] if referral else None
        )
        ranges[kind.name] = kind.learn_from(known, data, labels.codes[cases])
    return Model(
        classes=labels.classes,
        positive=study.positive,
        reading=study.reading,
        settings=study.settings,
        preprocessor=final.preprocessor,
        network=final.network,
        prototypes=dataclasses.replace(prototypes, radius=_radius(final, clusterings[0], labelled)),
        calibration=calibration,
        decision=fit_decision(study.settings, study.positive_code, prior, answers),
        ranges=ranges,
        referral=referral,
        held_out=answers,
        fingerprints=(),
        history=(training_record(study, cases),),
        synthetic=study.cohort.synthetic,
    )


def training_record(study: Study, cases: np.ndarray) -> TrainingRecord:
    labels, labelled = study.labels, study.labels.labelled(cases)
    record: TrainingRecord = {
        "step": "train",
        "subjects": dict(zip(labels.classes, labels.subject_counts(cases).tolist(), strict=True)),
        "unlabelled_subjects": len(set(labels.subjects[cases]) - set(labels.subjects[labelled])),
    }
    if study.learner is not None:
        record["learner"] = type(study.learner).__name__
    return record


def _case_distances(trained: Trained, clusters: Clusters, cases: np.ndarray) -> np.ndarray:
    return trained.examples.pool(distances(trained.outputs(cases).latent, clusters.centroids), cases)


def _radius(trained: Trained, clusters: Clusters, cases: np.ndarray) -> float:
    """Never below a tenth of the centroids' own spread, as when each training subject is a prototype."""
    usual = _case_distances(trained, clusters, cases).min(axis=1).mean()
    return float(max(usual, 0.1 * np.sqrt(clusters.centroids.var(axis=0).sum()), 1e-12))


def _cluster(study: Study, trained: Trained) -> Clusters:
    cases = study.labels.labelled(trained.training_set.cases)
    latents = trained.outputs(cases).latent
    return cluster(latents, trained.examples, study.labels, cases, study.settings, trained.training_set.seed)


def _prototypes(study: Study, nested: NestedNetworks, clusterings: list[Clusters]) -> tuple[Prototypes, np.ndarray]:
    """As yet without pictures, and the rows of their exemplars."""
    final, clusters = nested[0], clusterings[0]
    examples, preprocessor = final.examples, final.preprocessor
    cases = study.labels.labelled(final.training_set.cases)
    latents = final.outputs(cases).latent
    groupings = [
        _case_distances(*inner, cases).argmin(axis=1) for inner in zip(nested[1:], clusterings[1:], strict=True)
    ]
    cards, places = describe(
        clusters, latents, examples, study.labels, cases, groupings, study.settings.decision == "balanced"
    )
    rows = examples.rows(cases)[places]
    if preprocessor.columns:
        profiles = score_profiles(
            preprocessor, examples, rows, examples.features[SCORES][cases], case_weights(study.labels.subjects[cases])
        )
        cards = [dataclasses.replace(card, profile=one) for card, one in zip(cards, profiles, strict=True)]
    return Prototypes(tuple(cards), clusters.centroids, 0.0, examples.inputs(rows), latents[places], {}), rows


def calibration_of(nested: NestedNetworks, labels: Labels) -> Calibration:
    """Fitted on the inner folds. Without any, it only restores the proportions of the classes."""
    if len(nested) > 1:
        return fit_calibration(out_of_fold(nested), *held_out(nested, labels))
    cases = labels.labelled(nested[0].training_set.cases)
    return Calibration(1.0, tuple(log_prior(labels.codes[cases], case_weights(labels.subjects[cases])).tolist()))


def _limits(study: Study, nested: NestedNetworks, clusterings: list[Clusters]) -> tuple[float, dict[str, float]]:
    labels = study.labels
    far, kinds = [], study.preprocessor.kinds
    novel: dict[str, list[np.ndarray]] = {kind.name: [] for kind in kinds}
    for trained, clusters in zip(nested[1:], clusterings[1:], strict=True):
        train, test, _ = trained.training_set
        radius = _radius(trained, clusters, labels.labelled(train))
        far.append(_case_distances(trained, clusters, test).min(axis=1) / radius)
        for kind in kinds:
            known = kind.fit_range(trained.examples, labels, train)
            novel[kind.name].append(novelty_of(kind, known, trained.examples, test))
    novelties = [(kind, np.concatenate(novel[kind.name])) for kind in kinds]
    return fit_limits(np.concatenate(far), novelties, held_out(nested, labels)[1])
