"""The pages that come with a model and with its predictions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from latentjax.data.cohort import Cohort
from latentjax.data.head_mask import head_alone
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.pictures import shown_images, telling_places
from latentjax.diagnosis.prediction import Diagnoses
from latentjax.diagnosis.prototypes import Prototype
from latentjax.features.examples import Examples
from latentjax.models.layers import SCORES
from latentjax.report.rendering import class_colours, render, scan_pictures
from latentjax.runtime import machine

SCORES_ON_CARD = 12
SCORES_BY_SUBJECT = 6


def write_prototypes_page(model: Model, path: Path) -> None:
    """A card for each prototype, on which a clinician can write. It names no subject."""
    render("prototypes.html", path, synthetic=model.synthetic, **card_values(model, model.positive))


def write_subjects_page(model: Model, cohort: Cohort, examples: Examples, diagnoses: Diagnoses, path: Path) -> None:
    """Each case of `cohort` beside the exemplar of its prototype, with the referred ones first."""

    def pictures(row: int) -> dict[str, list[str]]:
        images = shown_images(model.network, model.preprocessor, examples, row)
        return {name: scan_pictures(model, name, image, cards["places"]) for name, image in images.items()}

    cards = card_values(model, model.positive)
    table = diagnoses.table
    details = zip(
        table.assign(unanswered=diagnoses.unanswered).to_dict("records"),
        machine.ahead(pictures, diagnoses.typical, min(machine.cores(), 8)),
        _score_comparisons(model, examples, diagnoses),
        strict=True,
    )
    cases = [{"row": row, "pictures": shown, "scores": scores} for row, shown, scores in details]
    unread = {item.subject for item in cohort.left_out if item.subject} - set(cohort.subjects)
    render(
        "subjects.html",
        path,
        synthetic="synthetic" in table,
        cases=sorted(cases, key=lambda case: not case["row"]["refer"]),
        unread=sorted(unread),
        **cards,
    )


def card_values(model: Model, positive: str | None) -> dict[str, Any]:
    """What the template of the cards needs."""
    cards, images = model.prototypes.cards, model.prototypes.images
    places = telling_places(model)
    return {
        "places": places,
        "model": model,
        "colours": class_colours(model.classes, positive),
        "shown_scores": _telling_scores(cards, SCORES_ON_CARD),
        # Format 1 stored exemplars unmasked, with any text beside the head, so they are masked here.
        "exemplars": [
            {
                name: scan_pictures(model, name, head_alone(each[at]) if each.ndim == 4 else each[at], places)
                for name, each in images.items()
            }
            for at in range(len(cards))
        ],
    }


def _telling_scores(cards: Sequence[Prototype], count: int) -> list[str]:
    """The scores that differ most between the exemplars, in the model's order. One outlier counts little."""
    names = list(cards[0].profile)
    z = np.tanh([[card.profile[name][1] or 0.0 for name in names] for card in cards])
    shares = np.array([card.share for card in cards])
    spread = shares @ (z - shares @ z) ** 2
    return [names[at] for at in np.sort(np.argsort(-spread, kind="stable")[:count])]


def _score_comparisons(model: Model, examples: Examples, diagnoses: Diagnoses) -> list[list[dict[str, Any]]]:
    """For each case, a few scores beside the exemplar's, each with its place in the training range (0 to 1).

    The case's score that lies furthest outside that range is always among them.
    """
    if not model.preprocessor.columns:
        return [[] for _ in diagnoses.typical]
    names, cards, known = model.preprocessor.score_names, model.prototypes.cards, model.ranges[SCORES]
    telling = _telling_scores(cards, SCORES_BY_SUBJECT)
    usual = [names.index(name) for name in telling if name in names] or range(len(names))[:SCORES_BY_SUBJECT]
    theirs = np.array([[card.profile.get(name, (None,))[0] for name in names] for card in cards], float)
    ours = examples.features[SCORES][examples.index[SCORES][diagnoses.typical, 0]]
    comparisons = []
    for own, number in zip(ours, diagnoses.table["prototype"], strict=True):
        values = np.stack([own, theirs[number - 1]])
        places = (values - known.centre) / known.width + 0.5
        outside = np.nan_to_num(abs(places[0] - 0.5)) - 0.5001
        shown = dict.fromkeys([*usual, *[outside.argmax()] * int(outside.max() > 0)])
        comparisons.append(
            [
                {"name": names[at], "values": values[:, at], "places": places[:, at], "outside": outside[at] > 0}
                for at in shown
            ]
        )
    return comparisons
