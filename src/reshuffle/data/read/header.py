"""This module finds whether a table has a header, and in which of its first rows."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from reshuffle.data.read.spellings import MISSING, number_like

_TOP_ROWS = 30
"""A header is looked for this far down."""
_MOST_ROWS = 4
"""A header has at most so many rows."""
_SURPRISE = 8
"""A row of headings is less likely than any row of data by so much, in natural logarithms."""
_COMPARED = 100
"""So many columns are enough to tell numbers that are names from data."""
_PLAIN = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_PERIOD = re.compile(r"\d[-/:]\d|\d\.\d\d?\.\d{4}|[A-Za-z]{3}\W\d")
"""Found in a date, a time or a range, which may name a column of plain numbers."""
_NUMBER = "\0"

Row = list[str]


class Header(NamedTuple):
    """A header has `names`, if any, from these `rows`. The data begin at its `end`."""

    names: Row | None
    end: int
    rows: range


def find_header(rows: list[Row], apart: list[bool], header: bool | None) -> Header:
    """Return the header among the first rows of a table, with any further rows of headings.

    `apart` says which rows follow an empty one, as a header follows a title.
    """
    if header is False:
        return Header(None, 0, range(0))
    columns = [Counter(column) for column in zip(*set(map(tuple, rows)), strict=True)]
    numeric = [_numbers(column) for column in zip(*rows[len(rows) // 2 :], strict=True)]
    fullest = max(map(_filled, rows[:_TOP_ROWS]))
    top = None
    best = (0, 0, False)
    is_whole = False
    for place, row in enumerate(rows[:_TOP_ROWS]):
        votes = _votes(row, columns, numeric)
        named = votes.words > votes.numbers + votes.repeats or (
            not votes.numbers and votes.repeats < votes.others
        )
        if top is None and _filled(row) > fullest / 2:
            named = named or bool(header or votes.words > votes.repeats or _counts_up(row))
        # Names of groups, above the names of columns, leave gaps or repeat.
        merit = _filled([row[0], *set(row[1:])]), votes.words, apart[place] and votes.words > 0
        if named and merit > best and (apart[place] or not is_whole):
            top = place
            best = merit
            is_whole = _are_names(row) and not votes.numbers  # rows right below only add to it
            if not any(numeric) and _filled(row) > fullest / 2:
                break
        elif not named and (_filled(row) > 2 or _filled(row) == fullest):
            break  # the data have begun: details of an export fill only a cell or two
    if top is None:
        return Header(None, 0, range(0))
    end = top + 1
    while end < min(top + _MOST_ROWS, len(rows) - 1) and (
        (end == top + 1 and _are_units(_votes(rows[end], columns, numeric)))
        or _is_subheading(rows[end], rows[top], rows[end + 1 :], numeric)
    ):
        end += 1
    if top and not apart[top] and _are_questions(rows[top - 1]) and not _are_names(rows[top]):
        top -= 1
    if end > top + 1 and not _are_names(rows[top]):
        return Header(_joined(rows[top], rows[top + 1]), end, range(top, top + 2))
    return Header(rows[top], end, range(top, top + 1))


def has_row_names(rows: list[Row], width: int) -> bool:
    """Say whether the header is one cell short because, as in R, rows start with their names."""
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
    """Say whether a first row taken for data is unlike the others, so that doubt remains."""
    return _may_be_names(first, below) or _has_unique_word(first, below)


class _Votes(NamedTuple):
    """These count how the filled cells of a row compare with the rest of their columns."""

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


def _are_units(votes: _Votes) -> bool:
    return not votes.numbers and not votes.repeats and votes.words > bool(votes.others)


def _is_subheading(row: Row, names: Row, below: list[Row], numeric: list[Row]) -> bool:
    """Say whether a row under the names holds more headings, as survey tools write them.

    Such a row has next to no numbers. It names what the row above left unnamed, or else it is far
    more surprising than any row of data, by the Good-Turing chance of a cell never seen before.
    """
    kinds = [_kind(cell, numbers) for cell, numbers in zip(row, numeric, strict=True)]
    numbers = kinds.count(_NUMBER)
    if 2 * numbers > sum(map(bool, numeric)) or not any(row):
        return False
    unnamed = [cell for cell, name in zip(row[1:], names[1:], strict=True) if not name]
    if any(numeric) and not numbers and unnamed and all(unnamed):
        return True
    body = below[_MOST_ROWS - 2 :] if len(below) > 2 * _MOST_ROWS else below
    data = [list(map(_kind, other, numeric)) for other in body]
    counts = [Counter(column) for column in zip(*data, strict=True)]
    odds = [math.log(len(data) / (1 + list(count.values()).count(1))) for count in counts]

    def surprise(cells: Row, seen: int) -> dict[int, float]:
        return {
            j: odds[j] for j, cell in enumerate(cells) if counts[j][cell] == seen and odds[j] > 1
        }

    odd = surprise(kinds, seen=0)
    words = sum(bool(kinds[j]) for j in odd)
    if len(odd) < 2 or words <= numbers:
        return False
    usual = max(sum(surprise(other, seen=1).values()) for other in data)
    attainable = math.log(len(data)) + 1 if words > 1 else math.inf
    return sum(odd.values()) > usual + min(_SURPRISE, attainable)


def _kind(cell: str, numbers: Row) -> str:
    """Return the cell, but that all gaps are alike, and so are all numbers in a column of them."""
    if cell.lower() in MISSING:
        return ""
    return _NUMBER if numbers and number_like(cell) else cell


def _are_names(row: Row) -> bool:
    """Say whether each column has a name of its own, but for a first one of row labels."""
    return all(row[1:]) and len(set(row)) == len(row)


def _are_questions(row: Row) -> bool:
    return sum(map(bool, row)) > 1 and not any(map(number_like, row))


def _joined(upper: Row, lower: Row) -> Row:
    """Name columns from two rows: a heading alone, or with the lower cell if it spans several."""
    spanning = list(accumulate(upper, _filled_or_before))
    parts: dict[str, list[str]] = {}
    for heading, part in zip(spanning, lower, strict=True):
        parts.setdefault(heading, []).extend(filter(None, [part]))
    shared = {heading for heading, found in parts.items() if heading and len(set(found)) > 1}
    return [
        f"{heading} - {part}" if heading in shared and part else name or part
        for name, heading, part in zip(upper, spanning, lower, strict=True)
    ]


def _filled_or_before(before: str, cell: str) -> str:
    return cell or before


def _filled(row: Row) -> int:
    return sum(map(bool, row[1:])) + any(row)  # a column of row labels may have no name


def _numbers(column: Sequence[str]) -> Row:
    """Return the last filled cells of a column of numbers or dates; none of any other column."""
    cells = [cell for cell in column[-40:] if cell.lower() not in MISSING]
    return cells if sum(map(number_like, cells)) >= 0.9 * len(cells) else []


def _counts_up(row: Row) -> bool:
    """Say whether the cells are the names 0, 1, 2, ... that pandas writes, or years in order."""
    numbers = [int(cell) for cell in row if re.fullmatch(r"[0-9]{1,4}", cell)]
    return (
        len(numbers) >= max(2, len(row) - 2)
        and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
        and ((numbers[0] == 0 and len(numbers) > 2) or 1900 <= numbers[0] <= 2100)
    )


def _may_be_names(first: Row, below: list[Row]) -> bool:
    """Say whether distinct numbers, such as wavelengths, stand as no row of data has them."""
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
    """Say whether the values are evenly spaced, or sorted for longer than chance would have it."""
    steps = [after - before for before, after in pairwise(values)]
    even = len(steps) >= 3 and all(math.isclose(step, steps[0]) for step in steps)
    return (even or len(steps) >= 7) and all(step * steps[0] > 0 for step in steps)


def _has_unique_word(first: Row, below: list[Row]) -> bool:
    """Say whether a row of distinct words has one that a column of few values never holds."""
    if len(below) < 20 or len(set(first)) < len(first) or any(map(number_like, first)):
        return False
    columns = map(Counter, zip(*below, strict=True))
    return any(
        cell not in column and cell.lower() not in MISSING and min(column.values()) >= 3
        for cell, column in zip(first, columns, strict=True)
    )
