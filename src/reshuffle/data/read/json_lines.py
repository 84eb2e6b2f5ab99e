"""JSON Lines has one object on each line. Its keys name the columns."""

import json
from collections.abc import Iterator
from typing import Any

from reshuffle.data.read.cells import Cells, from_values
from reshuffle.data.read.part import RowBatch, check_width
from reshuffle.data.read.text import TextFile, TextPart

_BLOCK = 2**20
_FAULT = (
    "{path} is JSON, but line {line} is not one whole record ({error}): "
    "save it as JSON Lines, CSV or Parquet"
)


class JsonLines(TextPart):
    """A key that a line lacks is a gap there, and a nested value is its JSON text."""

    format = "JSON Lines"
    separator = ","  # its numbers are spelled with a point

    def __init__(self, text: TextFile) -> None:
        super().__init__(text)
        keys: dict[str, Any] = {}
        for records in text.parsed(_BLOCK, _parse, _FAULT):  # a key may first appear in the last
            for record in records:
                keys |= record
            self.width = check_width(text.path, len(keys))
        self._keys = self.header = list(keys)

    def batches(self, size: int) -> Iterator[RowBatch]:
        most = self.rows_in(size)
        for records in self._text.parsed(size // 4 + 1, _parse, _FAULT):
            for start in range(0, len(records), most):
                some = records[start : start + most]
                yield RowBatch(
                    [_column([record.get(key) for record in some]) for key in self._keys]
                )


def _parse(lines: list[bytes]) -> list[dict[str, Any]]:
    """One call for many lines is nearly twice as fast as one for each."""
    filled = [line for line in lines if line.strip()]
    try:
        records: list[Any] = json.loads(f"[{b','.join(filled).decode()}]")
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(getattr(error, "msg", "it is nested too deeply")) from None
    if len(records) != len(filled) or set(map(type, records)) - {dict}:
        raise ValueError("it is no single object")
    return records


def _column(values: list[Any]) -> Cells:
    if {list, dict}.intersection(map(type, values)):
        values = [
            json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value
            for value in values
        ]
    return Cells(from_values(values))
