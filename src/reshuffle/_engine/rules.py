"""These update rules have memory, and these terms less variance. Their arrays are a run's state."""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from reshuffle._engine.jit import OPTIONS
from reshuffle._engine.loop import Terms, coordinates, mean_gradient, shrink, update
from reshuffle._engine.vectors import VectorType, rounded
from reshuffle._types import Floats, Indices


def _flushed(value: Any, w: Floats) -> Any:
    """A mean that decays for want of gradients would stick among the subnormals, which are slow."""
    return value * (np.abs(value) > np.finfo(w.dtype).tiny)


def _compiled_flushed(value: Any, w: Any) -> Any:
    """The loops that pass vectors have the processor do the flushing."""
    return (lambda value, w: value) if isinstance(value, VectorType) else _flushed


def for_step(rule: Any, step: float) -> Any:
    """Do what a rule does once in an update. The rule returned treats each coordinate alone."""
    return rule.for_step(step) if isinstance(rule, AdaptiveMoments) else rule


def _compiled_for_step(rule: Any, step: Any) -> Any:
    is_adam = rule.instance_class is AdaptiveMoments
    return AdaptiveMoments.for_step if is_adam else lambda rule, step: rule


overload(_flushed, strict=False, jit_options=OPTIONS)(_compiled_flushed)
overload(for_step, strict=False, jit_options=OPTIONS)(_compiled_for_step)


# The next rules round their constants to the precision of `w`, in which their loops then run.
class HeavyBall(NamedTuple):
    beta: float
    velocity: Floats

    def update(self, w: Floats, g: Floats, step: float) -> None:
        beta, size, velocity = rounded(w, self.beta), rounded(w, step), self.velocity
        for j in coordinates(w):
            v = _flushed(beta * velocity[j] + g[j], w)
            w[j] -= size * v
            velocity[j] = v


class FrozenMomentum(NamedTuple):
    beta: float
    momentum: Floats
    total: Floats

    def update(self, w: Floats, g: Floats, step: float) -> None:
        old, new = rounded(w, step * self.beta), rounded(w, step * (1 - self.beta))
        for j in coordinates(w):
            self.total[j] += g[j]
            w[j] -= old * self.momentum[j] + new * g[j]


class AdaptiveMoments(NamedTuple):
    beta1: float
    beta2: float
    epsilon: float
    powers: Floats  # each beta to the number of updates so far
    mean: Floats
    square: Floats

    def for_step(self, step: float) -> "_AdamUpdate":
        self.powers[0] *= self.beta1
        self.powers[1] *= self.beta2
        unbias = np.sqrt(1 - self.powers[1])
        size = step * unbias / (1 - self.powers[0])
        floor = self.epsilon * unbias
        return _AdamUpdate(self.beta1, self.beta2, size, floor, self.mean, self.square)

    def update(self, w: Floats, g: Floats, step: float) -> None:
        update(for_step(self, step), w, g, step)


class _AdamUpdate(NamedTuple):
    """This update of Adam has its corrections for the start at zero in `size` and `floor`."""

    beta1: float
    beta2: float
    size: float
    floor: float
    mean: Floats
    square: Floats

    def update(self, w: Floats, g: Floats, step: float) -> None:
        beta1, beta2, size, floor, mean, square = self
        for j in coordinates(w):
            m = _flushed(rounded(w, beta1) * mean[j] + rounded(w, 1 - beta1) * g[j], w)
            v = _flushed(rounded(w, beta2) * square[j] + rounded(w, 1 - beta2) * g[j] * g[j], w)
            w[j] -= rounded(w, size) * m / (np.sqrt(v) + rounded(w, floor))
            mean[j] = m
            square[j] = v


class Anchored(NamedTuple):
    """SVRG's terms are `g_i(w) - g_i(anchor) + full`, where `full` is F's gradient there."""

    terms: Terms
    anchor: Floats
    full: Floats
    scratch: Floats

    def mean_gradient(
        self, indices: Indices, start: int, stop: int, w: Floats, out: Floats
    ) -> None:
        mean_gradient(self.terms, indices, start, stop, w, out)
        mean_gradient(self.terms, indices, start, stop, self.anchor, self.scratch)
        for j in coordinates(w):
            out[j] += self.full[j] - self.scratch[j]

    def shrink(self, w: Floats, step: float) -> None:
        shrink(self.terms, w, step)


class Tabled(NamedTuple):
    """SAGA's terms are `g_i(w) - table[i] + mean`, after which `table[i]` becomes `g_i(w)`."""

    terms: Terms
    table: Floats
    mean: Floats
    scratch: Floats

    def mean_gradient(
        self, indices: Indices, start: int, stop: int, w: Floats, out: Floats
    ) -> None:
        table, mean, g, share = self.table, self.mean, self.scratch, 1 / (stop - start)
        for j in coordinates(w):
            out[j] = mean[j]
        for position in range(start, stop):  # first, as a batch may hold an index twice
            for j in coordinates(w):
                out[j] -= share * table[indices[position], j]
        for position in range(start, stop):
            i = indices[position]
            mean_gradient(self.terms, indices, position, position + 1, w, g)
            for j in coordinates(w):
                out[j] += share * g[j]
                mean[j] += (g[j] - table[i, j]) / len(table)
                table[i, j] = g[j]

    def shrink(self, w: Floats, step: float) -> None:
        shrink(self.terms, w, step)
