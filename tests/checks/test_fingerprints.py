"""Training subjects are recognised in disguise, and strangers are not. The data is synthetic."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import latentjax
from latentjax import InputError
from latentjax.checks.traces import take_traces, traced_subjects
from latentjax.config.reading import Reading
from latentjax.data.sources import read_cohort


def as_jpeg(source, target, prefix=""):
    for file in source.glob("*/*/*/*.png"):
        label, subject, modality, name = file.relative_to(source).parts
        (folder := target / label / (prefix + subject) / modality).mkdir(parents=True, exist_ok=True)
        Image.open(file).save((folder / name).with_suffix(".jpg"))
    return target


@pytest.mark.parametrize("decimals", [2, 1, 0])
def test_rounding_does_not_hide_training_subjects(score_model, make_scores, decimals):
    with pytest.raises(InputError, match="was trained on"):
        latentjax.evaluate(score_model, make_scores().round(decimals))
    namesakes = make_scores(seed=1).round(decimals).assign(person=make_scores()["person"])
    assert len(latentjax.evaluate(score_model, namesakes).predictions) == 60


@pytest.mark.parametrize("seed", range(10))
def test_traces_find_the_training_subjects_among_strangers_in_a_few_whole_number_columns(seed):
    rng = np.random.default_rng(seed)
    scores = (25 + 5 * rng.normal(size=(200, 12)) + 3 * rng.normal(size=(200, 1))).round()
    table = pd.DataFrame(scores).add_prefix("s").assign(id=[f"Subject{at % 100}" for at in range(200)])
    old, new, reading = table[:100], table[100:], Reading(subject="id")
    columns = sorted(table.columns[:12])
    traces = take_traces(read_cohort(old, reading), columns)

    def found(rows):
        return traced_subjects(traces, columns, read_cohort(rows, reading))

    assert not found(new) and not found(new.iloc[:, 8:]) and not found(new.assign(id="x" + new["id"]))
    assert len(found(old.iloc[:, 8:])) == len(found(old.iloc[:, 8:].assign(id="x" + old["id"]))) == 100
    assert found(pd.concat([old[:10], new[10:]]).iloc[:, 3:]) >= set(old["id"][:10])
    assert 0.15 < np.mean(traces.counts > 0) < 0.25


def test_jpeg_copies_of_training_scans_are_refused_and_those_of_others_are_not(
    scan_model, phantom, new_phantom, tmp_path
):
    with pytest.raises(InputError, match="was trained on 20"):
        latentjax.evaluate(scan_model, as_jpeg(phantom, tmp_path / "old"))
    assert len(latentjax.evaluate(scan_model, as_jpeg(new_phantom, tmp_path / "new")).predictions) == 10
    shutil.copytree(tmp_path / "old/control/phantom001", tmp_path / "new/control/renamed")
    with pytest.raises(InputError, match=r"trained on 1 of these subjects \(renamed\)"):
        latentjax.evaluate(scan_model, tmp_path / "new")


@pytest.mark.parametrize("command", [latentjax.train, latentjax.cross_validate])
def test_a_copy_under_another_name_stops_training(command, phantom, new_phantom, scan_options, tmp_path):
    data = shutil.copytree(phantom, tmp_path / "scans")
    shutil.copytree(as_jpeg(phantom, tmp_path / "jpeg") / "control/phantom002", data / "control/twin")
    with pytest.raises(InputError, match="'phantom002' and 'twin' have the same scan"):
        command(data, **scan_options)
    shutil.rmtree(data / "control/twin")
    shutil.copytree(new_phantom / "control/new001", data / "control/other")
    shutil.copy(data / "patient/phantom003/dat/001.png", data / "control/other/dat")
    with pytest.raises(InputError, match="'other' and 'phantom003' have the same scan"):
        command(data, **scan_options)


def test_real_peoples_scans_are_not_taken_for_copies(shared_data):
    from latentjax.checks.scan_signatures import find_copies
    from latentjax.data.slice_prints import print_slices

    for name in ("glioma_slabs", "cheng_tumour"):
        cases = read_cohort(shared_data / name, Reading()).cases
        slices = [np.concatenate([one.load() for some in case.scans.values() for one in some]) for case in cases]
        signatures = [print_slices(own, [bytes(8)] * len(own))["signature"] for own in slices]
        people, signatures = np.repeat(range(len(cases)), list(map(len, signatures))), np.concatenate(signatures)
        assert not len(find_copies(signatures, people, signatures, people, same_people=True)[0])
