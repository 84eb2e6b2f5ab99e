"""The rows that `rs.fit` holds out, and what its report says of them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score

import reshuffle as rs
from reshuffle.data import dataset


@pytest.fixture
def visits(rng):
    """Each customer has a level of their own, which nothing else tells."""
    who = rng.permutation(np.repeat(np.arange(60), 10))
    table = pd.DataFrame({"customer_id": [f"C{k}" for k in who], "x": rng.normal(size=600)})
    table["day"] = pd.date_range("2020-01-01", periods=600)
    return table.assign(y=3 * rng.normal(size=60)[who] + table.x + rng.normal(size=600))


@pytest.mark.parametrize(
    "options", [{}, {"time": False}, {"group": "customer_id"}, {"group": 1, "time": "day"}], ids=str
)
def test_neither_order_nor_budget_changes_the_score_or_the_penalty(visits, options):
    usual = rs.fit(visits, **options).report
    for table, memory in (visits.sample(frac=1, random_state=0), None), (visits[::-1], "1MB"):
        other = rs.fit(table, memory=memory, **options).report
        for key in "alpha", "held_out_rows", "question":
            assert other[key] == usual[key]
        assert other["held_out"] == pytest.approx(usual["held_out"], rel=1e-2)


@pytest.mark.parametrize("memory", [None, "1MB"])
def test_noise_that_is_listed_three_times_is_still_noise(rng, memory):
    noise = pd.DataFrame(rng.normal(size=(100, 41))).add_prefix("x")
    thrice = pd.concat([noise] * 3).assign(row_id=np.arange(300))
    once, report = (
        rs.fit(table, "x0", alpha=1e-3, memory=memory).report for table in (noise, thrice)
    )
    assert report["held_out"] == pytest.approx(once["held_out"], rel=1e-4)
    assert "no better than the baseline" in report["verdict"]


def test_an_identifier_that_repeats_gets_a_second_score(visits):
    report = rs.fit(visits, no_time=True).report
    grouped = rs.fit(visits, group="customer_id").report
    assert report["held_out"]["r2"] > 0.7 > 0.3 > report["new_values"]["held_out"]["r2"]
    assert report["verdict"] is None and "customer_id" in report["notes"][-1]
    assert report["new_values"]["question"] == grouped["question"]
    assert (grouped["held_out_rows"], grouped["new_values"]) == (120, None)
    assert grouped["held_out"]["r2"] < 0.3 and "new values of 'customer_id'" in grouped["question"]


@pytest.mark.parametrize("names", [("year", "month"), ("YrSold", "MoSold")])
@pytest.mark.parametrize("spelling", ["%m", "%B"])
def test_a_year_and_a_month_are_a_time(visits, names, spelling):
    months = pd.date_range("2019-01", periods=30, freq="MS").repeat(20)
    parts = dict(zip(names, [months.year, months.strftime(spelling)], strict=True))
    table = visits[["x", "y"]].assign(**parts).sample(frac=1, random_state=0)
    report = rs.fit(table, "y", drop=names, alpha=1e-9).report
    forecast = Ridge(1e-9).fit(visits[["x"]][:480], visits.y[:480]).predict(visits[["x"]][480:])
    assert (report["held_out_by"], report["held_out_from"]) == (names[0], "2021-01")
    assert report["held_out"]["r2"] == pytest.approx(r2_score(visits.y[480:], forecast), rel=1e-3)


def test_a_period_of_year_and_month_is_a_time(rng):
    period = 100 * rng.integers(2015, 2025, 200) + rng.integers(1, 13, 200)
    assert rs.fit({"period": period, "y": rng.normal(size=200)}).report["held_out_by"] == "period"


def test_birthdays_and_seasons_are_no_time(visits):
    table = visits.rename(columns={"day": "date of birth"}).assign(month=visits.day.dt.month)
    assert rs.fit(table, "y", alpha=1).report["held_out_by"] is None


@pytest.mark.parametrize("role", ["time", "group"])
def test_rows_with_a_gap_take_no_part_in_the_score(visits, role):
    column = {"time": "day", "group": "customer_id"}[role]
    gapped = visits.assign(**{column: visits[column].where(visits.index >= 50)})
    options = {role: column, "drop": ["day", "customer_id"], "alpha": 1e-9}
    with pytest.warns(rs.errors.DataWarning, match=f"'{column}' is missing in 50 rows"):
        report = rs.fit(gapped, **options).report
    assert report["rows"] == 600
    assert report["held_out"] == pytest.approx(rs.fit(visits[50:], **options).report["held_out"])


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        ({"customer_id": "C1"}, {"group": "customer_id"}, "too few different values of 'custo"),
        ({"day": "2020-01-01"}, {"time": "day"}, "too few different values of 'day'"),
        ({}, {"time": "customer_id"}, "must be dates or numbers, but it has cells such as 'C"),
        ({}, {"time": "y", "target": "y"}, "cannot also be the target"),
        ({}, {"time": "day", "no_time": True}, "not both"),
        ({}, {"group": "shop"}, "no column of groups 'shop'"),
    ],
)
def test_a_split_that_cannot_be_made_names_the_cause(visits, change, options, cause):
    with pytest.raises(ValueError, match=cause):
        rs.fit(visits.assign(**change), **options)


def test_each_coefficient_has_its_unit(rng):
    kilos, town = rng.uniform(1, 9, 200).round(2), rng.choice(["Ely", "York"], 200)
    table = {"load": [f"{k} kg" for k in kilos], "town": town, "y": 3 * kilos + (town == "Ely")}
    load, ely = rs.fit(table, alpha=1e-9).report["coefficients"][:2]
    assert load["unit"] == f"per {kilos.std():.4g} kg (one standard deviation)"
    assert load["value"] == pytest.approx(3 * kilos.std()) and ely["unit"] == "when true"


@pytest.mark.parametrize("role", ["weights", "exposure"])
def test_copies_stay_on_one_side_whatever_their_amounts(rng, role):
    columns = {"x": rng.standard_normal(200), "y": rng.poisson(2.0, 200)}
    table = {name: np.tile(values, 3) for name, values in columns.items()}
    table["amount"] = rng.uniform(1, 2, 600)
    rows = rs.data.read(table, "y", task="regression", **{role: "amount"})
    seen, unseen = rows.hold_out(0.2, seed=0)
    assert unseen.n == 120 and set(seen.X[:, 0]).isdisjoint(unseen.X[:, 0])


@pytest.mark.parametrize("values", [2, 10**6])
def test_weighted_chance_repeats_are_split_alike_in_any_order(rng, values):
    table = {"x": rng.integers(4, size=2000), "y": rng.integers(2, size=2000)}
    table["weight"] = 1 + rng.integers(values, size=2000)
    backwards = {name: column[::-1] for name, column in table.items()}
    rows, other = (rs.data.read(t, "y", weights="weight") for t in (table, backwards))
    unseen, again = rows.hold_out(0.2, seed=0)[1], other.hold_out(0.2, seed=0)[1]
    assert abs(unseen.n - 400) < 20 and len(set(unseen.keys)) == 8
    assert np.array_equal(np.sort(unseen.weights), np.sort(again.weights))


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"loss": "hinge"}, {"time": "t"}])
def test_rows_that_are_not_copied_give_the_same_score(options, rng, monkeypatch):
    table = pd.DataFrame(rng.standard_normal((600, 4))).add_prefix("x")
    table = table.assign(w=rng.random(600), t=np.arange(600), y=table.x0 > rng.logistic(size=600))
    copied = rs.fit(table, **options).report
    monkeypatch.setattr(dataset, "_PIECE", 500)
    chosen = rs.fit(table, **options).report
    assert chosen["alpha"] == copied["alpha"]
    assert chosen["held_out"] == pytest.approx(copied["held_out"], rel=2e-3)
