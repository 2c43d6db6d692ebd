"""The page of `predict` and `explain`: a list of subjects, and for each a card with the answer and its reasons."""

from collections.abc import Iterator, Mapping
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from latentjax.alignment.template import peak_of, template
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.pictures import shown_sources
from latentjax.diagnosis.prediction import Diagnoses
from latentjax.explanation.attributions import leading_inputs, unlike_exemplar
from latentjax.explanation.contributions import explained_codes
from latentjax.explanation.maps import Scan, Slopes, brain_heat, slice_heat
from latentjax.explanation.reference import describe_reference
from latentjax.explanation.slopes import slopes_of
from latentjax.features.examples import Examples, Source
from latentjax.models.batches import SCORES
from latentjax.report.pages import MOST_FRAMES, card_values, is_dat
from latentjax.report.rendering import render
from latentjax.report.viewer import Strip, brain_strips, heads_alone, slice_strip, window
from latentjax.runtime import machine

INPUTS_ON_CARD, DIFFERENCES = 8, 3
# The frames of one modality that a page shares out among its subjects, and the fewest and most of a stack of slices.
FRAMES, FEWEST_FRAMES, MOST_SLICES = 4000, 3, 16


def write_subjects_page(
    model: Model,
    examples: Examples,
    diagnoses: Diagnoses,
    table: pd.DataFrame,
    attributions: pd.DataFrame,
    path: Path,
    maps: Mapping[str, np.ndarray] | None = None,
) -> None:
    """`table` has the predictions, and after them anyone who could not be read. With `maps`, scans get heat maps."""
    cards, count = card_values(model, model.positive), len(diagnoses.table)
    reasons = {
        case: rows.to_dict("records")
        for case, rows in attributions.groupby(level=0).head(INPUTS_ON_CARD).groupby(level=0)
    }
    totals = attributions["contribution"].groupby(level=0).sum()
    scans = list(_scans(model, examples, diagnoses, cards["places"], maps is not None))
    differences = _differences(model, examples, diagnoses)
    cases = [
        {
            "row": row,
            "reasons": (own := reasons.get(at, [])),
            "rest": totals.get(at, 0) - sum(one["contribution"] for one in own),
            "scans": scans[at] if at < count else {},
            "differences": differences[at] if at < count else [],
            "voxel_differences": unlike_exemplar(model, examples, at, row["prototype"] - 1) if own else [],
        }
        for at, row in enumerate(table.astype(object).where(table.notna(), None).to_dict("records"))
    ]
    average = (255 * template().t1[template().brain]).astype(np.uint8) if maps else np.empty(0)
    render(
        "subjects.html",
        path,
        synthetic="synthetic" in table,
        cases=sorted(cases, key=lambda case: not case["row"]["refer"]),
        reference=describe_reference(model),
        more_inputs=len(model.preprocessor.names) > INPUTS_ON_CARD,
        heated=maps is not None,
        leading=leading_inputs(attributions) if maps is not None else {},
        maps={
            name: (peak_of(grid), brain_strips(name.upper(), average, peak_of(grid), MOST_FRAMES, grid))
            for name, grid in (maps or {}).items()
        },
        **cards,
    )


def _scans(
    model: Model, examples: Examples, diagnoses: Diagnoses, places: Mapping[str, Any], heated: bool
) -> Iterator[dict[str, list[Strip]]]:
    """For each case, the strips of each modality that it has."""
    cases, preprocessor = np.arange(len(diagnoses.table)), model.preprocessor
    if not preprocessor.modalities:
        return repeat({}, len(cases))
    codes, frames = explained_codes(model, diagnoses.table["predicted"].to_numpy()), FRAMES // len(cases)

    def strips(name: str, source: Source, scan: Scan | None) -> list[Strip]:
        series, middle = source.series, source.position + (name in preprocessor.triplets)
        if series.brain is not None:
            heat = None if scan is None else brain_heat(scan)
            place = places[name] if heat is None else peak_of(abs(heat))
            most = int(np.clip(frames // 3, FEWEST_FRAMES, MOST_FRAMES))
            return brain_strips(name.upper(), series.brain["image"], place, most, heat)
        slices = series.load()
        shown = window(len(slices), middle, int(np.clip(frames // 2, FEWEST_FRAMES, MOST_SLICES)))
        heat = None if scan is None else slice_heat(scan, series, slices, shown)
        captions = [f"slice {at + 1} of {len(slices)}" for at in shown]
        start = middle - shown.start
        return [
            slice_strip(
                name.upper(), heads_alone(slices[shown]), captions, start, series.sides, is_dat(model, name), heat
            )
        ]

    def of_case(job: tuple[Any, Slopes]) -> dict[str, list[Strip]]:
        case, slopes = job
        sources = shown_sources(model.network, preprocessor, examples, diagnoses.typical[case])
        has_heat = heated and not diagnoses.unanswered[case]
        return {
            name: strips(name, source, Scan(model, examples, case, name, slopes) if has_heat else None)
            for name, source in sources.items()
        }

    slopes = slopes_of(model, examples, cases, codes) if heated else repeat({})
    return machine.side_by_side("Drawing", of_case, zip(cases, slopes, strict=False), total=len(cases))


def _differences(model: Model, examples: Examples, diagnoses: Diagnoses) -> list[list[dict[str, Any]]]:
    """For each case, the scores furthest from its exemplar's by their range, and any furthest outside it."""
    if not model.preprocessor.columns:
        return [[] for _ in diagnoses.typical]
    scores, known, names = model.preprocessor.scores, model.ranges[SCORES], list(model.preprocessor.columns)
    ours, theirs = (
        examples.features[SCORES],
        model.prototypes.exemplars[SCORES].values[diagnoses.table["prototype"] - 1, 0],
    )
    own, exemplar = (scores.decode(each, names).to_numpy(object) for each in (ours, theirs))
    numbers = np.array([categories is None for categories in scores.columns.values()])
    # Another category is as far as a third of a number's range.
    apart = np.where(numbers, np.nan_to_num(abs(ours - theirs) / known.width)[:, scores.starts], (own != exemplar) / 3)
    apart[pd.isna(own) | pd.isna(exemplar)] = 0
    outside = np.nan_to_num(abs(ours - known.centre) / known.width - 0.5001)[:, scores.starts].clip(0) * numbers
    found = []
    for case, order in enumerate(np.argsort(-apart, axis=1, kind="stable")[:, :DIFFERENCES]):
        shown = dict.fromkeys([*order[apart[case, order] > 0], *[outside[case].argmax()] * bool(outside[case].any())])
        found.append(
            [
                {
                    "name": names[at],
                    "own": own[case, at],
                    "exemplar": exemplar[case, at],
                    "outside": outside[case, at] > 0,
                }
                for at in shown
            ]
        )
    return found
