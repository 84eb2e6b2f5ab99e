"""Every doubt is read rightly, or stops and names the option that settles it."""

import numpy as np
import pandas as pd
import pytest

import reshuffle as rs
from reshuffle.data.encode.infer import Roles, infer
from reshuffle.data.read.source import Source


def read(cells, **hints):
    return rs.data.columns({"x": list(cells)}, **hints)["x"].tolist()


def with_target(y, **options):
    return rs.data.read({"x": np.arange(len(y)) / 2, "y": list(y)}, **options)


def as_feature(x, name="x", **options):
    table = {name: list(x), "other": np.arange(len(x)) / 2, "y": np.arange(len(x)) / 3}
    return rs.data.read(table, **options)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["378", "11.5K", "2M", "1.5bn"], [378, 11_500, 2e6, 1.5e9]),
        (["$950", "$1.5k", "$2m"], [950, 1500, 2e6]),
        (["1,5 Mio", "900", "2,25 Mio"], [1.5e6, 900, 2.25e6]),
        (["500 g", "1.5 kg", "250 g"], [500, 1500, 250]),
        (["90 min", "2 h", "45 min"], [90, 120, 45]),
        (["3 days", "2 weeks", "1 day"], [3, 14, 1]),
        (["512 MB", "2 GB", "64 MB"], [512, 2000, 64]),
        (["293 K", "301 K"], [293, 301]),
        (["12 m", "7 m", "9"], [12, 7, 9]),
    ],
)
def test_a_suffix_that_some_cells_carry_changes_their_scale(cells, values):
    assert read(cells) == pytest.approx(values)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("{}%", "0.{}"),
        ("${}", "€{}"),
        ("{} kg", "{} l"),
        ("{}00", "{} lakh"),
        ("1.{}m", "{}000"),
        ("{} kW", "{} MW"),
        ("{} kW", "{} W"),
        ("{} sqft", "{} acres"),
        ("${}/yr", "${}/hr"),
    ],
)
def test_units_that_leave_the_scale_open_stop(one, other):
    cells = [(other if k % 3 else one).format(k) for k in range(10, 99)]
    with pytest.raises(ValueError, match=r"'x' .*unit.*--categorical or --drop"):
        as_feature(cells)


def test_hours_of_the_day_are_no_units():
    assert read(["12am", "9am", "12pm", "1:30 PM"]) == [0, 9 * 3600, 12 * 3600, 13.5 * 3600]


def test_capitals_after_numbers_make_codes():
    cells = [f"{k // 4}{['', 'A', 'B', 'K'][k % 4]}" for k in range(40, 120)] * 3
    assert as_feature(cells).features == 81


def test_a_suffix_is_read_alike_wherever_in_the_file_it_starts(write):
    views = np.geomspace(300, 9e5, 30_000).round().astype(int)
    cells = [str(v) if v < 1000 else f"{v / 1000}K" for v in views]
    for order in cells, cells[::-1]:
        source = Source(write("views,y\n" + "".join(f"{c},{k}.5\n" for k, c in enumerate(order))))
        (column,) = infer(source, source.batches(50_000), Roles()).encoder.columns
        assert (column.mean, column.scale) == pytest.approx((views.mean(), views.std()))


@pytest.mark.parametrize(
    ("low", "high", "marks"),
    [
        (1, 9, [-200]),
        (600, 2000, [-200]),
        (-5, 40, [-99.9]),
        (18, 90, [999]),
        (18, 65, [99]),
        (0, 5000, [9999]),
        (18, 90, [998, 999]),
        (0, 300, [-9999, 9999]),
        (0.5, 1, [-1]),
        (1950, 2020, [0]),
        (0, 1, [9.96921e36]),
    ],
)
def test_numbers_that_mark_gaps(rng, low, high, marks):
    values = rng.uniform(low, high, 300).round(3)
    values[:30] = np.resize(marks, 30)
    data = as_feature(values)
    assert data.feature_names[:2] == ["x", "x is missing"] and "--not-missing" in data.notes[0]
    expected = (values[30:] - values[30:].mean()) / values[30:].std()
    np.testing.assert_allclose(data.X[:, 0], np.append(np.zeros(30), expected), atol=1e-9)
    assert as_feature(values, not_missing=marks).feature_names == ["x", "other"]

    with pytest.raises(ValueError, match=r"--missing=.* or --not-missing="):
        with_target(values)
    assert with_target(values, missing=[f"y={mark}" for mark in marks]).n == 270
    assert with_target(values, not_missing=marks).n == 300


