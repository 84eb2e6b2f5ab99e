"""The formats. Each knows the names of its columns, and yields its rows in bounded batches."""

import glob
import io
import re
from collections.abc import Container, Iterator, Sequence, Sized
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

from reshuffle._types import Array
from reshuffle.data.read import text as files
from reshuffle.data.read.cells import Cells
from reshuffle.data.read.database import connect
from reshuffle.data.read.layout import find_layout, fit_to, ragged

MAX_COLUMNS = 10_000
MAX_INDEX = 10_000_000
_HEAD = 2**17
_PAIR = r"(qid|[-+]?\d+):[^\s,;:]+"


class Hints(NamedTuple):
    """What a user may state about a file. Whatever is None is worked out from the file."""

    encoding: str | None = None
    header: bool | None = None
    decimal: str | None = None
    """`point` or `comma`: settles what 1,234 and 1.234 mean."""
    date_order: str | None = None
    """`day` or `month`: settles what 01/02/2024 starts with."""


class Batch(NamedTuple):
    """Some rows. LIBSVM text has one column, the labels, and a CSR matrix by index from 0."""

    columns: list[Cells]
    matrix: Any = None

    @property
    def rows(self) -> int:
        return len(self.columns[0])

    def only(self, kept: Array) -> "Batch":
        if kept.all():
            return self
        matrix = None if self.matrix is None else self.matrix[kept]
        return Batch([cells[kept] for cells in self.columns], matrix)


class Part:
    """One file, or data in memory."""

    format: str
    header: Sequence[str] | None
    width: int
    separator = ""
    skipped: Sequence[str] = ()
    """Lines above the data, apart from the header."""
    top: Sequence[str] = ()
    """The first row of data, where text leaves it open whether that is a header."""
    blank: Container[int] = ()
    """Columns that have neither a name nor, near the top, any cell."""

    def batches(self, size: int) -> Iterator[Batch]:
        """The rows, about `size` bytes at a time."""
        raise NotImplementedError


def open_part(path: Path, hints: Hints) -> Part:
    """The reader that the content of a file calls for, whatever its name."""
    with files.open_bytes(path) as file:
        if file.read(5) == b"PAR1\x15":
            return Parquet(path)
    encoding = hints.encoding or files.guess_encoding(path)
    size = _HEAD
    while True:  # wide rows need a longer head
        head = next(files.blocks(path, encoding, size), "")
        if len(head) < size or size >= files.MAX_LINE or head.count("\n") + head.count("\r") > 40:
            break
        size *= 8
    if not head.strip():
        raise ValueError(f"{path} is empty")
    if len(re.findall("[\0-\x08\x0e-\x19]", head[:4096])) > 0.05 * len(head[:4096]) + 1:
        raise files.binary(path)
    lines = [cells for line in head.splitlines()[:500] if (cells := line.split("#")[0].split())]
    pairs = [re.fullmatch(_PAIR, cells[1]) for cells in lines if len(cells) > 1]
    if 2 * sum(map(bool, pairs)) > len(pairs) and not re.search("[/:;]|\\d-", lines[-1][0]):
        return Libsvm(path, encoding)
    return Delimited(path, encoding, head, hints.header)


def check_width(name: object, width: int) -> int:
    if width > MAX_COLUMNS:
        raise ValueError(
            f"{name} has {width:,} columns, over the limit of {MAX_COLUMNS:,} for a table "
            "(LIBSVM text can hold more)"
        )
    return width


class Delimited(Part):
    format = "delimited text"

    def __init__(self, path: Path, encoding: str, head: str, header: bool | None) -> None:
        self.path, self.encoding = path, encoding
        first = re.split("[\r\n]", head.lstrip(), maxsplit=1)[0]
        check_width(path, max(map(first.count, ",;\t|")) + 1)
        try:
            layout = find_layout(head, header)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
        self.width = check_width(path, layout.width)
        self.header, self.skipped = layout.header, layout.skipped
        self.top = layout.sample[0] if header is None and layout.header is None else ()
        self.separator = layout.separator.mark
        self._split, self._skip = layout.separator, layout.skip
        self._padded = self._split.aligned or bool(re.search(f'[{self.separator}]  +"', head))
        columns = list(zip(*layout.sample, strict=True))
        names = self.header or [""] * self.width
        self.blank = {j for j, column in enumerate(columns) if not (names[j] or any(column))}
        self._decimals = {j for j, column in enumerate(columns) if _plain_decimals(column)}

    def batches(self, size: int) -> Iterator[Batch]:
        # DuckDB reads only UTF-8 from a file, so each decoded block goes through a temporary one.
        with TemporaryDirectory(prefix="reshuffle-") as folder, connect() as database:
            file, decimals = Path(folder, "block.csv"), self._decimals
            for number, block in enumerate(self._blocks(size)):
                file.write_bytes(block.encode())
                table = self._parse(database, file, decimals)
                if table is None and decimals:
                    table, decimals = self._parse(database, file, set()), set()
                columns = self._untidy(block, number, size) if table is None else table.columns
                yield Batch([Cells(column) for column in columns])

    def _blocks(self, size: int) -> Iterator[str]:
        skip = self._skip
        for block in files.blocks(self.path, self.encoding, size):
            if skip:
                above = list(islice(io.StringIO(block[: 2 * files.MAX_LINE], newline=""), skip))
                block, skip = block[sum(map(len, above)) :], skip - len(above)
            if block:
                yield block

    def _parse(self, database: duckdb.DuckDBPyConnection, file: Path, decimals: set[int]) -> Any:
        """The block as an Arrow table, or None unless it is strictly regular."""
        if self._padded:
            return None
        size = file.stat().st_size + 16
        try:
            return database.read_csv(
                glob.escape(str(file)),
                columns={f"c{j}": "DOUBLE" if j in decimals else "TEXT" for j in range(self.width)},
                sep=self.separator,
                quotechar='"',
                escapechar='"',
                comment="",
                header=False,
                auto_detect=False,
                strict_mode=True,
                hive_partitioning=False,
                max_line_size=size,
                buffer_size=size,
            ).to_arrow_table()
        except (duckdb.InvalidInputException, duckdb.ConversionException):
            return None

    def _untidy(self, block: str, number: int, size: int) -> list[Any]:
        """A block with mixed line ends, lines of spaces or aligned columns, or else its fault."""
        *found, (last, end) = self._split.rows(block + "\nend")
        rows = [fit_to(row, self.width) for _, row in found]
        if end == ["end"] and None not in rows:
            columns = zip(*rows, strict=True) if rows else [()] * self.width
            return [pa.array(column, pa.string()) for column in columns]
        before = islice(self._blocks(size), number)
        first = 1 + self._skip + sum(len(io.StringIO(b, newline="").readlines()) for b in before)
        if None in rows:
            above, row = found[rows.index(None)]
            raise ValueError(f"{self.path}: {ragged(first + above, len(row), self.width)}")
        raise ValueError(f"{self.path}: line {first + last} opens a quote that is never closed")


