"""This module bounds the expected error under any uniform permutations, new or kept.

It follows Mishchenko, Khaled and Richtarik, "Random Reshuffling: Simple Analysis with Vast
Improvements" (2020), Theorem 1 and Proposition 1. They compare the run with a shadow that starts at
w* and steps along the components' gradients at w*. An update at the step `s <= 1 / L` gives

    |w' - shadow'|^2 <= (1 - s mu) |w - shadow|^2 + s L |shadow - w*|^2.

They take one constant step. The shadow returns to w* after any epoch of equal steps, so the bound
chains over steps that differ by epoch. If they differ within an epoch, the shadow ends a known mean
square away, which Minkowski's inequality adds. These two extensions are ours.
"""

import math
from dataclasses import dataclass

import numpy as np

from reshuffle._types import Floats
from reshuffle.schedules import Polynomial, Schedule
from reshuffle.theory import epoch_steps
from reshuffle.theory.chung_lemmas import chung


@dataclass(frozen=True, kw_only=True)
class MishchenkoBounds:
    """These bound `E F - F*` if every component is `mu`-strongly convex and `L`-smooth.

    `smoothness` is that of F, `s2` the mean squared gradient at w*, and `r0` the first distance.
    """

    n: int
    L: float
    mu: float
    smoothness: float
    s2: float
    r0: float

    def unrolled(self, schedule: Schedule, epochs: int) -> Floats:
        """Return the bound after each epoch, for any steps up to `1 / L`."""
        square = self.r0**2
        squares = []
        for steps in epoch_steps.blocks(schedule, self.n, epochs):
            epoch_steps.check_cap("step", steps.max(), "1 / L", 1 / self.L)
            effects = self._equal(steps[:, 0]) if steps.shape[1] == 1 else self._unequal(steps)
            for factor, noise, stray in np.column_stack(effects).tolist():
                square = (math.sqrt(factor * square + noise) + stray) ** 2
                squares.append(square)
        return np.multiply(self.smoothness / 2, squares)

    def falling(self, alpha: float) -> Polynomial:
        """Return the steps `alpha / (n mu (k + offset))`, which start at `1 / L` or below."""
        offset = alpha * max(self.L / (self.n * self.mu), 1)
        return Polynomial(alpha / (self.n * self.mu * offset), offset=offset)

    def after_falling(self, epochs: int, alpha: float) -> float:
        """Return the bound after so many epochs of `falling(alpha)`, by Chung's lemma."""
        noise = (alpha / self.mu) ** 3 * self.L * self.s2 / (2 * self.n)
        k0 = self.falling(alpha).offset - 1
        square = chung(epochs, xi0=self.r0**2, A=noise, alpha=alpha, beta=2, k0=k0)
        return self.smoothness / 2 * square

    def _equal(self, steps: Floats) -> tuple[Floats, Floats, Floats]:
        """Return each epoch's factor, its noise, and how far from w* its shadow ends."""
        factor, total = epoch_steps.geometric(np.minimum(steps * self.mu, 1), self.n)
        return factor, steps**3 * self.L * self.n * self.s2 / 2 * total, 0 * steps

    def _unequal(self, steps: Floats) -> tuple[Floats, Floats, Floats]:
        n = self.n
        # This is the shadow's mean squared distance from w* after each update.
        spread = (steps**2).cumsum(axis=1) - steps.cumsum(axis=1) ** 2 / n
        strays = self.s2 * n / (n - 1) * spread.clip(0)
        onward = np.cumprod((1 - steps * self.mu).clip(0)[:, ::-1], axis=1)[:, ::-1]
        added = self.L * steps[:, 1:] * strays[:, :-1]
        noise = (added[:, :-1] * onward[:, 2:]).sum(axis=1) + added[:, -1]
        return onward[:, 0], noise, np.sqrt(self.s2 * n**2 / (n - 1) * steps.var(axis=1))
