"""Folder layouts, on small generated pictures."""

import re
import shutil

import nibabel
import numpy as np
import pytest
from PIL import Image

from latentjax.config.reading import Reading
from latentjax.data.scans.folders import read_folder
from latentjax.data.sources import read_cohort
from latentjax.errors import InputError
from latentjax.report.contact_sheets import CAPTION, CELL_WIDTH, GAP, write_contact_sheets


def make(root, *folders, slices=3):
    for folder in folders:
        (root / folder).mkdir(parents=True)
        for number in range(slices):
            Image.new("L", (4, 4), 10 * number).save(root / folder / f"{number}.png")
    return root


def outline(cohort):
    return [(case.label, case.subject, *case.scans) for case in cohort.cases]


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        (["PD/s10/MRI", "HC/s2/0.DAT"], [("HC", "s2", "dat"), ("PD", "s10", "mri")]),
        (["zip/MRI/PD/a/mri", "zip/MRI/HC/b/mri"], [("PD", "a", "mri"), ("HC", "b", "mri")]),
        (["DAT/a/mri", "CN/b/mri"], [("DAT", "a", "mri"), ("CN", "b", "mri")]),
        (["PD/a/oct", "HC/b/oct"], [("PD", "a", "oct"), ("HC", "b", "oct")]),
        (
            ["PD/a/mri", "PD/b/mri", "pd /c/mri", "HC/d/mri"],
            [*(("PD", name, "mri") for name in "abc"), ("HC", "d", "mri")],
        ),
        (["STUDY/a/mri", "STUDY/b/mri"], [(None, "a", "mri"), (None, "b", "mri")]),
        (["PD/a", "HC/b"], [("PD", "a", "mri"), ("HC", "b", "mri")]),
        (["PD/a/MPRAGE", "HC/b/MPRAGE_GRAPPA"], [("PD", "a", "mri"), ("HC", "b", "mri")]),
        (["PD/a/t1", "HC/b/t1"], [("PD", "a", "t1"), ("HC", "b", "t1")]),
        (["baseline/a/mri", "followup/b/mri"], [("baseline", "a", "mri"), ("followup", "b", "mri")]),
        (
            [f"{'AB'[at // 6]}/201901{at + 10}/mri" for at in range(12)],
            [("AB"[at // 6], f"201901{at + 10}", "mri") for at in range(12)],
        ),
        (["PD/V01/mri", "HC/V02/mri"], [("PD", "V01", "mri"), ("HC", "V02", "mri")]),
        (["2031-05-01/PD/a/mri", "2031-05-01/HC/b/mri"], [("PD", "a", "mri"), ("HC", "b", "mri")]),
        (["a/dat/s1", "b/mri/t1"], [(None, "a", "dat"), (None, "b", "mri")]),
        (["a/flair/s1", "b/flair/s1"], [(None, "a", "flair"), (None, "b", "flair")]),
        (["sub-1/mri"], [(None, "sub-1", "mri")]),
        (["mri/2020/t1", "dat/s1"], [(None, "root", "dat", "mri")]),
    ],
)
def test_layouts(tmp_path, folders, expected):
    assert outline(read_folder(make(tmp_path / "root", *folders), Reading())) == expected


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["a/oct/s1", "b/oct/s1"], "Cannot tell which part"),
        (["PD/1/oct", "HC/1/oct"], "Cannot tell which part"),
        (["PD/p1_left", "PD/p1_right", "HC/p2_left", "HC/p2_right"], "Cannot tell which part"),
        (["p01/x/mri", "p02/y/mri", "p03/z/mri"], "seems to be a person"),
        (["train/PD/a/mri", "test/PD/b/mri"], "too deep"),
        (["PD/a/mri", "PD/b/v1/mri"], "different depths"),
        (["PD/a/mri", "HC/A/mri"], "is in both"),
        ([], "no subfolders"),
    ],
)
def test_doubtful_layouts_are_refused(tmp_path, folders, message):
    with pytest.raises(InputError, match=message):
        read_folder(make(tmp_path, *folders), Reading())


def test_inputs_settle_an_unknown_modality(tmp_path):
    cohort = read_folder(make(tmp_path, "a/oct/s1", "b/oct/s1"), Reading(inputs=("OCT",)))
    assert outline(cohort) == [(None, "a", "oct"), (None, "b", "oct")]


