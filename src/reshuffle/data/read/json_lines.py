"""JSON Lines has one object on each line. Its keys name the columns."""

import json
from collections.abc import Iterator
from typing import Any

from reshuffle.data.read.cells import Cells, from_values
from reshuffle.data.read.part import Part, RowBatch, check_width
from reshuffle.data.read.text import TextFile

_BLOCK = 2**20


class JsonLines(Part):
    """A key that a line lacks is a gap there, and a nested value is its JSON text."""

    format = "JSON Lines"
    separator = ","  # its numbers are spelled with a point

    def __init__(self, text: TextFile) -> None:
        self._text = text
        self.rows = text.lines
        self.text_bytes = text.size
        self.notes = text.notes
        keys: dict[str, Any] = {}
        for records in self._records(_BLOCK):  # a key may first appear on the last line
            for record in records:
                keys |= record
            self.width = check_width(text.path, len(keys))
        self._keys = self.header = list(keys)

    def batches(self, size: int) -> Iterator[RowBatch]:
        most = self.rows_in(size)
        for records in self._records(size // 4 + 1):
            for start in range(0, len(records), most):
                some = records[start : start + most]
                yield RowBatch(
                    [_column([record.get(key) for record in some]) for key in self._keys]
                )

    def _records(self, size: int) -> Iterator[list[dict[str, Any]]]:
        above = 0
        for block in self._text.blocks(size):
            lines = block.splitlines()
            numbered = enumerate(lines, above + 1)
            yield [self._parse(number, line) for number, line in numbered if line.strip()]
            above += len(lines)

    def _parse(self, number: int, line: bytes) -> dict[str, Any]:
        try:
            record = json.loads(line.decode())
            if isinstance(record, dict):
                return record
            cause = "it is no object"
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", str(error))
        raise ValueError(
            f"{self._text.path} is JSON, but line {number} is not one whole record ({cause}): "
            "save it as JSON Lines, CSV or Parquet"
        )


def _column(values: list[Any]) -> Cells:
    if {list, dict}.intersection(map(type, values)):
        values = [
            json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value
            for value in values
        ]
    return Cells(from_values(values))
