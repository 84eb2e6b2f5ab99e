"""Rows and names come out of a file as they went in, however it was saved."""

import bz2
import csv
import gzip
import io
import json
import pickle
import re
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import reshuffle as rs
from reshuffle.data.read.libsvm import MAX_INDEX
from reshuffle.data.read.part import MAX_COLUMNS
from reshuffle.data.read.source import Hints, Source

TABLE = "town,size,price\nKöln,1.5,10\nSt. Ives,,20\nKöln,3.25,30\nEly,4,45\n"
ROWS = [["Köln", "1.5", "10"], ["St. Ives", None, "20"], ["Köln", "3.25", "30"], ["Ely", "4", "45"]]


def rows_of(source, size=2**20):
    columns = ([cells.text() for cells in batch.columns] for batch in source.batches(size))
    return [list(row) for batch in columns for row in zip(*batch, strict=True)]


def quoted(separator):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=csv.QUOTE_ALL)
    writer.writerows(csv.reader(io.StringIO(TABLE)))
    return text.getvalue()


SAVED = {
    "semicolons": TABLE.replace(",", ";"),
    "tabs": TABLE.replace(",", "\t"),
    "bars": TABLE.replace(",", "|"),
    "quoted": quoted(","),
    "spaces": quoted(" "),
    "aligned": quoted(" ").replace('" "', '"    "').replace("\r\n", "  \n  "),
    "padded": TABLE.replace(",", " , "),
    "space before quotes": quoted(",").replace(",", ", "),
    "spaces around quotes": quoted(",").replace(",", "  ,  "),
    "formulas": re.sub(r"[^,\n]+", r'="\g<0>"', TABLE).replace(",,", ',="",'),
    "quoted formulas": re.sub(r"[^,\n]+", r'"=""\g<0>"""', TABLE + "Total,8.75,105\n"),
    "crlf": TABLE.replace("\n", "\r\n"),
    "cr": TABLE.replace("\n", "\r"),
    "mixed line ends": TABLE.replace("0\n", "0\r\n"),
    "no last line end": TABLE.rstrip(),
    "empty rows": "\n" + TABLE.replace("20\n", "20\n\n  \n") + ",,\n\n",
    "title": "Prices of houses\n\n" + TABLE,
    "title with a comma": "Prices, 2024\n" + TABLE,
    "title with two commas": "Prices, by town, in euros\n\n" + TABLE,
    "title from a spreadsheet": "Prices,,\n,,\n" + TABLE,
    "export details": "Exported,2024-06-23,\nRows,4,\n,,\n" + TABLE,
    "separator line": "sep=;\n" + TABLE.replace(",", ";"),
    "groups": "Where,What,What\n" + TABLE,
    "units": TABLE.replace("price\n", "price\n,m2,EUR\n"),
    "totals": TABLE + "Total,8.75,105\n",
    "joined": TABLE.replace("20\n", "20\ntown,size,price\n"),
    "rows end in a separator": TABLE.replace("\n", ",\n").replace("price,", "price"),
    **{
        word: TABLE.replace(",,", f",{word},") for word in ("NA", "N/A", "?", "null", "NULL", "nan")
    },
    "bom": TABLE.encode("utf-8-sig"),
    "utf-16": TABLE.encode("utf-16"),
    "utf-16 big-endian": b"\xfe\xff" + TABLE.encode("utf-16-be"),
    "cp1252": TABLE.encode("cp1252"),
    "gzip": gzip.compress(TABLE.encode()),
    "bzip2": bz2.compress(TABLE.encode("utf-16")),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_rows(write, form):
    source = Source(write(SAVED[form], "it's [a] *.txt"))
    assert source.names == ["town", "size", "price"]
    assert rows_of(source) == ROWS
    assert rows_of(source, size=20) == ROWS


def test_skipped_rows_are_reported(write):
    source = Source(write("Prices\n" + SAVED["totals"]))
    rows_of(source)
    assert ["'Prices'" in note or "'Total'" in note for note in source.notes] == [True, True]


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("1,2\n3,4\n", None, 2),
        ("1,2,3\n", None, 1),
        ("a,b\n", ["a", "b"], 0),
        ("a,b\nNA,?\n", ["a", "b"], 1),
        ("a,1\nb,2\nc,3\n", None, 3),
        ("?,1,x\n2,2,y\n3,3,y\n", None, 3),
        (",,7\n1,2,3\n4,5,6\n", None, 3),
        ("1,5;2,5\n3,5;4,5\n", None, 2),
        ("red,big\nblue,small\nred,small\nblue,big\n", None, 4),
        ("colour,size\nred,big\nblue,small\n", ["colour", "size"], 2),
        ("no,b,c\nno,x,y\nyes,x,z\n", ["no", "b", "c"], 2),
        (",a,b\nx,p,q\ny,r,s\n", ["column 1", "a", "b"], 2),
        ("0,1,2\n5,3,9\n4,4,1\n", ["0", "1", "2"], 2),
        ("land,2019,2020\nx,3,9\ny,4,1\n", ["land", "2019", "2020"], 2),
        ("class,400.5,401\n1,3,9\n0,4,1\n", ["class", "400.5", "401"], 2),
        ("land,1/22/20,1/23/20\nx,3,9\ny,4,1\n", ["land", "1/22/20", "1/23/20"], 2),
        ("0-9,10-19\n3,9\n4,1\n", ["0-9", "10-19"], 2),
        ("Jan 2024;Feb 2024\n3,5;9\n4;1\n", ["Jan 2024", "Feb 2024"], 2),
        ("a,A, a\n1,2,3\n", ["a", "A", "a.2"], 1),
        ('size\n""\n1.5\n\n2\n', ["size"], 4),
        ("town\nNew York\nSan Jose\nLos Gatos\n", ["town"], 3),
        ("home town\nEly\nYork\nSan Jose\n", ["home town"], 3),
        ("when\n2024-01-01 10:00\n2024-01-02 11:00\n", ["when"], 2),
        ("size\n1,5\n2,25\n3\n4,5\n", ["size"], 4),
        ("2024-01-01 10:00,5\n2024-01-02 11:00,6\n", None, 2),
        ("x y\n1 2\n3 4\n", ["x", "y"], 2),
        ("x,tags\n1,a;b\n2,c;d\n", ["x", "tags"], 2),
        ("a,b\nBob,unsure\nAl,2\nJo,3\n", ["a", "b"], 3),
        ("kind,n\nTotal,1\nmen,2\nTotal,3\n", ["kind", "n"], 3),
        ('a,b\n5" disk,1\n#2,2\n', ["a", "b"], 2),
        ("PAR1,PAR2\n1,2\n3,4\n", ["PAR1", "PAR2"], 2),
    ],
)
def test_header_and_rows(write, text, names, rows):
    source = Source(write(text))
    assert (source.names if source.named else None) == names
    assert len(rows_of(source)) == rows


