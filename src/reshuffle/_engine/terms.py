"""These are the terms of quadratic sums and of users' gradients."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from numba.extending import is_jitted

from reshuffle._engine.jit import allocating, generic, helper, kernel
from reshuffle._engine.loop import coordinates
from reshuffle._types import Floats, Indices


class QuadraticTerms(NamedTuple):
    A: Floats
    b: Floats

    def mean_gradient(
        self, indices: Indices, start: int, stop: int, w: Floats, out: Floats
    ) -> None:
        for position in range(start, stop):
            i = indices[position]
            for row in range(len(w)):
                total = 0.0 if position == start else out[row]
                for j in range(len(w)):
                    total += self.A[i, row, j] * w[j]
                out[row] = total - self.b[i, row]
        _average(out, stop - start)

    def mean_value(self, indices: Indices, w: Floats) -> Any:
        total = 0.0
        for i in indices:
            for row in range(len(w)):
                product = 0.0
                for j in range(len(w)):
                    product += self.A[i, row, j] * w[j]
                total += w[row] * (product / 2 - self.b[i, row])
        return total / len(indices)

    def shrink(self, w: Floats, step: float) -> None:
        pass


class KinkedTerms(NamedTuple):
    """These parabolas with a kink at zero are the hard instances for random reshuffling.

    `f_i = sum_j a x_j^2 / 2 + tilt[i, j] x_j`, where a is `right[i, j]` or `left[i, j]`.
    """

    left: Floats
    right: Floats
    tilt: Floats

    def mean_gradient(
        self, indices: Indices, start: int, stop: int, w: Floats, out: Floats
    ) -> None:
        share = 1 / (stop - start)
        for position in range(start, stop):
            i = indices[position]
            for j in range(len(w)):
                bend = self.left[i, j] * min(w[j], 0.0) + self.right[i, j] * max(w[j], 0.0)
                out[j] = (out[j] if position > start else 0.0) + share * (bend + self.tilt[i, j])

    def shrink(self, w: Floats, step: float) -> None:
        pass


@helper
def _average(total: Floats, count: int) -> None:
    if count > 1:
        for j in coordinates(total):
            total[j] /= count


def is_compiled(function: Callable[..., Any]) -> bool:
    return bool(is_jitted(function))


# A class for each function: held as a field, a jitted function would cost 80 µs a call.
@lru_cache(maxsize=64)
def terms_of(gradient: Callable[..., Any]) -> Any:
    """Make a class of terms that call `gradient(w, i, *args)`, and check the result's length."""

    def take(w: Floats, i: int, args: tuple[Any, ...], add: bool, out: Floats) -> bool:
        g = gradient(w, i, *args)
        if len(g) == len(w):
            for j in coordinates(w):
                out[j] = out[j] + g[j] if add else g[j]
        return len(g) == len(w)

    fits = allocating(take) if is_compiled(gradient) else take

    class CustomTerms(NamedTuple):
        args: tuple[Any, ...]

        def mean_gradient(
            self, indices: Indices, start: int, stop: int, w: Floats, out: Floats
        ) -> None:
            for position in range(start, stop):
                if not fits(w, indices[position], self.args, position > start, out):
                    raise ValueError("the gradient function returned a length other than dim")
            _average(out, stop - start)

        def shrink(self, w: Floats, step: float) -> None:
            pass

    return CustomTerms


@lru_cache(maxsize=64)
def values_of(value: Callable[..., Any]) -> Any:
    call: Any = allocating(lambda w, i, args: value(w, i, *args))

    class CustomValues(NamedTuple):
        args: tuple[Any, ...]

        def component(self, w: Floats, i: int) -> Any:
            return call(w, i, self.args)

        def mean_value(self, indices: Indices, w: Floats) -> Any:
            total = 0.0
            for i in indices:
                total += call(w, i, self.args)
            return total / len(indices)

    return CustomValues


class PythonValues(NamedTuple):
    values: Callable[[Floats, Indices], Floats]

    def mean_value(self, indices: Indices, w: Floats) -> Any:
        return self.values(w, indices).mean()


class NoValues(NamedTuple):
    def mean_value(self, indices: Indices, w: Floats) -> Any:
        if len(indices):  # always, but the compiler must see a number returned
            raise ValueError("loss_at needs a value function, compiled if the gradient is")
        return 0.0


@generic
def component(values: Any, w: Floats, i: int) -> Any:
    return values.component(w, i)


@kernel
def evaluate(values: Any, w: Floats, indices: Indices, out: Floats) -> None:
    for place in range(len(out)):
        out[place] = component(values, w, indices[place])
