import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

from latentjax.config.reading import Reading
from latentjax.data.tables import limits
from latentjax.data.tables.cohorts import read_table
from latentjax.data.tables.files import open_table, read_cells
from latentjax.data.tables.numbers import marks_shown, plain_numbers, reads_two_ways, to_number
from latentjax.errors import InputError

READING = Reading(label="group", subject="id")
FRAME = pd.DataFrame(
    {
        "id": ["007", "008", "010", "011"],
        "group": ["PD", "HC", "PD", "HC"],
        "sex": ["F", "M", "M", "F"],
        "z": [-1.25, 0.5, np.nan, 2.125],
        "ms": [1200.5, 980.0, 2300.0, 1010.0],
    }
)
CLEAN = FRAME.to_csv(index=False)
GERMAN = FRAME.to_csv(index=False, sep=";", decimal=",")


@pytest.fixture
def write(tmp_path):
    def write(text, name="table.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def assert_clean(cohort):
    assert [(case.subject, case.label, case.sex) for case in cohort.cases] == list(
        zip(FRAME["id"], FRAME["group"], FRAME["sex"], strict=True)
    )
    pd.testing.assert_frame_equal(cohort.scores, FRAME[["sex", "z", "ms"]], check_exact=True)


VARIANTS = {
    "clean": CLEAN,
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1200,5", "1.200,5").replace("2300,0", "2.300"),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"').replace("2300.0", '"2,300"'),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "titles with commas": "Study, wave 1\nBonn, Köln, Mainz\n\n" + GERMAN,
    "separator hint": "sep=;\n" + GERMAN,
    "group headings": "who,,about,scores,\n" + CLEAN,
    "empty rows and columns": ",,,\n" + "".join(f",{line},,\n\n" for line in CLEAN.splitlines()),
    "notes and totals": CLEAN + "Mean,,,0.46,1372.6\n\nSource: the clinic\n",
    "header again": CLEAN.replace("010,", "id,group,sex,z,ms\n010,"),
    "spaces": CLEAN.replace(",", " , ").replace("PD", "PD\xa0"),
    "spellings": CLEAN.replace("010,PD,M", "010,pd.,male"),
    "R": FRAME.to_csv(na_rep="NA"),
    "spaces between": FRAME.to_string(index=False, na_rep="NA"),
    "R's write.table": FRAME.to_csv(sep=" ", na_rep="NA", index_label=False),
    "units": CLEAN.replace("ms\n", "ms\n,,,SD,milliseconds\n"),
    "questions": CLEAN.replace("ms\n", "ms\nCode,Diagnosis,Sex?,Memory,Time\n"),
    "subtotals": CLEAN.replace("010,", "Subtotal,,,-0.75,2180.5\n010,") + ",PD Average,,2.1,1655\n",
    "a column twice": FRAME[[*FRAME, "z"]].to_csv(index=False),
    "bookkeeping": FRAME.assign(memory_complete=[2, 0, 2, 1], IMAGEUID=[5, 5, 9, 9], redcap_repeat_instance=1).to_csv(
        index=False
    ),
    "minus sign": CLEAN.replace("-", "\N{MINUS SIGN}"),
}


@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_variants_read_as_the_clean_file(write, text):
    assert_clean(read_table(write(text), READING))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("0.5,", "89+,"), r"row 3, column 'z': '89\+' is not a number"),
        (CLEAN.replace("0.5,", "inf,"), "'inf' is not a number"),
        (CLEAN.replace("0.5,", "1_0,"), "'1_0' is not a number"),
        (CLEAN.replace("0.5,", "0,5,"), "row 3 has 6 cells"),
        (CLEAN[:-12], "row 5 has 4 cells"),
        (CLEAN.replace("008", '"008'), "row 3: a quotation mark"),
        (CLEAN.replace("ms", "group"), r"could be any of the columns \['group \(1\)"),
        (CLEAN.replace("008,HC", "008,#REF!"), "could be a class or a missing label"),
        (CLEAN.partition("\n")[2], "row of column names"),
        (CLEAN.replace("group", "groups"), "Did you mean 'groups'"),
        (CLEAN.replace("008", ""), "row 3, column 'id': the cell names nobody"),
        (CLEAN.replace("008", "1.23E+15"), "rounded by a spreadsheet"),
        (CLEAN.replace("008", "a1").replace("010", "A1"), "only in case"),
        ("id;group;ms\n1;PD;1,200\n2;HC;980\n", "--decimal"),
        ("id;group;ms\n1;PD;1.200\n2;HC;980\n", "--decimal"),
        ("id;group;ms\n1;PD;1.200\n2;HC;1,3\n3;HC;1.450\n", "--decimal"),
        ("id,group,time\n1,PD,12 s\n2,HC,14 s\n3,HC,15 s\n", "'12 s' is not a number"),
        ("1,0,3.5\n2,1,4.5\n", "row of column names"),
        ("id,group\n", "no rows of data"),
        ("", "is empty"),
    ],
)
def test_faults_are_named(write, text, message):
    with pytest.raises(InputError, match=message):
        read_table(write(text), READING)


