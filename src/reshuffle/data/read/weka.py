"""Weka's ARFF, dense or sparse. Nominal attributes are categories, whatever they look like."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from sklearn.externals import _arff as arff  # liac-arff, as scikit-learn keeps it for OpenML

from reshuffle.data.read.cells import Cells, from_values
from reshuffle.data.read.part import Batch, Part, check_width
from reshuffle.data.read.text import TextFile

_ATTRIBUTE = re.compile(r"""(?i)@attribute\s+('.*?'|".*?"|[^\s{]+)\s*(.*)""")


class Arff(Part):
    format = "ARFF"
    separator = ","

    def __init__(self, text: TextFile) -> None:
        self._text = text
        self.rows = text.lines
        self.text_bytes = text.size
        self.notes = text.notes
        with self._open(2**16) as relation:
            self.header = [name for name, _ in relation["attributes"]]
            self._nominal = [isinstance(kind, list) for _, kind in relation["attributes"]]
        self.width = check_width(text.path, len(self._nominal))

    def batches(self, size: int) -> Iterator[Batch]:
        with self._open(size) as relation:
            while rows := list(islice(relation["data"], self.rows_in(size // 4 + 1))):
                columns = zip(map(from_values, zip(*rows, strict=True)), self._nominal, strict=True)
                yield Batch([Cells(c.dictionary_encode() if kind else c) for c, kind in columns])

    @contextmanager
    def _open(self, size: int) -> Iterator[dict[str, Any]]:
        number = 0

        def lines() -> Iterator[str]:
            nonlocal number
            for block in self._text.blocks(size):
                for line in block.splitlines():
                    number += 1
                    yield _declaration(line.decode().strip())

        try:
            yield arff.load(lines(), return_type=arff.DENSE_GEN)
        except arff.ArffException as error:
            error.line = number
            cause = error.message.replace("%d", str(number), 1)
            raise ValueError(f"{self._text.path} is not valid ARFF: {cause}") from None


def _declaration(line: str) -> str:
    """The library takes no tabs, no dates and no ranges, and cuts the fractions off integers."""
    if not line.startswith("@"):
        return line
    if not (found := _ATTRIBUTE.fullmatch(line)):
        return re.sub(r"(?i)(@relation).*", r"\1 table", line)
    kind = re.sub(r"(?i)^(integer|real|numeric)\b.*", "numeric", found[2])
    return f"@attribute {found[1]} {re.sub(r'(?i)^date.*', 'string', kind)}"
