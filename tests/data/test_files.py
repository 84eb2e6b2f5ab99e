"""Survey exports, archives, JSON Lines and empty parts are read; what is too large is refused."""

import gzip
import io
import json
import lzma
import sys
import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from openpyxl.styles import PatternFill

import reshuffle as rs
from reshuffle.data.read.source import Source

CSV = "x,y\n" + "".join(f"{k},{k / 2}\n" for k in range(30))


def lists(data):
    return {name: column.tolist() for name, column in rs.data.columns(data).items()}


def zipped(**members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


def answers(rng, count):
    """An identifier, a choice, three boxes to tick, and another choice."""
    ticks = [rng.choice([option, ""], count) for option in ("Bus", "Car", "Bike")]
    choices = rng.choice(["Yes", "No"], (2, count))
    return np.transpose([np.arange(count) * 7 + 9000, choices[0], *ticks, choices[1]]).tolist()


TRAVEL = ["How? - Bus", "How? - Car", "How? - Bike"]
QUALTRICS = ["Id", "Q1", "Q2_1", "Q2_2", "Q2_3", "Q3"]
HEADERS = {
    "questions over options": (
        [
            ["Id", "Happy?", "How?", "", "", "Move?"],
            ["", "Response", "Bus", "Car", "Bike", "Response"],
        ],
        ["Id", "Happy?", *TRAVEL, "Move?"],
    ),
    "repeated questions over options": (
        [
            ["Id", "Happy?", *["How?"] * 3, "Move?"],
            ["", "Response", "Bus", "Car", "Bike", "Response"],
        ],
        ["Id", "Happy?", *TRAVEL, "Move?"],
    ),
    "codes over questions over JSON": (
        [
            QUALTRICS,
            ["Id", "Are you\nhappy, in 2024?", *TRAVEL, "Move?"],
            [json.dumps({"ImportId": name}) for name in QUALTRICS],
        ],
        QUALTRICS,
    ),
    "questions over one word": ([QUALTRICS, ["", *["Antwort"] * 5]], QUALTRICS),
}


@pytest.mark.parametrize("tool", HEADERS)
@pytest.mark.parametrize("count", [12, 400])
@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_header_of_several_rows(tool, count, suffix, tmp_path, rng):
    top, names = HEADERS[tool]
    frame = pd.DataFrame(top + answers(rng, count))
    save = frame.to_csv if suffix == "csv" else frame.to_excel
    save(tmp_path / f"t.{suffix}", index=False, header=False)
    found = lists(tmp_path / f"t.{suffix}")
    assert list(found) == names
    assert found["Id"] == list(range(9000, 9000 + 7 * count, 7))


def test_a_second_header_over_words_alone(write, rng):
    rows = [["Cycle?", "Car?"], ["Response", "Response"], *rng.choice(["Yes", "No"], (60, 2))]
    assert lists(write("\n".join(map(",".join, rows))))["Car?"] == [row[1] for row in rows[2:]]


def test_an_unusual_first_row_is_still_data(write, rng):
    for _ in range(40):
        count, width = rng.integers(5, 200), rng.integers(2, 15)
        words = np.char.add("w", rng.zipf(rng.uniform(1.5, 4), (count, width)).astype(str))
        frame = pd.DataFrame(words).add_prefix("name ").mask(rng.random(words.shape) < 0.03)
        frame["lag"] = np.append(np.nan, rng.normal(size=count - 1))
        assert len(lists(write(frame.to_csv(index=False)))["lag"]) == count


@pytest.mark.parametrize(
    "content",
    [
        zipped(**{"d.csv": CSV}),
        zipped(**{"d/": "", "d/t.txt": CSV, "d/README.txt": "Hi", "__MACOSX/d/._t.txt": "\0"}),
        zipped(d=pd.read_csv(io.StringIO(CSV)).to_parquet()),
        lzma.compress(CSV.encode()),
        gzip.compress(pd.read_csv(io.StringIO(CSV)).to_json(orient="records", lines=True).encode()),
    ],
    ids=["zip", "zip with paperwork", "zip of Parquet", "xz", "gzip of JSON Lines"],
)
def test_a_packed_table(content, write):
    assert lists(write(content, "packed")) == lists(write(CSV))


def test_a_zip_of_several_tables_names_them(write):
    with pytest.raises(ValueError, match="zip archive of 'train', 'test'"):
        lists(write(zipped(train=CSV, test=CSV)))


def test_json_lines_with_late_keys_mixed_types_and_nesting(write):
    records = [{"n": k, "say": "a\u2028b"} for k in range(50_000)]
    records.append({"say": None, "n": "7.5", "tags": ["é", 1], "odd": "\ud83d"})
    found = lists(write("\r\n".join(map(json.dumps, records))))
    assert found["n"][-2:] == [49_999, 7.5]
    assert found["say"][-2:] == ["a\u2028b", None]
    assert found["tags"][-2:] == [None, '["é", 1]']


EMPTY_PARTS = {
    "no bytes": b"",
    "a blank line": b"\n",
    "a header": b"x,y\n",
    "compressed": gzip.compress(b""),
    "a byte order mark": b"\xef\xbb\xbf",
}


@pytest.mark.parametrize("kind", EMPTY_PARTS)
@pytest.mark.parametrize("name", ["a", "c"])
def test_an_empty_part_of_a_folder(kind, name, write):
    write(EMPTY_PARTS[kind], f"parts/{name}")
    path = write(CSV, "parts/b")
    assert lists(path.parent) == lists(path)


@pytest.mark.parametrize(
    "cell",
    ["\x1b[0m\0é", "<meta charset='koi8-r'> é", "é" * 200_000],
    ids=["controls", "markup", "long"],
)
def test_utf8_is_read_whatever_it_holds(cell, write):
    assert lists(write(f"x,y\n1,{cell}\n2,b\n"))["y"] == [cell, "b"]


def test_the_size_of_a_file_that_expands_late_is_known(write, rng):
    text = "x\n" + "\n".join(map(str, rng.random(130_000))) + "\n0" * 10**7
    assert Source(write(gzip.compress(text.encode(), 1))).parts[0].text_bytes == len(text)


@pytest.mark.parametrize("separator", [",", "  "])
def test_a_row_of_a_million_cells_is_refused_unparsed(separator, write):
    source = Source(write((CSV * 2000 + "1," * 10**6 + "1\n").replace(",", separator)))
    tracemalloc.start()
    with pytest.raises(ValueError, match=r"line 62001 is ragged: .* limit"):
        list(source.batches())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


def test_a_long_quoted_cell_may_hold_a_million_separators(write):
    cell = "a," * 10**6 + "z"
    assert lists(write("x,y\n" + "b,2\n" * 50_000 + f'"{cell}",1\n'))["x"][-1] == cell


def test_a_workbook_is_as_large_as_its_values_reach(tmp_path):
    book = openpyxl.Workbook()
    for row in [("x", "y"), (1, 2), (3, 4)]:
        book.active.append(row)
    book.active["XFD1048576"].fill = PatternFill("solid", fgColor="FFFF00")
    book.save(tmp_path / "b.xlsx")
    assert lists(tmp_path / "b.xlsx") == {"x": [1, 3], "y": [2, 4]}
    book.active["XFD1"] = book.active["A4000"] = 1
    book.save(tmp_path / "b.xlsx")
    with pytest.raises(ValueError, match="row 4,000 and column 16,384, over the limit"):
        lists(tmp_path / "b.xlsx")


def open_document(*repeats):
    cell = '<table:table-cell office:value-type="float" table:number-columns-repeated="{1}"/>'
    row = f'<table:table-row table:number-rows-repeated="{{0}}">{cell}</table:table-row>'
    sheets = "".join(f"<table:table>{row.format(*size)}</table:table>" for size in repeats)
    return {"mimetype": "", "content.xml": sheets}


@pytest.mark.parametrize(
    ("members", "fits"),
    [
        (open_document((101, 10)), False),
        (open_document((1000, 1), (1, 1000)), True),
        ({"s.xml": "<row/>" * 100 + f"<row>{'<c/>' * 9}<c><v>1</v></c></row>"}, False),
        ({"s.xml": "<x:row r='101'><x:c t='n' r='J101'><x:v>1</x:v></x:c></x:row>"}, False),
        ({"s.xml": '<row r="101"><c r="A101"><v>1</v></c><c r="J101" s="2"></c></row>'}, True),
    ],
)
def test_the_extent_of_a_sheet_however_it_is_written(members, fits, monkeypatch):
    import reshuffle.data.read.extent  # noqa: F401

    extent = sys.modules["reshuffle.data.read.extent"]
    monkeypatch.setattr(extent, "MAX_CELLS", 1000)
    try:
        extent.check_extent("book", zipfile.ZipFile(io.BytesIO(zipped(**members))))
    except ValueError:
        assert not fits
    else:
        assert fits


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_pdf_that_cannot_be_written_is_named_and_spoils_nothing(write):
    import resource

    from reshuffle.lab import style

    path = write("old", "p.pdf")
    canvas, _ = style.figure()
    canvas.savefig(io.BytesIO(), format="pdf")  # imports must not write under the limit
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, before[1]))
    try:
        with pytest.raises(OSError, match=r"p\.pdf"):
            style.save(canvas, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]
