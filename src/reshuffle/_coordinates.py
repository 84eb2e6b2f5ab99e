"""Loops over a vector that serve both compiled code and NumPy. The engine compiles them."""

from collections.abc import Iterable
from typing import Any

from reshuffle._types import Floats


def coordinates(w: Floats) -> Iterable[Any]:
    """What to index `w` with in an update rule: each coordinate if compiled, else all at once.

    A loop over it is a vectorised loop without temporaries in Numba, and one NumPy expression in
    Python, so that one rule serves both.

    Examples
    --------
    >>> import numpy as np
    >>> w = np.ones(3)
    >>> for j in coordinates(w):
    ...     w[j] *= 2
    >>> w
    array([2., 2., 2.])
    """
    return (slice(None),)


def inner_with_difference(a: Floats, b: Floats, c: Floats) -> float:
    """`a . (b - c)`; once compiled, without a temporary."""
    return float(a @ (b - c))
