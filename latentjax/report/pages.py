"""The prototypes' cards, and the page of them that comes with a model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from latentjax.alignment.brains import CHECKED_MM
from latentjax.data.head_mask import head_alone
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.pictures import telling_places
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
        "profiles": _profiles(model),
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
    card = model.prototypes.cards[at]
    # An older card may date from format 1, which stored exemplars with any text beside the head.
    image = head_alone(image) if card.traits is None else image
    slices, captions = image[None], [""]
    if modality in map(str.lower, model.reading.triplets):
        slices, captions = np.moveaxis(image, -1, 0)[..., None], ["slice before", "middle slice", "slice after"]
    sides = card.sides.get(modality, "")
    return [slice_strip(modality.upper(), slices, captions, len(slices) // 2, sides, is_dat(model, modality))]


def _profiles(model: Model) -> list[list[dict[str, Any]]]:
    """For each card, the scores that differ most between the exemplars. One outlier counts little."""
    cards, scores = model.prototypes.cards, model.preprocessor.scores
    names, read = list(cards[0].profile), list(scores.columns)
    # A text has a feature for each category, and one line.
    owners = {name: read[at] for name, at in zip(scores.feature_names, scores.feature_columns, strict=True)}
    lines = [owners[name] if scores.columns.get(owners.get(name, "")) else name for name in names]
    z, shares = (
        np.tanh([[card.profile[name][1] or 0.0 for name in names] for card in cards]),
        np.array([card.share for card in cards]),
    )
    ranking = np.argsort(-shares @ (z - shares @ z) ** 2, kind="stable")
    shown = set(list(dict.fromkeys(lines[at] for at in ranking))[:SCORES_ON_CARD])
    profiles = []
    for card in cards:
        own: dict[str, dict[str, Any]] = {}
        for name, line in ((name, line) for name, line in zip(names, lines, strict=True) if line in shown):
            value: float | str | None
            value, distance = card.profile[name]
            if line != name:
                value, distance = name.removeprefix(f"{line}: ") if value and value >= 0.5 else None, None
            if value is not None or line not in own:
                own[line] = {"name": line, "value": value, "z": distance, "read": name in owners}
        profiles.append(list(own.values()))
    return profiles