def test_decimal_settles_only_what_the_table_leaves_open(write):
    path = write("a;b\n1,200;x\n980;y\n")
    assert open_table(path, Reading(decimal=",")).numbers("a").tolist() == [1.2, 980]
    assert open_table(path, Reading(decimal=".")).numbers("a").tolist() == [1200, 980]
    with pytest.raises(InputError, match="decimals or thousands"):
        open_table(write("a,b\n1.200,0.5\n"), Reading(decimal=",")).numbers("a")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_need_their_flag(write, encoding):
    path = write("Größe,b\n1,2\n", encoding=encoding)
    with pytest.raises(InputError, match="--encoding"):
        read_cells(path, Reading())
    assert list(read_cells(path, Reading(encoding=encoding))) == ["Größe", "b"]


def test_cells_keep_row_numbers_and_lose_declared_codes(write):
    path = write("Title\n\nid,a,b\n99,-99.0,NA\n\n007,99, x \n")
    cells = read_cells(path, Reading(subject="id", missing=("-99", "99")))
    assert cells.fillna("").to_dict("index") == {
        4: {"id": "99", "a": "", "b": "NA"},
        6: {"id": "007", "a": "", "b": "x"},
    }


def test_rows_may_all_drop_their_trailing_separators(write):
    cells = read_cells(write("a,b,c\n1,2,3\n4,5\n6\n"), Reading())
    assert cells.isna().sum().tolist() == [0, 1, 2]


def test_a_last_person_without_scores_is_no_note(write):
    cohort = read_table(write(CLEAN + "s12,HC,,,\ns13,,,,\n"), READING)
    assert [case.subject for case in cohort.cases[-2:]] == ["s12", "s13"]


