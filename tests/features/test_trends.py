import numpy as np
import pandas as pd
import pytest

import latentjax
from latentjax.data.cohort import Case, Cohort
from latentjax.features.trends import trends_so_far


def trends(visits, values):
    cohort = Cohort(tuple(Case("one", visit=visit) for visit in visits))
    return trends_so_far(cohort, np.array(values, float)[:, None])[:, 0]


@pytest.mark.parametrize(
    ("visits", "expected"),
    [
        (["10", "2", "0"], [-1, -1, np.nan]),
        (["m10", "M02", "bl"], [-1, -1, np.nan]),
        (["ses-V10", "ses-V2", "ses-V0"], [-1, -1, np.nan]),
        (["2010-01-01", "2002-01-01", "2000-01-01"], [-1, -1, np.nan]),
        (["post", "mid", "pre"], [np.nan] * 3),
        (["y1", "m06", "m00"], [np.nan, -1 / 3, np.nan]),
    ],
)
def test_visits_are_ordered_by_time_or_not_at_all(visits, expected):
    np.testing.assert_allclose(trends(visits, [20, 28, 30]), expected, rtol=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_a_trend_is_the_slope_so_far_and_no_later_visit_changes_it(seed):
    rng = np.random.default_rng(seed)
    times, values = np.sort(rng.choice(50, 6, replace=False)), rng.normal(size=6)
    values[1] = np.nan
    found = trends([*map(str, times), "withdrawn"], [*values, 0])
    for last in range(2, 6):
        known = [0, *range(2, last + 1)]
        assert found[last] == pytest.approx(np.polyfit(times[known], values[known], 1)[0])
        np.testing.assert_array_equal(found[: last + 1], trends(map(str, times[: last + 1]), values[: last + 1]))


def visits(people, seed):
    """Synthetic people who differ widely in their level, and of whom the ill decline."""
    rng, rows = np.random.default_rng(seed), []
    for at, level in enumerate(rng.normal(50, 10, people)):
        for year in range(3):
            score = {"recall": round(level - 2 * year * (at % 2) + rng.normal(), 2), "span": round(rng.normal(), 2)}
            rows.append({"id": f"p{seed}-{at}", "year": year, "dx": ("well", "ill")[at % 2], **score})
    return pd.DataFrame(rows)


def test_decline_is_learnt_and_a_stored_model_and_its_student_keep_to_it(tmp_path):
    columns, new = {"label": "dx", "subject": "id", "visit": "year"}, visits(60, 1)
    model = latentjax.train(visits(60, 0), tmp_path / "model", **columns)
    student = latentjax.adapt(model, visits(40, 2), inputs="recall")
    blind = latentjax.train(visits(60, 0), trends=False, **columns)
    tables = [latentjax.predict(each, new) for each in (tmp_path / "model", student, blind)]
    right = [table.query("visit == '2'").eval("predicted == label").mean() for table in tables]
    assert min(right[:2]) > 0.85 and right[2] < 0.7
    earlier = latentjax.predict(model, new[new["year"] < 2], page=tmp_path / "page.html")
    np.testing.assert_array_equal(earlier["p_ill"], tables[0].query("visit != '2'")["p_ill"])
