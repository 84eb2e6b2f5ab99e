"""This module reads a loader's epochs, and keeps a fingerprint and a few numbers of each sample."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from reshuffle import _checks
from reshuffle._progress import StatusLine
from reshuffle._types import Floats, Indices
from reshuffle.orders.audit.batches import Column, Layout, as_array, is_empty
from reshuffle.orders.audit.fields import Field, FieldPart, joined
from reshuffle.orders.audit.loaders import Loader, length
from reshuffle.orders.audit.mixing import ValueTable
from reshuffle.orders.hashing import Words

Extract: TypeAlias = Callable[[Any], Any]

#: Batches are gathered until they hold so many samples, or so many of the user's values.
_CHUNK = 2048
_CHUNK_VALUES = 2**19
_MOST_EMPTY_BATCHES = 10_000
#: Progress appears after so many seconds.
_PATIENCE = 2.0


class Delivery(NamedTuple):
    """A delivery is what one rank gave in one epoch. It is `cut` if the limit ended it."""

    names: Words
    batch_sizes: Indices
    cut: bool


class EpochReader:
    """A reader goes through all ranks and epochs. It keeps the `values` of the first epoch."""

    def __init__(
        self, values: Extract | None, key: Extract | None, limit: int, whole: bool
    ) -> None:
        self._extract = values
        self._key = key
        self._limit = limit
        self._content = _Fields(whole=whole and key is None)
        self._naming = self._content if key is None else _Fields(whole=True)
        self._extracted: list[Floats] = []
        self._width: int | None = None
        self._chunk = _CHUNK
        self.values = ValueTable(balance=values is None)

    @property
    def skimmed(self) -> bool:
        """Say whether two different samples may have been given the same name."""
        return any(field.skimmed for field in self._naming.fields)

    def read(self, loaders: list[Loader], epochs: int) -> list[list[Delivery]]:
        """Return the deliveries by epoch, and then by rank."""
        line = StatusLine(_PATIENCE)
        deliveries: list[list[Delivery]] = [[] for _ in range(epochs)]
        try:
            for epoch, by_rank in enumerate(deliveries):
                for rank, loader in enumerate(loaders):
                    place = f"epoch {epoch + 1}/{epochs}, loader {rank + 1}/{len(loaders)}"
                    loader.set_epoch(epoch)
                    by_rank.append(self._delivery(loader, epoch == 0, line, place))
        finally:
            line.close()
        return deliveries

    def _delivery(self, loader: Loader, measures: bool, line: StatusLine, place: str) -> Delivery:
        batch_size = loader.count("batch_size")
        names = [np.empty(0, np.uint64)]
        sizes = []
        count = handed = empty = 0
        for batch in loader.batches:
            size = 0 if is_empty(batch) else self._add(batch, batch_size, measures)
            if not size:
                empty += 1
                if empty == _MOST_EMPTY_BATCHES:
                    raise ValueError(f"a loader gave {empty:,} empty batches in a row")
                continue
            empty = 0
            sizes.append(size)
            count += size
            if count >= self._limit:
                break
            if count - handed >= self._chunk:
                names.append(self._hand_over(count - handed, measures))
                handed = count
            if line.is_due():
                line.show(f"audit: {place}, {count:>9,} samples")
        surplus = max(count - self._limit, 0)
        if surplus:
            sizes[-1] -= surplus
            count -= surplus
        if count > handed:
            names.append(self._hand_over(count - handed, measures))
        cut = count == self._limit and (surplus > 0 or len(sizes) != length(loader.batches))
        return Delivery(np.concatenate(names), np.array(sizes, np.int64), cut)

    def _add(self, batch: Any, batch_size: int | None, measures: bool) -> int:
        """Take in one batch, and return its size."""
        size = self._naming.add(batch if self._key is None else self._key(batch), batch_size)
        if not size or not measures or (self._extract is None and self._key is None):
            return size
        if self._extract is None:
            rows = self._content.add(batch, batch_size)
        else:
            self._extracted.append(self._checked(self._extract(batch), size))
            rows = len(self._extracted[-1])
        if rows != size:
            raise ValueError(
                f"a batch has values for {rows} samples and names for {size}: `values` must give "
                "a row, and `key` an entry, for each sample"
            )
        return size

    def _checked(self, values: Any, size: int) -> Floats:
        if isinstance(values, list) and values and hasattr(values[0], "detach"):
            values = [as_array(row) for row in values]
        rows = np.atleast_1d(_checks.floats("values(batch)", as_array(values))).copy()
        if not rows.size:
            raise ValueError("values(batch) gave no numbers")
        rows = rows.reshape(1 if size == 1 else len(rows), -1)
        self._width = self._width or rows.shape[1]
        self._chunk = min(_CHUNK, _CHUNK_VALUES // self._width)
        if rows.shape[1] != self._width:
            raise ValueError(
                f"values(batch) gave {self._width} numbers for each sample, and then "
                f"{rows.shape[1]}: all rows must be equally long"
            )
        return rows

    def _hand_over(self, count: int, measures: bool) -> Words:
        """Return the names of the first `count` samples that wait, and keep their values."""
        by_content = measures and self._extract is None
        names, parts = self._naming.take(count, by_content and self._key is None)
        if by_content:
            self.values.add(parts or self._content.take(count, measures=True)[1])
        elif measures:
            self.values.add([[FieldPart(np.concatenate(self._extracted)[:count])]])
            self._extracted = []
        return names


class _Fields:
    """These are all the fields of a loader's batches, or of their keys."""

    def __init__(self, whole: bool) -> None:
        self._whole = whole
        self._layout: Layout | None = None
        self.fields: list[Field] = []

    def add(self, batch: Any, batch_size: int | None) -> int:
        self._layout = self._layout or Layout(batch, batch_size)
        columns: list[Column] = self._layout.columns(batch)
        if size := len(columns[0]):
            self.fields = self.fields or [Field(column, self._whole) for column in columns]
            for field, column in zip(self.fields, columns, strict=True):
                field.add(column)
        return size

    def take(self, count: int, measures: bool) -> tuple[Words, list[list[FieldPart]]]:
        fingerprints = []
        parts = []
        for field in self.fields:
            words, cells = field.take()
            fingerprints.append(words[:count])
            if measures:
                parts.append(field.parts(cells[:count]))
        return joined(fingerprints), parts
