"""Taking the effects of sites and of covariates out of features, as fitted on one training set.

The training labels are among the regressors, so a site with many patients does not lose its disease with its shift.
No label is needed, or read, to adjust a case.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from latentjax.data.cohort import Cohort
from latentjax.data.splits import Labels
from latentjax.features.combat import Effects, fit_effects, with_sites
from latentjax.features.covariates import Coding, code_covariates, covariate_design
from latentjax.features.examples import Examples, case_weights
from latentjax.features.scaling import item_weights, known_moments
from latentjax.models.batches import SCORES

# A smaller site is left as it is, like one that was never seen.
FEWEST_AT_SITE = 3


@dataclass(frozen=True, eq=False)
class Adjustment:
    """The regressors are the covariates' columns and then the classes, each less its entry in `means`.

    Attributes:
        sites: Those that are harmonised, or None if no site is to be.
        removing: Whether the covariates' effects are taken out. Otherwise they are kept through harmonisation.
    """

    coding: Coding
    sites: tuple[str, ...] | None
    removing: bool
    means: np.ndarray
    effects: Mapping[str, Effects]

    def __call__(self, cohort: Cohort, examples: Examples) -> Examples:
        design, places, features = self._design(cohort), self.places(cohort), {}
        for name, values in examples.features.items():
            (centre, scale, _, slopes, shifts, stretches), owners = self.effects[name], _owners(examples, name)
            explained = design[owners] @ slopes[: design.shape[1]]
            shifts, stretches = np.vstack([shifts, 0 * centre]), np.vstack([stretches, 0 * centre + 1])
            rest = (values - centre - explained - scale * shifts[places[owners]]) / stretches[places[owners]]
            features[name] = (rest + centre + explained * (not self.removing)).astype(np.float32)
        return replace(examples, features=features)

    def places(self, cohort: Cohort) -> np.ndarray:
        """Each case's position in `sites`, or -1."""
        known = {site.casefold(): at for at, site in enumerate(self.sites or ())}
        return np.array([known.get((case.site or "").casefold(), -1) for case in cohort.cases])

    def with_sites_of(self, cohort: Cohort, examples: Examples, labels: Labels, cases: np.ndarray) -> "Adjustment":
        """Knowing the further sites among `cases` too. `examples` must not be adjusted yet."""
        if self.sites is None:
            return self
        sites = np.where(self.places(cohort) < 0, [case.site or "" for case in cohort.cases], "")
        counts = {str(site): len(set(labels.subjects[cases[sites[cases] == site]])) for site in np.unique(sites[cases])}
        added = [site for site, count in counts.items() if site and count >= FEWEST_AT_SITE]
        design, effects = self._design(cohort, labels), {}
        for name in examples.features:
            values, owners, weights = _items(examples, labels, cases, name)
            members = [sites[owners] == site for site in added]
            effects[name] = with_sites(self.effects[name], values, design[owners], members, weights)
        return replace(self, sites=(*self.sites, *added), effects=effects)

    def narrowed(self, names: Collection[str], scores: np.ndarray) -> "Adjustment":
        """For the inputs `names`, and of the scores those marked."""
        effects = {name: one for name, one in self.effects.items() if name in names}
        if SCORES in effects:
            effects[SCORES] = Effects(*(part[..., scores] for part in effects[SCORES]))
        return replace(self, effects=effects)

    def _design(self, cohort: Cohort, labels: Labels | None = None) -> np.ndarray:
        """What is not known counts as the training mean."""
        design = _regressors(cohort, self.coding, labels)
        return np.nan_to_num(design - self.means[: design.shape[1]]).astype(np.float32)


def fit_adjustment(
    cohort: Cohort,
    examples: Examples,
    labels: Labels,
    cases: np.ndarray,
    covariates: Sequence[str],
    kept_scores: np.ndarray,
    harmonising: bool,
    removing: bool,
) -> Adjustment:
    """From `cases` alone. `kept_scores` marks the scores that are covariates themselves, and so stay as they are."""
    coding = code_covariates([cohort.cases[at] for at in cases], covariates)
    means = known_moments(_regressors(cohort, coding, labels)[cases], case_weights(labels.subjects[cases]))[0]
    adjustment = Adjustment(coding, () if harmonising else None, removing, means, {})
    design, sites = adjustment._design(cohort, labels), np.array([case.site or "" for case in cohort.cases])
    effects = {}
    for name in examples.features:
        values, owners, weights = _items(examples, labels, cases, name)
        low, high = np.fmin.reduce(values, initial=np.nan), np.fmax.reduce(values, initial=np.nan)
        graded = ((values > low) & (values < high)).any(axis=0) & (~kept_scores if name == SCORES else True)
        effects[name] = fit_effects(values, design[owners].astype(float), sites[owners], weights, graded)
    return replace(adjustment, effects=effects).with_sites_of(cohort, examples, labels, cases)


def _regressors(cohort: Cohort, coding: Coding, labels: Labels | None) -> np.ndarray:
    design = covariate_design(cohort.cases, coding)
    if labels is None:
        return design
    codes = labels.codes[:, None]
    return np.hstack([design, np.where(codes < 0, np.nan, codes == np.arange(1, len(labels.classes)))])


def _owners(examples: Examples, name: str) -> np.ndarray:
    """The case of each item."""
    index, owners = examples.index[name], np.zeros(len(examples.features[name]), int)
    owners[index[index >= 0]] = np.broadcast_to(examples.case[:, None], index.shape)[index >= 0]
    return owners


def _items(examples: Examples, labels: Labels, cases: np.ndarray, name: str) -> tuple[np.ndarray, ...]:
    """The features, case and weight of each item of `cases`. A subject's weights sum to 1."""
    weights = item_weights(examples, labels, cases, name) * len(set(labels.subjects[cases[examples.has(name)[cases]]]))
    used = np.flatnonzero(weights)
    return examples.features[name][used], _owners(examples, name)[used], weights[used]
