"""Where the table is in a text file: its separator, its header, and what stands above the data."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from reshuffle.data.read import text as files
from reshuffle.data.read.spellings import MISSING, PADDING, bare, number_like

_SAMPLE_ROWS = 300
_TOP_ROWS = 30
"""A header is looked for this far down."""
_COMPARED = 100
"""So many columns are enough to tell numbers that are names from data."""
_LONE_COLUMN = r"\s*[^\W\d][^,;\t|\r\n]*([\r\n]+ *-?\d+(,\d+)?)+\s*"
"""A name over numbers such as 1,5, whose commas are no separators."""
_PLAIN = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_PERIOD = re.compile(r"\d[-/:]\d|\d\.\d\d?\.\d{4}|[A-Za-z]{3}\W\d")
"""Found in a date, a time or a range, which may name a column of plain numbers."""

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
        csv.field_size_limit(max(csv.field_size_limit(), 2 * files.MAX_LINE))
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
    places = [place for place, (_, row) in enumerate(rows) if fit_to(row, width)]
    start = places[0]
    table = [_tidy(rows[place][1], width) for place in places]
    lines = [rows[place][0] for place in places]
    apart = [
        j > 0 and (lines[j] > lines[j - 1] + 1 or not any(table[j - 1])) for j in range(len(table))
    ]
    top, first = _top_of_table(table, apart, header)
    if top is None:
        # Cells above a table with no header are its ragged header, not a title.
        several = (row for _, row in rows[:start] if sum(map(bool, row)) > 1 and row[0][:1] != "#")
        if (named := next(several, None)) and header is None:
            line = rows[start][0] + 1
            raise ValueError(ragged(line, width, len(named)))
        if header is None and _may_be_names(table[0], table[1:]):
            raise ValueError(
                f"line {lines[0] + 1} ({', '.join(table[0][:4])}{', ...' * (width > 4)}) is unlike "
                "the rows below, so its numbers may name the columns: pass --header or --no-header"
            )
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
    return f"line {line} is ragged: it has {found} cell{'s' * (found > 1)}, not {expected}"


def fit_to(row: Row, width: int) -> Row | None:
    """The row at the table's width, or None if it is ragged. Empty cells may overhang."""
    return None if len(row) < width or "".join(row[width:]).strip(PADDING) else row[:width]


def _tidy(row: Row, width: int) -> Row:
    return [bare(cell) for cell in row[:width]]


def _split(head: str) -> tuple[Separator, int, list[tuple[int, Row]]]:
    """The separator that gives the most rows one width of two or more; that width; the rows."""
    if re.fullmatch(_LONE_COLUMN, head[:2000].rstrip(",-")):
        return Separator(";"), 1, list(islice(Separator(";").rows(head), _SAMPLE_ROWS))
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
            raise ValueError("its rows have no common number of cells")
        return Separator(","), 1, rows
    return best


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
