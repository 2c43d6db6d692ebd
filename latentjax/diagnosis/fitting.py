"""From trained networks to models: prototypes, calibration and referral."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from latentjax.checks.fingerprints import take_fingerprints
from latentjax.checks.score_profile import fit_profile
from latentjax.data.cohort import IMAGE_SIZE, Cohort
from latentjax.data.examples import case_weights
from latentjax.data.splits import Labels
from latentjax.diagnosis.calibration import Calibration, fit_calibration, log_prior
from latentjax.diagnosis.learning import Family, Trained, held_out, learn, out_of_fold
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.prototypes import Clusters, Prototypes, cluster, describe, distances
from latentjax.diagnosis.referral import Referral, fit_referral, fit_spans, novelty, widen_reach
from latentjax.diagnosis.study import Study, check_training_set
from latentjax.models.autoencoders import SCORES
from latentjax.training.inference import run_network


@dataclasses.dataclass(frozen=True, eq=False)
class Fitted:
    """A model, and its final network with the whole cohort's examples as that model encodes them."""

    model: Model
    trained: Trained

    def finished(self, cohort: Cohort) -> Model:
        """The model with the fingerprints of its training data, which only a model that is kept needs."""
        prints = take_fingerprints(cohort, self.trained.examples, self.trained.plan.split.train)
        return dataclasses.replace(self.model, fingerprints=(prints,))


def fit(study: Study, training_sets: Sequence[np.ndarray], repeat: int = 0) -> Iterator[Fitted]:
    """A model for each set of cases, which depends on no case outside that set. See `Fitted.finished`."""
    for cases in training_sets:
        check_training_set(study.cohort, study.labels, cases, study.settings)
    # Sets that have the same categories are trained together, as their networks have one shape.
    studies = [study.knowing_only(cases) for cases in training_sets]
    shapes = [tuple(own.encoder.columns.items()) for own in studies]
    families = {}
    for shape, own in dict(zip(shapes, studies, strict=True)).items():
        folds = [at for at, other in enumerate(shapes) if other == shape]
        families[shape] = learn(own, [training_sets[at] for at in folds], (study.settings.seed, repeat), folds)
    for shape, own in zip(shapes, studies, strict=True):
        family = next(families[shape])
        yield Fitted(model_of(own, family), family[0])


def model_of(study: Study, family: Family) -> Model:
    """The model of a family, with prototypes of its own."""
    clusterings = [_cluster(study, trained) for trained in family]
    return assemble(study, family, clusterings, _prototypes(study, family, clusterings), "train")


def assemble(study: Study, family: Family, clusterings: list[Clusters], prototypes: Prototypes, step: str) -> Model:
    """The model of a family, calibrated on its inner folds. Each network has its entry in `clusterings`."""
    final, labels = family[0], study.labels
    cases = final.plan.split.train
    labelled = labels.labelled(cases)
    calibration = calibration_of(family, labels)
    referral = _referral(study, family, clusterings, calibration) if len(family) > 1 else None
    spans, columns = fit_spans(final.examples, labels, cases), final.encoder.columns
    record: dict[str, Any] = {
        "step": step,
        "subjects": dict(zip(labels.classes, labels.subject_counts(cases).tolist(), strict=True)),
        "unlabelled_subjects": len(set(labels.subjects[cases]) - set(labels.subjects[labelled])),
    }
    return Model(
        classes=labels.classes,
        positive=study.positive,
        reading=study.reading,
        settings=study.settings,
        encoder=final.encoder,
        network=final.network,
        prototypes=dataclasses.replace(prototypes, radius=_radius(final, clusterings[0], labelled)),
        calibration=calibration,
        spans=spans,
        referral=referral,
        reach=widen_reach(referral.novelty if referral else {}, spans, final.examples, cases),
        profile=fit_profile(study.cohort.select(cases), columns, labels.codes[cases]) if columns else None,
        fingerprints=(),
        history=(record,),
        synthetic=study.cohort.synthetic,
    )


def _latents(trained: Trained, cases: np.ndarray) -> np.ndarray:
    return run_network(trained.network, trained.examples, trained.examples.rows(cases)).latent