@pytest.mark.parametrize("mark", [-200, -99, 9_999_999, 2**31 - 1])
def test_a_mark_that_occurs_once(rng, mark):
    assert f"took {mark} as missing" in as_feature([mark, *rng.uniform(1, 9, 99)]).notes[0]


def test_ordinary_numbers_are_never_marks(rng):
    n = 500
    table = {
        "normal": rng.normal(size=n),
        "skewed": rng.lognormal(0, 3, n).round(),
        "counts": rng.poisson(0.2, n),
        "signs": rng.choice([-1, 0, 1], n),
        "prices": rng.choice([9.99, 19.99, 49.99, 99.99], n),
        "often zero": rng.uniform(100, 900, n) * (rng.random(n) < 0.3),
        "capped": rng.integers(1, 120, n).clip(max=99),
        "one loss": np.append(-4400, rng.uniform(0, 9000, n - 1)),
        "frost": rng.integers(-3, 30, n),
    }
    assert rs.data.read({**table, "y": rng.random(n)}).notes == []
    assert all(with_target(values, task="regression").n == n for values in table.values())


@pytest.mark.parametrize("word", [">100", "<0.5", "100+", "ND", "trace", "none", "10-20"])
def test_a_censored_target_stops(word):
    y = [word if k % 25 == 0 else f"{k}.5" for k in range(100)]
    with pytest.raises(ValueError, match=f"has '{word[:2]}.*--missing"):
        with_target(y)
    assert with_target(y, missing=word).n == 96


@pytest.mark.parametrize("word", ["NA", "-", "#DIV/0!", "unknown"])
def test_a_target_that_is_plainly_unknown_is_dropped(word):
    data = with_target([word if k % 25 == 0 else f"{k}.5" for k in range(100)])
    assert "dropped 4 rows without a target" in data.notes


@pytest.mark.parametrize(
    "labels",
    [
        ["EU", "AS"] * 49 + ["NA"],
        ["K", "Cl", "Mg"] * 33 + ["Na"],
        [".", "!"] * 49 + ["?"],
        ["EMEA", "APAC", "LATAM", "EMEA", "NA"] * 20,
        ["alternative", "null"] * 50,
        ["Yes", "No", "N/A"] * 33,
    ],
)
def test_a_label_spelt_like_a_gap(labels):
    with pytest.raises(ValueError, match=r"among its labels: pass --missing="):
        with_target(labels)
    kept = with_target(labels, not_missing=labels[-1])
    assert [kept.classes[int(k)] for k in kept.y] == labels
    if len(set(labels)) > 2:
        assert with_target(labels, missing=labels[-1]).n == len(labels) - labels.count(labels[-1])


def test_a_kept_label_is_one_class_in_any_case():
    data = with_target(["EU", "NA", "na", None, "NA", "None"], not_missing="NA")
    assert [data.classes[int(k)] for k in data.y] == ["EU", "NA", "NA", "NA", "None"]


def test_a_few_gaps_among_labels_are_gaps():
    assert with_target(["yes", "no"] * 48 + ["NA"] * 20 + ["?", "null", None]).n == 96


def test_a_code_spelt_like_a_gap_is_a_category():
    data = as_feature(["EU", "NA", "AS", None] * 5)
    assert data.feature_names[:4] == ["x is missing", "x = AS", "x = EU", "x = NA"]
    np.testing.assert_array_equal(data.X[:4, :4].argmax(axis=1), [2, 3, 1, 0])


