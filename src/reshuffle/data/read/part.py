"""Every format gives the names of its columns, and its rows in bounded batches."""

from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple

from reshuffle._types import Array
from reshuffle.data.read.cells import Cells

MAX_COLUMNS = 10_000
GapMarks = str | float | Sequence[str | float]


class Hints(NamedTuple):
    """A user may state these about a file. Whatever is None is worked out from the file."""

    encoding: str | None = None
    header: bool | None = None
    decimal: str | None = None
    """`point` or `comma`: settles what 1,234 and 1.234 mean."""
    date_order: str | None = None
    """`day` or `month`: settles what 01/02/2024 starts with."""
    missing: GapMarks | None = None
    """What marks a gap: in any column, or as `COLUMN=MARK` in one."""
    not_missing: GapMarks | None = None
    """What looks like such a mark, but is a value."""
    sheet: str | int | None = None


class RowBatch(NamedTuple):
    """A batch holds some rows. LIBSVM text has one column, the labels, and a matrix by index."""

    columns: list[Cells]
    matrix: Any = None

    @property
    def rows(self) -> int:
        return len(self.columns[0])

    def take(self, rows: slice | Array) -> "RowBatch":
        matrix = None if self.matrix is None else self.matrix[rows]
        return RowBatch([cells[rows] for cells in self.columns], matrix)

    def only(self, kept: Array) -> "RowBatch":
        return self if kept.all() else self.take(kept)


class Part:
    """A part is one file, or data in memory."""

    format: str
    header: Sequence[str] | None
    width: int
    rows: float
    """An estimate, made before parsing."""
    text_bytes = 0.0
    separator = ""
    notes: Sequence[str] = ()
    top: Sequence[str] = ()
    """The first row of data, where text leaves it open whether that is a header."""
    blank: Container[int] = ()
    """Columns that have neither a name nor, near the top, any cell."""
    row_labels: Container[int] = ()
    """Columns that only name the rows, as R's row names do."""
    zero_based = False
    """Whether LIBSVM text says that its indices start at 0."""

    def batches(self, size: int) -> Iterator[RowBatch]:
        """Return the rows, about `size` bytes at a time."""
        raise NotImplementedError

    def rows_in(self, size: int) -> int:
        """Say how many rows of typed cells make a batch."""
        return max(1, size // (16 * self.width))


def check_width(name: object, width: int) -> int:
    if width > MAX_COLUMNS:
        raise ValueError(
            f"{name} has {width:,} columns, over the limit of {MAX_COLUMNS:,} for a table "
            "(LIBSVM text can hold more)"
        )
    return width
