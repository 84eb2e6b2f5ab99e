"""What parts the cells of a text file, judged on its first rows."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from reshuffle.data.read.header import Row
from reshuffle.data.read.layout import SAMPLE_ROWS, Rows
from reshuffle.data.read.part import MAX_COLUMNS
from reshuffle.data.read.spellings import PADDING
from reshuffle.data.read.text import MAX_LINE

_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]+")
_LONE_COLUMN = r"\s*[^\W\d][^,;\t|\r\n]*([\r\n]+ *-?\d+(,\d+)?)+\s*"
"""A name over numbers such as 1,5, whose commas are no separators."""
_QUOTED_NAMES = r'"[^"\r\n]*"( "[^"\r\n]*")+[\r\n]'
"""R's header, which shows that spaces part the cells, even if each row has a comma."""
_PACKED = re.compile(
    r"\d  +[-+.]?\d[\d.]*( |$)|(^| )[-+]?[\d.]+ (?!\d{3}\b(?!\.\d{3}))[-+]?[\d.]+( |$)"
)
"""Found in a cell that holds several columns, but not in 1 234.5 or in a name."""


class Separator(NamedTuple):
    mark: str
    aligned: bool = False
    """Whether runs of spaces and tabs count as one separator."""

    def rows(self, text: str) -> Iterator[tuple[int, Row]]:
        """Each row that is not a blank line, with the number of lines above it."""
        lines = (line[0] for line in _LINE.finditer(text))
        if self.aligned:
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE))
        reader = csv.reader(lines, delimiter=self.mark, skipinitialspace=self != (" ", False))
        above = 0
        for row in reader:
            if len(row) > 1 or "".join(row).strip(PADDING + "\x1a"):
                yield above, row
            above = reader.line_num


_TAB = Separator("\t")
_SEMICOLON = Separator(";")
_COMMA = Separator(",")
_SPACE = Separator(" ")
_ALIGNED = Separator(" ", aligned=True)
#: In order of preference, before spaces: a comma may be a decimal mark.
_MARKS = [_TAB, _SEMICOLON, Separator("|"), _COMMA]


class Split(NamedTuple):
    """How a separator parts the first `rows`: into `width` cells, for this `share` of them."""

    separator: Separator
    rows: Rows
    width: int = 1
    share: float = 0.0


def best_split(name: object, head: str) -> Split:
    """By the separator that gives the most rows one width of two or more."""
    if re.fullmatch(_LONE_COLUMN, head[:2000].rstrip(",-")):
        return _split(_SEMICOLON, head)._replace(width=1)
    splits = {mark: _split(mark, head) for mark in _MARKS}
    single = _split(_SPACE, head)
    aligned = _split(_ALIGNED, head)
    # Single spaces leave room for empty cells; they lose unless that makes more rows fit.
    padded = re.search(r"(?m)  |\t|^ ", head)
    spaces = aligned if padded and aligned.share >= single.share else single
    if spaces.share > 0.5 and re.match(_QUOTED_NAMES, head):
        return spaces
    candidates = list(splits.values())
    # Spaces also part words, and a date from its time, in the cells of a single column.
    if spaces.share > 0.5 and (len(spaces.rows[0][1]) > 1 or spaces.width > 3):
        candidates.append(spaces._replace(share=spaces.share / 2))
    best = candidates[0]
    for candidate in candidates:
        if candidate.share > best.share * 1.05:
            best = candidate
    if best.share >= 0.2:
        return aligned if best.separator == _TAB and _also_spaces(best, aligned) else best
    if not any(len(row) == 1 for _, row in splits[_COMMA].rows):
        raise ValueError(f"{name}: its rows have no common number of cells")
    return splits[_COMMA]._replace(width=1)


def _split(separator: Separator, head: str) -> Split:
    rows: Rows = []
    widths: Counter[int] = Counter()
    for above, row in islice(separator.rows(head), SAMPLE_ROWS):
        widths[len(row)] += 1
        rows.append((above, row[: MAX_COLUMNS + 1]))  # spaces part a long text into far more
    del widths[1]
    if not widths:
        return Split(separator, rows)
    width, count = widths.most_common(1)[0]
    first = next(row for _, row in rows if len(row) > 1)
    if len(first) == width - 1 and all(not row[-1] for _, row in rows if len(row) == width):
        width -= 1  # only the data rows end in a separator
        count += 1
    return Split(separator, rows, width, count / len(rows))


def _also_spaces(tabs: Split, aligned: Split) -> bool:
    """Whether spaces part columns too, in a file that has tabs between some."""
    if aligned.share != tabs.share:
        return aligned.share > tabs.share
    packed = sum(any(map(_PACKED.search, row)) for _, row in tabs.rows)
    filled = max(sum(map(bool, row)) for _, row in tabs.rows)
    return aligned.width > filled and 2 * packed > len(tabs.rows)
