"""`demo`: the whole workflow on generated data."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import latentjax
from latentjax.alignment.phantom import write_heads
from latentjax.api.evaluation import Evaluation
from latentjax.config.training import ModelOptions
from latentjax.data.phantom import GROUPS, NOTICE, write_phantom
from latentjax.data.synthetic_scores import synthetic_domains, synthetic_norms, synthetic_waves
from latentjax.diagnosis.model import Model
from latentjax.evaluation.wording import show
from latentjax.runtime.outputs import PathLike, staged

Say = Callable[[str], object]


def demo(out: PathLike, seed: int = 0, weights: str | None = None, say: Say = print) -> None:
    """Generates synthetic scans and scores in the new folder `out`, and runs every command on them."""
    seed = ModelOptions(seed=seed).seed
    with staged(out) as folder:
        folder.mkdir()
        (folder / "SYNTHETIC.txt").write_text(NOTICE, encoding="utf-8")
        say("All data here is SYNTHETIC. The figures show that the software runs, not how well it diagnoses.")
        planted = {
            name: write_phantom(folder / "scans" / name, per_group, 3 * seed + at, 3, prefix=name)
            for at, (name, per_group) in enumerate({"train": 12, "test": 6, "new": 2}.items())
        }
        model = _scan_study(folder, planted["train"], seed, weights, say)
        _hand_on(folder, model, seed, say)
        _score_study(folder, seed, say)
        _fusion_study(folder, planted, seed, weights, say)
        _volume_study(folder, seed, weights, say)
    say(f"\nOpen {Path(out) / 'evaluation' / 'report.html'} in a browser.")


def _scan_study(folder: Path, planted: pd.DataFrame, seed: int, weights: str | None, say: Say) -> Model:
    train, test = folder / "scans" / "train", folder / "scans" / "test"
    say(f"\n== inspect\n{latentjax.inspect(train, folder / 'inspection')}")
    result = latentjax.cross_validate(train, folder / "cross_validation", repeats=1, seed=seed, weights=weights)
    say(f"\n== cross_validate\n{result}")

    model = latentjax.train(train, folder / "model", seed=seed, weights=weights)
    found = latentjax.predict(model, train).merge(planted[["subject", "group"]])
    groups = pd.crosstab(found["prototype"], found["group"])[list(GROUPS)]
    say(f"\n== train\nTraining saw two labels. Its prototypes against the five planted groups:\n{groups}")

    notes = {
        number: {"stage": group, "note": "Commonest planted group (synthetic)"}
        for number, group in groups.idxmax(axis=1).items()
    }
    saved = {"prototypes": model.prototypes.identity, "annotations": notes}
    (folder / "annotations.json").write_text(json.dumps(saved, indent=1), encoding="utf-8")
    model = latentjax.annotate(model, folder / "annotations.json", folder / "model_annotated")
    table = latentjax.predict(model, test, folder / "predictions.csv", page=folder / "subjects.html")
    shown = table[["subject", "predicted", "p_patient", "annotation", "refer"]].head()
    say(f"\n== annotate, predict\n{shown.to_string(index=False, float_format='{:.2f}'.format)}")
    say(f"\n== evaluate\nOn 30 other subjects: {_auc(latentjax.evaluate(model, test, folder / 'evaluation'))}")
    return model


def _hand_on(folder: Path, model: Model, seed: int, say: Say) -> None:
    train, test, new = (folder / "scans" / name for name in ("train", "test", "new"))
    say(f"\n== update\n{latentjax.update(model, new, folder / 'model_updated', old_data=train)}")
    student = latentjax.adapt(model, train, folder / "model_mri", inputs="mri", seed=seed)
    say(f"\n== adapt\nFrom MRI alone, with the same prototypes: {_auc(latentjax.evaluate(student, test))}")


def _score_study(folder: Path, seed: int, say: Say) -> None:
    scores = synthetic_waves(300, seed)[0].drop(columns=["wave", "diagnosis"])
    table = latentjax.subtypes(scores, synthetic_domains(), norms=synthetic_norms(), with_scores=True)
    table.to_csv(folder / "scores.csv", index=False)
    result = latentjax.cross_validate(
        folder / "scores.csv", folder / "mci_subtypes", label="subtype", subject="subject", repeats=1, seed=seed
    )
    say(f"\n== subtypes, cross_validate\nFive labels derived from the same scores, so circular: {_auc(result)}")


def _fusion_study(folder: Path, planted: dict[str, pd.DataFrame], seed: int, weights: str | None, say: Say) -> None:
    rng = np.random.default_rng(seed)
    for name in ("train", "test"):
        people = planted[name]
        place = f"scans/{name}/" + people["label"] + "/" + people["subject"]
        ill = (people["label"] == "patient").to_numpy()
        scores = {test: (rng.normal(size=len(people)) - ill).round(2) for test in ("smell", "tapping", "gait")}
        table = people[["subject", "label"]].assign(mri=place + "/mri", **scores, synthetic=True)
        table.to_csv(folder / f"fusion_{name}.csv", index=False)
    columns = {"label": "label", "subject": "subject", "images": "mri"}
    model = latentjax.train(folder / "fusion_train.csv", folder / "model_fused", seed=seed, weights=weights, **columns)
    say(
        f"\n== train with --images\nMRI and three scores: {_auc(latentjax.evaluate(model, folder / 'fusion_test.csv'))}"
    )


def _volume_study(folder: Path, seed: int, weights: str | None, say: Say) -> None:
    write_heads(heads := folder / "heads", 12, seed)
    say(f"\n== inspect, on whole-head volumes\n{latentjax.inspect(heads, folder / 'heads_inspection')}")
    result = latentjax.cross_validate(heads, folder / "heads_cross_validation", repeats=1, seed=seed, weights=weights)
    say(f"\n== cross_validate\nAligned MRI and DaT, with a planted loss in the hippocampi and striata: {_auc(result)}")


def _auc(evaluation: Evaluation) -> str:
    return f"AUC {show(evaluation.metrics['network']['auc'])}"
