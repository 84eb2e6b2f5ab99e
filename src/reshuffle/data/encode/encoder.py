"""A fitted encoder: any batch of rows to a matrix, and predictions back to the user's terms."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from operator import index
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from reshuffle._types import Array, Floats, MatrixLike
from reshuffle.data.read.cells import Cells
from reshuffle.data.read.formats import Batch
from reshuffle.data.read.spellings import DATES, NUMBERS, Form, as_text, key

MISSING_LEVEL = ""


@dataclass(frozen=True)
class Number:
    """A column of numbers or dates: standardised, with the mean in its gaps, and a flag on them."""

    name: str
    place: int
    form: Form
    mean: float
    scale: float
    flagged: bool = False
    whole: bool = False
    proven: bool = False
    """Whether the training data showed its form to be a convention, as 1,5 or 31/01/2024 do."""

    @property
    def dated(self) -> bool:
        return self.form.name in DATES

    @property
    def feature_names(self) -> list[str]:
        return [self.name, f"{self.name} is missing"][: 1 + self.flagged]

    def standardised(self, cells: Cells) -> Floats:
        with np.errstate(over="ignore"):
            return (cells.read(self.form) - self.mean) / self.scale

    def entries(self, cells: Cells) -> tuple[Any, Floats]:
        """For each row, which of this column's features is not zero, and its value."""
        values = self.standardised(cells)
        absent = np.isnan(values)
        if not absent.any():
            return 0, values
        values[absent] = self.flagged
        return absent * self.flagged, values


@dataclass(frozen=True)
class Category:
    """A column of text: one feature for each level, all zero for a level never seen."""

    name: str
    place: int
    levels: list[str]

    @property
    def feature_names(self) -> list[str]:
        return [
            f"{self.name} = {level}" if level else f"{self.name} is missing"
            for level in self.levels
        ]

    def codes(self, cells: Cells) -> Array:
        """The place of each cell among the levels, or -1."""
        exact, loose = self._lookups
        spellings, places = cells.distinct
        keys = (key(text or MISSING_LEVEL) for text in spellings.to_pylist())
        found = [exact[text] if text in exact else loose.get(_loose(text), -1) for text in keys]
        return np.array(found, dtype=np.int32)[places]

    def entries(self, cells: Cells) -> tuple[Any, Floats]:
        codes = self.codes(cells)
        return np.maximum(codes, 0), (codes >= 0).astype(float)

    @cached_property
    def _lookups(self) -> tuple[dict[str, int], dict[str, int]]:
        exact = {key(level): code for code, level in enumerate(self.levels)}
        return exact, {_loose(level): code for level, code in exact.items()}


def _loose(text: str) -> str:
    """What is left of a level after a spreadsheet or pandas: 07 is 7, TRUE is true, None a gap."""
    with suppress(ValueError):
        return as_text(float(text))
    return MISSING_LEVEL if text == "none" else text.casefold()


@dataclass(frozen=True)
class Classes:
    """A target of numbers that stand for classes, in increasing order."""

    name: str
    place: int
    form: Form
    values: list[float]
    levels: list[str]

    def codes(self, cells: Cells) -> Array:
        values = cells.read(self.form)
        return np.where(np.isin(values, self.values), np.searchsorted(self.values, values), -1)


class Encoded(NamedTuple):
    """Rows ready for training. `y` is standardised, or holds the classes' places from 0."""

    X: MatrixLike
    y: Floats
    weights: Floats | None


