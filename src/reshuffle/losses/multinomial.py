"""This module holds the loss with a margin for each class."""

import math
from typing import Any, NamedTuple

import numpy as np

from reshuffle._engine.jit import helper
from reshuffle._types import Floats, Indices
from reshuffle.losses.base import TINY

#: The exponential of this, and of its negative, are far within the range of float32.
_LARGEST_EXPONENT = 60.0


class Multinomial(NamedTuple):
    """This is the softmax's cross-entropy. `z` has a column for each class, and `y` numbers it."""

    classes: int

    @property
    def binary(self) -> bool:
        return False

    @property
    def smoothness(self) -> float:
        return 0.5

    @property
    def least_value(self) -> float:
        return 0.0

    @property
    def largest_slope(self) -> float:
        return math.sqrt(2)

    @property
    def margins_per_row(self) -> int:
        return self.classes

    @property
    def compiled_head(self) -> "Multinomial":
        return self

    def for_classes(self, count: int) -> "Multinomial":
        return Multinomial(count)

    def lead(self, z: Floats, y: Floats) -> Any:
        """Return the margin of each row's own class, less that of each other class."""
        truth = self._truth(y)
        return (z[truth][:, None] - z)[~truth].reshape(len(z), -1)

    def damped_curvature(self, z: Floats, y: Floats, damping: float) -> Floats:
        """Return the probabilities, with a share moved to a true class that they rule out."""
        p = self.curvature(z, y)
        truth = self._truth(y)
        missing = 1 - p[truth][:, None]
        share = damping / 2 * missing**2 / np.maximum(self.value(z, y), 1.0)
        damped: Floats = p + share * (truth - p)
        return damped

    def value(self, z: Floats, y: Floats) -> Floats:
        return self.value_and_slope(z, y)[0]

    def slope(self, z: Floats, y: Floats) -> Floats:
        return self.value_and_slope(z, y)[1]

    def value_and_slope(self, z: Floats, y: Floats) -> tuple[Floats, Floats]:
        """Both come from the other classes' share, as `1 - p` cancels where the model is sure."""
        p = _beyond_own_class(z, y)
        entries, own = _entries(p, y)
        # Only a row whose own class is far behind needs a shift, to keep its terms finite.
        shift = p.max(axis=1) if p.max() > _LARGEST_EXPONENT else np.zeros(1, z.dtype)
        if shift.any():
            p -= shift[:, None]
        _exponentiate(p)
        entries[own] = 0.0
        others = _row_sums(p)
        entries[own] = -others
        excess = others + np.expm1(-shift)
        p *= (1 / (1 + excess))[:, None]
        return (shift + np.log1p(excess))[:, None], p

    def curvature(self, z: Floats, y: Floats) -> Floats:
        """Return the probabilities `p`; the Hessian of a row is `diag(p) - p p'`."""
        p: Floats = z - z.max(axis=1, keepdims=True)
        _exponentiate(p)
        p *= 1 / _row_sums(p)[:, None]
        return p

    def slack(self, z: Floats, y: Floats, u: Floats) -> Any:
        """Return the relative entropy of the probabilities that `u` stands for, to the model's."""
        p = probabilities_of(u, y)
        missing = np.take_along_axis(u, y.astype(np.intp), axis=1)[:, 0]
        ratio = p.clip(TINY, np.inf)
        np.log(ratio, out=ratio)
        entries, own = _entries(ratio, y)
        entries[own] = np.log1p(np.maximum(missing, 1e-16 - 1))
        ratio -= _beyond_own_class(z, y)
        ratio *= p
        return _row_sums(ratio)[:, None] + self.value(z, y)

    def feasible(self, u: Floats, y: Floats) -> Floats:
        others = u.clip(0.0, np.inf)
        entries, own = _entries(others, y)
        entries[own] = 0.0
        total = _row_sums(others)
        if total.max() > 1:
            others /= np.maximum(total, 1.0)[:, None]
            total = _row_sums(others)
        entries[own] = -total
        return others

    def outputs(self) -> int:
        return self.classes

    def evaluate(self, z: Floats, y: float) -> Any:
        return _log_sum_exp(z, self.classes) - z[int(y)]

    def differentiate(self, z: Floats, y: float) -> None:
        shift = _log_sum_exp(z, self.classes)
        for k in range(self.classes):
            z[k] = math.exp(z[k] - shift)
        z[int(y)] -= 1

    def improve(self, z: Floats, y: float, duals: Floats, i: int, q: float) -> None:
        # The new probabilities solve ln p + q p = z + q p_old - shift. Their sum is convex in the
        # shift, so Newton's method finds the one that makes it 1. `z` has room for them at its end.
        classes = self.classes
        shift = _log_sum_exp(z, classes)
        total = 1.0
        for k in range(classes):
            z[k] += q * (duals[i, k] + (k == y))
        for _ in range(50):
            total = rate = 0.0
            for k in range(classes):
                p = z[classes + k] = _solve_log_linear(z[k] - shift, q)
                total += p
                rate += p / (1 + q * p)
            if abs(total - 1) < 1e-10 * rate + 1e-15:
                break
            shift += total * math.log(total) / rate if total < 1 else (total - 1) / rate
        for k in range(classes):
            z[k] = z[classes + k] / total - (k == y)

    def _truth(self, y: Floats) -> Any:
        return y == np.arange(self.classes)


def probabilities_of(u: Floats, y: Floats) -> Floats:
    """Return the probabilities whose slopes are the dual variables `u`."""
    p = u.copy(order="K")
    entries, own = _entries(p, y)
    entries[own] += 1
    return p


def _beyond_own_class(z: Floats, y: Floats) -> Floats:
    beyond = z.astype(np.result_type(z, np.float32), order="K")
    entries, own = _entries(beyond, y)
    beyond -= entries[own][:, None]
    return beyond


def _exponentiate(z: Floats) -> None:
    """In float32 the least results would be denormal, which slows some processors a hundredfold."""
    if z.dtype == np.float32:
        z.clip(-_LARGEST_EXPONENT, np.inf, out=z)
    np.exp(z, out=z)


def _row_sums(matrix: Floats) -> Floats:
    """NumPy's own sum is slow along short rows."""
    return matrix @ np.ones(matrix.shape[1], matrix.dtype)


def _entries(matrix: Floats, y: Floats) -> tuple[Floats, Indices]:
    """Return a flat view of a contiguous matrix, and where each row's own class lies in it."""
    row, column = (stride // matrix.itemsize for stride in matrix.strides)
    return matrix.ravel("K"), y.ravel().astype(np.intp) * column + np.arange(len(y)) * row


@helper
def _log_sum_exp(z: Floats, count: int) -> Any:
    top = z[0]
    total = 0.0
    for k in range(count):
        top = max(top, z[k])
    for k in range(count):
        total += math.exp(z[k] - top)
    return top + math.log(total)


@helper
def _solve_log_linear(goal: float, q: float) -> float:
    """Return the p with `ln p + q p = goal`, by Newton's method on `ln p` from above."""
    t = goal
    p = math.exp(min(goal, 700.0))
    if q * p > 3:
        p = (goal + math.log(q)) / q
        t = math.log(p)
    for _ in range(50):
        move = (goal - t - q * p) / (1 + q * p)
        if move > -1e-5:
            return p * (1 + move)
        t += move
        p = math.exp(t)
    return p
