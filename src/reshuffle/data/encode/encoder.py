"""A fitted encoder turns any batch of rows into a matrix and its targets."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from reshuffle._split.copies import column_hashes, row_hashes, row_keys
from reshuffle._types import Array, Floats, MatrixLike
from reshuffle.data.encode import terms
from reshuffle.data.encode.columns import Category, Classes, Column, Exposure, Number
from reshuffle.data.encode.hashed import Hashed
from reshuffle.data.encode.timeline import Groups, Timeline
from reshuffle.data.read.cells import python_value
from reshuffle.data.read.part import RowBatch
from reshuffle.data.read.spellings import name_key

Target = Number | Category | Classes


class Encoded(NamedTuple):
    """These rows are ready for training. They have the `Encoder.vectors` by name."""

    X: MatrixLike
    vectors: dict[str, Array]

    @property
    def n(self) -> int:
        return len(self.vectors["y"])

    def take(self, rows: Array | slice) -> "Encoded":
        return Encoded(self.X[rows], {name: v[rows] for name, v in self.vectors.items()})


class EncodedRecord(NamedTuple):
    """One row is a matrix of only these `features`. The others are zero."""

    X: Floats
    features: Array
    offsets: Floats | None
    notes: list[str]


@dataclass(frozen=True)
class Encoder:
    """An encoder makes features and a target of one source, to whose columns each `place` refers.

    Attributes
    ----------
    names : list of str
        All columns of the training data.
    named : bool
        Whether it had a header.
    indices : tuple of int or None
        For LIBSVM text, the first index and the one after the last.
    peeked : bool
        Whether the features rest on targets that a score may hold out. No model file keeps it.
    """

    columns: list[Column]
    target: Target
    names: list[str]
    named: bool
    indices: tuple[int, int] | None = None
    weights: Number | None = None
    exposure: Number | None = None
    timeline: Timeline | None = None
    groups: Groups | None = None
    peeked: bool = field(default=False, compare=False)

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
        """Return the number of features."""
        return len(range(*self.indices)) if self.indices else self._starts[-1]

    @cached_property
    def sparse(self) -> bool:
        filled = sum(column.filled for column in self.columns)
        return self.indices is not None or self.width > 32 + 4 * filled

    @cached_property
    def feature_names(self) -> Sequence[object]:
        """Return the name of each feature; for LIBSVM text, its index."""
        if self.indices:
            return range(*self.indices)
        return [column.name_of(k) for column in self.columns for k in range(column.width)]

    def name_of(self, feature: int) -> str:
        """Return one of `feature_names`, without making them all."""
        if self.indices:
            return str(self.indices[0] + feature)
        column, place = self.column_of(feature)
        return column.name_of(place)

    def column_of(self, feature: int) -> tuple[Column, int]:
        """Return the column that gives this feature, and its place among that column's."""
        at = bisect_right(self._starts, feature) - 1
        return self.columns[at], feature - self._starts[at]

    @property
    def numbers(self) -> dict[int, Number]:
        """Return the columns of numbers, by the feature that holds their values."""
        placed = zip(self._starts, self.columns, strict=False)
        return {start: column for start, column in placed if isinstance(column, Number)}

    @property
    def hashed(self) -> Array:
        """Say for each feature whether it stands for a hash."""
        kinds = [isinstance(column, Hashed) for column in self.columns]
        return np.repeat(kinds, np.diff(self._starts)) if kinds else np.zeros(self.width, bool)

    @property
    def vectors(self) -> dict[str, type]:
        """Return the types of a row's numbers beside its features, by their names in `Dataset`."""
        is_weighted = self.weights or getattr(self.exposure, "power", 1) != 1
        optional = {"weights": is_weighted, "offsets": self.exposure}
        optional |= {"dates": self.timeline, "groups": self.groups}
        present = {name: np.float64 for name, column in optional.items() if column}
        return {"y": np.float64, **present, "keys": np.uint64}

    def transform(self, batch: RowBatch) -> MatrixLike:
        """Return the features of every row: an array, or a CSR matrix if `sparse`."""
        if self.indices:
            matrix = sparse.csr_array(batch.matrix[:, slice(*self.indices)])
            matrix.resize(batch.rows, self.width)
            return matrix
        placed = (
            (start, entries)
            for start, column in zip(self._starts, self.columns, strict=False)
            for entries in column.entries(column.cells(batch))
        )
        if not self.sparse:
            transposed = np.zeros((self.width, batch.rows))
            for start, (rows, features, values) in placed:
                transposed[start + features, rows] = values
            return transposed.T
        numbers = np.arange(batch.rows, dtype=np.int32)
        parts = [
            np.broadcast_arrays(numbers[e.rows], at + e.features, e.values) for at, e in placed
        ]
        rows, features, values = map(np.concatenate, zip(*parts, strict=True))
        return sparse.csr_array(
            (values, (rows, features.astype(np.int32))), (batch.rows, self.width)
        )

    def offsets(self, batch: RowBatch) -> Floats | None:
        """Return the logarithm of each row's exposure, if there are exposures."""
        column = self.exposure
        with np.errstate(divide="ignore"):
            return None if column is None else np.log(column.values(column.cells(batch)))

    def transform_record(self, record: Mapping[Any, object]) -> EncodedRecord | None:
        """Encode one row of clean values without the reader, or return None for any other row."""
        cells = {name_key(str(name)): cell for name, cell in record.items()}
        if self.indices or not self.named or len(cells) < len(record):
            return None
        notes: list[str] = []
        entries = []
        for column in filter(None, [*self.columns, self.exposure]):
            name = name_key(column.name)
            entry = column.entry(python_value(cells.pop(name)), notes) if name in cells else None
            if entry is None:
                return None
            entries.append(entry)
        offsets = None
        if self.exposure:
            if (exposure := entries.pop().get(0, 0)) <= 0:
                return None
            offsets = np.log([exposure])
        placed = zip(self._starts, entries, strict=False)
        features = [start + feature for start, entry in placed for feature in entry]
        values = [value for entry in entries for value in entry.values()]
        return EncodedRecord(np.array([values]), np.array(features, np.intp), offsets, notes)

    def encode(self, batch: RowBatch) -> Encoded:
        """Encode the rows with a target and any exposure. Targets are standardised or coded."""
        y = self.target.targets(self.target.cells(batch))
        kept = ~np.isnan(y)
        if self.exposure:
            kept &= self.exposure.values(self.exposure.cells(batch)) > 0
        batch = batch.only(kept)
        X = self.transform(batch)
        vectors: dict[str, Any] = {"y": y[kept], "keys": self.keys(batch, y[kept])}
        if self.weights:
            vectors["weights"] = self.weights.values(self.weights.cells(batch))
        if self.exposure:
            vectors["offsets"] = self.offsets(batch)
        if isinstance(self.exposure, Exposure) and "weights" in self.vectors:
            factors = self.exposure.weights(vectors["offsets"])
            vectors["weights"] = factors * vectors.get("weights", 1)
        if self.timeline:
            vectors["dates"] = self.timeline.times(batch)
        if self.groups:
            vectors["groups"] = self.groups.hashes(batch)
        return Encoded(X, vectors)

    def keys(self, batch: RowBatch, y: Floats) -> Array:
        """Keys go by the cells, since the features' last bits depend on the order of the rows."""

        def values(column: Column) -> Array:
            cells = column.cells(batch)
            if isinstance(column, Number | Category):
                return column.values(cells)
            return terms.category_hashes(cells)

        inputs = column_hashes(map(values, self.columns), len(y))
        if self.indices:
            inputs = row_hashes(batch.matrix)
        targets = y if self.classes else values(self.target)
        return row_keys(inputs, column_hashes([targets], len(y)))

    def stream(self, batches: Iterable[RowBatch]) -> Iterator[Encoded]:
        return (rows for rows in map(self.encode, batches) if rows.n)

    def to_json(self) -> dict[str, Any]:
        single = {name: c.to_json() for name, c in vars(self).items() if isinstance(c, Column)}
        columns = [column.to_json() for column in self.columns]
        table = {"names": self.names, "named": self.named, "indices": self.indices}
        return {"columns": columns, **single, **table}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Encoder":
        """Undo `to_json`. Damage raises a LookupError, TypeError or ValueError."""
        names = [str(name) for name in stored["names"]]
        columns = [Column.from_json(column, len(names)) for column in stored["columns"]]
        roles = [name for name in cls.__annotations__ if isinstance(stored.get(name), dict)]
        single = {name: Column.from_json(stored[name], len(names)) for name in roles}
        span = stored["indices"] and range(*stored["indices"])
        features = not any(isinstance(column, Classes | Timeline | Groups) for column in columns)
        if bool(span) == bool(columns) or not features or not isinstance(single["target"], Target):
            raise ValueError("it has no valid features or target")
        if span and span.start not in (0, 1):
            raise ValueError(f"its indices start at {span.start}")
        indices = (span.start, span.stop) if span else None
        return cls(columns, names=names, named=bool(stored["named"]), indices=indices, **single)

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *np.cumsum([column.width for column in self.columns]).tolist()]