@dataclass(frozen=True)
class Encoder:
    """How the columns of one source become features and a target. `place`s refer to that source.

    Attributes
    ----------
    names : list of str
        All columns of the training data.
    named : bool
        Whether it had a header.
    indices : tuple of int or None
        For LIBSVM text, the first index and the one after the last.
    """

    columns: list[Number | Category]
    target: Number | Category | Classes
    names: list[str]
    named: bool
    indices: tuple[int, int] | None = None
    weights: Number | None = field(default=None, compare=False)

    @property
    def task(self) -> str:
        return "regression" if isinstance(self.target, Number) else "classification"

    @property
    def loss(self) -> str:
        return {0: "squared", 2: "logistic"}.get(len(self.classes), "multinomial")

    @property
    def classes(self) -> list[str]:
        return [] if isinstance(self.target, Number) else self.target.levels

    @cached_property
    def width(self) -> int:
        """The number of features."""
        return len(range(*self.indices)) if self.indices else int(self._starts[-1])

    @property
    def sparse(self) -> bool:
        return self.indices is not None or self.width > 32 + 4 * len(self.columns)

    @cached_property
    def feature_names(self) -> Sequence[object]:
        """The name of each feature; for LIBSVM text, its index."""
        if self.indices:
            return range(*self.indices)
        return [name for column in self.columns for name in column.feature_names]

    def transform(self, batch: Batch) -> MatrixLike:
        """The features of every row: a C-ordered array, or a CSR matrix if `sparse`."""
        if self.indices:
            first, end = self.indices
            matrix = sparse.csr_array(batch.matrix[:, first:end])
            matrix.resize(batch.rows, self.width)
            return matrix
        # Each column gives each row one entry.
        shape = (len(self.columns), batch.rows)
        values, places = np.empty(shape), np.empty(shape, dtype=np.int32)
        for j, column in enumerate(self.columns):
            offsets, values[j] = column.entries(batch.columns[column.place])
            places[j] = self._starts[j] + offsets
        pointers = np.arange(0, values.size + 1, len(values), dtype=np.int32)
        parts = values.T.ravel(), places.T.ravel(), pointers
        matrix = sparse.csr_array(parts, (batch.rows, self.width))
        return matrix if self.sparse else matrix.toarray()

    def encode(self, batch: Batch) -> Encoded:
        """The rows that have a target."""
        cells = batch.columns[self.target.place]
        if isinstance(self.target, Number):
            y = self.target.standardised(cells)
        else:
            y = self.target.codes(cells).astype(float)
            y[(y < 0) | cells.missing] = np.nan
        kept = ~np.isnan(y)
        batch = batch.only(kept)
        column = self.weights
        weights = batch.columns[column.place].read(column.form) if column else None
        return Encoded(self.transform(batch), y[kept], weights)

    def stream(self, batches: Iterable[Batch]) -> Iterator[Encoded]:
        return (rows for rows in map(self.encode, batches) if len(rows.y))

    def to_json(self) -> dict[str, Any]:
        return {
            "columns": [_to_json(column) for column in self.columns],
            "target": _to_json(self.target),
            "names": self.names,
            "named": self.named,
            "indices": self.indices,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Encoder":
        """The inverse of `to_json`. Damage raises a LookupError, TypeError or ValueError."""
        names = [str(name) for name in stored["names"]]
        columns = [_from_json(column, len(names)) for column in stored["columns"]]
        indices = stored["indices"] and range(*stored["indices"])
        if bool(indices) == bool(columns) or any(isinstance(c, Classes) for c in columns):
            raise ValueError("it has no valid features")
        return cls(
            columns,
            _from_json(stored["target"], len(names)),
            names,
            bool(stored["named"]),
            ((0, 1).index(indices.start), indices.stop) if indices else None,
        )

    @cached_property
    def _starts(self) -> Array:
        return np.cumsum([0, *(len(column.feature_names) for column in self.columns)])


_KINDS = {"number": Number, "category": Category, "classes": Classes}


def _to_json(column: Number | Category | Classes) -> dict[str, Any]:
    return {"kind": type(column).__name__.lower(), **asdict(column)}


def _from_json(stored: dict[str, Any], width: int) -> Any:
    column = _KINDS[stored["kind"]](**{k: v for k, v in stored.items() if k != "kind"})
    texts = [column.name, *stored.get("levels", ()), *stored.get("form", ())]
    sound = all(isinstance(text, str) for text in texts) and index(column.place) in range(width)
    if "form" in stored:
        column = replace(column, form=Form(*column.form))
        sound &= column.form.name in NUMBERS + DATES
    if isinstance(column, Number):
        sound &= math.isfinite(column.mean) and 0 < column.scale < math.inf
    if not sound:
        raise ValueError(f"its column {column.name!r} is not valid")
    return column
