"""What each column is taken to be, and the matrix that comes of it."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import reshuffle as rs
from reshuffle.data.encode.infer import Roles, infer
from reshuffle.data.encode.survey import MAX_CATEGORIES
from reshuffle.data.encode.target import MAX_CLASSES
from reshuffle.data.read.source import Source


def column(write, cells, **hints):
    text = "name;x\n" + "".join(f"a;{cell}\n" for cell in cells)
    return rs.data.columns(write(text), **hints)["x"].tolist()


def dense(X):
    return X.toarray() if sparse.issparse(X) else X


@pytest.mark.parametrize(
    "cells",
    [
        ["-1234.5", "0.25", "7"],
        ["-1.2345E3", ".25", "+7."],
        ["-1234,5", "0,25", "7"],
        ["-1,234.50", "0.25", "7"],
        ["-1.234,5", "0,25", "7"],
        ["-1\xa0234,5", "0,25", "7"],
        ["-1'234.5", "0.25", "7"],
        ["\u22121234.5", "0.25", "\uff17"],
        ["(1,234.50)", "0.25", "7"],
        ["1234.5-", "0.25", "7"],
        ["-$1,234.50", "$0.25", "$ 7"],
        ["-1.234,50 €", "0,25 €", "7 €"],
        ["-1234.5 m2", "0.25m2", "7"],
        ['="-1234.5"', '=" 0.25"', "7"],
        ["-1234.5%", "0.25%", "7%"],
    ],
)
def test_spellings_of_numbers(write, cells):
    assert column(write, cells) == [-1234.5, 0.25, 7]


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%Y-%m-%dT00:00:00Z", "%Y-%m-%d 00:00"),
        *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%y", "%m/%d/%Y 12:00 AM", "%d/%m/%Y 0:00:00"),
        *("%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%d %B %Y", "%Y-%m-%dT02:00:00+02:00"),
    ],
)
def test_spellings_of_dates(write, spelling):
    days = [date(2024, 1, 31), date(2024, 2, 1), date(1999, 12, 5)]
    assert column(write, [day.strftime(spelling) for day in days]) == [45322, 45323, 36499]


def test_ambiguous_forms_are_refused_until_settled(write):
    with pytest.raises(ValueError, match=r"'x' is ambiguous: '1,234'.*--decimal"):
        column(write, ["1,234", "5"])
    with pytest.raises(ValueError, match="ambiguous"):
        column(write, ["1.234", "5"])
    assert column(write, ["1,234", "5"], decimal="point") == [1234, 5]
    assert column(write, ["1,234", "5"], decimal="comma") == [1.234, 5]
    with pytest.raises(ValueError, match=r"'01/02/2024'.*--date-order"):
        column(write, ["01/02/2024"])
    assert column(write, ["01/02/2024"], date_order="month") == [45293]


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("x;y\n1.234;0,5\n", 1234),
        ("x;y\n1,234;0,5\n", 1.234),
        ("x\ty\n1.234\t7\n", 1.234),
        ('x,y\n"1,234",7\n', 1234),
    ],
)
def test_the_rest_of_the_file_settles_a_form(write, text, first):
    assert rs.data.columns(write(text))["x"][0] == first


@pytest.fixture
def frame(rng):
    n = 600
    table = pd.DataFrame(
        {
            "size": (1e9 + rng.normal(size=n)).round(4),
            "count": rng.integers(0, 5000, n),
            "kind": rng.choice(["b", "a", "c", None], n),
            "day": [date(2020, 1, 1) + timedelta(int(k)) for k in rng.integers(0, 900, n)],
            "zone": rng.choice([f"zone {k:02}" for k in range(70)], n),
            "y": rng.normal(size=n).round(5),
        }
    )
    table.loc[::7, "size"] = np.nan
    table.loc[::11, "y"] = np.nan
    return table


@pytest.mark.parametrize("drop", [[], ["zone"]], ids=["sparse", "dense"])
def test_matrix_matches_pandas(frame, tmp_path, drop):
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_parquet(tmp_path / "t.parquet")
    kept = frame.dropna(subset="y")

    def standard(values):
        return ((values - values.mean()) / values.std(ddof=0)).fillna(0)

    expected = [
        standard(kept["size"]),
        kept["size"].isna(),
        standard(kept["count"]),
        pd.get_dummies(kept["kind"].fillna("")),
        standard(kept["day"].map(date.toordinal)),
        *([] if drop else [pd.get_dummies(kept["zone"])]),
    ]
    for source in tmp_path / "t.csv", tmp_path / "t.parquet", frame:
        data = rs.data.read(source, drop=drop)
        assert sparse.issparse(data.X) == (not drop)
        np.testing.assert_allclose(
            dense(data.X), np.column_stack(expected).astype(float), atol=1e-6
        )
        np.testing.assert_allclose(data.y, standard(kept["y"]), atol=1e-12)
        assert data.feature_names[:5] == [
            "size",
            "size is missing",
            "count",
            "kind is missing",
            "kind = a",
        ]
        assert data.features == data.X.shape[1]
        assert "dropped 55 rows without a target" in data.notes


@pytest.mark.parametrize("saved", [{}, {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y"}])
def test_small_batches_give_the_same_matrix(frame, tmp_path, saved):
    frame.astype({"day": "datetime64[s]"}).to_csv(tmp_path / "t.csv", index=False, **saved)
    whole, source = rs.data.read(frame), Source(tmp_path / "t.csv")
    encoder, rows, _ = infer(source, source.batches(3000), Roles())
    parts = list(encoder.stream(source.batches(2000)))
    assert rows == len(whole.y) and len(parts) > 10
    np.testing.assert_allclose(np.vstack([dense(p.X) for p in parts]), dense(whole.X), atol=1e-6)


def test_types_are_judged_on_all_rows(write):
    rows = [f"{k % 900}.{k % 1000:03};{k % 3};{k / 8};{k % 2}" for k in range(900, 5900)]
    rows = [row.removeprefix("0.") for row in rows]
    path = write("\n".join(["big;code;x;y", *rows, "1.234.567;x;oops;1"]))
    source = Source(path)
    encoder, _, notes = infer(source, source.batches(10_000), Roles())
    big, code, x = encoder.columns
    assert (big.form.name, code.levels, x.flagged) == ("comma", ["0", "1", "2", "x"], True)
    assert notes == [
        "'code' is not read as numbers, because of cells such as 'x'",
        "'x': took 1 cell with no number as missing ('oops')",
    ]


def test_a_few_numbers_among_dashes_are_not_silently_categories(rng):
    data = rs.data.read({"flag": ["-"] * 8 + ["0", "1"], "y": rng.normal(size=10)})
    assert data.notes == ["'flag' is not read as numbers, because of cells such as '-'"]


def test_typed_columns_of_every_kind():
    moments = pd.to_datetime(["2024-01-31 01:00", "2024-02-01 13:00"]).as_unit("ns")
    frame = pd.DataFrame(
        {
            "zoned": moments.tz_localize("Europe/Berlin"),
            "naive": moments - pd.Timedelta("1h"),
            "mixed": [45322, "45323.5"],
            "bytes": [b"\xff", b"\xfe"],
        }
    )
    *numbers, raw = (values.tolist() for values in rs.data.columns(frame).values())
    assert numbers == [[45322, 45323.5]] * 3 and len(set(raw)) == 2


def test_only_identifiers_and_useless_columns_are_dropped(rng):
    n = 30
    never_repeats = rng.choice(10**6, n, replace=False)
    useless = {
        "Unnamed: 0": range(n),
        "customer_id": never_repeats,
        "PassengerId": range(1, n + 1),
        "name": [f"person {k}" for k in range(n)],
        "one": [1] * n,
        "same": ["x"] * n,
        "nothing": [None] * n,
    }
    useful = {"year": range(1990, 1990 + n), "paid": never_repeats, "shop_id": [1, 2, 3] * 10}
    data = rs.data.read({**useless, **useful, "y": rng.normal(size=n)})
    assert data.feature_names == list(useful)
    assert len(data.notes) == len(useless)


def test_many_useless_columns_share_a_note():
    data = rs.data.read({**{f"c{j}": [0, 0] for j in range(99)}, "x": [1, 2], "y": [0, 1]})
    (note,) = data.notes
    assert note.startswith("dropped 99 columns, as each is constant: 'c0', 'c1'")


def test_codes_become_categories_on_request(write, rng):
    codes = [f"{k:05}" for k in rng.integers(0, 300, 900)]
    frame = pd.DataFrame({"zip": codes, "spare": rng.random(900), "y": rng.random(900)})
    path = write(frame.to_csv(index=False))
    assert "--categorical" in rs.data.read(path).notes[0]
    for source in path, frame.astype({"zip": int}):
        data = rs.data.read(source, drop="spare", categorical="zip")
        order = np.argsort([int(name.split()[-1]) for name in data.feature_names])
        np.testing.assert_array_equal(dense(data.X)[:, order], pd.get_dummies(codes))
        assert data.notes == ["dropped 'spare', as asked"]


@pytest.mark.parametrize(
    ("y", "task", "classes"),
    [
        ([*range(20)] * 2, None, [str(k) for k in range(20)]),
        ([*range(21)] * 2, None, []),
        (range(12), None, []),
        ([4100, 5250, 3990, 7020] * 3, None, []),
        ([200, 404, 500] * 10, None, ["200", "404", "500"]),
        (["control", "PD"], None, ["PD", "control"]),
        ([0.5, 1.5], None, []),
        ([10, 9.0, -1] * 10, None, ["-1", "9", "10"]),
        (["1", "1.0", "+2"], None, ["1", "2"]),
        (["07", "10"], None, ["07", "10"]),
        (["None", "some"], None, ["None", "some"]),
        (["caf\xe9", "cafe\u0301", " caf\xe9", "tea"], None, ["caf\xe9", "tea"]),
        (["Yes", "yes", "Yes", "AA", "Aa"], None, ["AA", "Aa", "Yes"]),
        (["3G", "4G"], None, ["3G", "4G"]),
        ([0, 1], "regression", []),
        ([0.5, 1.5], "classification", ["0.5", "1.5"]),
    ],
)
def test_task(y, task, classes):
    data = rs.data.read({"x": np.arange(len(y)) / 2, "y": list(y)}, task=task)
    assert data.classes == classes
    assert data.task == ("classification" if classes else "regression")


MANY = np.arange(3 * MAX_CATEGORIES)


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        ({"x": [1, 2], "y": ["a", "a"]}, {}, "only one class"),
        ({"x": [1, 2], "y": [None, None]}, {}, "'y' is empty"),
        ({"x": [1, 2], "y": ["a", "b"]}, {"task": "regression"}, "not numbers.*'a'"),
        ({"x": [1, 2], "y": ["2024-01-01", "2024-01-02"]}, {}, "holds dates"),
        ({"x": [1, 1], "y": [0, 1]}, {}, "no usable column.*constant"),
        ({"tags": [f"a|b{k}" for k in range(12)], "y": [0, 1] * 6}, {}, "no usable.*--text"),
        ({"x": [1, 2], "y": [0, 1]}, {"target": "y", "drop": ["Y"]}, "cannot also be dropped"),
        ({"x": [1e300, -1e300], "y": [0, 1]}, {}, "'x' .* rescale"),
        ({"x": [1, 2], "w": [1, -1], "y": [0, 1]}, {"weights": "w"}, "weights 'w'"),
        ({"x": [1, 2], "w": [1, None], "y": [0, 1]}, {"weights": "w"}, "weights 'w'"),
        ({"x": [1, 2], "y": [0, 1]}, {"categorical": "y"}, "--task classification"),
        ({"x": MANY, "y": MANY % (MAX_CLASSES + 1)}, {"task": "classification"}, "1,000 classes"),
        (
            {"x": MANY[:99], "y": [f"{k // 2} {'kg'[k % 2]}" for k in MANY[:99] // 2]},
            {},
            "not read as",
        ),
    ],
)
def test_unusable_tables_name_the_cause(table, options, cause):
    with pytest.raises(ValueError, match=cause):
        rs.data.read(table, **options)


def test_default_target_skips_what_cannot_be_one(write):
    data = rs.data.read(write("x,y,w,\n1,a,2,\n2,b,3,\n"), weights="w")
    assert (data.classes, data.weights.tolist()) == (["a", "b"], [2, 3])
