"""The table in a text file or a sheet lies below its titles, its header and its units."""

import sys

from reshuffle.data.read.header import Row, find_header, has_row_names, may_be_header
from reshuffle.data.read.part import Part, check_width
from reshuffle.data.read.spellings import PADDING, bare, counted

SAMPLE_ROWS = 300
#: Each with the number of lines above it.
Rows = list[tuple[int, Row]]


class LaidOut(Part):
    """This table may have titles above it, and a header or none, as its first `rows` suggest.

    Attributes
    ----------
    skip : int
        Lines above the first row of data.
    sample : list of rows
        The first rows of data.
    """

    has_layout = True

    def __init__(self, name: object, width: int, rows: Rows, header: bool | None) -> None:
        self.width = check_width(name, width)
        places = [place for place, (_, row) in enumerate(rows) if _fits(row, width)]
        start = places[0]
        if (
            header is not False
            and start
            and has_row_names([r for _, r in rows[start - 1 :]], width)
        ):
            start -= 1
            rows[start][1].insert(0, "")
            places.insert(0, start)
            self.row_labels = {0}
            header = True
        table = [[bare(cell) for cell in rows[place][1][:width]] for place in places]
        lines = [rows[place][0] for place in places]
        ends = [line + 1 + "".join(row).count("\n") for line, row in zip(lines, table, strict=True)]
        apart = [
            j > 0 and (lines[j] > ends[j - 1] or not any(table[j - 1])) for j in range(len(table))
        ]
        self.header, first, naming = find_header(table, apart, header)
        end = places[first - 1] + 1 if first else start
        named = {places[j] for j in naming}
        titles = [row for place, row in enumerate(rows[:end]) if place not in named]
        if self.header is None and header is None:
            _check_no_header(name, titles, table, lines[0] + 1)
            self.top = table[0]
        texts = (" ".join(filter(None, map(bare, row))) for _, row in titles)
        self.notes = [f"skipped {text[:60]!r} above the data" for text in texts if text]
        self.skip = rows[end][0] if end < len(rows) else sys.maxsize
        if width == 1 and self.header:  # an empty line is then an empty cell
            self.skip = lines[first - 1] + 1 + table[first - 1][0].count("\n")
        self.sample = table[first:]
        names = self.header or [""] * width
        columns = enumerate(zip(*self.sample, strict=True))
        self.blank = {j for j, column in columns if not (names[j] or any(column))}


def ragged(line: int, found: int, expected: int) -> str:
    return f"line {line} is ragged: it has {counted(found, 'cell')}, not {expected}"


def _check_no_header(name: object, titles: Rows, table: list[Row], line: int) -> None:
    """The table starts at `line`, and seems to have no header. Stop if it may have one."""
    width = len(table[0])
    for _, row in titles:
        if sum(map(bool, row)) > 1 and row[0][:1] != "#":  # a header of another width
            raise ValueError(f"{name}: {ragged(line, width, len(row))}")
    if may_be_header(table[0], table[1:]):
        shown = ", ".join(table[0][:4]) + (", ..." if width > 4 else "")
        raise ValueError(
            f"{name}: line {line} ({shown}) is unlike the rows below, so it may name the columns: "
            "pass --header or --no-header"
        )


def _fits(row: Row, width: int) -> bool:
    """Empty cells may overhang the last column."""
    return len(row) >= width and not "".join(row[width:]).strip(PADDING)
