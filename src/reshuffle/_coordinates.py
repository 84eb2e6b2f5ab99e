"""These loops over a vector serve both compiled code and NumPy. The engine compiles them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from reshuffle._types import Floats

_at_once = ContextVar("at_once", default=False)


def coordinates(w: Floats) -> Iterable[Any]:
    """Return what to index `w` with in an update rule: each of its coordinates in turn.

    On a compiled problem, a loop over it is compiled and makes no temporaries. On a plain Python
    problem, a rule that declares `coordinatewise = True` gets one slice of all coordinates, which
    makes the loop one NumPy expression.

    Examples
    --------
    >>> import numpy as np
    >>> w = np.ones(3)
    >>> for j in coordinates(w):
    ...     w[j] *= 2
    >>> w
    array([2., 2., 2.])
    """
    return (slice(None),) if _at_once.get() else range(len(w))


@contextmanager
def all_at_once(allowed: bool = True) -> Iterator[None]:
    """Within it, `coordinates` gives one slice, for code that treats each coordinate alone."""
    token = _at_once.set(allowed)
    try:
        yield
    finally:
        _at_once.reset(token)


def inner_with_difference(a: Floats, b: Floats, c: Floats) -> float:
    """Return `a . (b - c)`. Once compiled, it needs no temporary."""
    return float(a @ (b - c))
