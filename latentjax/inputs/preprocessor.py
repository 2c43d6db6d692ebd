"""From a cohort to its examples, in the way that a model remembers."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np

from latentjax.data.cohort import Cohort
from latentjax.data.head_mask import head_alone
from latentjax.data.slice_prints import SLICE_PRINT
from latentjax.errors import InputError
from latentjax.features.backbones import Backbone
from latentjax.features.examples import Examples, combine_windows
from latentjax.features.extraction import image_at
from latentjax.inputs.kind import InputKind
from latentjax.inputs.scans import Scans
from latentjax.inputs.scores import Columns, Scores
from latentjax.models.layers import SCORES


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """`triplets` are the modalities that are read as triplets of slices, `window` of them in one example."""

    modalities: tuple[str, ...] = ()
    triplets: tuple[str, ...] = ()
    window: int = 1
    backbone: Backbone | None = None
    columns: Columns = field(default_factory=dict)

    @property
    def kinds(self) -> list[InputKind]:
        """The inputs of the network, in order."""
        kinds: list[InputKind] = [
            Scans(name, name in self.triplets, self.window if name in self.triplets else 1, self.backbone)
            for name in self.modalities
            if self.backbone is not None
        ]
        return [*kinds, Scores(self.columns)] if self.columns else kinds

    @property
    def names(self) -> tuple[str, ...]:
        """The modalities and columns, as `--inputs` names them."""
        return (*self.modalities, *self.columns)

    @property
    def score_names(self) -> list[str]:
        return Scores(self.columns).feature_names

    def __call__(self, cohort: Cohort) -> Examples:
        if SCORES in self.modalities:
            raise InputError(f"A modality of scans cannot be called '{SCORES}'. Rename it.")
        encoded = {kind.name: kind.encode(cohort) for kind in self.kinds}
        prints = [[np.empty(0, SLICE_PRINT)] for _ in cohort.cases]
        for case, some in (pair for one in encoded.values() for pair in one.slice_prints):
            prints[case].append(some)
        return Examples(
            {name: one.features for name, one in encoded.items()},
            *combine_windows({name: one.windows for name, one in encoded.items()}),
            {name: one.sources for name, one in encoded.items()},
            [np.concatenate(some) for some in prints],
        )

    def narrowed(self, names: Collection[str]) -> "Preprocessor":
        """With only these modalities and columns."""
        modalities = tuple(name for name in self.modalities if name in names)
        columns = {name: categories for name, categories in self.columns.items() if name in names}
        return replace(self, modalities=modalities, backbone=self.backbone if modalities else None, columns=columns)

    def images(self, examples: Examples, row: int) -> dict[str, np.ndarray]:
        """The head in the image at the middle of an example's window, for each modality that it has."""
        images = {}
        for modality in self.modalities:
            window = examples.index[modality][row]
            if window[0] >= 0:
                series, position = examples.sources[modality][window[len(window) // 2]]
                images[modality] = head_alone(image_at(series.load(), position, modality in self.triplets))
        return images
