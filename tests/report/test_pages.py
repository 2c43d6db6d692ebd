import json

import pandas as pd
import pytest

import latentjax
from latentjax.diagnosis.model import IN_DOUBT
from latentjax.diagnosis.prototypes import Annotation
from latentjax.report.pages import write_prototypes_page

LONG = "A note of many words. " * 30


def notes_file(path, model, annotations):
    path.write_text(json.dumps({"prototypes": model.prototypes.identity, "annotations": annotations}))
    return path


@pytest.fixture
def cards(score_model, tmp_path):
    write_prototypes_page(score_model, tmp_path / "cards.html")
    return tmp_path / "cards.html"


def test_a_draft_outlasts_a_reload_a_save_and_a_close(cards, open_page):
    page, field = open_page(cards), "[data-number='2'] [name=note]"
    short = page.locator(field).bounding_box()["height"]
    page.fill(field, LONG)
    page.reload()
    assert page.input_value(field) == LONG and page.locator(field).bounding_box()["height"] > 4 * short
    assert page.locator(field).evaluate("field => field.scrollHeight <= field.clientHeight + 1")
    with page.expect_download():
        page.get_by_role("button", name="Save annotations").click()
    page.close()
    page = open_page(cards)
    assert page.input_value(field) == LONG
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Discard draft").click()
    page.reload()
    assert page.input_value(field) == ""


def test_two_files_merge_alike_on_the_page_and_in_annotate(score_model, open_page, tmp_path, caplog):
    first = notes_file(tmp_path / "first.json", score_model, {1: {"name": "old", "stage": "I"}})
    model = latentjax.annotate(score_model, first, tmp_path / "model")
    files = [
        notes_file(tmp_path / "a.json", model, {1: {"name": "new", "stage": "I"}, 2: {"stage": "I", "note": "x\ny"}}),
        notes_file(tmp_path / "b.json", model, {1: {"name": "old", "stage": None}, 2: {"stage": "II", "note": "x\nz"}}),
    ]
    expected = [Annotation("new"), Annotation("", "I / II", "x\ny\nz")]
    merged = latentjax.annotate(model, ",".join(map(str, files)))
    assert [card.annotation for card in merged.prototypes.cards[:2]] == expected
    assert "'old' is replaced by 'new'" in caplog.text and "'I' is erased" in caplog.text
    (tmp_path / "other.json").write_text('{"prototypes": "0", "annotations": {"3": {"name": "stray"}}}')
    page = open_page(tmp_path / "model" / "prototypes.html")
    page.set_input_files("#load", [*files, tmp_path / "other.json"])
    page.get_by_text("other.json holds no notes").wait_for()
    texts = [field.input_value() for field in page.locator("textarea").all()]
    assert [Annotation(*texts[at : at + 3]) for at in (0, 3, 6)] == [*expected, Annotation()]


def test_an_update_shows_on_the_cards_and_an_invalid_note_is_marked(score_model, make_scores, open_page, tmp_path):
    model = latentjax.annotate(
        score_model, notes_file(tmp_path / "a.json", score_model, {at: {"name": "kind"} for at in range(1, 5)})
    )
    held = latentjax.update(model, make_scores(30, 2), tmp_path / "held", old_data=make_scores()).model
    text = open_page(tmp_path / "held" / "prototypes.html").inner_text("main")
    assert "Updated with 30 new subjects" in text and text.count("This card held") == 4 and "no longer" not in text
    held.history[-1]["exemplars"][0]["drift"] = 0.76
    write_prototypes_page(held, tmp_path / "drifted.html")
    page = open_page(tmp_path / "drifted.html")
    assert "drifted by 76.0%" in page.inner_text("[data-number='1'] .alarm") and page.locator(".alarm").count() == 1
    table = latentjax.predict(held, make_scores(40, 3), page=tmp_path / "subjects.html")
    assert table["annotation"].str.startswith(IN_DOUBT).equals(first := table["prototype"] == 1) and first.any()
    assert open_page(tmp_path / "subjects.html").locator(".annotation .alarm").count() == first.sum()


def test_a_students_page_says_what_it_reads(score_model, make_scores, open_page, tmp_path):
    latentjax.adapt(score_model, make_scores(20, 4), tmp_path / "student", inputs="recall,span")
    text = open_page(tmp_path / "student" / "prototypes.html").inner_text("main")
    assert "It reads recall, span, and nothing else" in text and "naming (not read)" in text


def test_subjects_can_be_searched_and_sorted_and_the_page_stays_short(score_model, make_scores, open_page, tmp_path):
    table = latentjax.predict(score_model, make_scores(240, 1), page=tmp_path / "page.html")
    page, wrong = open_page(tmp_path / "page.html"), table[table["predicted"] != table["label"]]
    assert page.evaluate("document.body.scrollHeight") < 2000
    assert f"{table['refer'].sum()} of 240 are referred" in page.inner_text("main")
    page.fill("#search", "contradicts")
    page.get_by_role("button", name="Subject").click()
    page.get_by_role("button", name="Subject").click()
    assert page.locator("#subjects tbody th:visible").all_inner_texts() == sorted(wrong["subject"], reverse=True)
    page.get_by_role("link", name=wrong["subject"].iloc[1]).click()
    (card,) = page.locator("article:visible").all_inner_texts()
    assert all(part in card for part in (wrong["subject"].iloc[1], "contradicts the known label", "Why."))


def test_scans_can_be_stepped_through_and_enlarged(scan_model, new_phantom, open_page, tmp_path):
    latentjax.explain(scan_model, new_phantom, tmp_path / "out")
    page = open_page(tmp_path / "out" / "explanation.html")
    scan = page.locator(".scan", has_text="Subject: MRI").first
    before = scan.locator("svg").screenshot()
    scan.get_by_label("Slice").fill("2")
    assert "slice 3 of 3" in scan.inner_text() and scan.locator("svg").screenshot() != before
    scan.get_by_role("button", name="Enlarge").click()
    large = page.locator("dialog svg")
    page.get_by_label("Zoom").fill("4")
    assert large.bounding_box()["width"] > 500 and large.get_attribute("viewBox") == "0.375 2.375 0.25 0.25"
    page.get_by_label("Heat map").uncheck()
    assert page.locator("dialog .heat").is_hidden()


def test_the_report_lists_the_errors_of_every_repeat_and_fits_a_tablet(make_scores, open_page, tmp_path):
    table = make_scores(75, effect=0.7)
    table["group"] = [
        f"{name}_cognitive_impairment" for name in ["amnestic", "dysexecutive", "mixed", "no", "visuospatial"] * 15
    ]
    found = latentjax.cross_validate(
        table, tmp_path / "out", label="group", subject="person", repeats=2, inner_folds=2
    ).predictions
    expected = found[found["predicted"] != found["label"]].groupby("subject")["refer"].agg(["sum", "size"])
    errors = pd.read_csv(tmp_path / "out" / "tables" / "errors.csv", index_col="subject").sort_index()
    assert errors[["referred", "wrong"]].to_numpy().tolist() == expected.to_numpy().tolist()
    page = open_page(tmp_path / "out" / "report.html")
    page.set_viewport_size({"width": 768, "height": 1024})
    boxes = page.locator("html, .scroll")
    assert (
        boxes.evaluate_all("all => all.filter(box => box.scrollWidth > box.clientWidth).map(box => box.innerText)")
        == []
    )
    page.emulate_media(media="print")
    assert page.locator("#errors tbody tr:visible").count() == len(expected)
