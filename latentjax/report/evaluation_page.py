"""`report.html`."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from latentjax.config.training import (
    RESNET,
    AutoencoderOptions,
    BackboneOptions,
    FineTuningOptions,
    HeadOptions,
    ModelOptions,
)
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.prediction import Diagnoses
from latentjax.diagnosis.prototypes import Prototype
from latentjax.evaluation import wording
from latentjax.evaluation.metrics import Scorer
from latentjax.features.backbones import Pretrained
from latentjax.report.geometry import principal_view, roc_curve
from latentjax.report.pages import card_values
from latentjax.report.rendering import render

MOST_POINTS = 1500


class Tested(NamedTuple):
    """One model's prototypes, and its diagnoses of the cases that it was tested on."""

    cards: Sequence[Prototype]
    diagnoses: Diagnoses


def write_report(
    path: Path,
    metrics: Mapping[str, Any],
    scorer: Scorer,
    table: pd.DataFrame,
    model: Model,
    tested: Sequence[Tested],
    trained_on: Diagnoses | None = None,
) -> None:
    """The cards and the latent space are those of `model`, whose test is the first of `tested`.

    After cross-validation `model` is the first fold's, `tested` has each fold of the first repeat, and the
    cards cannot be written on, as no stored model has those prototypes.
    """
    answers = scorer.answers(table)
    curved = [scorer.positive] if scorer.positive and len(scorer.classes) == 2 else scorer.classes
    rivals = {name: one for name, one in metrics["baselines"].items() if name not in ("majority", "site")}
    rivals = {name: one for name, one in rivals.items() if one["difference"]["auc"]}
    render(
        "report.html",
        path,
        metrics=metrics,
        synthetic=metrics["synthetic"],
        refitted=scorer.refitted,
        inflation=scorer.inflation,
        wording=wording,
        rival=min(rivals, key=lambda name: rivals[name]["difference"]["auc"]["value"], default=None),
        curves={
            name: roc_curve(answers, code)
            for code, name in enumerate(scorer.classes)
            if name in curved and metrics["by_class"][name]["auc"]
        },
        space=_latent_space(model, tested[0].diagnoses, trained_on),
        sheets=[_sheet(one) for one in tested],
        settings=_settings(model),
        **card_values(model, scorer.positive),
    )


def _settings(model: Model) -> dict[str, Any]:
    """Those that bear on the model, and the name of its `learner` if that is a user's own."""
    scans, scores = model.preprocessor.modalities, model.preprocessor.columns
    learner = [record.get("learner") for record in model.history if "subjects" in record][-1]
    used = {
        ModelOptions: True,
        BackboneOptions: scans,
        HeadOptions: scans and not learner,
        FineTuningOptions: model.settings.fine_tune and not learner,
        AutoencoderOptions: scores and not learner,
    }
    names = [field.name for group, applies in used.items() if applies for field in dataclasses.fields(group)]
    settings = {name: getattr(model.settings, name) for name in names} | {"learner": learner}
    backbone = model.preprocessor.backbone
    if isinstance(backbone, Pretrained):
        # Any other source may be a path.
        settings["weights"] = backbone.source if backbone.source == backbone.default_source else "supplied by the user"
    elif backbone is not None:
        settings["backbone"] = backbone.identity
    unused = ["head"] * bool(learner) + ["stage", "pooling"] * (model.settings.backbone != RESNET)
    if model.settings.solver != "gradient":
        unused += [field.name for field in dataclasses.fields(AutoencoderOptions) if field.name != "solver"]
    return {name: value for name, value in settings.items() if name not in unused}


def _latent_space(model: Model, tested: Diagnoses, trained_on: Diagnoses | None) -> dict[str, Any]:
    """Points in the unit square, with one scale for both axes so that distances are true."""
    groups = [tested] if trained_on is None else [trained_on, tested]
    labels = np.concatenate([group.table["label"] for group in groups])
    held_out = np.arange(len(labels)) >= len(labels) - len(tested.table)
    shown = slice(None, None, len(labels) // MOST_POINTS + 1)
    latents = np.vstack([group.latents for group in groups])[shown]
    points, centres, shares = principal_view(latents, model.prototypes.centroids, 2)
    low, high = (extreme(np.vstack([points, centres]), axis=0) for extreme in (np.min, np.max))
    points, centres = (
        0.5 + 0.9 * (each - (low + high) / 2) / max((high - low).max(), 1e-12) for each in (points, centres)
    )
    return {
        "points": list(zip(points, labels[shown], held_out[shown], strict=True)),
        "centres": centres,
        "shares": shares,
    }


def _sheet(tested: Tested) -> dict[str, Any]:
    """The subject-by-prototype table, with the cases of one label and prototype together."""
    table, unanswered = tested.diagnoses.table, tested.diagnoses.unanswered
    table = table.assign(counts=tested.diagnoses.counts.tolist(), predicted=table["predicted"].mask(unanswered, "none"))
    return {"cards": tested.cards, "rows": table.sort_values(["label", "prototype"]).to_dict("records")}
