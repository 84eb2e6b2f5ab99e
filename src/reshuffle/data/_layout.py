"""Where the table is in a text file: its separator, its header, and what stands above the data."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from reshuffle.data import _text
from reshuffle.data._cells import MISSING, PADDING, number_like

_SAMPLE_ROWS = 300
_TOP_ROWS = 30
"""A header is looked for this far down."""

Row = list[str]


class Separator(NamedTuple):
    mark: str
    aligned: bool = False
    """Whether runs of spaces and tabs count as one separator."""

    def rows(self, text: str) -> Iterator[tuple[int, Row]]:
        """Each row that is not a blank line, with the number of lines above it."""
        lines: Iterator[str] = io.StringIO(text, newline="")
        if self.aligned:
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        csv.field_size_limit(max(csv.field_size_limit(), 2 * _text.MAX_LINE))
        reader = csv.reader(lines, delimiter=self.mark, skipinitialspace=self != (" ", False))
        above = 0
        for row in reader:
            if len(row) > 1 or "".join(row).strip(PADDING + "\x1a"):
                yield above, row
            above = reader.line_num


# In order of preference: a comma may be a decimal mark, and a space may be part of any cell.
_SEPARATORS = [*map(Separator, "\t;|, "), Separator(" ", aligned=True)]


class Layout(NamedTuple):
    separator: Separator
    width: int
    header: Row | None
    skip: int
    """Lines above the first row of data."""
    skipped: list[str]
    """What those lines hold, apart from the header."""
    sample: list[Row]


def find_layout(head: str, header: bool | None) -> Layout:
    """The layout that the first lines of a file suggest; `header` settles whether it has one."""
    separator, width, rows = _split(head)
    fits = [len(row) == width or _overhangs(row, width) for _, row in rows]
    start = fits.index(True)
    places = [place for place in range(start, len(rows)) if fits[place]]
    table = [_tidy(rows[place][1], width) for place in places]
    top, first = _top_of_table(table, header)
    if top is None:
        # Cells above a table with no header are its ragged header, not a title.
        several = (row for _, row in rows[:start] if sum(map(bool, row)) > 1 and row[0][:1] != "#")
        if (named := next(several, None)) and header is None:
            line = rows[start][0] + 1
            raise ValueError(ragged(line, width, len(named)))
        end = start
    else:
        end = places[first - 1] + 1
    extra = (row for i, (_, row) in enumerate(rows[:end]) if top is None or i != places[top])
    return Layout(
        separator,
        width,
        None if top is None else table[top],
        rows[end][0] if end < len(rows) else sum(1 for _ in io.StringIO(head, newline="")),
        [text for row in extra if (text := " ".join(filter(None, _tidy(row, len(row)))))],
        table[first:],
    )


def ragged(line: int, found: int, expected: int) -> str:
    return f"line {line} has {found} cells where {expected} were expected"


def fit_to(row: Row, width: int) -> Row | None:
    """The row at the table's width, or None if it is ragged. Empty cells may overhang."""
    return row[:width] if len(row) == width or _overhangs(row, width) else None


def _overhangs(row: Row, width: int) -> bool:
    return len(row) > width and not "".join(row[width:]).strip(PADDING)


def _tidy(row: Row, width: int) -> Row:
    return [cell.strip(PADDING) for cell in row[:width]]


def _split(head: str) -> tuple[Separator, int, list[tuple[int, Row]]]:
    """The separator that gives the most rows one width of two or more; that width; the rows."""
    best, most = None, 0.0
    for separator in _SEPARATORS:
        rows = list(islice(separator.rows(head), _SAMPLE_ROWS))
        widths = Counter(len(row) for _, row in rows if len(row) > 1)
        if not widths:
            continue
        width, count = widths.most_common(1)[0]
        first = next(row for _, row in rows if len(row) > 1)
        if len(first) == width - 1 and all(not row[-1] for _, row in rows if len(row) == width):
            width, count = width - 1, count + 1  # only the data rows end in a separator
        share = count / len(rows)
        if separator.mark == " ":
            # Spaces also part words, and a date from its time, in the cells of a single column.
            share *= 0.5 * (len(rows[0][1]) > 1 or width > 3) * (share > 0.5)
        if share > most * 1.05:
            best, most = (separator, width, rows), share
    if best is None or most < 0.2:
        rows = list(islice(Separator(",").rows(head), _SAMPLE_ROWS))
        if not any(len(row) == 1 for _, row in rows):
            raise ValueError("its rows have no common number of cells" if rows else "it is empty")
        return Separator(","), 1, rows
    return best


def _top_of_table(rows: Sequence[Row], header: bool | None) -> tuple[int | None, int]:
    """The places of the header, if there is one, and of the first row of data."""
    if header is False:
        return None, 0
    columns = [Counter(column) for column in zip(*rows, strict=True)]
    numeric = [_mostly_numbers(column) for column in zip(*rows[1:], strict=True)]
    numeric = numeric or [False] * len(columns)

    def votes(row: Row) -> tuple[int, int]:
        """How many cells are words on top of numbers, and how many resemble those below."""
        words = data = 0
        for cell, column, numbers in zip(row, columns, numeric, strict=True):
            if cell.lower() in MISSING:
                continue
            if numbers and column[cell] == 1 and not number_like(cell):
                words += 1
            else:
                data += column[cell] > 1 or (number_like(cell) and (numbers or len(rows) == 1))
        return words, data

    def filled(row: Row) -> int:
        return len(set(row[1:]) - {""}) + any(row)  # a column of row labels often has no name

    top = None
    fullest = max(map(filled, rows[:_TOP_ROWS]))
    for place, row in enumerate(rows[:_TOP_ROWS]):
        words, data = votes(row)
        named = words > data or (not data and any(cell.lower() not in MISSING for cell in row))
        if top is None and not named:
            named = 0 < data <= 2 * words or _counts_up(row) or bool(header and any(row))
        if named and (top is None or filled(row) > filled(rows[top])):
            top = place
            if not any(numeric) and 2 * filled(row) > fullest:
                break
        elif not named and filled(row) > (2 if top is None else 0) and _is_data(row, numeric, top):
            break
    if top is None:
        return None, 0
    if top + 2 < len(rows):
        words, data = votes(rows[top + 1])
        if not data and words > (sum(map(bool, rows[top + 1])) > words):
            return top, top + 2  # a row of units
    return top, top + 1


def _is_data(row: Row, numeric: list[bool], top: int | None) -> bool:
    """Whether the search for a header can end: export details fill only a cell or two."""
    return top is None or sum(map(bool, row)) > min(2, len(numeric) - 1) or len(numeric) < 3


def _mostly_numbers(column: Sequence[str]) -> bool:
    cells = [cell for cell in column[-40:] if cell.lower() not in MISSING]
    return 2 * sum(map(number_like, cells)) >= len(cells) > 0


def _counts_up(row: Row) -> bool:
    """Whether the cells are the names 0, 1, 2, ... that pandas writes, or years in order."""
    numbers = [int(cell) for cell in row if re.fullmatch(r"[0-9]{1,4}", cell)]
    return (
        len(numbers) >= max(2, len(row) - 2)
        and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
        and ((numbers[0] == 0 and len(numbers) > 2) or 1900 <= numbers[0] <= 2100)
    )
