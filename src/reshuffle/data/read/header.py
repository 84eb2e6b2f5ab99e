"""Whether a table has a header, and in which of its first rows."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from reshuffle.data.read.spellings import MISSING, number_like

_TOP_ROWS = 30
"""A header is looked for this far down."""
_COMPARED = 100
"""So many columns are enough to tell numbers that are names from data."""
_PLAIN = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_PERIOD = re.compile(r"\d[-/:]\d|\d\.\d\d?\.\d{4}|[A-Za-z]{3}\W\d")
"""Found in a date, a time or a range, which may name a column of plain numbers."""

Row = list[str]


def find_header(rows: list[Row], apart: list[bool], header: bool | None) -> tuple[int | None, int]:
    """The places of the header, if there is one, and of the first row of data.

    `apart` says which rows follow an empty one, as a header follows a title.
    """
    if header is False:
        return None, 0
    columns = [Counter(column) for column in zip(*set(map(tuple, rows)), strict=True)]
    numeric = [_numbers(column) for column in zip(*rows[len(rows) // 2 :], strict=True)]
    fullest = max(map(_filled, rows[:_TOP_ROWS]))
    top = None
    best = (0, 0, False)
    for place, row in enumerate(rows[:_TOP_ROWS]):
        votes = _votes(row, columns, numeric)
        named = votes.words > votes.numbers + votes.repeats or (
            not votes.numbers and votes.repeats < votes.others
        )
        if top is None and _filled(row) > fullest / 2:
            named = named or bool(header or votes.words > votes.repeats or _counts_up(row))
        # Names of groups, above the names of columns, leave gaps or repeat.
        merit = _filled([row[0], *set(row[1:])]), votes.words, apart[place] and votes.words > 0
        if named and merit > best:
            top = place
            best = merit
            if not any(numeric) and _filled(row) > fullest / 2:
                break
        elif not named and (_filled(row) > 2 or _filled(row) == fullest):
            break  # the data have begun: details of an export fill only a cell or two
    if top is None:
        return None, 0
    if top + 2 < len(rows):
        words, numbers, repeats, others = _votes(rows[top + 1], columns, numeric)
        if not numbers and not repeats and words > bool(others):
            return top, top + 2  # a row of units
    return top, top + 1


def has_row_names(rows: list[Row], width: int) -> bool:
    """Whether the header is one cell short because, as in R, the rows start with their names."""
    header, *body = rows
    labels = [row[0] for row in body]
    named = all(header) and not any(map(_PLAIN.fullmatch, header)) and header[0][:1] != "#"
    if len(header) != width - 1 or not named or len(set(labels)) < len(labels):
        return False
    if all(label.isdecimal() for label in labels):
        return len(labels) >= 10 or labels == [str(k + 1) for k in range(len(labels))]
    columns = zip(*(row for row in body if len(row) == width), strict=True)
    tops = (column[0] for column in columns if _numbers(column))
    if any(cell.lower() not in MISSING and not number_like(cell) for cell in tops):
        return False  # a title, over a header that is whole
    return len(labels) >= 3 and not any(map(_PLAIN.fullmatch, labels))


def may_be_header(first: Row, below: list[Row]) -> bool:
    """Whether a first row that was taken for data is unlike the others, so that doubt remains."""
    return _may_be_names(first, below) or _has_unique_word(first, below)


class _Votes(NamedTuple):
    """How the filled cells of a row compare with the rest of their columns."""

    words: int = 0
    """Text, found nowhere else, in a column of numbers."""
    numbers: int = 0
    repeats: int = 0
    others: int = 0


def _votes(row: Row, columns: list[Counter[str]], numeric: list[Row]) -> _Votes:
    def kind(cell: str, column: Counter[str], numbers: Row) -> str:
        period = _PERIOD.search(cell) and all(map(_PLAIN.fullmatch, numbers))
        if numbers and number_like(cell) and not period:
            return "numbers"
        if column[cell] > 1:
            return "repeats"
        return "words" if numbers else "others"

    cells = zip(row, columns, numeric, strict=True)
    return _Votes(**Counter(kind(*cell) for cell in cells if cell[0].lower() not in MISSING))


def _filled(row: Row) -> int:
    return sum(map(bool, row[1:])) + any(row)  # a column of row labels may have no name


def _numbers(column: Sequence[str]) -> Row:
    """The last filled cells of a column of numbers or dates; none of any other column."""
    cells = [cell for cell in column[-40:] if cell.lower() not in MISSING]
    return cells if sum(map(number_like, cells)) >= 0.9 * len(cells) else []


def _counts_up(row: Row) -> bool:
    """Whether the cells are the names 0, 1, 2, ... that pandas writes, or years in order."""
    numbers = [int(cell) for cell in row if re.fullmatch(r"[0-9]{1,4}", cell)]
    return (
        len(numbers) >= max(2, len(row) - 2)
        and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
        and ((numbers[0] == 0 and len(numbers) > 2) or 1900 <= numbers[0] <= 2100)
    )


def _may_be_names(first: Row, below: list[Row]) -> bool:
    """Whether distinct numbers, such as wavelengths, are in a row as no row of data has them."""
    places = [j for j, cell in enumerate(first) if _PLAIN.fullmatch(cell)][:_COMPARED]
    names, *rows = ([_value(row[j]) for j in places] for row in [first, *below])
    if len(rows) < 5 or len(names) < 2 or len(set(names)) < len(names):
        return False
    far = sum(map(_far, names, zip(*rows, strict=True)))
    return 2 * far > len(names) or (_in_order(names) and not any(map(_in_order, rows)))


def _value(cell: str) -> float:
    return float(cell.replace(",", ".")) if _PLAIN.fullmatch(cell) else math.nan


def _far(value: float, column: Sequence[float]) -> bool:
    known = [other for other in column if math.isfinite(other)] or [value]
    low = min(known)
    high = max(known)
    return max(low - value, value - high) > 3 * (high - low)


def _in_order(values: list[float]) -> bool:
    """Evenly spaced, or sorted for longer than chance would have it."""
    steps = [after - before for before, after in pairwise(values)]
    even = len(steps) >= 3 and all(math.isclose(step, steps[0]) for step in steps)
    return (even or len(steps) >= 7) and all(step * steps[0] > 0 for step in steps)


def _has_unique_word(first: Row, below: list[Row]) -> bool:
    """Whether a row of distinct words has one that a column of a few common values never holds."""
    if len(below) < 20 or len(set(first)) < len(first) or any(map(number_like, first)):
        return False
    columns = map(Counter, zip(*below, strict=True))
    return any(
        cell not in column and cell.lower() not in MISSING and min(column.values()) >= 3
        for cell, column in zip(first, columns, strict=True)
    )
