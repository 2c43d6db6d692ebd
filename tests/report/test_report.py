import dataclasses
import json

import pandas as pd
import pytest
from PIL import Image

import latentjax
from experiments.centroid_figure import write_centroid_figure
from latentjax.cli.main import main
from latentjax.diagnosis.prototypes import Annotation
from latentjax.errors import InputError
from latentjax.report.pages import write_prototypes_page

NAMES = ["<b id=made>Zoë</b>", "=1+1", 'O\'Brien & "Sons" {{ 7*7 }}']
NOTE = "</textarea><b id=made>λ < 2</b>\nsecond line"


@pytest.fixture
def model(score_model):
    return score_model


def write_annotations(path, model, annotations, encoding="utf-8"):
    path.write_text(json.dumps({"prototypes": model.prototypes.identity, "annotations": annotations}), encoding)
    return path


def test_a_note_typed_in_the_report_reaches_the_predictions(model, make_scores, open_page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    new = make_scores(20, 1)
    new.loc[:2, "person"] = NAMES
    new.to_csv("new.csv", index=False)
    latentjax.save_model(model, "model")
    number = latentjax.evaluate(model, new, "result").predictions["prototype"][0]

    page = open_page(tmp_path / "result" / "report.html")
    assert set(NAMES) <= set(page.locator(".sheet tbody th").all_inner_texts())
    card = page.locator(f"[data-number='{number}']")
    for field, text in {"Name": "=SUM(1,2)", "Stage": "II", "Note": NOTE}.items():
        card.get_by_label(field).fill(text)
    with page.expect_download() as saved:
        page.get_by_role("button", name="Save annotations").click()
    saved.value.save_as(tmp_path / "notes.json")

    assert main(["annotate", "--model=model", "--annotations=notes.json", "--out=noted"]) == 0
    assert main(["predict", "--model=noted", "--data=new.csv", "--out=p.csv", "--page=p.html"]) == 0
    predictions = pd.read_csv("p.csv")
    assert predictions["annotation"][0] == f"'=SUM(1,2) | II | {NOTE}"
    assert predictions["annotation"].notna().equals(predictions["prototype"] == number)
    for table in (predictions, pd.read_csv("result/predictions.csv")):
        assert table["subject"][:3].tolist() == [NAMES[0], "'=1+1", NAMES[2]]

    page = open_page(tmp_path / "p.html")
    page.check("#every")
    text = page.inner_text("main")
    assert all(part in text for part in [*NAMES, NOTE])
    notes = open_page(tmp_path / "noted" / "prototypes.html").locator("[name=note]")
    assert notes.nth(number - 1).input_value() == NOTE


def test_pages_show_the_scans_and_only_the_subjects_page_names_anyone(scan_model, phantom, open_page, tmp_path):
    write_prototypes_page(scan_model, tmp_path / "cards.html")
    subjects = latentjax.predict(scan_model, phantom, page=tmp_path / "subjects.html")["subject"]
    for name, pictures, named in [("cards", 2 * len(scan_model.prototypes.cards), 0), ("subjects", 4 * 20, 20)]:
        page = open_page(tmp_path / f"{name}.html")
        assert page.locator(".scan").count() == pictures
        content = page.content()
        assert sum(subject in content for subject in subjects) == named


def test_the_subjects_page_shows_the_score_that_is_out_of_range(model, make_scores, tmp_path):
    new = make_scores(4, 1)
    new.loc[3, "span"] = 123_456
    latentjax.predict(model, new, page=tmp_path / "page.html")
    cards = (tmp_path / "page.html").read_text("utf-8").split("<article")[1:]
    (card,) = (card for card in cards if "p1-003" in card)
    assert all(part in card for part in ("span is 123456, outside the range", "a score is out of range"))


def test_annotating_changes_only_the_prototypes_that_the_file_names(model, make_scores, tmp_path):
    first = write_annotations(tmp_path / "a.json", model, {1: {"name": "early"}, 2: {"name": "late"}})
    second = write_annotations(tmp_path / "b.json", model, {2: {"stage": 3, "note": " slow "}}, "utf-8-sig")
    noted = latentjax.annotate(latentjax.annotate(model, first), second)
    expected = [Annotation("early"), Annotation("late", "3", "slow"), Annotation()]
    assert [card.annotation for card in noted.prototypes.cards[:3]] == expected
    before, after = (latentjax.predict(one, make_scores(9, 1)).drop(columns="annotation") for one in (model, noted))
    pd.testing.assert_frame_equal(before, after)


def test_a_blank_card_erases_nothing_but_a_field_that_was_emptied_does(model, open_page, tmp_path):
    first = write_annotations(tmp_path / "a.json", model, {1: {"name": "early", "note": "old"}, 2: {"name": "late"}})
    noted = latentjax.annotate(model, first, tmp_path / "noted")
    write_prototypes_page(model, tmp_path / "blank.html")

    def saved_from(path, field, text):
        page = open_page(path)
        page.locator(f"[data-number='1'] [name={field}]").fill(text)
        with page.expect_download() as saved:
            page.get_by_role("button", name="Save annotations").click()
        return [card.annotation for card in latentjax.annotate(noted, saved.value.path()).prototypes.cards[:2]]

    assert saved_from(tmp_path / "blank.html", "stage", "II") == [Annotation("early", "II", "old"), Annotation("late")]
    open_page(tmp_path / "blank.html").evaluate("localStorage.clear()")
    assert saved_from(tmp_path / "noted" / "prototypes.html", "note", "") == [Annotation("early"), Annotation("late")]


def test_a_file_made_for_other_prototypes_is_refused(model, tmp_path):
    moved = dataclasses.replace(model.prototypes, centroids=model.prototypes.centroids[::-1])
    path = write_annotations(tmp_path / "a.json", dataclasses.replace(model, prototypes=moved), {})
    with pytest.raises(InputError, match="made for other prototypes"):
        latentjax.annotate(model, path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("annotations", "encoding", "message"),
    [
        ({0: {"name": "x"}}, "utf-8", "annotates prototype 0"),
        ({1: {"notes": "x"}}, "utf-8", "annotations: 1: notes"),
        ([], "utf-8", "not an annotation file"),
        ({}, "utf-16", "not UTF-8"),
    ],
)
def test_a_faulty_annotation_file_is_refused(model, annotations, encoding, message, tmp_path):
    with pytest.raises(InputError, match=message):
        latentjax.annotate(model, write_annotations(tmp_path / "a.json", model, annotations, encoding))


def test_the_centroid_figure_shows_both_classes(model, tmp_path):
    write_centroid_figure(model, tmp_path / "figure.png")
    colours = {colour for _, colour in Image.open(tmp_path / "figure.png").convert("RGB").getcolors(10**6)}
    assert {(0xC8, 0x50, 0x0A), (0x00, 0x72, 0xB2)} <= colours
