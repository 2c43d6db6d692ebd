"""Studies as archives give them, with a table beside. All of it is made up."""

import nibabel
import numpy as np
import pandas as pd
import pytest

import latentjax
from latentjax.cli.main import main
from latentjax.errors import InputError


def make(root, *paths):
    for at, path in enumerate(paths):
        path = root / (path if ".nii" in path else f"{path}/scan.nii")
        path.parent.mkdir(parents=True, exist_ok=True)
        nibabel.save(
            nibabel.Nifti1Image(np.random.default_rng(at).integers(0, 999, (9, 8, 4), np.int16), np.eye(4)), path
        )
    return root


def outline(data, **options):
    cohort = latentjax.inspect(data, align=False, **options).cohort
    return [" ".join(filter(None, (case.label, case.subject, case.visit, *case.scans))) for case in cohort.cases]


LONI = (
    "PPMI/3001/MPRAGE/2031-01-11_09_30_00.0/I1",
    "PPMI/3001/Reconstructed_DaTSCAN/2031-02-20_10_00_00.0/I2",
    "PPMI/3001/MPRAGE_GRAPPA/2033-01-05_09_30_00.0/I3",
    "PPMI/3002/SAG_T1_3D_FSPGR/2031-06-14_09_30_00.0/I4",
    "PPMI/3002/DTI_gated/2031-06-14_09_50_00.0/I5",
    "PPMI/3003/MPRAGE/2031-03-03_09_30_00.0/I6",
)


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (LONI, ["3001 2031-01-11 dat mri", "3001 2033-01-05 mri", "3002 2031-06-14 mri", "3003 2031-03-03 mri"]),
        (["s1/odd_name/2031-01-11_09_30_00.0/I1"], ["s1 2031-01-11 odd_name"]),
        (["PD/s1.nii", "HC/s2.nii.gz"], ["PD s1 mri", "HC s2 mri"]),
        (["CT/CT01.nii", "GAD/GAD01.nii"], ["CT CT01 mri", "GAD GAD01 mri"]),
        (["s1_T1w.nii", "s2_T1w.nii"], ["s1 mri", "s2 mri"]),
        (
            ["PD/s1_T1.nii", "PD/s1_flair.nii", "HC/s2_T1.nii", "HC/s3_T1.nii"],
            ["PD s1 flair mri", "HC s2 mri", "HC s3 mri"],
        ),
        (["PD/s1/t1.nii", "PD/s1/flair.nii", "HC/s2/t1.nii"], ["PD s1 flair mri", "HC s2 mri"]),
        (["PD/s1/s1.nii", "HC/s2/s2.nii"], ["PD s1 mri", "HC s2 mri"]),
        (
            ["p1/20310115/mri", "p1/20320115/mri", "p2/20310115/mri"],
            ["p1 2031-01-15 mri", "p1 2032-01-15 mri", "p2 2031-01-15 mri"],
        ),
        (
            ["PD/a/baseline", "PD/a/followup", "HC/b/baseline"],
            ["PD a baseline mri", "PD a followup mri", "HC b baseline mri"],
        ),
        (["a/v1/mri", "a/v2/mri", "b/v1/mri", "b/v2/mri"], ["a v1 mri", "a v2 mri", "b v1 mri", "b v2 mri"]),
        (
            ["CN/a/bl/mri", "MCI/a/m12/mri", "CN/b/bl/mri", "CN/b/m12/mri"],
            ["CN a bl mri", "MCI a m12 mri", "CN b bl mri", "CN b m12 mri"],
        ),
    ],
)
def test_guessed_layouts(tmp_path, paths, expected):
    assert outline(make(tmp_path, *paths)) == expected


def test_a_stated_layout_serves_where_a_guess_is_refused(tmp_path):
    make(tmp_path, "york/PD/p1_a.nii", "york/PD/p1_b.nii", "hull/HC/p2_a.nii", "hull/HC/p3_a.nii", "hull/HC/p3_b.nii")
    with pytest.raises(InputError, match="--layout"):
        outline(tmp_path)
    assert outline(tmp_path, layout="{site}/{label}/{subject}_{visit}")[:3] == [
        "PD p1 a mri",
        "PD p1 b mri",
        "HC p2 a mri",
    ]
    assert outline(tmp_path, layout="*/{label}/{subject}_a.nii") == ["PD p1 mri", "HC p2 mri", "HC p3 mri"]
    for layout, message in (("{label}/{who}", "It needs"), ("a/b/c/{subject}", "No path")):
        with pytest.raises(InputError, match=message):
            outline(tmp_path, layout=layout)


