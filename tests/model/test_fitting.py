"""`rs.fit`: its report, its held-out score, and what its model takes."""

import warnings
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score, roc_auc_score

import reshuffle as rs
from reshuffle.errors import DataWarning
from reshuffle.model.scores import auc


@pytest.fixture
def walks(rng):
    frame = pd.DataFrame(rng.normal(size=(500, 4)).cumsum(axis=0), columns=[*"abc", "y"])
    return frame.assign(day=pd.date_range("2020-01-01", periods=500))[["day", *"abc", "y"]]


@pytest.mark.parametrize("memory", [None, "1MB"])
@pytest.mark.parametrize("arranged", ["oldest first", "newest first", "by shop", "as the index"])
def test_dated_rows_are_scored_on_the_latest(walks, arranged, memory):
    frame = {
        "oldest first": walks,
        "newest first": walks[::-1].assign(day=walks.day.dt.strftime("%d/%m/%Y")),
        "by shop": pd.concat([walks[k::5] for k in range(5)]),
        "as the index": walks.set_index("day"),
    }[arranged]
    report = rs.fit(frame, drop="day", alpha=1e-9, memory=memory).report
    past, future = walks[:400], walks[400:]
    forecast = Ridge(1e-9).fit(past[[*"abc"]], past.y).predict(future[[*"abc"]])
    assert (report["held_out_by"], report["held_out_from"]) == ("day", "2021-02-04")
    assert report["held_out_rows"] == 100
    assert report["held_out"]["r2"] == pytest.approx(r2_score(future.y, forecast), rel=1e-2)
    assert report["baseline"]["r2"] == pytest.approx(r2_score(future.y, [past.y.mean()] * 100))


def test_years_in_order_count_as_dates(walks):
    report = rs.fit(walks.drop(columns="day").assign(year=np.arange(500) // 10 + 1970), "y").report
    assert (report["held_out_rows"], report["held_out_from"]) == (100, "2010")


def test_the_rows_are_held_out_by_the_dates_as_they_are_read(walks):
    months = pd.date_range("1980-01", periods=500, freq="MS").strftime("%m/%d/%Y")
    report = rs.fit(walks.assign(day=months), date_order="month", alpha=1).report
    assert report["held_out_from"] == "2013-05-01"


def test_an_index_of_periods_orders_the_rows(walks):
    months = pd.period_range("1980-01", periods=500, freq="M")
    report = rs.fit(walks.drop(columns="day").set_axis(months), alpha=1).report
    assert (report["held_out_rows"], report["held_out_from"]) == (100, "2013-05-01")


def test_auc_with_ties_and_weights(rng):
    ranks, labels, weights = rng.integers(0, 9, 200), rng.integers(0, 2, 200), rng.random(200)
    expected = roc_auc_score(labels, ranks, sample_weight=weights)
    counts = (np.bincount(ranks, weights * (labels == label)) for label in (0, 1))
    assert auc(*counts) == pytest.approx(expected)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_report_has_every_coefficient(rng, classes):
    frame = pd.DataFrame(rng.normal(size=(200, 15))).add_prefix("x")
    model = rs.fit(frame.assign(y=pd.qcut(frame.x3, classes, [*"abc"][:classes])), alpha=0.01)
    found = pd.DataFrame(model.report["coefficients"])
    assert found.feature[0] == "x3" and ("auc" in model.report["held_out"]) == (classes == 2)
    table = found.pivot(index="feature", columns="label", values="value")
    np.testing.assert_array_equal(table.loc[frame.columns], model.layers[0][0])


def test_a_fit_without_an_optimum_warns():
    with pytest.warns(rs.errors.ConvergenceWarning, match=r"no optimum exists.*--alpha"):
        model = rs.fit({"x": np.arange(20) / 2, "y": [0] * 10 + [1] * 10}, alpha=0)
    assert model.report["status"] != "converged"


def test_an_unknown_option_names_the_known_ones():
    with pytest.raises(ValueError, match="alpha"):
        rs.fit("diabetes", alfa=1)


@pytest.fixture(scope="module")
def houses():
    rng = np.random.default_rng(0)
    table = {
        "Area": np.where(rng.random(100) < 0.1, -999, rng.uniform(50, 150, 100)),
        "town": rng.choice(["Ely", "York", None], 100),
        "sold": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 99, 100), "D"),
        "garden": rng.random(100) < 0.5,
        "price": rng.normal(size=100),
    }
    return rs.fit(table, alpha=1e-4)


