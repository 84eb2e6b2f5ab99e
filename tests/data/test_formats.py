"""Typed sources keep their types and names; workbooks, ARFF and odd text are read."""

import tracemalloc
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import reshuffle as rs
from reshuffle.data.read.source import Source

CODES = [2**62 + 1, 2**62 + 2, 2**62 + 1, 2**62 + 2]
TYPED = pa.table(
    {
        "zip": pa.array(["10", "20", "10", "NA"]).dictionary_encode(),
        "stars": pa.array([Decimal(3), Decimal("0.1"), None, Decimal(7)], pa.decimal128(10, 5)),
        "code": CODES,
        "wait": pa.array([timedelta(minutes=k) for k in (1, 30, 0, 2)], pa.duration("ms")),
        "when": pa.array(
            [datetime(y, 1, 1, 12) for y in (1, 1900, 2024, 9999)], pa.timestamp("us")
        ),
        "y": [0.5, 1.5, 2.5, 4.5],
    }
)


def lists(data, **hints):
    return {name: column.tolist() for name, column in rs.data.columns(data, **hints).items()}


@pytest.mark.parametrize("holder", ["arrow", "pandas", "pandas on arrow", "polars", "parquet"])
def test_types_and_names_are_kept(tmp_path, holder):
    pq.write_table(TYPED, tmp_path / "t")
    data = {
        "arrow": lambda: TYPED,
        "pandas": TYPED.to_pandas,
        "pandas on arrow": lambda: TYPED.to_pandas(types_mapper=pd.ArrowDtype),
        "polars": lambda: pl.from_arrow(TYPED),
        "parquet": lambda: tmp_path / "t",
    }[holder]()
    days = [(date(y, 1, 1) - date(1899, 12, 30)).days + 0.5 for y in (1, 1900, 2024, 9999)]
    expected = {
        "zip": ["10", "20", "10", "NA"],
        "stars": [3, 0.1, np.nan, 7],
        "code": list(map(str, CODES)),
        "wait": [60, 1800, 0, 120],
        "when": days,
        "y": [0.5, 1.5, 2.5, 4.5],
    }
    np.testing.assert_equal(lists(data), expected)
    with rs.data.open(data) as store:
        assert store.feature_names == rs.data.read(data).feature_names
        assert store.feature_names[:3] == ["zip = 10", "zip = 20", "zip = NA"]
        assert store.excerpt().X[:, :3].sum(axis=0).tolist() == [2, 1, 1]


def test_polars_text_beside_a_target_with_gaps():
    data = rs.data.read(pl.DataFrame({"town": ["Ely", "York", "Ely"], "y": ["yes", "no", None]}))
    assert (data.X.tolist(), data.y.tolist()) == ([[1, 0], [0, 1]], [1, 0])


def test_bins_and_mixed_dates_from_pandas():
    bins = pd.cut([1, 3], [0, 2, 4])
    moments = [date(2024, 1, 31), datetime(2024, 1, 31, 12)]
    for data in {"bin": bins, "when": moments}, pd.DataFrame({"bin": bins, "when": moments}):
        assert lists(data) == {"bin": ["(0, 2]", "(2, 4]"], "when": [45322, 45322.5]}


def test_declared_categories_are_classes_however_many():
    data = rs.data.read({"x": np.arange(60) / 2, "y": pd.Categorical(np.arange(60) % 30)})
    assert data.classes == [str(k) for k in range(30)]


@pytest.mark.parametrize(
    "cells", [["0 days 00:30:00", "1 days 00:00:01"], ["PT30M", "P1DT1S"], ["PT0.5H", "P1DT1S"]]
)
def test_durations_in_text(cells):
    assert lists({"x": cells})["x"] == [1800, 86401]


@pytest.mark.parametrize("saved", [False, True])
def test_a_named_index_is_a_column_and_a_nameless_one_is_not(tmp_path, saved):
    frame = pd.DataFrame(
        {"town": ["Ely", "York"] * 3, "x": np.arange(6) / 2, "y": np.arange(6) / 3}
    )
    for indexed, names in [
        (frame.set_index("town"), ["town = Ely", "town = York", "x"]),
        (frame[["x", "y"]].iloc[[4, 0, 3, 1]], ["x"]),
        (frame[["x", "y"]].rename_axis("age"), ["age", "x"]),
    ]:
        indexed.to_parquet(tmp_path / "t")
        data = rs.data.read(tmp_path / "t" if saved else indexed)
        assert (data.encoder.target.name, data.feature_names) == ("y", names)


