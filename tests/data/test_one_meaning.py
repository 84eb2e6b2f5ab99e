"""One value means one thing from every source, alone or in a batch."""

import json
import uuid
from datetime import date, datetime, time, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import reshuffle as rs
from reshuffle.model.model import Model

ROWS = 40


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    days, hours, minutes, shops = rng.integers(1, [28, 60, 1440, 4], (ROWS, 4)).T.tolist()
    return {
        "wait": [timedelta(hours=count) for count in hours],
        "clock": [time(*divmod(count, 60)) for count in minutes],
        "shop": [uuid.UUID(int=count * 7**40) for count in shops],
        "rate": rng.uniform(5, 25, ROWS).round(2).tolist(),
        "day": [date(2024, 1 + day % 12, 1 + day // 3) for day in days],
        "y": np.cos(np.multiply(minutes, 2 * np.pi / 1440)).round(3).tolist(),
    }


def respelled(table, **spellings):
    return table | {name: list(map(spell, table[name])) for name, spell in spellings.items()}


def as_text(table):
    return respelled(table, wait=str, clock=str, shop=str, day=str)


def as_typed(table):
    return respelled(
        table,
        wait=lambda wait: f"{wait.days}d {wait.seconds // 3600}h",
        clock="{:%I:%M %p}".format,
        shop=lambda shop: str(shop).upper(),
        rate="{}%".format,
        day="{:%d %b %Y}".format,
    )


def as_numpy(table):
    return table | {
        "wait": np.array(table["wait"], "m8[h]"),
        "day": np.array(table["day"], "M8[h]"),
    }


def rows_of(table):
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]


def arff(table, path):
    """Its dates are ambiguous but for their declared pattern."""
    kinds = dict.fromkeys(table, "string") | {"day": "date \"dd/MM/yy 'at' HH\""}
    cells = respelled(as_text(table), rate=str, y=str)
    cells["day"] = [f"{day:%d/%m/%y} at 00" for day in table["day"]]
    lines = ["@relation t", *(f"@attribute {name} {kind}" for name, kind in kinds.items()), "@data"]
    path.write_text(
        "\n".join(lines + [",".join(map(repr, row.values())) for row in rows_of(cells)])
    )


def workbook(table, path):
    import openpyxl

    book = openpyxl.Workbook()
    for row in [list(table), *zip(*respelled(table, shop=str).values(), strict=True)]:
        book.active.append(row)
    book.save(path)


def parquet(table, path):
    shops = pa.array([shop.bytes for shop in table["shop"]], pa.uuid())
    pq.write_table(pa.table(table | {"shop": shops}), path)


def indexed(table):
    return pd.DataFrame(respelled(table, shop=str)).set_index("wait")


SOURCES = {
    "Python": lambda table, _: table,
    "records": lambda table, _: rows_of(table),
    "typed by hand": lambda table, _: as_typed(table),
    "NumPy": lambda table, _: as_numpy(table),
    "records of NumPy": lambda table, _: rows_of(as_numpy(table)),
    "pandas": lambda table, _: pd.DataFrame(table),
    "pandas with an index": lambda table, _: indexed(table),
    "Arrow with an index": lambda table, _: pa.Table.from_pandas(indexed(table)),
    "Polars": lambda table, _: pl.DataFrame(table),
    "Parquet": parquet,
    "Parquet with an index": lambda table, path: indexed(table).to_parquet(path),
    "CSV": lambda table, path: pd.DataFrame(table).to_csv(path, index=False),
    "JSON Lines": lambda table, path: path.write_text(
        "\n".join(map(json.dumps, rows_of(as_text(table))))
    ),
    "ARFF": arff,
    "workbook": workbook,
}


def random_model(data):
    encoder = rs.data.read(data, bins=4).encoder
    return Model(encoder, [(np.cos(np.arange(encoder.width))[:, None], np.zeros(1))])


@pytest.mark.filterwarnings("error::reshuffle.errors.DataWarning")
@pytest.mark.parametrize("source", SOURCES)
def test_every_source_trains_and_predicts_alike(source, table, tmp_path):
    data = SOURCES[source](table, tmp_path / "t")
    data = tmp_path / "t" if (tmp_path / "t").exists() else data
    plain = random_model(table)
    expected = plain.predict(table)
    assert plain.predict(data) == pytest.approx(expected)
    assert random_model(data).predict(table) == pytest.approx(expected)


@pytest.mark.filterwarnings("error::reshuffle.errors.DataWarning")
@pytest.mark.parametrize("spell", [dict, as_text, as_typed, as_numpy])
def test_a_record_alone_means_what_it_does_in_a_batch(spell, table):
    model = random_model(table)
    alone = [model.predict(row)[0] for row in rows_of(spell(table))[:8]]
    assert alone == pytest.approx(model.predict(table)[:8])


def copier(cells):
    """A model that predicts the number that it reads."""
    encoder = rs.data.read({"x": cells, "y": [-1.5, 1.5] * (len(cells) // 2)}).encoder
    (column,) = encoder.columns
    return Model(encoder, [(np.array([[column.scale / 1.5]]), np.array([column.mean / 1.5]))])


@pytest.mark.parametrize(
    ("trained", "new", "value"),
    [
        ([5.5, 30], "24%", 24),
        ([0.05, 0.3], "24%", 0.24),
        (["5%", "30%"], 24, 24),
        (["30 min", "200 min"], "1h 30m", 90),
        (["30 min", "200 min"], timedelta(hours=2), 120),
        ([timedelta(0), timedelta(9)], np.timedelta64(1, "W"), 7 * 86400),
        ([timedelta(0), timedelta(9)], np.timedelta64(10**9, "ns"), 1),
        ([date(2024, 1, 1), datetime(2024, 3, 1, 9)], np.datetime64("2024-02"), 45323),
    ],
)
def test_a_new_cell_is_converted_to_the_unit_of_training(trained, new, value):
    model = copier(trained)
    for cells in new, [new, new]:
        assert model.predict({"x": cells}) == pytest.approx(value)


@pytest.mark.parametrize(
    ("trained", "new"),
    [(["5%", "30%"], 0.24), ([0.1, 0.9], "0.5%"), ([1.5, 30], "2 kg"), ([1.5, 30], timedelta(1))],
)
def test_a_new_cell_on_an_unknown_scale_is_refused(trained, new):
    for cells in new, [new, new]:
        with pytest.raises(ValueError, match="column 'x'"):
            copier(trained).predict({"x": cells})


def test_a_range_that_no_longer_fits_its_rows_is_no_index(tmp_path):
    whole = pa.Table.from_pandas(pd.DataFrame({"x": [1, 2, 3]}, pd.RangeIndex(7, 10, name="year")))
    for rows, names in (whole, ["year", "x"]), (whole.slice(1), ["x"]):
        pq.write_table(rows, tmp_path / "t")
        assert list(rs.data.columns(rows)) == list(rs.data.columns(tmp_path / "t")) == names


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize(
    ("word", "capitals"),
    [("izmir", "İZMİR"), ("\u0131l\u0131k", "ILIK"), ("groß", "GROSS"), ("καλός", "ΚΑΛΟΣ")],
)
def test_capitals_are_the_same_word(word, capitals, as_text):
    table = {"x": [word, "other", capitals, "other"] * 5, "y": np.arange(20) / 3}
    data = rs.data.read(table, text=["x"] * as_text)
    assert data.features == 2
    model = Model(data.encoder, [(np.array([[1.0], [2.0]]), np.zeros(1))])
    alone = [model.predict({"x": cell})[0] for cell in (word, capitals)]
    assert [*alone, *model.predict({"x": [word, capitals]})] == pytest.approx([alone[0]] * 4)


STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.filterwarnings("ignore::reshuffle.errors.DataWarning")
def test_a_model_of_version_2_keeps_its_rule_for_capitals(tmp_path):
    """Its rows had 3 for these words, and 1.5 on average. It knows none of them in capitals."""
    rs.load(STORED / "capitals.model").save(tmp_path / "again")
    rows = {"say": ["iyi groß", "İYİ GROSS"], "town": ["izmir", "İZMİR"]}
    for model in map(rs.load, [STORED / "capitals.model", tmp_path / "again"]):
        assert model.predict(rows) == pytest.approx([3, 1.5], rel=1e-5)
        assert model.predict(rows_of(rows)[1]) == pytest.approx(1.5, rel=1e-5)


def test_a_stored_model_with_bins_cycles_and_limits():
    """It is of version 3. Its rows had |x - 5| for x from 0 to 10, and 3 more on Sundays."""
    rows = {"day": ["2024-06-02", "2024-06-03", "2024-06-03"], "x": [1, 8, 1e9]}
    with pytest.warns(rs.errors.DataWarning, match="'x': took '1000000000'"):
        assert rs.load(STORED / "shaped.model").predict(rows) == pytest.approx([7, 3, 5], rel=1e-5)
