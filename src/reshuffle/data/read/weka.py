"""Weka's ARFF may be dense or sparse. Nominal attributes are categories, however they look."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import islice
from typing import Any

from sklearn.externals import _arff as arff  # liac-arff, as scikit-learn keeps it for OpenML

from reshuffle.data.read.cells import Cells, from_values
from reshuffle.data.read.part import RowBatch, check_width
from reshuffle.data.read.text import TextFile, TextPart

_ATTRIBUTE = re.compile(r"""(?i)@attribute\s+('.*?'|".*?"|[^\s{]+)\s*(.*)""")
_DATE_FIELDS = {
    **{"y": "%Y", "yy": "%y", "M": "%m", "MMM": "%b", "MMMM": "%B", "d": "%d", "D": "%j"},
    **{"E": "%a", "EEEE": "%A", "H": "%H", "h": "%I", "m": "%M", "s": "%S", "S": "%f"},
    **{"a": "%p", "X": "%z", "Z": "%z", "z": "%Z"},
}


class Arff(TextPart):
    format = "ARFF"
    separator = ","

    def __init__(self, text: TextFile) -> None:
        super().__init__(text)
        self._patterns: dict[str, str] = {}
        with self._open(2**16) as relation:
            self._kinds = dict(relation["attributes"])
        self.header = list(self._kinds)
        self.width = check_width(text.path, len(self._kinds))

    def batches(self, size: int) -> Iterator[RowBatch]:
        with self._open(size) as relation:
            while rows := list(islice(relation["data"], self.rows_in(size // 4 + 1))):
                yield RowBatch(list(map(self._cells, self._kinds, zip(*rows, strict=True))))

    def _cells(self, name: str, values: tuple[Any, ...]) -> Cells:
        if pattern := self._patterns.get(name):
            with suppress(ValueError):  # dates that defy their pattern are read as any text is
                days = {text: datetime.strptime(text, pattern) for text in set(values) if text}
                values = tuple(map(days.get, values))
        array = from_values(values)
        return Cells(array.dictionary_encode() if isinstance(self._kinds[name], list) else array)

    @contextmanager
    def _open(self, size: int) -> Iterator[dict[str, Any]]:
        number = 0

        def lines() -> Iterator[str]:
            nonlocal number
            for block in self._text.blocks(size):
                for line in block.splitlines():
                    number += 1
                    yield self._declaration(line.decode().strip())

        try:
            yield arff.load(lines(), return_type=arff.DENSE_GEN)
        except arff.ArffException as error:
            error.line = number
            cause = error.message.replace("%d", str(number), 1)
            raise ValueError(f"{self._text.path} is not valid ARFF: {cause}") from None

    def _declaration(self, line: str) -> str:
        """The library takes no tabs, dates or ranges, and cuts the fractions off integers."""
        if not line.startswith("@"):
            return line
        if not (found := _ATTRIBUTE.fullmatch(line)):
            return re.sub(r"(?i)(@relation).*", r"\1 table", line)
        name, kind = found.groups()
        if dated := re.fullmatch(r"""(?i)date\s*(["']?)(.*)\1""", kind):
            self._patterns[name.strip("'\"")] = _strptime_pattern(dated[2].replace("\\", ""))
            kind = "string"
        kind = re.sub(r"(?i)^(integer|real|numeric)\b.*", "numeric", kind)
        return f"@attribute {name} {kind}"


def _strptime_pattern(java: str) -> str:
    """Translate Java's pattern of a date, such as dd/MM/yyyy 'at' HH:mm, for `strptime`."""

    def translated(found: re.Match[str]) -> str:
        return _DATE_FIELDS.get(found[0], _DATE_FIELDS.get(found[0][0], found[0].strip("'")))

    return re.sub(r"'[^']*'|([A-Za-z])\1*", translated, java)
