"""The table in a text file or a sheet has rows that are not data, and these are skipped.

Above it lie titles, its header and its units; within it, repeated headers; below it, totals.
"""

import re
import sys
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from reshuffle._types import Array
from reshuffle.data.read.cells import Cells
from reshuffle.data.read.header import Row, find_header, has_row_names, may_be_header
from reshuffle.data.read.part import Part, RowBatch, check_width
from reshuffle.data.read.spellings import PADDING, bare, counted

_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt):?", re.IGNORECASE)
SAMPLE_ROWS = 300
#: Each with the number of lines above it.
Rows = list[tuple[int, Row]]
Note = Callable[[str], object]


class LaidOut(Part):
    """This table may have titles above it, and a header or none, as its first `rows` suggest.

    Attributes
    ----------
    skip : int
        Lines above the first row of data.
    sample : list of rows
        The first rows of data.
    """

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
        skipped = (f"skipped {text[:60]!r} above the data" for text in texts if text)
        self.notes = [*self.notes, *skipped]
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


def data_rows(part: Part, size: int, note: Note) -> Iterator[RowBatch]:
    """Yield the batches without repeated headers, or the totals and empty rows at the end."""
    previous = last = None  # the last batch with data waits, as it may end in a total
    empty_rows = 0
    for batch in part.batches(size):
        if any(header := part.header or ()) and (repeated := _rows_spelled(batch, header)).any():
            note("skipped rows that repeat the header")  # as joining files leaves them
            batch = batch.only(~repeated)
        filled = _without_empty_end(batch)
        if filled.rows:
            if last:
                yield last
            if empty_rows:
                yield RowBatch([Cells(pa.nulls(empty_rows, pa.string()))] * part.width)
            previous = last
            last = filled
            empty_rows = 0
        empty_rows += batch.rows - filled.rows
    if empty_rows:
        note(f"skipped {counted(empty_rows, 'empty row')} below the data")
    if last:
        yield _without_total(last, previous, note)


def _without_empty_end(batch: RowBatch) -> RowBatch:
    filled = np.flatnonzero(~_rows_spelled(batch, [""] * len(batch.columns)))
    end = filled.max(initial=-1) + 1
    return batch if end == batch.rows else batch.take(slice(end))


def _without_total(batch: RowBatch, previous: RowBatch | None, note: Note) -> RowBatch:
    """A word such as Total marks one, unless the rows above use it too."""
    if not previous and batch.rows == 1:
        return batch
    for place, cells in enumerate(batch.columns[:3]):
        word = "" if cells.forms else bare(str(cells.array[-1].as_py()))
        uses = (rows.columns[place].spelled(word).sum() for rows in (previous, batch) if rows)
        if _TOTAL.fullmatch(word) and sum(uses) == 1:
            note(f"skipped the last row, which is marked {word!r}")
            return _without_empty_end(batch.take(slice(batch.rows - 1)))
    return batch


def _rows_spelled(batch: RowBatch, row: Sequence[str]) -> Array:
    """Say which rows hold just these cells."""
    found = np.ones(batch.rows, dtype=bool)
    for cells, text in zip(batch.columns, row, strict=True):
        found &= cells.spelled(text)
        if not found.any():
            break
    return found