def test_the_user_settles_the_header(write):
    assert Source(write("7,3\n1,2\n"), Hints(header=True)).names == ["7", "3"]
    assert len(rows_of(Source(write("a,b\nc,d\n"), Hints(header=False)))) == 2


@pytest.mark.parametrize(
    "names", ["400.5 401 402", "9071 17 52210", "1 2 3 4", "9 8.5 7 5 4 2.5 2 1", "kind 450 550"]
)
def test_numbers_that_may_be_names_are_not_taken_for_data(write, rng, names):
    names = names.split()
    frame = pd.DataFrame(rng.uniform(0, 10, (40, len(names))).round(2), columns=names)
    if "kind" in names:
        frame["kind"] = ["a", "b"] * 20
    path = write(frame.to_csv(index=False))
    with pytest.raises(ValueError, match=r"line 1 .* pass --header or --no-header"):
        Source(path)
    assert Source(path, Hints(header=True)).names == names
    assert len(rows_of(Source(path, Hints(header=False)))) == 41


def test_ordinary_first_rows_raise_no_doubt(write, rng):
    for width in range(2, 12):
        noise = rng.normal(size=(30, width))
        for table in noise, noise.cumsum(axis=0), np.sort(noise), np.exp(noise), noise > 1:
            assert not Source(
                write(pd.DataFrame(table * 1).to_csv(index=False, header=False))
            ).named


def test_a_wide_table_comes_in_long_batches():
    source = Source(np.zeros((1, 4000)))
    assert source.batch_bytes // len("-0.123," * 4000) > 1000


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.text('ab,;"\n é', max_size=6).map("x{}x".format), min_size=1, max_size=30),
    st.sampled_from(",;\t"),
    st.integers(1, 200),
)
def test_blocks_never_cut_a_cell(write, cells, separator, size):
    rows = [[str(number), cell] for number, cell in enumerate(cells)]
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows([["n", "text"], *rows])
    assert rows_of(Source(write(text.getvalue())), size) == rows


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_an_accent_late_in_a_long_file(write, encoding):
    path = write("a,b\n" + "1,plain\n" * 30_000 + "2,café €\n", encoding=encoding)
    assert rows_of(Source(path))[-1] == ["2", "café €"]


def test_the_user_settles_the_encoding(write):
    path = write("a,b\n1,Москва\n", encoding="koi8-r")
    assert rows_of(Source(path, Hints(encoding="koi8-r"))) == [["1", "Москва"]]
    with pytest.raises(ValueError, match="unknown encoding 'klingon'"):
        Source(path, Hints(encoding="klingon"))


def test_csv_spectrum(data_folder):
    files = sorted((data_folder / "csv-spectrum").glob("*.csv"))
    assert len(files) == 11
    for path in files:
        source = Source(path)
        found = [
            dict(zip(source.names, [c or "" for c in row], strict=True)) for row in rows_of(source)
        ]
        assert found == json.loads(path.with_suffix(".json").read_bytes()), path.name


