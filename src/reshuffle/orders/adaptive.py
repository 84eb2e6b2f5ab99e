"""An adaptive order learns from the gradients that a run meets."""

from abc import abstractmethod
from typing import Any

from reshuffle._types import Floats, Indices
from reshuffle.orders.base import Order, Visit
from reshuffle.orders.plain import Reshuffle


class Adaptive(Order):
    """This order's epochs depend on the gradients met so far. Only `solve` can follow it.

    The object holds only options. Its state is an observer: a NamedTuple of arrays whose
    `observe(i, w, g)` sees each component's gradient, is compiled into the loop, and changes the
    arrays in place. A checkpoint saves them. `observe(i, w, g, batch)` can also ask for the loss:
    see `reshuffle.methods.Batch`. `indices` gives the first epoch, by default shuffled.

    Examples
    --------
    >>> from typing import NamedTuple
    >>> import numpy as np
    >>> import reshuffle as rs
    >>> class Sizes(NamedTuple):
    ...     sizes: np.ndarray
    ...     def observe(self, i, w, g):
    ...         self.sizes[i] = np.abs(g).sum()
    >>> class LargestFirst(Adaptive):
    ...     def start(self, n, w):
    ...         return Sizes(np.zeros(n))
    ...     def reorder(self, observer, last):
    ...         return np.argsort(-observer.sizes)
    >>> visited = []
    >>> problem = rs.Custom(3, 1, lambda w, i: visited.append(int(i)) or w - i)
    >>> run = rs.solve(problem, order=LargestFirst(), schedule=0.01, epochs=2)
    >>> visited[3:]
    [2, 1, 0]
    """

    needs_gradients = True

    def indices(self, n: int, seed: int, epoch: int) -> Visit:
        return Reshuffle().indices(n, seed, 0)

    @abstractmethod
    def start(self, n: int, w: Floats) -> Any:
        """Return a new observer, for n components whose gradients are like `w`."""

    @abstractmethod
    def reorder(self, observer: Any, last: Indices) -> Indices:
        """Return the n indices of the epoch after the visit `last`. It may reset `observer`."""
