import json
from xml.etree import ElementTree

import pandas as pd
import pytest
from PIL import Image

import latentjax
from latentjax.cli.main import main

OPTIONS = {"label": "group", "subject": "person", "folds": 3, "repeats": 1, "baselines": False}
CLASSES = ["_well $a$", "<ill> & 病"]


@pytest.fixture(scope="module")
def table(make_scores):
    table = make_scores(90).assign(person=[f"{at:03}" for at in range(89)] + ["=1"])
    return table.replace(dict(zip(("well", "ill"), CLASSES, strict=True))).assign(hand=["left", "right", None] * 30)


@pytest.fixture(scope="module")
def runs(table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    full = latentjax.cross_validate(table, folder / "full", classes=CLASSES, learning_curve=True, **OPTIONS)
    return folder, full, latentjax.cross_validate(table, folder / "noise", inputs="span,trails", **OPTIONS)


def test_folders_compare_as_the_results_themselves_do(runs, tmp_path, capsys):
    folder, full, noise = runs
    assert main(["compare", f"--results={folder / 'full'},{folder / 'noise'}", f"--out={tmp_path}"]) == 0
    (pair,) = json.loads((tmp_path / "comparison.json").read_text())["pairs"]
    assert pair["difference"]["auc"] == pytest.approx(
        latentjax.compare([full, noise]).metrics["pairs"][0]["difference"]["auc"]
    )
    gap = full.metrics["network"]["auc"]["value"] - noise.metrics["network"]["auc"]["value"]
    assert pair["difference"]["auc"]["value"] == pytest.approx(gap) and pair["subjects"] == 90 and not pair["notes"]
    assert "full minus noise" in capsys.readouterr().out and len(pd.read_csv(tmp_path / "differences.csv")) == 4
    assert (
        not latentjax.compare([folder / "full", full])
        .differences[["difference", "low", "high"]]
        .round(12)
        .any(axis=None)
    )


def test_a_mismatch_is_stated_or_refused(runs, table, tmp_path):
    _, full, _ = runs
    text = repr(latentjax.compare([full, latentjax.cross_validate(table[:80], **OPTIONS)]))
    assert "10 case(s) only in run 1" in text and "folds differ" in text
    for other, message in [
        (table.assign(group=table["group"].shift(fill_value=CLASSES[1])), "different labels"),
        (table.assign(person="x" + table["person"]), "no case in common"),
    ]:
        with pytest.raises(latentjax.InputError, match=message):
            latentjax.compare([full, latentjax.cross_validate(other, inner_folds=0, **OPTIONS)])
    with pytest.raises(latentjax.InputError, match="is not a result"):
        latentjax.compare([full, tmp_path])


def test_figures_and_tables_are_files_that_keep_users_text(runs, table):
    folder, full, noise = runs
    assert full.metrics["classes"] == CLASSES and "better than chance" in repr(noise).splitlines()[1]
    names = {path.stem for path in (folder / "full" / "figures").glob("*.svg")}
    assert {"roc", "precision_recall", "decision_curve", "learning_curve", "confusion"} <= names
    assert all(Image.open(folder / "full" / "figures" / f"{name}.png").width > 1000 for name in names)
    for name in ("confusion", "latent_space"):
        assert set(CLASSES) <= set(ElementTree.parse(folder / "full" / "figures" / f"{name}.svg").getroot().itertext())
    scores = pd.read_csv(folder / "full" / "tables" / "scores.csv").set_index(["score", "class"]).sort_index()
    ill = table[table["group"] == CLASSES[1]]
    assert scores.loc[("recall", CLASSES[1]), "median"].item() == pytest.approx(ill["recall"].median())
    assert scores.loc[("hand", CLASSES[1]), "missing"].tolist() == [ill["hand"].isna().sum()] * 2
    points = full.metrics["learning_curve"]["points"]
    assert [point["subjects"] for point in points][1::2] == [30, 60] and points[-1]["auc"] == full.metrics["network"][
        "auc"
    ]
    assert full.metrics["settings"]["classes"] == CLASSES and "jax" in full.metrics["versions"]
    assert noise.metrics["inputs"]["scores"] == ["span", "trails"]
