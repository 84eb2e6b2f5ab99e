"""In delimited text a separator, or a run of spaces and tabs, parts the cells."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from reshuffle.data.read.cells import Cells
from reshuffle.data.read.layout import LaidOut, ragged
from reshuffle.data.read.part import MAX_COLUMNS, RowBatch, check_width
from reshuffle.data.read.quotes import Quotes
from reshuffle.data.read.separators import find_separator
from reshuffle.data.read.spellings import MISSING, PADDING, number_like
from reshuffle.data.read.text import TextFile, TextPart, count_lines

_TOKEN = re.compile(rb'"(?:[^"]++|"")*+"|[^ \t\r\n]++|\r\n?|\n')
_LONG_LINE = 2**19
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n|\Z)")


class Delimited(LaidOut, TextPart):
    format = "delimited text"

    def __init__(self, text: TextFile, header: bool | None) -> None:
        TextPart.__init__(self, text)
        first = re.split("[\r\n]", text.head.lstrip(), maxsplit=1)[0]
        check_width(text.path, max(map(first.count, ",;\t|")) + 1)
        found = find_separator(text.path, text.head)
        LaidOut.__init__(self, text.path, found.width, found.rows, header)
        self.separator, self._aligned = found.separator
        self._mark = "\x1f" if self._aligned else self.separator

    def batches(self, size: int) -> Iterator[RowBatch]:
        for above, block in self._blocks(size):
            if self._aligned:
                block = b"\x1f".join(_TOKEN.findall(block))
                for end in b"\r", b"\n":
                    block = block.replace(b"\x1f" + end, end).replace(end + b"\x1f", end)
            if block:
                yield RowBatch([Cells(column) for column in self._table(block, above).columns])

    def _blocks(self, size: int) -> Iterator[tuple[int, bytes]]:
        """Yield whole rows of strict CSV, and the number of lines above them."""
        separators = b" \t" if self._aligned else self.separator.encode()
        quotes = Quotes(separators, self._are_rows)
        above = 0
        rest = b""
        for lines in chain(self._text.blocks(size), [b""]):
            block = rest + lines
            if above < self.skip:
                titles = [line[0] for line in islice(_LINE.finditer(block), self.skip - above)]
                block = block[sum(map(len, titles)) :]
                above += sum(map(bool, titles))
            self._check_long_rows(block, above, separators)
            if b'"' in block:
                block, rest = quotes.mend(block, last=not lines)
            if block:
                yield above, block
                above += count_lines(block)
        if rest:
            path = self._text.path
            raise ValueError(f"{path}: line {above + 1} opens a quote that is never closed")

    def _check_long_rows(self, block: bytes, above: int, separators: bytes) -> None:
        """Refuse a row of millions of cells unparsed: each would take a hundred bytes."""
        ends = range(_LONG_LINE, len(block), _LONG_LINE)
        pieces = (block[end - _LONG_LINE : end] for end in ends)
        if all(b"\n" in piece or b"\r" in piece for piece in pieces):
            return
        marks = re.escape(separators)
        cell = rb' *+(?:"(?:[^"]++|"")*+"?)?[^%s\r\n]*+' % marks
        gap = b"[%s]%s" % (marks, b"++" if self._aligned else b"")
        row = rb"%s(?:%s%s){0,%d}+(?:[\r\n]|\Z)" % (cell, gap, cell, 2 * MAX_COLUMNS)
        if (fitting := re.match(b"(?:%s)*+" % row, block)) and fitting.end() < len(block):
            line = above + 1 + count_lines(block[: fitting.end()])
            raise ValueError(
                f"{self._text.path}: line {line} is ragged: it has far more cells than the limit "
                f"of {MAX_COLUMNS:,}"
            )

    def _table(self, block: bytes, above: int) -> Any:
        """Lines of spaces are no rows, and empty cells may overhang the last column."""
        overhanging: dict[int, str] = {}
        blank: list[int] = []
        faults: list[Any] = []

        def irregular(row: Any) -> str:
            extra = self._mark * (row.actual_columns - row.expected_columns)
            text = row.text.rstrip(PADDING.replace(self._mark, ""))
            if not text.strip(PADDING + "\x1a" + self._mark):
                blank.append(row.number)
            elif extra and text.endswith(extra):
                overhanging[row.number] = text.removesuffix(extra)
            else:
                faults.append(row)
            return "error" if faults else "skip"

        try:
            table = self._parse(block, irregular)
        except pa.ArrowInvalid:
            if not faults:
                raise
            place = re.search(
                b"(?<![^\r\n])%s(?![^\r\n])" % re.escape(faults[0].text.encode()), block
            )
            line = above + 1 + count_lines(block[: place.start() if place else 0])
            cause = ragged(line, faults[0].actual_columns, self.width)
            raise ValueError(f"{self._text.path}: {cause}") from None
        if not overhanging:
            return table
        skipped = [*overhanging, *blank]
        regular = np.setdiff1d(np.arange(1, len(table) + len(skipped) + 1), skipped)
        trimmed = self._parse("\n".join([*overhanging.values(), ""]).encode(), None)
        return pa.concat_tables([table, trimmed]).take(np.argsort([*regular, *overhanging]))

    def _parse(self, block: bytes, irregular: Any) -> Any:
        names = list(map(str, range(self.width)))
        return csv.read_csv(
            pa.BufferReader(block),
            csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=names),
            csv.ParseOptions(
                delimiter=self._mark,
                ignore_empty_lines=self.width > 1,
                invalid_row_handler=irregular,
            ),
            csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )

    def _are_rows(self, lines: list[bytes]) -> bool:
        """Say whether each line is as wide as the table, and holds its values within the quotes.

        Cells before the opening quote and after a closing one would fit in either case.
        """
        mark = None if self._aligned else self.separator
        rows = [line.decode(errors="replace").split(mark) for line in lines]
        if any(len(row) != self.width for row in rows):
            return False
        cells = [cell.strip() for row in rows for cell in row]
        quoted = [at for at, cell in enumerate(cells) if '"' in cell]
        opened = next((at for at in quoted if cells[at].count('"') % 2), self.width - 1)
        closed = quoted[-1] if len(rows) > 1 and lines[-1].count(b'"') % 2 else len(cells)
        votes = [
            self._tests[at % self.width](cells[at])
            for at in range(opened + 1, closed)
            if at % self.width in self._tests and at not in quoted
            if cells[at].lower() not in MISSING
        ]
        return 2 * sum(votes) > len(votes) if votes else mark == "\t"

    @cached_property
    def _tests(self) -> dict[int, Callable[[str], bool]]:
        """Map each column of numbers or of a few categories to a test of whether a cell fits it."""
        tests: dict[int, Callable[[str], bool]] = {}
        for place, column in enumerate(zip(*self.sample, strict=True)):
            levels = {cell for cell in column if cell.lower() not in MISSING}
            if levels and all(map(number_like, levels)):
                tests[place] = number_like
            elif 0 < 3 * len(levels) <= len(column):
                tests[place] = levels.__contains__
        return tests
