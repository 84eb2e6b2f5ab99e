"""Each line of LIBSVM text has a label, then `index:value` pairs."""

import io
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from reshuffle.data.read.cells import Cells
from reshuffle.data.read.part import RowBatch
from reshuffle.data.read.text import TextFile, TextPart

MAX_INDEX = 10_000_000
_PAIR = r"(qid|[-+]?\d+):[^\s,;:]+"


def is_libsvm(head: str) -> bool:
    starts = (line[:1000].split("#")[0].split(maxsplit=2) for line in head.splitlines()[:500])
    lines = list(filter(None, starts))
    pairs = [re.fullmatch(_PAIR, cells[1]) for cells in lines if len(cells) > 1]
    return 2 * sum(map(bool, pairs)) > len(pairs) and not re.search("[/:;]|\\d-", lines[-1][0])


class Libsvm(TextPart):
    format = "LIBSVM text"
    header = ("label",)
    width = 1

    def __init__(self, text: TextFile) -> None:
        super().__init__(text)
        self.notes = []  # only a comment can hold accents
        self.zero_based = "# Column indices are zero-based" in text.head[:4096]

    def batches(self, size: int) -> Iterator[RowBatch]:
        return self._text.parsed(size, _parse, "{path}: line {line} is not valid LIBSVM: {error}")


def _parse(lines: list[bytes]) -> RowBatch:
    from sklearn.datasets import load_svmlight_file

    too_large = ValueError(f"an index is over the limit of {MAX_INDEX:,}")
    try:
        matrix, labels = load_svmlight_file(io.BytesIO(b"\n".join(lines)), zero_based=True)
    except OverflowError:
        raise too_large from None
    if matrix.shape[1] > MAX_INDEX + 1:
        raise too_large
    if not (np.isfinite(matrix.data).all() and np.isfinite(labels).all()):
        raise ValueError("a value is NaN or infinite")
    return RowBatch([Cells(pa.array(labels))], matrix)
