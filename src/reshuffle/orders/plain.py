"""This module holds the papers' orders, their baseline, and two ways to give your own."""

from collections.abc import Callable
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np
from numpy.typing import ArrayLike

from reshuffle._types import Indices
from reshuffle.orders.base import Lazy, Order, Visit, as_array, tabulated, valid
from reshuffle.orders.hashing import Words, epoch_key, epoch_keys, hashes
from reshuffle.orders.permutation import PIECE, SMALL, permuted, shuffles


@dataclass(frozen=True)
class Incremental(Order):
    """Every epoch takes the data's own order, as in the incremental gradient method.

    Examples
    --------
    >>> Incremental().indices(4, seed=0, epoch=7)[:]
    array([0, 1, 2, 3])
    """

    repeats = True

    def indices(self, n: int, seed: int, epoch: int) -> Visit:
        return Lazy(n, as_array)


@dataclass(frozen=True)
class Once(Order):
    """Every epoch takes the same random permutation, which is the first epoch of `Reshuffle`.

    Examples
    --------
    >>> Once().stack(5, seed=0, epochs=range(2))
    array([[2, 1, 0, 3, 4],
           [2, 1, 0, 3, 4]])
    """

    repeats = True

    def indices(self, n: int, seed: int, epoch: int) -> Visit:
        return permuted(n, epoch_key(seed, 0))


@dataclass(frozen=True)
class Reshuffle(Order):
    """Every epoch takes a new random permutation. This is random reshuffling.

    Examples
    --------
    >>> Reshuffle().stack(5, seed=0, epochs=range(2))
    array([[2, 1, 0, 3, 4],
           [2, 4, 1, 0, 3]])
    """

    def indices(self, n: int, seed: int, epoch: int) -> Visit:
        return permuted(n, epoch_key(seed, epoch))

    def stack(self, n: int, seed: int, epochs: range) -> Indices:
        if n > SMALL:
            return super().stack(n, seed, epochs)
        return shuffles(n, epoch_keys(seed, epochs))


@dataclass(frozen=True)
class Replacement(Order):
    """Every epoch makes n independent, uniform draws. This is classical SGD, the baseline.

    Examples
    --------
    >>> Replacement().stack(5, seed=0, epochs=range(2))
    array([[3, 4, 2, 4, 0],
           [4, 0, 1, 0, 4]])
    """

    def indices(self, n: int, seed: int, epoch: int) -> Visit:
        key = epoch_key(seed, epoch)
        return Lazy(n, lambda at: _draws(n, key, at).reshape(-1))

    def stack(self, n: int, seed: int, epochs: range) -> Indices:
        return _draws(n, epoch_keys(seed, epochs), range(n))


def _draws(n: int, keys: Words, positions: range) -> Indices:
    rows = np.empty((len(keys), len(positions)), np.uint64)
    size = np.uint64(n)
    together = PIECE // (len(positions) + 1) + 1
    for top in range(0, len(keys), together):
        for left in range(0, len(positions), PIECE):
            words = hashes(keys[top : top + together], positions[left : left + PIECE])
            # NumPy vectorises // by a constant, but not %.
            out = np.floor_divide(words, size, out=rows[top : top + together, left : left + PIECE])
            out *= size
            np.subtract(words, out, out=out)
    return rows.view(np.int64)


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Given(Order):
    """Every epoch takes your permutation.

    Parameters
    ----------
    permutation : array of int
        Each of 0, ..., n - 1 once. It is copied.

    Examples
    --------
    >>> Given([2, 0, 1]).indices(3, seed=0, epoch=5)[:]
    array([2, 0, 1])
    """

    permutation: Indices
    repeats = True

    def __init__(self, permutation: ArrayLike) -> None:
        table = np.array(permutation)
        if table.ndim != 1 or not table.size:
            raise ValueError(
                "an order must be a name, an Order, a function or a flat array of indices, "
                f"not {type(permutation).__name__} of shape {table.shape}"
            )
        table = valid("the order's permutation", table, table.shape, len(table))
        counts = np.bincount(table)
        if counts.max() > 1:
            raise ValueError(
                f"the order is no permutation: index {counts.argmax()} is repeated; "
                "to allow that, give a function of the epoch"
            )
        table.flags.writeable = False
        object.__setattr__(self, "permutation", table)

    def __repr__(self) -> str:
        digest = blake2b(self.permutation.astype("<i8").data, digest_size=8).hexdigest()
        return f"Given(<{len(self.permutation)} indices, digest {digest}>)"

    def indices(self, n: int, seed: int, epoch: int) -> Visit:
        if len(self.permutation) != n:
            raise ValueError(
                f"the order's permutation has length {len(self.permutation)}, "
                f"but there are {n} components"
            )
        return tabulated(self.permutation)


@dataclass(frozen=True, repr=False)
class Function(Order):
    """Every epoch takes the indices that your function gives for it.

    Parameters
    ----------
    function : callable
        Takes the epoch (0, 1, ...) and returns its n indices; they may repeat. Resuming and
        `FlipFlop` ask for an epoch again, so for them it must depend on the epoch alone.

    Examples
    --------
    >>> Function(lambda epoch: np.roll([0, 1, 2], epoch)).indices(3, seed=0, epoch=1)[:]
    array([2, 0, 1])
    """

    function: Callable[[int], Visit]

    def __repr__(self) -> str:
        name = getattr(self.function, "__qualname__", type(self.function).__qualname__)
        return f"Function({name})"

    def indices(self, n: int, seed: int, epoch: int) -> Visit:
        return self.function(epoch)
