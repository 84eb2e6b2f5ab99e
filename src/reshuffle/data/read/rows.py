"""People add rows to a table that are not data, and these are skipped."""

import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from reshuffle._types import Array
from reshuffle.data.read.cells import Cells
from reshuffle.data.read.part import Part, RowBatch
from reshuffle.data.read.spellings import bare, counted

_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt):?", re.IGNORECASE)

Note = Callable[[str], object]


def data_rows(part: Part, size: int, note: Note) -> Iterator[RowBatch]:
    """Yield the batches without repeated headers, or the totals and empty rows at the end."""
    previous = last = None  # the last batch with data waits, as it may end in a total
    empty_rows = 0
    for batch in part.batches(size):
        batch = _without_headers(batch, part.header, note)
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


def _without_headers(batch: RowBatch, header: Sequence[str] | None, note: Note) -> RowBatch:
    """Joining files leaves their headers among the rows."""
    if not header or not any(header):
        return batch
    repeated = _rows_spelled(batch, header)
    if repeated.any():
        note("skipped rows that repeat the header")
    return batch.only(~repeated)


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
