"""The prototypes' cards, and the page of them that comes with a model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from latentjax.alignment.brains import CHECKED_MM
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.pictures import telling_places
from latentjax.diagnosis.prototypes import Prototype
from latentjax.report.rendering import class_colours, render
from latentjax.report.viewer import Strip, brain_strips, slice_strip

SCORES_ON_CARD, MOST_FRAMES = 12, 45


def write_prototypes_page(model: Model, path: Path) -> None:
    """A card for each prototype, on which a clinician can write. It names no subject."""
    render("prototypes.html", path, synthetic=model.synthetic, **card_values(model, model.positive))


def card_values(model: Model, positive: str | None) -> dict[str, Any]:
    """What the template of the cards needs."""
    cards, places = model.prototypes.cards, telling_places(model)
    return {
        "places": places,
        "model": model,
        "colours": class_colours(model.classes, positive),
        "shown_scores": _telling_scores(cards, SCORES_ON_CARD),
        "exemplars": [
            {name: _exemplar_strips(model, at, name, places) for name in model.prototypes.images}
            for at in range(len(cards))
        ],
    }


def is_dat(model: Model, modality: str) -> bool:
    return modality in map(str.lower, model.reading.striatal)


def _exemplar_strips(model: Model, at: int, modality: str, places: Mapping[str, Sequence[int]]) -> list[Strip]:
    """A brain's three planes through its place, three slices, one image, or nothing if it is black."""
    if not (image := model.prototypes.images[modality][at]).any():
        return []
    if image.ndim == 1:
        # A student shows its teacher's other modalities too, and has no place of its own for them.
        return brain_strips(modality.upper(), image, places.get(modality, CHECKED_MM), MOST_FRAMES)
    slices, captions = image[None], [""]
    if modality in map(str.lower, model.reading.triplets):
        slices, captions = np.moveaxis(image, -1, 0)[..., None], ["slice before", "middle slice", "slice after"]
    sides = model.prototypes.cards[at].sides.get(modality, "")
    return [slice_strip(modality.upper(), slices, captions, len(slices) // 2, sides, is_dat(model, modality))]


def _telling_scores(cards: Sequence[Prototype], count: int) -> list[str]:
    """The scores that differ most between the exemplars, in the model's order. One outlier counts little."""
    names = list(cards[0].profile)
    z = np.tanh([[card.profile[name][1] or 0.0 for name in names] for card in cards])
    shares = np.array([card.share for card in cards])
    spread = shares @ (z - shares @ z) ** 2
    return [names[at] for at in np.sort(np.argsort(-spread, kind="stable")[:count])]
