"""Where the table is in a text file or a sheet: its separator, its header and its titles."""

import csv
import io
import math
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from reshuffle.data.read.part import Part, check_width
from reshuffle.data.read.spellings import MISSING, PADDING, bare, number_like
from reshuffle.data.read.text import MAX_LINE

SAMPLE_ROWS = 300
_TOP_ROWS = 30
"""A header is looked for this far down."""
_COMPARED = 100
"""So many columns are enough to tell numbers that are names from data."""
_LONE_COLUMN = r"\s*[^\W\d][^,;\t|\r\n]*([\r\n]+ *-?\d+(,\d+)?)+\s*"
"""A name over numbers such as 1,5, whose commas are no separators."""
_QUOTED_NAMES = r'"[^"\r\n]*"( "[^"\r\n]*")+[\r\n]'
"""R's header, which shows that spaces part the cells, even if each row has a comma."""
_PLAIN = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_PERIOD = re.compile(r"\d[-/:]\d|\d\.\d\d?\.\d{4}|[A-Za-z]{3}\W\d")
"""Found in a date, a time or a range, which may name a column of plain numbers."""

_PACKED = re.compile(
    r"\d  +[-+.]?\d[\d.]*( |$)|(^| )[-+]?[\d.]+ (?!\d{3}\b(?!\.\d{3}))[-+]?[\d.]+( |$)"
)
"""Found in a cell that holds several columns, but not in 1 234.5 or in a name."""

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
        csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE))
        reader = csv.reader(lines, delimiter=self.mark, skipinitialspace=self != (" ", False))
        above = 0
        for row in reader:
            if len(row) > 1 or "".join(row).strip(PADDING + "\x1a"):
                yield above, row
            above = reader.line_num


Rows = list[tuple[int, Row]]
_TAB, _SPACE, _ALIGNED = Separator("\t"), Separator(" "), Separator(" ", aligned=True)
# In order of preference: a comma may be a decimal mark, and a space may be part of any cell.
_SEPARATORS = [_TAB, *map(Separator, ";|,"), _SPACE, _ALIGNED]


class LaidOut(Part):
    """A table that may have titles above it, and a header or none, as its first `rows` suggest.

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
        places = [place for place, (_, row) in enumerate(rows) if fit_to(row, width)]
        start = places[0]
        if header is not False and start and _has_row_names(rows[start - 1 :], width):
            start -= 1
            rows[start][1].insert(0, "")
            places.insert(0, start)
            self.row_labels, header = {0}, True
        table = [_tidy(rows[place][1], width) for place in places]
        lines = [rows[place][0] for place in places]
        apart = [
            j > 0 and (lines[j] > lines[j - 1] + 1 or not any(table[j - 1]))
            for j in range(len(table))
        ]
        top, first = _top_of_table(table, apart, header)
        if top is None and header is None:
            # Cells above a table with no header are its ragged header, not a title.
            for _, row in rows[:start]:
                if sum(map(bool, row)) > 1 and row[0][:1] != "#":
                    raise ValueError(f"{name}: {ragged(lines[0] + 1, width, len(row))}")
            if _may_be_names(table[0], table[1:]) or _has_stranger(table[0], table[1:]):
                raise ValueError(
                    f"{name}: line {lines[0] + 1} ({', '.join(table[0][:4])}{', ...' * (width > 4)}"
                    ") is unlike the rows below, so it may name the columns: "
                    "pass --header or --no-header"
                )
            self.top = table[0]
        end = start if top is None else places[first - 1] + 1
        extra = (row for i, (_, row) in enumerate(rows[:end]) if top is None or i != places[top])
        titles = (" ".join(filter(None, _tidy(row, len(row)))) for row in extra)
        self.notes = [f"skipped {title[:60]!r} above the data" for title in titles if title]
        self.header = None if top is None else table[top]
        self.skip = rows[end][0] if end < len(rows) else sys.maxsize
        if width == 1 and self.header:  # an empty line is then an empty cell
            self.skip = lines[first - 1] + 1 + table[first - 1][0].count("\n")
        self.sample = table[first:]
        names = self.header or [""] * width
        columns = enumerate(zip(*self.sample, strict=True))
        self.blank = {j for j, column in columns if not (names[j] or any(column))}


def ragged(line: int, found: int, expected: int) -> str:
    return f"line {line} is ragged: it has {found} cell{'s' * (found > 1)}, not {expected}"


def fit_to(row: Row, width: int) -> Row | None:
    """The row at the table's width, or None if it is ragged. Empty cells may overhang."""
    return None if len(row) < width or "".join(row[width:]).strip(PADDING) else row[:width]


