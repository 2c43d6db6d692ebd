"""`report.html`, with each of its figures and tables as a file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from latentjax.data.cohort import Cohort
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.prediction import Diagnoses
from latentjax.evaluation import wording
from latentjax.evaluation.cross_validation import Tested
from latentjax.evaluation.metrics import Scorer
from latentjax.report.canvas import picture
from latentjax.report.geometry import principal_view
from latentjax.report.pages import card_values
from latentjax.report.plots import evaluation_plots, latent_plot
from latentjax.report.reliance_plots import reliance_plots
from latentjax.report.rendering import render
from latentjax.report.tables import error_table, metric_tables, prototype_tables, score_table
from latentjax.runtime.outputs import write_csv
from latentjax.runtime.workers import elsewhere

MOST_POINTS, MOST_SCORES, MOST_ERRORS = 1500, 40, 300
AWAY = 5


def write_report(
    folder: Path,
    metrics: Mapping[str, Any],
    scorer: Scorer,
    cohort: Cohort,
    table: pd.DataFrame,
    maps: Mapping[str, np.ndarray],
    model: Model,
    tested: Sequence[Tested],
    trained_on: Diagnoses | None = None,
) -> None:
    """The cards and the latent space are those of `model`, whose test is the first of `tested`.

    After cross-validation `model` is the first fold's, `tested` has each fold of the first repeat, and the
    cards cannot be written on, as no stored model has those prototypes.
    """
    cards, sheets = card_values(model, scorer.positive), [_sheet(one) for one in tested]
    space, labels = (
        _latent_space(model, tested[0].diagnoses, trained_on),
        [card.label for card in model.prototypes.cards],
    )
    plots = evaluation_plots(metrics, scorer.answers(table), cards["colours"])
    # A worker draws most of the figures, while this process draws the rest.
    away = {name: elsewhere(picture, plot, metrics["synthetic"]) for name, plot in list(plots.items())[:AWAY]}
    plots["latent_space"] = latent_plot(space, labels, cards["colours"])
    reliance = reliance_plots(metrics["importance"], maps, scorer.refitted)
    plots |= reliance
    pictures = {name: picture(plot, metrics["synthetic"]) for name, plot in plots.items() if name not in away}
    pictures = {name: away[name].result() if name in away else pictures[name] for name in plots}
    tables = metric_tables(metrics) | prototype_tables(sheets, scorer.classes) | {"errors": error_table(table)}
    if len(cohort.scores.columns):
        tables["scores"] = score_table(cohort, table, scorer.classes)
    for name in ("figures", "tables"):
        (folder / name).mkdir()
    for name, one in pictures.items():
        (folder / "figures" / f"{name}.svg").write_bytes(one.svg)
        (folder / "figures" / f"{name}.png").write_bytes(one.png)
    for name, each in tables.items():
        write_csv(each.assign(synthetic=True) if metrics["synthetic"] else each, folder / "tables" / f"{name}.csv")

    rivals = {name: one for name, one in metrics["baselines"].items() if name not in ("majority", "site")}
    rivals = {name: one for name, one in rivals.items() if one["difference"]["auc"]}
    scores = tables["scores"][: MOST_SCORES * len(scorer.classes)].to_dict("records") if "scores" in tables else []
    render(
        "report.html",
        folder / "report.html",
        metrics=metrics,
        synthetic=metrics["synthetic"],
        refitted=scorer.refitted,
        wording=wording,
        rival=min(rivals, key=lambda name: rivals[name]["difference"]["auc"]["value"], default=None),
        pictures=pictures,
        reliance=list(reliance),
        errors=tables["errors"][:MOST_ERRORS].to_dict("records"),
        more_errors=len(tables["errors"]) > MOST_ERRORS,
        sheets=sheets,
        scores=scores,
        more_scores=len(tables.get("scores", ())) > len(scores),
        settings=metrics["settings"],
        **cards,
    )


def _latent_space(model: Model, tested: Diagnoses, trained_on: Diagnoses | None) -> dict[str, Any]:
    groups = [tested] if trained_on is None else [trained_on, tested]
    labels = np.concatenate([group.table["label"] for group in groups])
    held_out = np.arange(len(labels)) >= len(labels) - len(tested.table)
    shown = slice(None, None, len(labels) // MOST_POINTS + 1)
    latents = np.vstack([group.latents for group in groups])[shown]
    points, centres, shares = principal_view(latents, model.prototypes.centroids, 2)
    return {"points": points, "labels": labels[shown], "tested": held_out[shown], "centres": centres, "shares": shares}


def _sheet(tested: Tested) -> dict[str, Any]:
    """The subject-by-prototype table, with the cases of one label and prototype together."""
    table, unanswered = tested.diagnoses.table, tested.diagnoses.unanswered
    table = table.assign(counts=tested.diagnoses.counts.tolist(), predicted=table["predicted"].mask(unanswered, "none"))
    return {"cards": tested.cards, "rows": table.sort_values(["label", "prototype"]).to_dict("records")}
