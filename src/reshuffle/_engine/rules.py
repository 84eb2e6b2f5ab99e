"""Update rules with memory, and terms whose variance is reduced. Their arrays are a run's state."""

from typing import NamedTuple

import numpy as np

from reshuffle._engine.loop import Terms, coordinates, mean_gradient, shrink
from reshuffle._types import Floats, Indices


class HeavyBall(NamedTuple):
    beta: float
    velocity: Floats

    def update(self, w: Floats, g: Floats, step: float) -> None:
        velocity = self.velocity
        for j in coordinates(w):
            velocity[j] = self.beta * velocity[j] + g[j]
            w[j] -= step * velocity[j]


class FrozenMomentum(NamedTuple):
    beta: float
    momentum: Floats
    total: Floats

    def update(self, w: Floats, g: Floats, step: float) -> None:
        for j in coordinates(w):
            self.total[j] += g[j]
            w[j] -= step * (self.beta * self.momentum[j] + (1 - self.beta) * g[j])


class AdaptiveMoments(NamedTuple):
    """Adam. Its constants come in the precision of `w`, in which the loop then runs."""

    constants: Floats  # beta1, 1 - beta1, beta2, 1 - beta2, and room for a step and epsilon
    betas: tuple[float, float]
    epsilon: float
    powers: Floats  # each beta to the number of updates so far
    mean: Floats
    square: Floats

    def update(self, w: Floats, g: Floats, step: float) -> None:
        constants, powers, mean, square = self.constants, self.powers, self.mean, self.square
        powers[0] *= self.betas[0]
        powers[1] *= self.betas[1]
        unbias = np.sqrt(1 - powers[1])
        constants[4], constants[5] = step * unbias / (1 - powers[0]), self.epsilon * unbias
        beta1, rest1, beta2, rest2 = constants[0], constants[1], constants[2], constants[3]
        size, epsilon = constants[4], constants[5]
        for j in coordinates(w):
            mean[j] = beta1 * mean[j] + rest1 * g[j]
            square[j] = beta2 * square[j] + rest2 * g[j] * g[j]
            w[j] -= size * mean[j] / (np.sqrt(square[j]) + epsilon)


class Preconditioned(NamedTuple):
    inverse: Floats

    def update(self, w: Floats, g: Floats, step: float) -> None:
        for row in range(len(w)):
            total = 0.0
            for j in range(len(w)):
                total += self.inverse[row, j] * g[j]
            w[row] -= step * total


class Anchored(NamedTuple):
    """SVRG's terms: `g_i(w) - g_i(anchor) + full`, where `full` is F's gradient at the anchor."""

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
    """SAGA's terms: `g_i(w) - table[i] + mean`, after which `table[i]` becomes `g_i(w)`."""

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