def test_inputs_and_ignore(tmp_path):
    make(tmp_path, "PD/a/mri", "PD/a/dat", "HC/b/mri")
    for reading in (Reading(inputs=("dat",)), Reading(ignore=("MRI",))):
        cohort = read_folder(tmp_path, reading)
        assert outline(cohort) == [("PD", "a", "dat")]
        assert [item.subject for item in cohort.left_out if item.subject] == ["b"]
    for reading in (Reading(inputs=("mri", "pet")), Reading(ignore=("pet",))):
        with pytest.raises(InputError, match=r"no modality called pet\. It has: dat, mri"):
            read_folder(tmp_path, reading)
        assert len(read_folder(tmp_path, reading, classes=()).cases) == 2
    with pytest.raises(InputError, match="no usable mri series with 'nothing'"):
        read_cohort(tmp_path, Reading(series=("nothing",)))


def test_clutter_neither_stops_a_run_nor_vanishes(tmp_path):
    make(tmp_path, "PD/a/mri", "__MACOSX/PD/a/mri")
    (tmp_path / "PD/empty").mkdir()
    for name in (".DS_Store", "PD/Thumbs.db", "PD/a/mri/._1.png", "PD/a/mri/notes.txt", "SYNTHETIC.txt"):
        (tmp_path / name).write_text("x")
    cohort = read_folder(tmp_path, Reading(), classes=("HC", "PD"))
    assert outline(cohort) == [("PD", "a", "mri")]
    assert cohort.synthetic
    assert [(item.what, item.subject) for item in cohort.left_out] == [
        (str(tmp_path / "PD/a/mri/notes.txt"), None),
        (str(tmp_path / "PD/empty"), "empty"),
    ]


def test_short_runs_name_the_remedy(tmp_path):
    make(tmp_path, "PD/a/mri", slices=2)
    with pytest.raises(InputError, match="--triplets="):
        read_folder(tmp_path, Reading())
    assert read_folder(tmp_path, Reading(triplets=())).cases[0].scans["mri"][0].slices == 2


def test_a_link_in_a_circle_is_named(tmp_path):
    make(tmp_path, "PD/a/mri")
    (tmp_path / "PD/a/mri/back").symlink_to(tmp_path / "PD")
    with pytest.raises(InputError, match="back is a link"):
        read_folder(tmp_path, Reading())


