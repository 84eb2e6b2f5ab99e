"""This module poses a finite sum that is given by users' functions."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reshuffle import _checks
from reshuffle._engine import loop, samples, terms
from reshuffle._types import Floats, Indices
from reshuffle.problems.base import Problem

#: How many components a checkpoint samples.
_SAMPLED = 256


class Custom(Problem):
    """This is the mean of any `n` functions of `dim` numbers.

    Parameters
    ----------
    n, dim : int
        The number of components, and the length of `w`.
    gradient : callable
        `gradient(w, i)` returns the gradient of `f_i`, and leaves `w` alone. Plain Python works;
        a `numba.njit` function is compiled into the loop.
    value : callable, optional
        `value(w, i)` returns `f_i(w)`. Without it, values are None and `solve` needs a schedule.
    args : tuple
        Passed to both functions after `w` and `i`. This is the way to hand data to compiled
        functions: one compilation then serves any arrays.

    Examples
    --------
    >>> import numpy as np
    >>> import reshuffle as rs
    >>> points = np.array([[0.0, 0.0], [2.0, 6.0]])
    >>> problem = rs.Custom(2, 2, lambda w, i, points: w - points[i], args=(points,))
    >>> rs.solve(problem, schedule=rs.schedules.Polynomial(1.0), epochs=200).w.round(1)
    array([1., 3.])
    """

    def __init__(
        self,
        n: int,
        dim: int,
        gradient: Callable[..., ArrayLike],
        value: Callable[..., float] | None = None,
        *,
        args: tuple[Any, ...] = (),
    ) -> None:
        self.n = _checks.whole("n", n)
        self.dim = _checks.whole("dim", dim)
        if not callable(gradient) or not (value is None or callable(value)):
            raise ValueError("gradient and value must be functions of (w, i)")
        if not isinstance(args, tuple):
            raise ValueError(f"args must be a tuple, such as (X, y), not {type(args).__name__}")
        self._gradient_of = gradient
        self._value_of = value
        self._args = args
        self.compiled = terms.is_compiled(gradient)
        self.work = self.dim + (20 if self.compiled else 5000)

    def __getstate__(self) -> dict[str, Any]:
        return {name: item for name, item in vars(self).items() if name != "_part"}

    @np.errstate(all="ignore")
    def unchecked_value(self, w: Floats) -> float | None:
        if self._value_of is None:
            return None
        if np.ndim(first := self._value_of(w, 0, *self._args)) != 0 or first is None:
            raise ValueError(f"the value function must return one number, not {first!r}")
        return float(sum(self._values(w, part).sum() for part in self._parts()) / self.n)

    def unchecked_gradient(self, w: Floats) -> Floats:
        means = (len(part) / self.n * self.mean_gradient(w, part) for part in self._parts())
        return sum(means, np.zeros(self.dim))

    def _parts(self) -> Iterator[Indices]:
        """Yield all indices, in parts that keep a compiled call short enough for Ctrl-C."""
        size = max(2**20 // self.work, 1024)
        return (np.arange(start, min(start + size, self.n)) for start in range(0, self.n, size))

    def _values(self, w: Floats, indices: Indices) -> Floats:
        value: Any = self._value_of
        values = np.empty(len(indices))
        if terms.is_compiled(value):
            terms.evaluate(terms.values_of(value)(self._args), w, indices, values)
        else:
            values[:] = [value(w, i, *self._args) for i in indices.tolist()]
        return values

    def terms(self, indices: Indices) -> tuple[loop.Terms, Indices]:
        return self._part, indices

    def values(self, gradients: loop.Terms) -> samples.Values:
        value = self._value_of
        if value is None or (self.compiled and not terms.is_compiled(value)):
            return terms.NoValues()
        if not self.compiled:
            return terms.PythonValues(self._values)
        compiled: samples.Values = terms.values_of(value)(self._args)
        return compiled

    @cached_property
    def _part(self) -> Any:
        checked = partial(_checked_gradient, self._gradient_of, self.dim)
        if not self.compiled:
            return terms.terms_of(checked)(self._args)
        # One call shows the type; the loop checks each length.
        checked(np.ones(self.dim), 0, *self._args)
        return terms.terms_of(self._gradient_of)(self._args)

    @np.errstate(all="ignore")
    def identity(self) -> Iterable[object]:
        probe = np.random.default_rng(0).random(self.dim)
        value = None
        if self._value_of is not None:
            parts = np.split(np.arange(self.n), range(256, self.n, 256))
            value = sum(self._values(probe, part).sum() for part in parts) / self.n
        data = [argument for argument in self._args if isinstance(argument, np.ndarray | Real)]
        return self.n, super().unchecked_gradient(probe), value, *data, self._sampled

    @np.errstate(all="ignore")
    def _sampled(self, w: Floats) -> Floats:
        """Gradients are summed in small groups, so that a change in their order shows too."""
        direction = np.random.default_rng(0).standard_normal(self.dim)
        some = np.unique(np.linspace(0, self.n - 1, _SAMPLED).astype(np.int64))
        groups = np.array_split(some, min(len(some), 16))
        slopes = np.array([self.mean_gradient(w, group) @ direction for group in groups])
        return slopes if self._value_of is None else np.append(slopes, self._values(w, some))


def _checked_gradient(
    gradient: Callable[..., ArrayLike], dim: int, w: Floats, i: int, *args: object
) -> Floats:
    g = np.asarray(gradient(w, i, *args))
    if g.shape != (dim,) or g.dtype.kind not in "fiu":
        raise ValueError(
            f"the gradient function must return real numbers of length dim = {dim}, "
            f"but for component {i} it gave {g.dtype} of shape {g.shape}"
        )
    return g
