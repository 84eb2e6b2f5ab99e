"""This module says what an order is, and checks the indices that come from users' code."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike

from reshuffle import _checks
from reshuffle._types import Array, Indices


class Visit(Protocol):
    """A visit holds one epoch's n indices. It has a length, and its slices are integer arrays.

    A NumPy array is one. The built-in orders compute each slice when it is asked for.

    Examples
    --------
    >>> from reshuffle.orders import Incremental
    >>> visit = Incremental().indices(10**9, seed=0, epoch=0)
    >>> len(visit), visit[5:8]
    (1000000000, array([5, 6, 7]))
    """

    def __len__(self) -> int: ...

    def __getitem__(self, positions: slice, /) -> Indices: ...


class Order(ABC):
    """An order says which components an epoch visits, and when. A subclass needs only `indices`.

    Attributes
    ----------
    name : str
        The label in tables and figures; by default the class's name in lower case.
    repeats : bool
        Whether every epoch has the same order.
    needs_gradients : bool
        True for an `Adaptive` order, which only `solve` can follow.

    Examples
    --------
    >>> class Rotate(Order):
    ...     def indices(self, n, seed, epoch):
    ...         return np.roll(np.arange(n), -epoch)
    >>> Rotate().stack(3, seed=0, epochs=range(2))
    array([[0, 1, 2],
           [1, 2, 0]])
    """

    name: str
    repeats = False
    needs_gradients = False

    def __init_subclass__(cls) -> None:
        own = vars(cls)
        if "name" not in own:
            cls.name = cls.__name__.lower()
        if "indices" in own:  # a parent's shortcuts describe the parent's indices, not these
            for shortcut in {"stack", "repeats"} - own.keys():
                setattr(cls, shortcut, getattr(Order, shortcut))

    def __repr__(self) -> str:
        return _checks.describe(self)

    @abstractmethod
    def indices(self, n: int, seed: int, epoch: int) -> Visit:
        """Return the n indices of `epoch` (0, 1, ...). Equal arguments must give equal indices."""

    def stack(self, n: int, seed: int, epochs: range) -> Indices:
        """Return several epochs at once, one to a row. Override it only to be faster."""
        if self.repeats:
            return np.tile(checked(self, n, seed, 0)[:], (len(epochs), 1))
        rows = np.empty((len(epochs), n), np.int64)
        for row, epoch in zip(rows, epochs, strict=True):
            row[:] = checked(self, n, seed, epoch)[:]
        return rows


class Lazy:
    """This visit is known to be valid. `read` turns a range of positions into a new int64 array."""

    def __init__(self, n: int, read: Callable[[range], Indices]) -> None:
        self._n = n
        self._read = read

    def __len__(self) -> int:
        return self._n

    def __getitem__(self, positions: slice, /) -> Indices:
        return self._read(range(self._n)[positions])

    def __iter__(self) -> Iterator[int]:
        starts = range(0, self._n, 2**16)
        return chain.from_iterable(self[start : start + 2**16].tolist() for start in starts)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)


def as_array(positions: range) -> Indices:
    return positions.start + positions.step * np.arange(len(positions), dtype=np.int64)


def read(visit: Visit, positions: range) -> Indices:
    """Return the entries at `positions`, which may run backwards. `visit` is sliced forwards."""
    if not positions:
        return np.empty(0, np.int64)
    if positions.step < 0:
        return read(visit, positions[::-1])[::-1].copy()
    return visit[positions.start : positions[-1] + 1 : positions.step]


def tabulated(table: Indices) -> Lazy:
    """Return valid indices as a visit. Its slices are copies, so no reader can change the table."""
    return Lazy(len(table), lambda at: np.array(read(table, at)))


def pieced(n: int, piece_at: Callable[[int], tuple[int, Visit]]) -> Lazy:
    """Return a visit that is made in pieces. `piece_at(position)` gives one, and its start."""

    def read_pieces(at: range) -> Indices:
        if at.step < 0:
            return read_pieces(at[::-1])[::-1].copy()
        indices = np.empty(len(at), np.int64)
        done = 0
        while done < len(at):
            first, piece = piece_at(at[done])
            stop = bisect_left(at, first + len(piece))
            indices[done:stop] = piece[at[done] - first : at[stop - 1] - first + 1 : at.step]
            done = stop
        return indices

    return Lazy(n, read_pieces)


def valid(source: object, values: object, shape: tuple[int, ...], n: int) -> Indices:
    """Return `values` as C-ordered, writable int64, if they are indices below n of that shape."""
    array = np.asarray(values)
    if array.shape != shape:
        raise ValueError(f"{source} must give indices of shape {shape}, not {array.shape}")
    if array.size and array.dtype.kind not in "iu":
        raise ValueError(f"{source} must give integer indices, not {array.dtype}")
    indices: Indices = np.require(array, np.int64, ["C", "W"])
    unsigned = indices.view(np.uint64)  # one comparison then finds the negative ones too
    if unsigned.max(initial=0) >= n:
        index = array[unsigned >= n][0]
        raise ValueError(f"{source} has index {index}, out of range for {n} components")
    return indices


def checked(order: Order, n: int, seed: int, epoch: int) -> Visit:
    """Return `order.indices`, with slices that are safe to hand to compiled code."""
    visit = order.indices(n, seed, epoch)
    if isinstance(visit, Lazy) and len(visit) == n:
        return visit
    source = f"the order {order.name!r} in epoch {epoch}"
    try:
        length = len(visit)
        visit[0:0]  # a set or a dictionary has a length, but no slices
    except (TypeError, KeyError):
        kind = type(visit).__name__
        raise ValueError(f"{source} must give an array of {n} indices, not {kind}") from None
    if length != n:
        raise ValueError(f"{source} has length {length}, but there are {n} components")
    if isinstance(visit, np.ndarray | list | tuple):
        table = valid(source, np.array(visit), (n,), n)
        return tabulated(table)
    return Lazy(n, lambda at: valid(source, np.array(read(visit, at)), (len(at),), n))


def checked_stack(order: Order, n: int, seed: int, epochs: range) -> Indices:
    """Return `order.stack`, safe to hand to compiled code."""
    return valid(f"the order {order.name!r}", order.stack(n, seed, epochs), (len(epochs), n), n)