def test_ntua_as_downloaded(tmp_path, shared_data):
    paths = (shared_data / "ntua/listing.txt").read_text().splitlines()
    Image.new("L", (4, 4)).save(tmp_path / "blank.png")
    top = tmp_path / "download/ntua-parkinson-dataset-master"
    for path in paths:
        (top / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(tmp_path / "blank.png", top / path)
    (top / "README.md").write_text("x")
    (top / "PD Patients/pd_subject_info.csv").write_text("x")

    cohort = read_folder(top.parent, Reading())
    cases = {int(case.subject.removeprefix("Subject")): case for case in cohort.cases}
    assert list(cases) == [2, 4, 7, 22, 27, 46, 50, 73]
    assert cohort.classes == ("Non PD Patients", "PD Patients")
    assert (list(cases[27].scans), list(cases[46].scans)) == (["dat"], ["mri"])
    assert [series.slices for series in cases[73].scans["dat"]] == [15, 7, 1, 1, 55]
    assert {"t1_se_cor", "t1_se_cor_copy001"} <= {series.name for series in cases[46].scans["mri"]}
    assert [series.name for series in cases[7].scans["mri"]].count("BRAIN_PZ_t1_tra") == 2
    assert any("scout" in item.what and item.why == "a survey scan" for item in cohort.left_out)
    used = sum(one.slices for case in cohort.cases for series in case.scans.values() for one in series)
    unused = re.findall(r"(\d+) slices\)", " ".join(item.what for item in cohort.left_out))
    assert used + sum(map(int, unused)) == len(paths)


def test_glioma_slabs(shared_data):
    cohort = read_folder(shared_data / "glioma_slabs", Reading())
    assert (len(cohort.cases), cohort.classes, cohort.left_out) == (74, ("clear", "tumour"), ())
    assert cohort.cases[0].scans["mri"][0].load().shape == (5, 224, 224, 1)


@pytest.fixture
def bids(tmp_path):
    for name in (
        "sub-01/ses-2/anat/sub-01_ses-2_T1w",
        "sub-01/ses-10/anat/sub-01_ses-10_T1w",
        "sub-01/ses-10/anat/sub-01_ses-10_FLAIR",
        "sub-01/ses-10/func/sub-01_ses-10_task-rest_bold",
        "sub-02/anat/sub-02_T1w",
        "derivatives/sub-02/anat/sub-02_T1w",
    ):
        path = tmp_path / "study" / f"{name}.nii.gz"
        path.parent.mkdir(parents=True, exist_ok=True)
        nibabel.save(nibabel.Nifti1Image(np.arange(64, dtype=np.int16).reshape(4, 4, 4), np.eye(4)), path)
    rows = ["participant_id group site sex age", "sub-01 HC A female 89+", "sub-02 n/a n/a M n/a", "sub-03 PD A M 5"]
    (tmp_path / "study/participants.tsv").write_text("\n".join(rows).replace(" ", "\t"))
    (tmp_path / "study/sub-01/sub-01_sessions.tsv").write_text("session_id\tgroup\nses-2\tn/a\nses-10\tPD\n")
    return tmp_path / "study"


def test_bids(bids):
    cohort = read_folder(bids.parent, Reading())
    assert [(c.subject, c.visit, c.label, c.site, c.sex, c.age, *c.scans) for c in cohort.cases] == [
        ("sub-01", "ses-2", None, "A", "F", 89.0, "mri"),
        ("sub-01", "ses-10", "PD", "A", "F", 89.0, "flair", "mri"),
        ("sub-02", None, None, None, "M", None, "mri"),
    ]
    assert [item.subject for item in cohort.left_out if item.subject] == ["sub-03"]
    assert cohort.cases[0].scans["mri"][0].name == "T1w"
    assert read_folder(bids, Reading(inputs=("bold",))).modalities == ("bold",)
    assert outline(read_folder(bids / "sub-02", Reading())) == [(None, "sub-02", "mri")]


def test_bids_label_column_must_be_clear(bids):
    with pytest.raises(InputError, match="no column 'stage'"):
        read_folder(bids, Reading(label="stage"))
    assert read_folder(bids, Reading(label="stage"), classes=()).classes == ()
    (bids / "participants.tsv").write_text("participant_id\tgroup\tdiagnosis\nsub-02\ta\tPD\n")
    with pytest.raises(InputError, match="--label"):
        read_folder(bids, Reading())
    assert read_folder(bids, Reading(label="Diagnosis")).classes == ("PD",)


def test_contact_sheet_shows_the_network_input(tmp_path):
    cohort = read_folder(make(tmp_path / "data", "PD/a/mri", "HC/b/dat"), Reading())
    pages = write_contact_sheets(cohort, Reading(), tmp_path / "sheet")
    assert [page.name for page in pages] == ["dat_001.png", "mri_001.png"]
    page = np.asarray(Image.open(pages[1]))[2 * CAPTION :, GAP:]
    for column, pixels in enumerate(cohort.cases[0].scans["mri"][0].load()):
        assert (page[:224, column * CELL_WIDTH :][:, :224] == pixels).all()


def test_bids_phenotype_tables_and_derivatives(bids):
    (bids / "sub-01/sub-01_sessions.tsv").unlink()
    (bids / "participants.tsv").write_text(
        "participant_id\tnotes, if; any|all\nsub-01\ta, b, c, d\nsub-02\te; f; g; h\n"
    )
    (bids / "phenotype").mkdir()
    (bids / "phenotype/dx.tsv").write_text(
        "participant_id\tsession_id\tdx\nsub-01\t02\tHC\nsub-01\t10\tPD\nsub-02\tn/a\tHC\n"
    )
    assert [case.label for case in read_folder(bids, Reading()).cases] == ["HC", "PD", "HC"]
    (made := bids / "derivatives/prep/sub-02/anat").mkdir(parents=True)
    for name in ("desc-preproc_T1w", "space-MNI_desc-preproc_T1w", "desc-brain_mask", "label-GM_probseg"):
        shutil.copy(bids / "sub-02/anat/sub-02_T1w.nii.gz", made / f"sub-02_{name}.nii.gz")
    (case,) = read_cohort(bids / "derivatives/prep", Reading()).cases
    assert (case.label, [one.name for some in case.scans.values() for one in some]) == ("HC", ["desc-preproc_T1w"])