def test_partition_columns_live_in_the_names_of_folders(tmp_path):
    frame = pd.DataFrame({"town": ["St. Ives/x", None], "year": [2020, 2021], "y": [0.5, 1.5]})
    frame.to_parquet(tmp_path / "t", partition_cols=["town", "year"])
    assert lists(tmp_path / "t") == {
        "town": ["St. Ives/x", None],
        "year": [2020, 2021],
        "y": [0.5, 1.5],
    }


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_with_a_title_and_totals(tmp_path):
    rows = [
        ["Sales in 2024"],
        [],
        ["town", "sold", "price"],
        ["Ely", date(2024, 1, 31), 1.234],
        ["York", datetime(2024, 2, 1, 12), "NA"],
        ["Ely", None, 7],
        ["Total", None, 8.234],
    ]
    expected = {
        "town": ["Ely", "York", "Ely"],
        "sold": [45322, 45323.5, np.nan],
        "price": [1.234, np.nan, 7],
    }
    np.testing.assert_equal(
        lists(workbook(tmp_path / "b.xlsx", Notes=[["Read me"]], Sales=rows)), expected
    )


def test_an_empty_first_row_of_a_sheet_is_a_row(tmp_path):
    path = workbook(tmp_path / "b.xlsx", One=[["a", "b"], [], [1, 2], [], [3, 4]])
    np.testing.assert_equal(lists(path)["a"], [np.nan, 1, np.nan, 3])


def test_the_user_chooses_among_sheets(tmp_path):
    path = workbook(tmp_path / "b.xlsx", One=[["a", "b"], [1, 2]], Two=[["c", "d"], [3, 4]])
    with pytest.raises(ValueError, match=r"'One', 'Two': choose one with --sheet"):
        lists(path)
    with pytest.raises(ValueError, match="has no sheet 'Three'"):
        lists(path, sheet="Three")
    assert lists(path, sheet="two") == {"c": [3], "d": [4]}


ARFF = """% a comment
@RELATION 'two words'
@attribute 'leaf size'\treal
@attribute plot {1, 2}
@attribute seen date "yyyy-MM-dd"
@attribute soil {clay,'dry, sandy'}
@data
"""


@pytest.mark.parametrize(
    "rows",
    [
        "0.5, 2, 2024-01-31, 'dry, sandy'\n% between\n?,1,'2024-02-01',clay\n",
        "{0 0.5, 1 2, 2 2024-01-31, 3 'dry, sandy'}\n{0 ?, 2 2024-02-01}\n",
    ],
)
def test_arff(write, rows):
    expected = {
        "leaf size": [0.5, np.nan],
        "plot": ["2", "1"],
        "seen": [45322, 45323],
        "soil": ["dry, sandy", "clay"],
    }
    np.testing.assert_equal(lists(write(ARFF + rows)), expected)
    with pytest.raises(ValueError, match=r"not valid ARFF: .*line 8"):
        lists(write(ARFF + "0.5,3,2024-01-31,clay\n"))


@pytest.mark.parametrize("separator", [" ", "\t", ","])
@pytest.mark.parametrize("names", [["1", "2", "3"], ["Mazda RX4", "Datsun 710", "Valiant"]])
def test_r_leaves_the_row_names_out_of_the_header(write, separator, names):
    rows = [
        ['"dose"', '"effect"'],
        *([f'"{name}"', f"{k}.5", f"{k}.25"] for k, name in enumerate(names)),
    ]
    data = rs.data.read(write("".join(separator.join(row) + "\n" for row in rows)))
    assert (data.feature_names, data.encoder.target.name, data.n) == (["dose"], "effect", 3)


def test_r_with_a_gap_in_the_first_row_and_a_comma_in_each(write):
    rows = [f'"{k}" "Ely, UK" {"NA" if k == 1 else k / 2}' for k in range(1, 40)]
    found = lists(write("\n".join(['"town" "dose"', *rows])))
    assert found["town"] == ["Ely, UK"] * 39
    np.testing.assert_equal(found["dose"], [np.nan, *np.arange(2, 40) / 2])


@pytest.mark.parametrize("line", ["{}   {}\t{}", "  {}\t{} \t {}", "{}\t{}  {}", "{} {}\t{}\t"])
def test_any_mix_of_spaces_and_tabs(write, rng, line):
    table = rng.uniform(0, 99, (30, 3)).round(1)
    found = lists(write("".join(line.format(*row) + "\n" for row in table)))
    np.testing.assert_array_equal(np.transpose(list(found.values())), table)


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
@pytest.mark.parametrize("later", ['a 15" laptop', 'it measures 15"', "no quote", '"again'])
def test_a_stray_quote_swallows_no_row(write, separator, later):
    texts = [f"note {k}" for k in range(60)]
    texts[10], texts[40] = '"Great value', later
    rows = [separator.join([str(k), text, f"{k}.5"]) for k, text in enumerate(texts)]
    found = lists(write("\n".join([separator.join("aty"), *rows])))
    assert (found["a"], found["t"]) == (list(range(60)), texts)