@pytest.mark.parametrize(
    "changed",
    [
        {},
        *({"area": cell} for cell in (None, np.nan, -999, "85.5", "85,5", np.float32(0.1), 1e-7)),
        *({"town": cell} for cell in (None, " ELY", "NA", np.nan, "Leeds")),
        *({"sold": cell} for cell in (date(2024, 2, 1), "31 Jan 2024", "2024-01-31T23:00+02:00")),
        *({"sold": cell} for cell in (pd.Timestamp("2024-02-01 09:00", tz="Asia/Tokyo"), pd.NaT)),
        *({"sold": cell} for cell in (np.datetime64("2024-02-01T09:30:00.5"), "2024-02-01T09.5")),
        *({"garden": cell} for cell in (np.False_, "TRUE")),
    ],
    ids=str,
)
def test_a_record_predicts_as_a_row_of_a_table(houses, changed):
    record = {"area": 100, "town": "York", "sold": "2024-01-31", "garden": True} | changed
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        alone, framed, two = map(houses.predict, [record, pd.DataFrame([record]), [record] * 2])
    np.testing.assert_allclose([*alone, *framed], two, rtol=1e-7)
    assert len(notes) == 3 * (record["town"] == "Leeds")


def test_a_saved_model_keeps_the_marks_of_gaps(houses, tmp_path):
    houses.save(tmp_path / "m")
    rows = {
        "garden": [True] * 2,
        "sold": ["2024-01-31"] * 2,
        "town": ["Ely"] * 2,
        "area": [-999, None],
    }
    marked, empty = rs.load(tmp_path / "m").predict(pl.DataFrame(rows))
    assert marked == empty


def test_a_mark_that_training_never_showed_is_a_gap_too(houses):
    record = {"town": "York", "sold": "2024-01-31", "garden": True}
    with pytest.warns(rs.errors.DataWarning, match="'Area': took 9999 as missing"):
        assert houses.predict(record | {"area": 9999}) == houses.predict(record | {"area": None})
    kept = houses.predict(record | {"area": 9999}, not_missing=9999)
    assert kept == pytest.approx(houses.predict(record | {"area": 10_000}), rel=1e-3)


def test_columns_that_differ_only_in_case_keep_apart(rng):
    frame = pd.DataFrame(rng.normal(size=(30, 2)), columns=["T", "t"])
    assert rs.data.read(frame, "t").feature_names == ["T"]
    model = rs.fit(frame.assign(y=frame["T"] - 2 * frame["t"]), alpha=1e-9)
    assert model.predict({"t": 1, "T": 5}) == pytest.approx(3, rel=1e-4)
    with pytest.raises(ValueError, match="has no column 'T'"):
        model.predict({"t": 1})


def test_labels_of_64_bits_come_back_whole():
    labels = [2**62 + 1] * 5 + [2**62 + 2] * 5
    table = {"x": np.arange(10) / 2, "y": labels}
    assert rs.fit(table, alpha=1e-4).predict(table).tolist() == labels


@pytest.mark.parametrize("zero_based", [False, True])
@pytest.mark.parametrize("empty", [[], [0], [5], [0, 5]])
def test_a_matrix_predicts_as_the_file_it_was_written_to(tmp_path, rng, zero_based, empty):
    X, path = rng.normal(size=(40, 6)), str(tmp_path / "data")
    X[:, empty] = 0
    dump_svmlight_file(X, X[:, 2] + 0.5, path, zero_based=zero_based)
    model = rs.fit(path, alpha=0.1)
    if 0 in empty and (zero_based or 5 in empty):
        with pytest.raises(ValueError, match="zero_based=True"):
            model.predict(X)
    else:
        np.testing.assert_allclose(model.predict(X), model.predict(path))
    np.testing.assert_allclose(model.predict(X, zero_based=zero_based), model.predict(path))


def test_only_guesses_warn_whatever_their_words_and_from_a_cache_too(rng, tmp_path):
    x, unused = rng.standard_normal((2, 50))
    names = [f"n{k}" for k in range(50)]
    table = {"x": x, "unused": unused, "one": 1, "it is constant": names, "y": x + unused}
    pd.DataFrame(table).to_csv(tmp_path / "t.csv", index=False)
    for cache in None, tmp_path / "blocks", tmp_path / "blocks":
        with pytest.warns(DataWarning) as caught:
            notes = rs.fit(tmp_path / "t.csv", drop="unused", cache=cache).report["notes"]
        assert len(notes) == 3
        assert [str(warning.message) for warning in caught] == notes[-1:]
