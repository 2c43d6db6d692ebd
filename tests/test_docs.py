"""Runs the manual's examples as they are written, with smaller networks than the defaults."""

import importlib
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import latentjax
from latentjax.alignment.phantom import generate_head, save_head
from latentjax.cli.main import COMMANDS, main
from latentjax.config import training as settings
from latentjax.config.options import split_options
from latentjax.data.synthetic_scores import synthetic_domains, synthetic_norms, synthetic_waves

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "BUILD_NOTES.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(sh|python|text)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def commands(block):
    return [shlex.split(line, comments=True) for line in block.replace("\\\n", " ").splitlines()]


@pytest.fixture
def workspace(tmp_path, monkeypatch, phantom, new_phantom, scan_options, score_options, make_scores):
    """A folder with the files that the pages name."""
    for head, options in (("cnn", scan_options), ("sae", score_options)):
        small = {name: value for name, value in options.items() if name not in ("weights", "label", "subject")}
        monkeypatch.setitem(settings._HEADS, ("default", head), split_options(small, settings.Settings)[0])
    monkeypatch.chdir(tmp_path)
    Path("scans").symlink_to(phantom)
    Path("new_scans").symlink_to(new_phantom)
    for seed, name in enumerate(("scores.csv", "new_scores.csv")):
        make_scores(seed=seed).rename(columns={"person": "id", "group": "diagnosis"}).to_csv(name, index=False)


def with_model():
    model = latentjax.train("scans", "model")
    notes = {"prototypes": model.prototypes.identity, "annotations": {"1": {"name": "synthetic"}}}
    Path("annotations.json").write_text(json.dumps(notes))


def with_head():
    save_head(generate_head(np.random.default_rng(0)), Path("t1.nii.gz"))


def with_norms():
    synthetic_waves(50)[0].rename(columns={"subject": "id"}).to_csv("scores.csv", index=False)
    synthetic_domains().to_csv("domains.csv", index=False)
    synthetic_norms().to_csv("norms.csv", index=False)


@pytest.mark.parametrize(
    ("page", "prepare"),
    [
        *((page, None) for page in ("scan-study", "score-study", "kmeans", "projection", "extending")),
        *((page, with_model) for page in ("annotation", "explanation", "update", "adaptation", "evaluation")),
        ("subtypes", with_norms),
        ("volumes", with_head),
    ],
)
def test_the_examples_run(workspace, page, prepare):
    if prepare:
        prepare()
    examples = [(kind, block) for kind, block in blocks(ROOT / "docs" / f"{page}.md") if kind != "text"]
    assert examples
    names = {}
    for kind, block in examples:
        if kind == "python":
            exec(block, names)
            continue
        for program, *arguments in commands(block):
            assert (program, main(arguments)) == ("latentjax", 0), arguments
            assert "--out" not in arguments or Path(arguments[arguments.index("--out") + 1]).exists()


def test_every_command_in_the_manual_has_its_flags(monkeypatch):
    monkeypatch.chdir(ROOT)
    lines = [line for page in PAGES for _, block in blocks(page) for line in block.replace("\\\n", " ").splitlines()]
    calls = [re.match(r"(?:latentjax |python -m (experiments\.))(\w+) (--[^$]*)$", line) for line in lines]
    assert sum(map(bool, calls)) > 20
    for launch, name, flags in (call.groups() for call in calls if call and call[2] != "benchmarks"):
        target = importlib.import_module(launch + name).COMMAND if launch else COMMANDS[name]
        target.parse(shlex.split(flags, comments=True))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