@pytest.mark.parametrize(
    ("cells", "count"),
    [
        ("Ely ELY ely York", 2),
        ("NY ny Ny CA ca", 2),
        ("m M f F", 2),
        ("no No NO yes", 2),
        ("McDonald MCDONALD mcdonald iPhone", 2),
        ("AA Aa aa", 3),
        ("a A b B", 4),
        ("mW MW kW", 3),
        ("Co CO Fe", 3),
        ("AaBb AABB aabb", 3),
    ],
)
def test_case_counts_only_where_the_column_shows_it(cells, count):
    data = as_feature(cells.split() * 9)
    assert data.features - 1 == count == len(np.unique(data.X[:, :-1], axis=0))
    assert (data.X[:, :-1].sum(axis=1) == 1).all()


@pytest.mark.parametrize(
    "spelling",
    [
        *("2024-01-31T15:30", "2024-01-31 15:30:00.000", "20240131T153000", "20240131T1530Z"),
        *("2024-W05-3T15:30", "2024W053T1530", "2024-031T15:30", "2024031T153000"),
        *(
            "2024-01-31T15,5",
            "2024-01-31T17:30+02",
            "2024-01-31T10:00-0530",
            "2024-02-01T00:30+09:00",
        ),
        *("2024-01-31 3:30 PM", "1/31/2024 03:30:00 p.m.", "31.01.2024 16:30 +01:00"),
        *("Wed, 31 Jan 2024 15:30:00 GMT", "January 31st, 2024 3:30pm", "2024-01-31 15:30 UTC"),
    ],
)
def test_a_moment_keeps_its_whole_meaning(spelling):
    assert read([spelling]) == pytest.approx([45322 + 15.5 / 24], abs=1e-9)


@pytest.mark.parametrize(
    "period", ["2024-04", "2024 Apr", "04/2024", "2024Q2", "2024-Q2", "Q2 2024"]
)
def test_a_month_or_a_quarter_is_its_first_day(period):
    assert read([period]) == read(["2024-04-01"])


def test_midnight_and_noon():
    cells = ["2024-01-31 12:00 AM", "2024-01-31 12:00 PM", "2024-01-31T24:00"]
    assert read(cells) == [45322, 45322.5, 45323]


@pytest.mark.parametrize(
    ("name", "values", "dropped"),
    [
        ("CustomerID", range(7, 7000, 70), True),
        ("customerid", range(100_007, 107_000, 70), True),
        ("Sample code number", [*range(60_000, 9**7, 50_000), 60_000], True),
        ("Invoice No.", range(500_000, 507_000, 70), True),
        ("S.No", range(1, 101), True),
        ("rownames", range(1, 101), True),
        ("Patient", range(1, 101), True),
        ("lines of code", range(7, 7000, 70), False),
        ("paid", range(10_007, 17_000, 70), False),
        ("number of visits", range(100), False),
        ("year", range(1900, 2000), False),
    ],
)
def test_identifiers(name, values, dropped):
    assert (name not in as_feature(values, name).feature_names) == dropped


def test_a_table_without_a_header_may_start_with_its_row_numbers(rng):
    table = np.column_stack([np.arange(1, 41), rng.random((40, 2))])
    assert rs.data.read(table).feature_names == ["column 2"]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_column_that_is_constant_but_for_rounding(rng, dtype):
    total = rng.dirichlet(np.ones(5), 200).astype(dtype).sum(axis=1)
    assert len(set(total)) > 1
    table = pd.DataFrame(
        {"total": total, "faint": 1 + 1e-9 * rng.random(200), "y": rng.random(200)}
    )
    assert rs.data.read(table).feature_names == ["faint"]


@pytest.mark.parametrize(("label", "task"), [("c{}", None), ("{}.5", "classification")])
def test_the_limit_on_classes_is_enforced_where_it_is_first_met(write, label, task):
    rows = [f"{k}.5,{label.format(k // 4)}" for k in range(9000)]
    source = Source(write("\n".join(["x,y", *rows, "a,ragged,row"])))
    with pytest.raises(ValueError, match="1,000 classes"):
        infer(source, source.batches(5000), Roles(task=task))
