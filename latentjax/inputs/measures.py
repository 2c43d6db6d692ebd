"""What is measured on an aligned modality, its voxels or its striatal ratios, as an `InputKind`."""

from dataclasses import dataclass

import numpy as np

from latentjax.alignment.cohorts import case_means
from latentjax.data.cohort import Cohort
from latentjax.data.splits import Labels
from latentjax.features.examples import Examples, case_weights
from latentjax.features.scaling import standardising
from latentjax.inputs.kind import EncodedCases, EncodedInput, TrainingRange
from latentjax.inputs.scans import FromScans
from latentjax.models.batches import measure_name

# A case gets no answer past this many times the most novelty met in training.
FAR = 2.5
# A place is known to the model if this share of its training subjects had it in view. A case may lack a few such.
USUALLY_SEEN, MOST_UNSEEN = 0.9, 0.05


@dataclass(frozen=True)
class Measures(FromScans):
    """A case has one example, a `field` of its brain. NaN stands where the scan does not reach."""

    field: str

    @property
    def name(self) -> str:
        return measure_name(self.modality, self.field)

    def encode(self, cohort: Cohort) -> EncodedInput:
        windows = [np.array([[at if self.modality in case.scans else -1]]) for at, case in enumerate(cohort.cases)]
        return EncodedInput(case_means(cohort.cases, self.modality, self.field), windows)

    def fit_range(self, examples: Examples, labels: Labels, cases: np.ndarray) -> TrainingRange:
        cases = cases[examples.has(self.name)[cases]]
        values = examples.features[self.name][cases]
        centre, spread = standardising(values, case_weights(labels.subjects[cases]))
        return TrainingRange(
            centre, np.where(np.isnan(values).sum(axis=0) > (1 - USUALLY_SEEN) * len(cases), np.nan, spread)
        )

    def doubts(
        self, known: TrainingRange, data: EncodedCases, novelties: np.ndarray, own_cohort: bool
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        lacking = np.isnan(data.examples.features[self.name][data.cases]) & ~np.isnan(known.width)
        cut = (lacking.mean(axis=1) > MOST_UNSEEN) & data.examples.has(self.name)[data.cases]
        return {f"{self.modality} lacks a part of the brain that the model uses": cut}, novelties > FAR * (
            known.reach or 1.0
        )
