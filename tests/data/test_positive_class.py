import pytest

import latentjax
from latentjax.training.study import choose_positive


@pytest.mark.parametrize(
    ("disease", "other"),
    [
        *[("PD Patients", "Non PD Patients"), ("AD", "CN"), ("AD", "MCI"), ("1", "0"), ("ill", "well"), ("P", "H")],
        *[("Demented", "Nondemented"), ("pMCI", "sMCI"), ("MCI", "NL"), ("declining", "stable"), ("died", "survived")],
        *[("D+", "D-"), ("D0", "control"), ("Alzheimer", "Kontrolle"), ("non-survivor", "survivor"), ("yes", "no")],
        *[("Parkinson's", "dementia-free"), ("liver disease", "no liver disease"), ("ADHD", "healthy controls")],
        ("normal pressure hydrocephalus", "cognitively unimpaired"),
    ],
)
def test_the_disease_is_the_positive_class(disease, other):
    assert choose_positive((disease, other), None) == choose_positive((other, disease), None) == disease


@pytest.mark.parametrize(
    "classes",
    [
        *[("Kontrolle", "Krank"), ("1", "2"), ("A", "B"), ("D-", "D0"), ("PD", "PDD"), ("AD", "PD"), ("H", "L")],
        *[("responder", "non-responder"), ("Parkinson", "kein Parkinson"), ("female", "male"), ("good", "poor")],
    ],
)
def test_names_that_do_not_settle_it_choose_nothing(classes):
    assert choose_positive(classes, None) is choose_positive(classes[::-1], None) is None
    assert choose_positive(classes, classes[0].upper()) == classes[0]


def test_yes_is_healthy_where_the_column_asks_about_health():
    assert [choose_positive(("0", "1"), None, column) for column in ("survived", "dementia", "dx")] == ["0", "1", "1"]


def test_without_a_positive_class_each_is_reported_by_its_name(make_scores, score_options, tmp_path):
    old, new = (make_scores(seed=seed).replace({"ill": "Krank", "well": "Kontrolle"}) for seed in (0, 1))
    result = latentjax.evaluate(latentjax.train(old, **score_options), new, tmp_path)
    assert result.metrics["positive"] is None and "sensitivity" not in result.metrics["network"]
    page = (tmp_path / "report.html").read_text("utf-8")
    for name, rows in result.predictions.groupby("label"):
        found = (rows["predicted"] == name).mean()
        assert f"labelled {name}: {found:.2f}" in str(result)
        assert f"<i>{name}</i> it found <b>{100 * found:.0f}</b>" in page
    assert "None" not in page + str(result)