def _plain_decimals(column: Sequence[str]) -> bool:
    """Whether these cells prove a decimal point, so that DuckDB may convert the column itself."""
    cells = " ".join(column)
    return len(set(column)) > 20 and bool(
        re.fullmatch(r"[-+\d.eE ]*", cells) and re.search(r"\.(\d\d?|\d{4,})\b|\b0\.", cells)
    )


class Libsvm(Part):
    format = "LIBSVM text"
    header = ("label",)
    width = 1

    def __init__(self, path: Path, encoding: str) -> None:
        self.path, self.encoding = path, encoding

    def batches(self, size: int) -> Iterator[Batch]:
        above = 0
        for block in files.blocks(self.path, self.encoding, size):
            lines = block.encode().splitlines()
            try:
                batch = self._parse(lines)
            except ValueError as error:
                line = above + self._first_fault(lines)
                raise ValueError(f"{self.path}: line {line} is not valid LIBSVM: {error}") from None
            above += len(lines)
            yield batch

    def _parse(self, lines: list[bytes]) -> Batch:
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
        return Batch([Cells(pa.array(labels))], matrix)

    def _first_fault(self, lines: list[bytes]) -> int:
        good, bad = 0, len(lines)
        while bad - good > 1:
            middle = (good + bad) // 2
            try:
                self._parse(lines[good:middle])
                good = middle
            except ValueError:
                bad = middle
        return bad


class Parquet(Part):
    format = "Parquet"

    def __init__(self, path: Path) -> None:
        self.path = path
        self.header = next(self._read(0))
        self.width = check_width(path, len(self.header))

    def batches(self, size: int) -> Iterator[Batch]:
        for rows in islice(self._read(max(1, size // (16 * self.width))), 1, None):
            yield Batch([Cells(column) for column in rows.columns])

    def _read(self, rows: int) -> Iterator[Any]:
        """The names of the columns, then batches of so many rows."""
        from pyarrow.parquet import ParquetFile

        with files.open_bytes(self.path) as file:
            try:
                table = ParquetFile(file, buffer_size=2**16, pre_buffer=False)
                names = table.schema_arrow.names
                yield (names := [name for name in names if not name.startswith("__index_level_")])
                yield from table.iter_batches(rows, columns=names, use_threads=False)
            except (pa.ArrowException, OSError) as error:
                raise ValueError(f"{self.path} is truncated or damaged Parquet ({error})") from None


class HeldTable(Part):
    """A data frame, a mapping of columns, an Arrow table, a 2-D array or a sparse matrix."""

    format = "a table"

    def __init__(self, data: Any) -> None:
        names: list[Any] | None
        if hasattr(data, "tocsr"):
            self.format, names = Libsvm.format, ["label"]
            self._batch = Batch([Cells(pa.array(np.zeros(data.shape[0])))], data.tocsr())
        else:
            if hasattr(data, "items"):
                names, columns = [name for name, _ in data.items()], [c for _, c in data.items()]
            elif hasattr(data, "column_names"):
                names, columns = data.column_names, data.columns
            elif np.ndim(data) == 2:
                names, columns = None, list(np.asarray(data).T)
            else:
                raise ValueError("data must be a path, a data frame, or a 2-D array")
            if not all(
                isinstance(column, Sized) and not isinstance(column, str) for column in columns
            ):
                raise ValueError("data must have columns, not single cells: put each in a list")
            if len({len(column) for column in columns}) != 1:
                raise ValueError("data must have columns, all of the same length")
            self._batch = Batch([Cells(_arrow(column)) for column in columns])
        self.width = len(self._batch.columns)
        unnamed = names is None or names == list(range(self.width))
        self.header = None if unnamed else [str(name) for name in names or ()]

    def batches(self, size: int) -> Iterator[Batch]:
        yield self._batch


def _arrow(column: Any) -> Any:
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):  # numbers mixed with text
        return pa.array(["" if cell is None else str(cell) for cell in column])