def _tidy(row: Row, width: int) -> Row:
    return [bare(cell) for cell in row[:width]]


class _Fit(NamedTuple):
    """How a separator parts the first rows: into `width` cells, for this `share` of them."""

    share: float
    width: int
    rows: Rows


def split(name: object, head: str) -> tuple[Separator, int, Rows]:
    """The separator that gives the most rows one width of two or more; that width; the rows."""
    if re.fullmatch(_LONE_COLUMN, head[:2000].rstrip(",-")):
        return Separator(";"), 1, _fit(Separator(";"), head).rows
    fits = {separator: _fit(separator, head) for separator in _SEPARATORS}
    aligned = fits[_ALIGNED]
    # Single spaces leave room for empty cells; they lose unless that makes more rows fit.
    padded = re.search(r"(?m)  |\t|^ ", head)
    spaces = _ALIGNED if padded and aligned.share >= fits[_SPACE].share else _SPACE
    if re.match(_QUOTED_NAMES, head) and fits[spaces].share > 0.5:
        return spaces, fits[spaces].width, fits[spaces].rows
    best, most = None, 0.0
    for separator in *_SEPARATORS[:-2], spaces:
        share, width, rows = fits[separator]
        if separator == spaces:
            # Spaces also part words, and a date from its time, in the cells of a single column.
            share *= 0.5 * (share > 0.5 and (len(rows[0][1]) > 1 or width > 3))
        if share > most * 1.05:
            best, most = separator, share
    if best == _TAB and _also_spaces(fits[_TAB], aligned):
        best = _ALIGNED
    if best and most >= 0.2:
        return best, fits[best].width, fits[best].rows
    rows = fits[Separator(",")].rows
    if not any(len(row) == 1 for _, row in rows):
        raise ValueError(f"{name}: its rows have no common number of cells")
    return Separator(","), 1, rows


def _fit(separator: Separator, head: str) -> _Fit:
    rows = list(islice(separator.rows(head), SAMPLE_ROWS))
    widths = Counter(len(row) for _, row in rows if len(row) > 1)
    if not widths:
        return _Fit(0.0, 1, rows)
    width, count = widths.most_common(1)[0]
    first = next(row for _, row in rows if len(row) > 1)
    if len(first) == width - 1 and all(not row[-1] for _, row in rows if len(row) == width):
        width, count = width - 1, count + 1  # only the data rows end in a separator
    return _Fit(count / len(rows), width, rows)


def _also_spaces(tabs: _Fit, aligned: _Fit) -> bool:
    """Whether spaces part columns too, in a file that has tabs between some."""
    if aligned.share != tabs.share:
        return aligned.share > tabs.share
    packed = sum(any(map(_PACKED.search, row)) for _, row in tabs.rows)
    filled = max(sum(map(bool, row)) for _, row in tabs.rows)
    return aligned.width > filled and 2 * packed > len(tabs.rows)


def _has_row_names(rows: Rows, width: int) -> bool:
    """Whether the header is one cell short because, as in R, the rows start with their names."""
    header, *body = (row for _, row in rows)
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


def _has_stranger(first: Row, below: list[Row]) -> bool:
    """Whether a row of distinct words has one that a column of a few common values never holds."""
    if len(below) < 20 or len(set(first)) < len(first) or any(map(number_like, first)):
        return False
    columns = map(Counter, zip(*below, strict=True))
    return any(
        cell not in column and cell.lower() not in MISSING and min(column.values()) >= 3
        for cell, column in zip(first, columns, strict=True)
    )


def _top_of_table(
    rows: list[Row], apart: list[bool], header: bool | None
) -> tuple[int | None, int]:
    """The places of the header, if there is one, and of the first row of data.

    `apart` says which rows follow an empty one, as a header follows a title.
    """
    if header is False:
        return None, 0
    columns = [Counter(column) for column in zip(*set(map(tuple, rows)), strict=True)]
    numeric = [_numbers(column) for column in zip(*rows[len(rows) // 2 :], strict=True)]
    fullest = max(map(_filled, rows[:_TOP_ROWS]))
    top, best = None, (0, 0, False)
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
            top, best = place, merit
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
        return "repeats" if column[cell] > 1 else "words" if numbers else "others"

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
    low, high = min(known), max(known)
    return max(low - value, value - high) > 3 * (high - low)


def _in_order(values: list[float]) -> bool:
    """Evenly spaced, or sorted for longer than chance would have it."""
    steps = [after - before for before, after in pairwise(values)]
    even = len(steps) >= 3 and all(math.isclose(step, steps[0]) for step in steps)
    return (even or len(steps) >= 7) and all(step * steps[0] > 0 for step in steps)
