import json

import pandas as pd

from latentjax.cli.main import main
from latentjax.config import training


def test_the_demo_runs_every_command_and_says_that_its_data_is_synthetic(
    random_weights, score_options, tmp_path, monkeypatch, capsys
):
    small = {name: score_options[name] for name in ("layers", "bins", "noise", "decay", "sae_steps")}
    monkeypatch.setitem(training._HEADS, ("default", "cnn"), small | {"stage": 1, "dense": 32, "steps": 50})
    monkeypatch.setitem(training._HEADS, ("default", "sae"), small)
    assert main(["demo", "--out", str(out := tmp_path / "demo"), "--weights", random_weights]) == 0
    printed = capsys.readouterr().out
    assert printed.startswith("All data here is SYNTHETIC") and printed.count("\n== ") == 11
    assert {path.parent.name for path in out.glob("*/model.json")} == {
        *("model", "model_annotated", "model_updated", "model_mri", "model_fused")
    }
    assert [json.loads(path.read_text())["synthetic"] for path in out.glob("*/metrics.json")] == [True] * 4
    assert len(pd.read_csv(out / "predictions.csv")) == 30