def test_workbook_with_a_cover_sheet_a_title_and_padded_numbers(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About this study"])
    sheet = book.create_sheet("data")
    for row in [["Scores"], [], list(FRAME), *FRAME.astype({"id": int}).replace({np.nan: None}).values.tolist()]:
        sheet.append(row)
    for cell in sheet["A"]:
        cell.number_format = "000"
    book.save(path := tmp_path / "table.xlsx")
    assert_clean(read_table(path, READING))
    with pytest.raises(InputError, match="--sheet: Sheet, data"):
        read_cells(path, Reading())
    sheet["E5"] = "=E4*2"
    book.save(path)
    with pytest.raises(InputError, match="E5: the formula has no stored result"):
        read_table(path, READING)


@pytest.mark.parametrize(("suffix", "writer"), [("sav", pyreadstat.write_sav), ("dta", pyreadstat.write_dta)])
def test_value_labels_name_classes_but_leave_scores_numeric(tmp_path, suffix, writer):
    coded = FRAME.assign(group=[1, 0, 1, 0], sex=[2, 1, 1, 2])
    labels = {"group": {0: "HC", 1: "PD"}, "sex": {1: "Male", 2: "Female"}, "ms": {980: "fastest"}}
    writer(coded, path := tmp_path / f"table.{suffix}", variable_value_labels=labels)
    assert_clean(read_table(path, READING))
    assert read_table(path, READING, {"sex": False}).scores["sex"].tolist() == [2, 1, 1, 2]


def test_single_precision_keeps_its_digits(tmp_path):
    pd.DataFrame({"a": np.float32([1.1, np.nan])}).to_stata(tmp_path / "a.dta", write_index=False)
    np.testing.assert_array_equal(read_table(tmp_path / "a.dta", Reading()).scores["a"], [1.1, np.nan])


WRITERS = {
    "sav": pyreadstat.write_sav,
    "dta": pyreadstat.write_dta,
    "xpt": pyreadstat.write_xport,
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "csv": lambda frame, path: frame.to_csv(path, index=False),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_large_cut_and_foreign_files_are_refused(tmp_path, monkeypatch, suffix):
    path = tmp_path / f"table.{suffix}"
    WRITERS[suffix](FRAME, path)
    assert_clean(read_table(path, READING))
    with monkeypatch.context() as patch, pytest.raises(InputError, match="limit of 10 cells"):
        patch.setattr(limits, "MAX_CELLS", 10)
        read_cells(path, READING)
    WRITERS[suffix](pd.concat([FRAME] * 100), path)
    whole = path.read_bytes()
    for content in (whole[: len(whole) * 2 // 3 + 3], b"\x89PNG\r\n" + bytes(500), b""):
        path.write_bytes(content)
        with pytest.raises(InputError, match=path.name):
            read_cells(path, READING)


def test_files_written_by_other_software(shared_data):
    folder = shared_data / "formats" / "tables"
    spss = read_cells(folder / "pyreadstat_sample_missing.sav", Reading())
    assert spss["mylabl"].fillna("").tolist() == ["Male", "Female", "Male", "Female", "Male", "", ""]
    assert read_cells(folder / "haven_umlauts.sav", Reading())["var1"].iloc[0] == "the ä umlaut"
    assert read_cells(folder / "haven_tagged-na-double.dta", Reading())["x"].isna().sum() == 3
    deaths = read_cells(folder / "readxl_deaths.xlsx", Reading(sheet="arts"))
    assert list(deaths.index) == list(range(6, 16))

    sas = read_table(folder / "CFQ_H.xpt", Reading(subject="SEQN"))
    csv = pd.read_csv(shared_data / "tables" / "nhanes_cognition_2011_2014.csv", index_col="SEQN")
    common = sas.scores.columns.intersection(csv.columns)
    np.testing.assert_array_equal(sas.scores[common], csv.loc[sas.subjects.astype(int), common])


@pytest.mark.parametrize("seed", range(3))
def test_a_plain_column_read_at_once_is_what_its_cells_are_one_by_one(seed):
    rng, read = np.random.default_rng(seed), 0
    pieces = ["", "", "0", "1", "12", "234", "5678", ".", ".", "-", "+", "e", "e999", ",", "_", "nan", "\n"]
    for _ in range(3000):
        texts = ["".join(rng.choice(pieces, rng.integers(1, 4))).strip() for _ in range(2)]
        if plain := plain_numbers(texts):
            read += 1
            np.testing.assert_array_equal(plain.values, [to_number(text) if text else np.nan for text in texts])
            assert plain.proven == (marks_shown(texts)[0] == {"."})
            assert plain.doubt == (any(map(reads_two_ways, texts)) and not plain.proven)
    assert read > 100


def test_a_rare_category_or_a_person_who_refused_is_still_data(write):
    text = "id,income,a,b\np1,low,refused,refused\n" + "".join(
        f"p{at},{kind},{at},1\n" for at, kind in enumerate(["average", "low", "total"] * 3, 2)
    )
    assert len(read_cells(write(text), Reading())) == 10


@pytest.mark.parametrize("suffix", ["sav", "xpt"])
def test_the_encoding_reaches_statistical_files(tmp_path, suffix):
    WRITERS[suffix](pd.DataFrame({"town": ["K#ln"]}), path := tmp_path / f"a.{suffix}")
    path.write_bytes(path.read_bytes().replace(b"K#ln", "Köln".encode("latin-1")))
    with pytest.raises(InputError, match="--encoding"):
        read_cells(path, Reading())
    assert read_cells(path, Reading(encoding="latin-1"))["town"].item() == "Köln"


def test_zeros_that_stand_in_for_formulas_are_refused(tmp_path):
    book = openpyxl.Workbook()
    for row in (["a", "b"], [1, "=A2*2"], [2, "=A3*2"]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    with zipfile.ZipFile(tmp_path / "a.xlsx") as old, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb"</f><v ?/>|</f><v></v>", b"</f><v>0</v>", old.read(name)))
    assert openpyxl.load_workbook(tmp_path / "b.xlsx", data_only=True).active["B2"].value == 0
    with pytest.raises(InputError, match="B2: the formula has no stored result"):
        read_cells(tmp_path / "b.xlsx", Reading())