def test_svmlight_files(data_folder):
    data = rs.data.read(data_folder / "svmlight" / "svmlight_classification.txt")
    expected = np.zeros((6, 21))
    expected[0, [2, 10, 15]], expected[1, [5, 12]] = [2.5, -5.2, 1.5], [1, -3]
    expected[2, 20], expected[3, 1] = 27, 1.234567890123456e10
    np.testing.assert_array_equal(data.X.toarray(), expected)
    assert [data.classes[int(k)] for k in data.y] == list("123412")
    for name, line in ("invalid", 1), ("invalid_order", 1), ("multilabel", 2):
        with pytest.raises(ValueError, match=f"line {line} is not valid LIBSVM"):
            rs.data.read(data_folder / "svmlight" / f"svmlight_{name}.txt")


def test_libsvm_has_one_index_base_for_the_whole_file(write):
    assert rs.data.read(write("1 2:5\n0 3:7\n")).X.toarray().tolist() == [[0, 5, 0], [0, 0, 7]]
    assert rs.data.read(write("1 1:5\n0 0:7\n")).X.toarray().tolist() == [[0, 5], [7, 0]]


def test_a_folder_is_one_table(write, tmp_path):
    write("a,b\n1,x\n", "parts/1.csv")
    write(gzip.compress(b"B ;A\ny;2\n"), "parts/2.csv.gz")
    pd.DataFrame({"a": [3], "b": ["z"]}, index=["row"]).to_parquet(tmp_path / "parts/3.parquet")
    write("", "parts/_SUCCESS")
    source = pickle.loads(pickle.dumps(Source(tmp_path / "parts")))
    assert rows_of(source) == rows_of(source) == [["1", "x"], ["2", "y"], ["3", "z"]]
    write("a,c\n1,x\n", "parts/4.csv")
    with pytest.raises(ValueError, match=r"4\.csv and .* do not have the same columns"):
        Source(tmp_path / "parts")


LONG = "a,b,c\n" + '1,"two\nlines",3\n' * 20_000
PARQUET = pd.DataFrame({"a": range(50), "b": range(50)}).to_parquet()
BAD = {
    "is empty": b"",
    "csv is empty": b" \n\n",
    "is JSON, but line 1 is not one whole record": '[{"a":1,"b":2},\n{"a":3,"b":4}]\n',
    "is JSON, but line 3": '{"a":1,"b":2}\n\n{"a":3,"b":\n',
    "another encoding, pass --encoding": TABLE.encode("utf-32"),
    "binary": bytes(range(256)) * 20,
    "is a binary": b"PK\x03\x04\x14\0\0\0\x08\0" + bytes(100),
    "truncated": gzip.compress(LONG.encode())[:-20],
    "is truncated": bz2.compress(LONG.encode())[:-20],
    "damaged Parquet": PARQUET[:-20],
    "line 3 is ragged: it has 2 cells, not 3": "a,b,c\n1,2,3\n4,5\n6,7,8\n",
    "line 2 is ragged: it has 4 cells, not 3": "a,b,c\n1,2,3,4\n4,5,6\n6,7,8\n",
    "line 2 is ragged: it has 2 cells": "a,b,c\n1,2\n4,5,6\n6,7,8\n",
    "line 2 is ragged: it has 3 cells, not 2": "a,b\n1,2,3\n4,5,6\n6,7,8\n",
    "line 5 is ragged": "Title\n\na,b,c\n1,2,3\n4",
    "line 40002 is ragged": LONG + "1,2\n",
    "line 40002 opens a quote": LONG + '1,2,"3\n',
    "line 3 is not valid LIBSVM: a value is NaN": "1 1:2\n0 2:1\n1 1:nan\n",
    "line 2 .* over the limit": f"1 1:2\n0 {MAX_INDEX + 1}:1\n",
    "line 1 .* over the limit": f"1 {10**20}:2\n0 1:1\n",
    "10,001 columns, over the limit": "1," * MAX_COLUMNS + "1\n",
}


@pytest.mark.parametrize("cause", BAD)
def test_bad_files_name_the_cause(write, cause):
    with pytest.raises(ValueError, match=cause):
        rows_of(Source(write(BAD[cause])), size=50_000)


def test_the_limit_on_a_line_holds_across_blocks(write, monkeypatch):
    source = Source(write("a,b\n" + "1,2\n" * 50 + "3," + "4" * 98 + "\n"))
    text_module = sys.modules["reshuffle.data.read.text"]
    monkeypatch.setattr(text_module, "MAX_LINE", 100)
    assert len(rows_of(source, size=70)) == 51
    monkeypatch.setattr(text_module, "MAX_LINE", 99)
    with pytest.raises(ValueError, match="a line of over 99 characters"):
        rows_of(source, size=70)


def test_columns_are_found_by_name_or_position(write):
    source = Source(write(" Life  expectancy ,1,x\n5,7,3\n6,8,2\n"))
    assert [source.find(c) for c in ("life expectancy", "1", 1, "3")] == [0, 1, 0, 2]
    with pytest.raises(ValueError, match="did you mean 'Life  expectancy'"):
        source.find("life expectency")
    with pytest.raises(ValueError, match="no column '0'"):
        source.find("0")