def _case_distances(trained: Trained, clusters: Clusters, cases: np.ndarray) -> np.ndarray:
    return trained.examples.pool(distances(_latents(trained, cases), clusters.centroids), cases)


def _radius(trained: Trained, clusters: Clusters, cases: np.ndarray) -> float:
    """Never below a tenth of the centroids' own spread, as when each training subject is a prototype."""
    usual = _case_distances(trained, clusters, cases).min(axis=1).mean()
    return float(max(usual, 0.1 * np.sqrt(clusters.centroids.var(axis=0).sum()), 1e-12))


def _cluster(study: Study, trained: Trained) -> Clusters:
    cases = study.labels.labelled(trained.plan.split.train)
    latents = _latents(trained, cases)
    return cluster(latents, trained.examples, study.labels, cases, study.settings, trained.plan.seed)


def _prototypes(study: Study, family: Family, clusterings: list[Clusters]) -> Prototypes:
    final, clusters = family[0], clusterings[0]
    examples, encoder = final.examples, final.encoder
    cases = study.labels.labelled(final.plan.split.train)
    latents = _latents(final, cases)
    groupings = [
        _case_distances(*inner, cases).argmin(axis=1) for inner in zip(family[1:], clusterings[1:], strict=True)
    ]
    cards, places = describe(clusters, latents, examples, study.labels, cases, groupings)
    rows = examples.rows(cases)[places]
    if encoder.columns:
        profiles = _profiles(study, cases, rows)
        cards = [dataclasses.replace(card, profile=one) for card, one in zip(cards, profiles, strict=True)]
    seen = [encoder.images(examples, row) for row in rows]
    black = np.zeros((IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)
    images = {name: np.stack([one.get(name, black) for one in seen]) for name in encoder.modalities}
    return Prototypes(tuple(cards), clusters.centroids, 0.0, examples.inputs(rows), latents[places], images)


def _profiles(study: Study, cases: np.ndarray, rows: np.ndarray) -> list[dict[str, Any]]:
    bank, index = study.examples.banks[SCORES], study.examples.index[SCORES][:, 0]
    training = np.ma.masked_invalid(bank[index[study.examples.rows(cases)]].astype(np.float64))
    weights = study.examples.weights(cases, study.labels.subjects)
    mean = np.ma.average(training, axis=0, weights=weights)
    spread = np.ma.sqrt(np.ma.average((training - mean) ** 2, axis=0, weights=weights))
    values = np.ma.masked_invalid(bank[index[rows]].astype(np.float64))
    return [
        dict(zip(study.encoder.score_names, zip(raw, z, strict=True), strict=True))
        for raw, z in zip(values.tolist(), ((values - mean) / spread).tolist(), strict=True)
    ]


def calibration_of(family: Family, labels: Labels) -> Calibration:
    """Fitted on the inner folds. Without any, it only restores the proportions of the classes."""
    if len(family) > 1:
        return fit_calibration(out_of_fold(family), *held_out(family, labels))
    cases = labels.labelled(family[0].plan.split.train)
    return Calibration(1.0, tuple(log_prior(labels.codes[cases], case_weights(labels.subjects[cases])).tolist()))


def _referral(study: Study, family: Family, clusterings: list[Clusters], calibration: Calibration) -> Referral:
    labels = study.labels
    logits, (codes, weights) = out_of_fold(family), held_out(family, labels)
    far, novel = [], []
    for trained, clusters in zip(family[1:], clusterings[1:], strict=True):
        train, test = trained.plan.split
        radius = _radius(trained, clusters, labels.labelled(train))
        far.append(_case_distances(trained, clusters, test).min(axis=1) / radius)
        novel.append(novelty(fit_spans(trained.examples, labels, train), trained.examples, test))
    return fit_referral(
        calibration.probabilities(logits)[np.arange(len(codes)), codes],
        np.concatenate(far),
        {name: np.concatenate([fold[name] for fold in novel]) for name in novel[0]},
        weights,
        study.settings.referral_risk,
    )