VISITS = pd.DataFrame(
    {
        "PATNO": [3001, 3001, 3002, 3009],
        "EXAMDATE": ["01/25/2031", "12/20/2032", "01/01/2030", "01/01/2031"],
        "dx": ["prodromal", "PD", "HC", "HC"],
        "site": ["York", "York", "Hull", "Hull"],
        "moca": [28.0, 24, 30, 29],
    }
)


def test_a_table_joins_by_the_nearest_date_and_lists_who_is_on_one_side(tmp_path):
    found = latentjax.inspect(make(tmp_path, *LONI), labels=VISITS, align=False)
    assert [(case.label, case.site) for case in found.cohort.cases] == [
        ("prodromal", "York"),
        ("PD", "York"),
        (None, None),
        (None, None),
    ]
    assert found.cohort.scores.to_dict("list") == {"moca": [28, 24]}
    assert {"subject 3009", "the label and scores of 3003 2031-03-03"} <= set(found.left_out["what"])
    assert outline(tmp_path, labels=VISITS, date_window=600)[2] == "HC 3002 2031-06-14 mri"
    with pytest.raises(InputError, match="the day or the month may come first"):
        outline(tmp_path, labels=VISITS.assign(EXAMDATE=["01/12/2031", "01/02/2033", "01/01/2030", "01/01/2031"]))


def test_a_table_joins_by_visit_or_by_subject_alone(tmp_path):
    make(tmp_path, "sub-007/ses-01/mri", "sub-007/ses-02/mri", "sub-008/ses-01/mri")
    table = pd.DataFrame({"id": [7, 7, 8], "visit": [2, 1, 1], "group": ["MCI", "CN", "AD"]})
    assert outline(tmp_path, labels=table) == [
        "CN sub-007 ses-01 mri",
        "MCI sub-007 ses-02 mri",
        "AD sub-008 ses-01 mri",
    ]
    assert outline(tmp_path, labels=table[1:].drop(columns="visit"))[1] == "CN sub-007 ses-02 mri"
    for wrong, message in (
        (table.assign(visit=["x", "y", "x"]), "nothing says which"),
        (table.assign(id=[1, 1, 2]), "No subject of"),
    ):
        with pytest.raises(InputError, match=message):
            outline(tmp_path, labels=wrong)


def test_a_label_in_the_table_may_not_contradict_the_folders(tmp_path):
    with pytest.raises(InputError, match="s1 is PD among the scans, and HC in"):
        outline(make(tmp_path, "PD/s1/mri", "HC/s2/mri"), labels=pd.DataFrame({"id": ["s1", "s2"], "dx": ["HC", "PD"]}))


@pytest.mark.parametrize(
    "flag", [{"label": "dx"}, {"sheet": "a"}, {"images": "mri"}, {"date": "when"}, {"skip_series": "zzz"}]
)
def test_a_flag_with_no_effect_on_a_folder_is_an_error(tmp_path, flag):
    with pytest.raises(InputError, match=f"--{next(iter(flag))}"):
        outline(make(tmp_path, "PD/s1/mri", "HC/s2/mri"), **flag)


@pytest.mark.parametrize(
    "flag", [{"layout": "{subject}"}, {"labels": "a.csv"}, {"series": "t1"}, {"encoding": "cp1252"}]
)
def test_a_flag_with_no_effect_on_a_table_is_an_error(flag):
    with pytest.raises(InputError, match=f"--{next(iter(flag))}"):
        outline(VISITS, **flag)


def test_a_download_goes_through_every_command_and_no_model_holds_its_path(scan_options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = [f"{'old' if at < 16 else 'new'}/STUDY/{at + 100}/MPRAGE/2031-01-11_09_30_00.0/I{at}" for at in range(24)]
    make(tmp_path, *paths)
    scores = np.random.default_rng(0).normal(size=24).round(2)
    pd.DataFrame({"Subject": range(100, 124), "Group": ["PD", "Control"] * 12, "moca": scores}).to_csv(
        "SECRET.csv", index=False
    )
    model = latentjax.train("old", "model", labels="SECRET.csv", **scan_options)
    assert model.preprocessor.names == ("mri", "moca") and "SECRET" not in (tmp_path / "model/model.json").read_text()
    for command in ("predict", "explain", "evaluate"):
        flags = ["--model=model", "--data=new", "--labels=SECRET.csv", f"--weights={scan_options['weights']}"]
        assert main([command, *flags, f"--out={command}"]) == 0
    assert pd.read_csv("predict")["label"].tolist() == ["PD", "Control"] * 4
    student = latentjax.adapt(model, "new", labels="SECRET.csv", inputs="mri")
    assert latentjax.predict(student, "new")["predicted"].notna().all()
    assert latentjax.update(model, "new", old_data="old", labels="SECRET.csv").record["old"]["subjects"] == 16
