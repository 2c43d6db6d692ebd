import functools
import os
import subprocess
import sys

import pandas as pd
import pytest

import latentjax
from latentjax.cli.main import COMMANDS, main
from latentjax.data.synthetic_scores import synthetic_domains, synthetic_norms, synthetic_waves


def test_help_imports_nothing_heavy():
    code = (
        "import sys; from latentjax.cli.main import COMMANDS, main; main(['--help']);"
        "[main([name, '--help']) for name in COMMANDS]; assert not {'jax', 'numpy', 'pandas'} & set(sys.modules)"
    )
    listing = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    assert all(f"usage: latentjax {name}" in listing for name in COMMANDS)


def test_help_shows_only_the_commands_own_flags(capsys):
    main(["predict", "--help"])
    text = capsys.readouterr().out
    assert "--model" in text and "--learning_rate" not in text and "--inputs" not in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit"], "no command 'fit'"),
        (["train", "--data=x"], "--out is needed"),
        (["train", "--data=x", "--out=y", "--lable=z"], "lable"),
        (["train", "--data=x", "--out=y", "--seed=one"], "--seed must be a whole number"),
        (["train", "--data=x", "--out=y", "--dense=a,b"], "a whole number"),
        (["train", "--data", "PD", "Patients", "--out=y"], "'Patients' belongs to no flag"),
        (["train", "--flagfile=absent.flags"], "absent.flags"),
        (["train", "--data=x", "--out=y"], "x does not exist"),
        (["train", "--data=scores.csv", "--out=y", "--subject=person"], "--label"),
        (["train", "--data=scores.csv", "--out=scores.csv"], "never overwritten"),
        (["train", "--data=scores.csv", "--out=y", "--label=group", "--head=cnn"], "does not suit"),
        (["train", "--data=scores.csv", "--out=y", "--label=group", "--noise=2"], "--noise must be"),
        (["train", "--data=scores.csv", "--out=y", "--label=group", "--positive=PD"], "ill, well"),
        (["predict", "--model=.", "--data=scores.csv", "--out=y"], "not a model"),
    ],
)
def test_mistakes_end_with_one_message(make_scores, tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    make_scores().to_csv("scores.csv", index=False)
    assert main(arguments) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert [path.name for path in tmp_path.iterdir()] == ["scores.csv"]


def test_a_flagfile_and_the_subtypes_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scores = synthetic_waves(50)[0]
    for name, table in {"data": scores, "domains": synthetic_domains(), "norms": synthetic_norms()}.items():
        table.to_csv(f"{name}.csv", index=False)
    (tmp_path / "flags").write_text("--data=data.csv\n--domains=domains.csv\n# A comment\n--norms=norms.csv\n")
    assert main(["subtypes", "--flagfile=flags", "--out", "out.csv"]) == 0
    assert (pd.read_csv("out.csv")["subtype"] == scores["diagnosis"]).mean() > 0.7


def test_help_into_a_closed_pipe_leaves_no_traceback():
    read, write = os.pipe()
    os.close(read)
    done = subprocess.run([sys.executable, "-m", "latentjax", "update", "--help"], stdout=write, stderr=subprocess.PIPE)
    os.close(write)
    assert (done.returncode, done.stderr) == (141, b"")


def test_two_outputs_may_not_share_a_path(score_model, make_scores, tmp_path):
    with pytest.raises(latentjax.InputError, match="--out and --page both name"):
        latentjax.predict(score_model, make_scores(4, 1), tmp_path / "a", page=tmp_path / "a")


def test_what_a_kill_left_goes_once_the_result_is_written_and_paths_stay_short(score_model, tmp_path):
    die = "import os, sys\nfrom latentjax.runtime.outputs import staged\nwith staged(sys.argv[1]):\n    os._exit(1)"
    subprocess.run([sys.executable, "-c", die, tmp_path / "model"])
    assert len(list(tmp_path.glob(".partial-*"))) == 1
    latentjax.save_model(score_model, tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert max(len(str(path.relative_to(tmp_path))) for path in tmp_path.rglob("*")) < 50


def test_a_damaged_entry_of_the_compile_cache_is_replaced_in_silence(tmp_path):
    code = (
        "import jax\nfrom latentjax.runtime import machine\nmachine.keep_compiled_code()\njax.jit(lambda x: x + 1)(1)"
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_COMP")}
    run = functools.partial(
        subprocess.run,
        [sys.executable, "-c", code],
        env=environment | {"LATENTJAX_CACHE": str(tmp_path)},
        capture_output=True,
    )
    run()
    (entry,) = (tmp_path / "compiled").glob("*lambda*-cache")
    entry.write_bytes(entry.read_bytes()[:50])
    assert b"Error reading" not in run().stderr and entry.stat().st_size > 50
