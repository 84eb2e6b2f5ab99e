"""Which separator parts the cells of a text file is judged on its first rows.

Each candidate splits those rows, and the right one gives most of them the same width. Marks such
as tabs and commas are preferred to spaces, since spaces also stand between the words of a cell.
"""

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

#: Below this agreement, the separator is just a character that some cells happen to hold.
_LEAST_AGREEMENT = 0.2
#: A candidate must beat one that is preferred to it by this factor.
_CLEARLY_BETTER = 1.05
_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]+")
_NAME_OVER_DECIMAL_COMMAS = re.compile(
    r"""\s* [^\W\d] [^,;\t|\r\n]*          # a name that holds no separator
        ( [\r\n]+ [ ]* -?\d+(,\d+)? )+ \s*  # over lines such as 1,5""",
    re.VERBOSE,
)
_QUOTED_NAMES_BETWEEN_SPACES = re.compile(r'"[^"\r\n]*"( "[^"\r\n]*")+[\r\n]')
_NUMBERS_BETWEEN_SPACES = re.compile(
    r"""\d [ ]{2,} [-+.]?\d[\d.]* ([ ]|$)   # two numbers with several spaces between them
      | (^|[ ]) [-+]?[\d.]+ [ ]             # or with one space,
        (?! \d{3}\b (?!\.\d{3}) )           # unless it parts thousands, as in 1 234.5
        [-+]?[\d.]+ ([ ]|$)""",
    re.VERBOSE,
)


class Separator(NamedTuple):
    """A mark stands between cells. In `aligned` text, any run of spaces and tabs is one mark."""

    mark: str
    aligned: bool = False

    def rows(self, text: str) -> Iterator[tuple[int, Row]]:
        """Yield each row that is not a blank line, with the number of lines above it."""
        lines = (line[0] for line in _LINE.finditer(text))
        if self.aligned:
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE))
        reader = csv.reader(lines, delimiter=self.mark, skipinitialspace=self != _SPACE)
        above = 0
        for row in reader:
            if len(row) > 1 or "".join(row).strip(PADDING + "\x1a"):
                yield above, row
            above = reader.line_num


_TAB = Separator("\t")
_SEMICOLON = Separator(";")
_BAR = Separator("|")
_COMMA = Separator(",")
_SPACE = Separator(" ")
_ALIGNED = Separator(" ", aligned=True)


class Parting(NamedTuple):
    """A parting holds the first rows as one separator parts them.

    `width` is their commonest number of cells above one, and `agreement` the share that have it.
    """

    separator: Separator
    rows: Rows
    width: int = 1
    agreement: float = 0.0


def find_separator(name: object, head: str) -> Parting:
    """Return the parting by the separator that suits the first lines of the file `name`."""
    if _NAME_OVER_DECIMAL_COMMAS.fullmatch(head[:2000].rstrip(",-")):
        return _try(_SEMICOLON, head)._replace(width=1)

    aligned = _try(_ALIGNED, head)
    spaces = _better_of_spaces(_try(_SPACE, head), aligned, head)
    if spaces.agreement > 0.5 and _QUOTED_NAMES_BETWEEN_SPACES.match(head):
        return spaces  # R writes such a header, and its rows may each hold a comma

    commas = _try(_COMMA, head)
    # Commas come last, as they may be decimal marks.
    best, *rivals = *(_try(mark, head) for mark in (_TAB, _SEMICOLON, _BAR)), commas
    if _look_like_columns(spaces):
        rivals.append(spaces._replace(agreement=spaces.agreement / 2))
    for rival in rivals:
        if rival.agreement > _CLEARLY_BETTER * best.agreement:
            best = rival

    if best.agreement < _LEAST_AGREEMENT:
        if all(len(row) > 1 for _, row in commas.rows):
            raise ValueError(f"{name}: its rows have no common number of cells")
        return commas._replace(width=1)
    if best.separator == _TAB and _spaces_part_columns_too(best, aligned):
        return aligned
    return best


def _try(separator: Separator, head: str) -> Parting:
    rows: Rows = []
    widths: Counter[int] = Counter()
    for above, row in islice(separator.rows(head), SAMPLE_ROWS):
        widths[len(row)] += 1
        rows.append((above, row[: MAX_COLUMNS + 1]))  # spaces part a long text into far more
    del widths[1]
    if not widths:
        return Parting(separator, rows)
    width, agreeing = widths.most_common(1)[0]
    if _only_data_end_in_a_separator(rows, width):
        width -= 1
        agreeing += 1
    return Parting(separator, rows, width, agreeing / len(rows))


def _only_data_end_in_a_separator(rows: Rows, width: int) -> bool:
    """Say whether the header is one cell short, and that last cell is empty in all full rows."""
    header = next(row for _, row in rows if len(row) > 1)
    return len(header) == width - 1 and not any(row[-1] for _, row in rows if len(row) == width)


def _better_of_spaces(single: Parting, aligned: Parting, head: str) -> Parting:
    """Two spaces in a row are padding, unless an empty cell between them makes more rows agree."""
    has_padding = re.search(r"(?m)  |\t|^ ", head)
    return aligned if has_padding and aligned.agreement >= single.agreement else single


def _look_like_columns(spaces: Parting) -> bool:
    """Say whether spaces part columns, and not just the words, or a date and its time, of one."""
    if spaces.agreement <= 0.5:
        return False
    _, first_row = spaces.rows[0]
    return len(first_row) > 1 or spaces.width > 3


def _spaces_part_columns_too(tabs: Parting, aligned: Parting) -> bool:
    """Say whether a file with tabs between some of its columns has only spaces between others."""
    if aligned.agreement != tabs.agreement:
        return aligned.agreement > tabs.agreement
    most_cells = max(sum(map(bool, row)) for _, row in tabs.rows)
    crowded_rows = sum(any(map(_NUMBERS_BETWEEN_SPACES.search, row)) for _, row in tabs.rows)
    return aligned.width > most_cells and crowded_rows > len(tabs.rows) / 2
