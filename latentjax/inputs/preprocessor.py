"""From a cohort to its examples, in the way that a model remembers."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np

from latentjax.data.cohort import Cohort
from latentjax.data.slice_prints import SLICE_PRINT
from latentjax.data.splits import Labels
from latentjax.errors import InputError
from latentjax.features.adjustment import Adjustment
from latentjax.features.backbones import Backbone
from latentjax.features.examples import Examples, combine_windows
from latentjax.inputs.kind import InputKind
from latentjax.inputs.measures import Measures
from latentjax.inputs.scans import Scans
from latentjax.inputs.scores import Columns, Scores
from latentjax.models.batches import SCORES


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """Which inputs a model has, and how each is made.

    Attributes:
        triplets: The modalities that are read as triplets of slices. They and the aligned ones have `window` items
            in one example.
        pooled: Whether a case's images are pooled into one example.
        aligned: The modalities that are aligned to the template, and `striatal` those of them that are DaT scans.
        trends: The columns whose rate of change is a feature too.
        adjustment: For sites and covariates. It is the one part that is fitted, on the model's training set.
    """

    modalities: tuple[str, ...] = ()
    triplets: tuple[str, ...] = ()
    window: int = 1
    backbone: Backbone | None = None
    columns: Columns = field(default_factory=dict)
    pooled: bool = False
    aligned: tuple[str, ...] = ()
    striatal: tuple[str, ...] = ()
    trends: tuple[str, ...] = ()
    adjustment: Adjustment | None = None

    @property
    def scores(self) -> Scores:
        return Scores(self.columns, tuple(name for name in self.trends if name in self.columns))

    @property
    def scans(self) -> list[Scans]:
        windows = dict.fromkeys((*self.triplets, *self.aligned), self.window)
        return [
            Scans(name, name in self.triplets, windows.get(name, 1), self.backbone, self.pooled, name in self.aligned)
            for name in self.modalities
            if self.backbone is not None
        ]

    @property
    def measures(self) -> list[Measures]:
        return [Measures(name, "voxels") for name in self.aligned] + [
            Measures(name, "ratios") for name in self.striatal
        ]

    @property
    def kinds(self) -> list[InputKind]:
        """The inputs of the network, in order."""
        return [*self.scans, *self.measures, *[self.scores] * bool(self.columns)]

    @property
    def names(self) -> tuple[str, ...]:
        """The modalities and columns, as `--inputs` names them."""
        return (*self.modalities, *self.columns)

    @property
    def score_names(self) -> list[str]:
        return self.scores.feature_names

    def __call__(self, cohort: Cohort) -> Examples:
        if SCORES in self.modalities:
            raise InputError(f"A modality of scans cannot be called '{SCORES}'. Rename it.")
        encoded = {kind.name: kind.encode(cohort) for kind in self.kinds}
        prints = [[np.empty(0, SLICE_PRINT)] for _ in cohort.cases]
        for case, some in (pair for one in encoded.values() for pair in one.slice_prints):
            prints[case].append(some)
        examples = Examples(
            {name: one.features for name, one in encoded.items()},
            *combine_windows({name: one.windows for name, one in encoded.items()}),
            {name: one.sources for name, one in encoded.items()},
            [np.concatenate(some) for some in prints],
        )
        return self.adjustment(cohort, examples) if self.adjustment else examples

    def with_sites_of(self, cohort: Cohort, labels: Labels, cases: np.ndarray) -> "Preprocessor":
        """If it harmonises sites, then also any new ones among `cases`."""
        if self.adjustment is None:
            return self
        plain = replace(self, adjustment=None)(cohort)
        return replace(self, adjustment=self.adjustment.with_sites_of(cohort, plain, labels, cases))

    def narrowed(self, names: Collection[str]) -> "Preprocessor":
        """With only these modalities and columns."""
        modalities = tuple(name for name in self.modalities if name in names)
        columns = {name: categories for name, categories in self.columns.items() if name in names}
        aligned, striatal = (tuple(name for name in some if name in names) for some in (self.aligned, self.striatal))
        backbone = self.backbone if modalities else None
        narrow = replace(
            self, modalities=modalities, backbone=backbone, columns=columns, aligned=aligned, striatal=striatal
        )
        kinds, scores = [kind.name for kind in narrow.kinds], np.isin(self.score_names, narrow.score_names)
        return replace(narrow, adjustment=self.adjustment and self.adjustment.narrowed(kinds, scores))
