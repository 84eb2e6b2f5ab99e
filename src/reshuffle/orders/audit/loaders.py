"""This module asks a loader for what it declares. Any attribute may be absent."""

from collections.abc import Iterator, Sized
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from itertools import chain, islice
from typing import Any

import numpy as np

from reshuffle.orders.hashing import Words

#: The names under which a loader holds its parts, and those hold theirs, to this depth.
_HELD = ("sampler", "batch_sampler", "dataset")
_DEPTH = 3
#: A `DataLoader` may hold the loop's workers, or a state to resume. Its copy is read without them.
_UNREAD = {"_iterator": None, "next_iter_state": None, "_initial_iter_for_state_dict": False}


class Loader:
    """This wraps one rank's loader, along with the samplers and the data set that it holds."""

    def __init__(self, batches: Any) -> None:
        if hasattr(batches, "persistent_workers") and "_iterator" in vars(batches):
            batches = copy(batches)
            vars(batches).update(_UNREAD)
        self.batches = batches
        self.dataset = getattr(batches, "dataset", None)
        held = [batches]
        for _ in range(_DEPTH):
            held += [getattr(part, name) for part in held for name in _HELD if hasattr(part, name)]
        self._parts = list({id(part): part for part in held if part is not None}.values())
        self.with_epochs = [part for part in self._parts if hasattr(part, "set_epoch")]

    def count(self, name: str) -> int | None:
        """Return a number that the loader or one of its parts declares, such as `batch_size`."""
        numbers = (getattr(part, name, None) for part in self._parts)
        return max((number for number in numbers if isinstance(number, int)), default=None)

    def intends(self, effect: str) -> bool:
        """Say whether a sampler declares "repeats" or "grouping" as its very purpose."""
        return any(effect in getattr(part, "by_design", ()) for part in self._parts)

    def set_epoch(self, epoch: int) -> None:
        for part in self.with_epochs:
            part.set_epoch(epoch)

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Put every part that is told the epoch back where it was, whatever happens meanwhile."""
        with ExitStack() as stack:
            for part in self.with_epochs:
                if hasattr(part, "keep_position"):
                    stack.enter_context(part.keep_position())
                elif isinstance(epoch := getattr(part, "epoch", None), int):
                    stack.callback(part.set_epoch, epoch)
            yield

    def indices(self, epoch: int, count: int) -> Words | None:
        """Return the data set's indices of an epoch's first samples, if a sampler names them."""
        batches = getattr(self.batches, "batch_sampler", None)
        if batches is None or length(self.dataset) is None or self.is_stream:
            return None
        self.set_epoch(epoch)
        places = np.array(list(islice(chain.from_iterable(batches), count)))
        return places.astype(np.uint64) if places.dtype.kind in "iu" and places.ndim == 1 else None

    @property
    def is_stream(self) -> bool:
        """Say whether the data set chooses its own order, so that no sampler does."""
        source = self.batches if self.dataset is None else self.dataset
        return any(kind.__name__ == "IterableDataset" for kind in type(source).__mro__)


def length(source: Any) -> int | None:
    """Return the length, if there is one. A loader over a stream has the method, but raises."""
    if isinstance(source, Sized):
        with suppress(TypeError, NotImplementedError):
            return len(source)
    return None
