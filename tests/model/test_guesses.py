"""What `fit` takes a column for is what a person would take it for."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.preprocessing import scale

import reshuffle as rs
from reshuffle.errors import DataWarning

pytestmark = pytest.mark.filterwarnings("ignore::reshuffle.errors.DataWarning")


@pytest.mark.parametrize(
    ("y", "task"),
    [
        ([0] * 90 + [1200, 3400, 560, 7100], "regression"),
        (["$10", "$20", "$30"] * 30, "regression"),
        ([200] * 80 + [404] * 10 + [500], "classification"),
        (["1 week", "1 month", "1 year"] * 30, "classification"),
    ],
    ids=["rare claims", "prices", "codes", "terms"],
)
def test_the_task_suits_the_target(y, task, rng):
    assert rs.data.read({"x": rng.normal(size=len(y)), "y": y}).task == task


def test_a_target_that_outweighs_all_others_is_named(rng):
    x = rng.normal(size=200)
    with pytest.warns(DataWarning, match="'y' has 7000000"):
        rs.fit({"x": x, "y": [7e6, *x[1:]]})


@pytest.mark.parametrize(
    ("cells", "hours"),
    [
        (["2H 50M", "1H 5M"], [17 / 6, 13 / 12]),
        (["2 Hours 30 Mins", "45 Minutes"], [2.5, 0.75]),
        (["2w 1d", "3d 12h"], [360, 84]),
        (["1 year 6 months", "2 years 3 months"], [1.5 * 8766, 2.25 * 8766]),
    ],
    ids=["capitals", "words", "weeks", "years"],
)
def test_long_and_capitalised_durations_are_seconds(cells, hours):
    assert rs.data.columns({"d": cells})["d"] / 3600 == pytest.approx(hours)


def test_halves_of_years_are_no_durations():
    assert rs.data.columns({"half": ["1H19", "2H19"]})["half"].tolist() == ["1H19", "2H19"]


def test_a_spreadsheets_months_and_foreign_years_are_the_time(rng):
    months = pd.date_range("2015", periods=60, freq="MS")
    for columns in {"m": months.strftime("%b-%y")}, {"Jahr": months.year, "Monat": months.month}:
        report = rs.fit({**columns, "y": rng.normal(size=60)}).report
        assert report["held_out_from"].startswith("2019-01")


@pytest.mark.parametrize("name", ["kunden_nr", "pid", "subj", "E-mail"])
def test_a_repeated_identifier_gets_a_second_score(name, rng):
    who = np.repeat(np.arange(40), 5)
    report = rs.fit({name: who, "x": rng.normal(size=200), "y": rng.normal(size=200)}).report
    assert report["new_values"]["held_out_groups"] == name


def test_a_comma_in_dollars_parts_thousands():
    assert rs.data.columns({"cost": ["$1,021", "$950"]})["cost"].tolist() == [1021, 950]


def test_headings_over_a_column_of_row_labels_are_joined(tmp_path):
    rows = "".join(f"{k},{k}.5,{k}.25,{k}.75,{k}.125\n" for k in range(20))
    (tmp_path / "t.csv").write_text(",A,,B,\n,mean,max,mean,max\n" + rows)
    assert [*rs.data.columns(tmp_path / "t.csv")][1:] == [
        "A - mean",
        "A - max",
        "B - mean",
        "B - max",
    ]


def test_a_small_weighted_ridge_is_scored_as_scikit_learn_would_score_it(rng):
    X, weights = rng.normal(size=(100, 4)), rng.uniform(0.1, 3, 100)
    y = X @ [1, 2, 0, -1] + rng.normal(size=100)
    table = pd.DataFrame(X).add_prefix("x").assign(t=np.arange(100.0), w=weights, y=y)
    report = rs.fit(table, "y", time="t", weights="w", alpha=0.3).report
    Z = scale(np.column_stack([X, table.t]))
    ridge = Ridge(0.3 * weights[:80].sum()).fit(Z[:80], y[:80], weights[:80])
    assert report["held_out"]["r2"] == pytest.approx(ridge.score(Z[80:], y[80:], weights[80:]))
