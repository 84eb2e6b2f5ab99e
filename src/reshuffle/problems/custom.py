"""Finite sums given by users' functions."""

from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reshuffle import _checks
from reshuffle._engine import loop, terms
from reshuffle._types import Floats, Indices
from reshuffle.problems.base import Problem


class Custom(Problem):
    """The mean of any `n` functions of `dim` numbers.

    Parameters
    ----------
    n, dim : int
        The number of components, and the length of `w`.
    gradient : callable
        `gradient(w, i)` returns the gradient of `f_i`, and leaves `w` alone. Plain Python works;
        a `numba.njit` function is compiled into the loop.
    value : callable, optional
        `value(w, i)` returns `f_i(w)`. Without it, values are None and `solve` needs a schedule.

    Examples
    --------
    >>> import numpy as np
    >>> import reshuffle as rs
    >>> points = np.array([[0.0, 0.0], [2.0, 6.0]])
    >>> problem = rs.Custom(2, 2, lambda w, i: w - points[i])
    >>> rs.solve(problem, schedule=rs.schedules.Polynomial(1.0), epochs=200).w.round(1)
    array([1., 3.])
    """

    def __init__(
        self,
        n: int,
        dim: int,
        gradient: Callable[[Floats, int], ArrayLike],
        value: Callable[[Floats, int], float] | None = None,
    ) -> None:
        self.n, self.dim = _checks.whole("n", n), _checks.whole("dim", dim)
        if not callable(gradient) or not (value is None or callable(value)):
            raise ValueError("gradient and value must be functions of (w, i)")
        self._gradient_of, self._value_of = gradient, value
        self.compiled = terms.is_compiled(gradient)
        self.work = self.dim + (20 if self.compiled else 5000)

    def __getstate__(self) -> dict[str, Any]:
        return {name: item for name, item in vars(self).items() if name != "_part"}

    @np.errstate(all="ignore")
    def unchecked_value(self, w: Floats) -> float | None:
        if (value := self._value_of) is None:
            return None
        if np.ndim(first := value(w, 0)) != 0 or first is None:
            raise ValueError(f"the value function must return one number, not {first!r}")
        total = 0.0
        for start in range(0, self.n, 256):
            values = np.empty(min(256, self.n - start))
            if terms.is_compiled(value):
                terms.evaluate(terms.values_of(value), w, start, values)
            else:
                values[:] = [value(w, i) for i in range(start, start + len(values))]
            total += values.sum()
        return float(total / self.n)

    def terms(self, indices: Indices) -> tuple[loop.Terms, Indices]:
        return self._part, indices

    @cached_property
    def _part(self) -> Any:
        checked = partial(_checked_gradient, self._gradient_of, self.dim)
        if not self.compiled:
            return terms.terms_of(checked)
        checked(np.ones(self.dim), 0)  # one call shows the type; the loop checks each length
        return terms.terms_of(self._gradient_of)

    def identity(self) -> Iterable[object]:
        # Code cannot be compared, but what it computes can.
        probe = np.random.default_rng(0).random(self.dim)
        with np.errstate(all="ignore"):
            return self.n, self.unchecked_gradient(probe), self.unchecked_value(probe)


def _checked_gradient(
    gradient: Callable[[Floats, int], ArrayLike], dim: int, w: Floats, i: int
) -> Floats:
    g = np.asarray(gradient(w, i))
    if g.shape != (dim,) or g.dtype.kind not in "fiu":
        raise ValueError(
            f"the gradient function must return real numbers of length dim = {dim}, "
            f"but for component {i} it gave {g.dtype} of shape {g.shape}"
        )
    return g
