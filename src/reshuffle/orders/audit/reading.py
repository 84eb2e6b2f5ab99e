"""This module reads a loader's epochs, and keeps a fingerprint and a few numbers of each sample."""

from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from reshuffle import _checks
from reshuffle._progress import StatusLine
from reshuffle._types import Floats, Indices
from reshuffle.orders.audit.batches import as_array, is_empty
from reshuffle.orders.audit.fields import FieldPart, Fields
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
        self._extract, self._key, self._limit = values, key, limit
        self.naming = Fields(whole=whole or key is not None)
        self._content = self.naming if key is None else Fields(whole=False)
        self._extracted: list[Floats] = []
        self._width = 0
        self._chunk = _CHUNK
        self._line = StatusLine(_PATIENCE)
        self.values = ValueTable(balance=values is None)

    def read(self, loaders: list[Loader], epochs: int) -> list[list[Delivery]]:
        """Return the deliveries by epoch, and then by rank."""
        deliveries: list[list[Delivery]] = [[] for _ in range(epochs)]
        with closing(self._line):
            for epoch, by_rank in enumerate(deliveries):
                for rank, loader in enumerate(loaders):
                    place = f"epoch {epoch + 1}/{epochs}, loader {rank + 1}/{len(loaders)}"
                    loader.set_epoch(epoch)
                    by_rank.append(self._delivery(loader, epoch == 0, place))
        return deliveries

    def _delivery(self, loader: Loader, measures: bool, place: str) -> Delivery:
        batch_size, key = loader.count("batch_size"), self._key
        batch_size = batch_size and min(batch_size, length(loader.dataset) or batch_size)
        measures_apart = measures and (self._extract or key)
        names, sizes = [np.empty(0, np.uint64)], []
        count = handed = empty = 0
        for batch in loader.batches:
            size = (
                0 if is_empty(batch) else self.naming.add(key(batch) if key else batch, batch_size)
            )
            empty = 0 if size else empty + 1
            if empty == _MOST_EMPTY_BATCHES:
                raise ValueError(f"a loader gave {empty:,} empty batches in a row")
            if not size:
                continue
            if measures_apart and (rows := self._add_values(batch, batch_size, size)) != size:
                raise ValueError(
                    f"a batch has values for {rows} samples and names for {size}: `values` must "
                    "give a row, and `key` an entry, for each sample"
                )
            sizes.append(size)
            count += size
            if count >= self._limit:
                break
            if count - handed >= self._chunk:
                names.append(self._hand_over(count - handed, measures))
                handed = count
            if self._line.is_due():
                self._line.show(f"audit: {place}, {count:,} samples")
        cut = count > self._limit or (count == self._limit and len(sizes) != length(loader.batches))
        if count > self._limit:
            sizes[-1] -= count - self._limit
        if count > handed:
            names.append(self._hand_over(min(count, self._limit) - handed, measures))
        return Delivery(np.concatenate(names), np.array(sizes, np.int64), cut)

    def _add_values(self, batch: Any, batch_size: int | None, size: int) -> int:
        """Take in the values of a batch that has so many samples, and return their number."""
        if self._extract is None:
            return self._content.add(batch, batch_size)
        values = self._extract(batch)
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
        self._extracted.append(rows)
        return len(rows)

    def _hand_over(self, count: int, measures: bool) -> Words:
        """Return the names of the first `count` samples that wait, and keep their values."""
        names = self.naming.take(count)
        if self._extracted:
            self.values.add([[FieldPart(np.concatenate(self._extracted)[:count])]])
            self._extracted = []
        elif measures:
            if self._content is not self.naming:
                self._content.take(count)
            self.values.add([field.parts() for field in self._content.fields])
        return names