@pytest.mark.parametrize(
    "words",
    [
        "Köln Gießen",
        "São Belém",
        "£12 ½",
        "Århus Tromsø",
        "O\u2019Brien café€",
        "Jyväskylä µg",
        "Þórshöfn m²",
        "Acme™ 7€",
        "Men\u2019s I\u2019m North\u2013South",
        "CRÉÉE déjà",
        "NºFactura Año £bn",
        "São Conceição Zürich Besançon Genève",
    ],
)
def test_western_text_keeps_its_reading(write, words):
    text = "name,x\n" + "".join(f"{word},0.5\n" for word in words.split() * 20)
    for encoding in "cp1252", "utf-8", "utf-16":
        assert lists(write(text, encoding=encoding))["name"] == words.split() * 20


@pytest.mark.parametrize(
    ("words", "encoding"),
    [
        ("Москва Казань", "koi8-r"),
        ("Αθήνα Πάτρα", "cp1253"),
        ("Москва Казань", "cp866"),
        ("東京 大阪", "cp932"),
        ("北京 上海", "gbk"),
        ("Plzeň Třebíč Děčín", "cp1250"),
        ("Muğla Eskişehir Şile", "cp1254"),
    ],
)
def test_other_scripts_are_never_garbled(write, words, encoding):
    text = "name,x\n" + "".join(f"{word},0.5\n" for word in words.split() * 20)
    assert lists(write(text))["name"] == words.split() * 20
    path = write(text, encoding=encoding)
    with pytest.raises(ValueError, match="pass --encoding"):
        lists(path)
    assert lists(path, encoding=encoding)["name"] == words.split() * 20


@pytest.mark.parametrize(
    ("words", "encoding"),
    [
        ("Łódź Kraków Wrocław", "cp1250"),
        ("Poznań Warszawa", "iso8859-2"),
        ("Győr Pécs Szeged", "cp1250"),
        ("Čakovec Šibenik Đakovo", "cp1250"),
        ("Rīga Liepāja Jūrmala", "cp1257"),
        ("Šiauliai Klaipėda Panevėžys", "cp1257"),
    ],
)
@pytest.mark.parametrize("remark", ["1", "the delivery was late but the service was good"])
def test_eastern_european_towns_never_pass_in_silence(write, words, encoding, remark):
    """Among English words they may pass for Western ones, and the note then shows how."""
    text = "town,remark,x\n" + "".join(f"{word},{remark},0.5\n" for word in words.split() * 20)
    try:
        (said,) = Source(write(text, encoding=encoding)).notes
        assert remark != "1" and words.split()[0].encode(encoding).decode("cp1252") in said
    except ValueError as error:
        said = str(error)
    assert "pass --encoding" in said


@pytest.mark.parametrize("freq", ["Y", "Y-JUN", "Q", "Q-NOV", "M", "W", "W-WED", "D", "h", "min"])
def test_periods_are_the_dates_on_which_they_start(tmp_path, freq):
    periods = pd.PeriodIndex(["1969-05-07 09:30", None, "2024-02-29 23:59"], freq=freq)
    frame = pd.DataFrame({"when": periods})
    frame.to_parquet(tmp_path / "p")
    starts = (periods.start_time - pd.Timestamp("1899-12-30")) / pd.Timedelta(1, "D")
    for data in frame, frame.astype(object), tmp_path / "p":
        np.testing.assert_allclose(rs.data.columns(data)["when"], starts, rtol=1e-12)


def test_long_cells_are_not_kept_as_words_while_the_format_is_judged(tmp_path):
    path = tmp_path / "long.csv"
    path.write_text("label,text\n" + "".join(f"a,{'ab ' * (60_000 + k)}\n" for k in range(6)))
    tracemalloc.start()
    names = Source(path).names
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert list(names) == ["label", "text"]
    assert peak < 30 * path.stat().st_size


@pytest.mark.parametrize("spelling", ["{} Q{}", "{}Q{}", "{}-Q{}", "{} W0{}", "{}M0{}"])
def test_many_quarters_months_or_weeks_are_dates_and_no_clash_of_units(spelling):
    cells = [spelling.format(year, part) for year in range(1990, 2020) for part in (1, 2, 3, 4)]
    days = rs.data.columns({"when": cells})["when"]
    assert (np.diff(days) >= 7).all() and days[0] == 32874  # 1 January 1990
