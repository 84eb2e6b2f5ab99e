"""This module holds the loss of logistic regression."""

import math
from typing import Any, NamedTuple

import numpy as np

from reshuffle._types import Floats
from reshuffle.losses.base import TINY, clip


class Logistic(NamedTuple):
    """This is `ln(1 + exp(-y z))`.

    Examples
    --------
    >>> round(float(Logistic().value(0.0, 1.0)), 4)
    0.6931
    """

    @property
    def binary(self) -> bool:
        return True

    @property
    def smoothness(self) -> float:
        return 0.25

    @property
    def least_value(self) -> float:
        return 0.0

    @property
    def largest_slope(self) -> float:
        return 1.0

    def best_constant(self, mean: float) -> float:
        return 2 * math.atanh(mean) if abs(mean) < 1 else 0.0

    def lead(self, z: Any, y: Any) -> Any:
        return y * z

    def value(self, z: Any, y: Any) -> Any:
        return np.log1p(np.exp(-np.abs(z))) - np.minimum(y * z, 0.0)

    def slope(self, z: Any, y: Any) -> Any:
        return -y / (1 + np.exp(y * z))

    def value_and_slope(self, z: Floats, y: Floats) -> tuple[Floats, Floats]:
        odds = np.exp(-y * z)
        if odds.max() == np.inf:
            return self.value(z, y), self.slope(z, y)
        return np.log1p(odds), -y * odds / (1 + odds)

    def curvature(self, z: Any, y: Any) -> Any:
        tail = np.exp(-np.abs(z))
        return tail / (1 + tail) ** 2

    def slack(self, z: Any, y: Any, u: Any) -> Any:
        a = -y * u
        entropy = a * np.log(np.maximum(a, TINY)) + (1 - a) * np.log1p(-np.minimum(a, 1 - 1e-16))
        return self.value(z, y) + entropy - u * z

    def feasible(self, u: Any, y: Any) -> Any:
        return -y * clip(-y * u, 0.0, 1.0)

    def ascend(self, z: float, y: float, u: float, q: float) -> float:
        # The logit t of -y v solves t + q sigmoid(t) = goal. That is convex below zero and concave
        # above, so Newton's method cannot cycle while it keeps to the root's side.
        t = -y * z
        goal = -y * (z + q * u)
        side = 1.0 if goal > q / 2 else -1.0
        a = bend = move = 0.0
        for _ in range(100):
            t = side * max(side * t, 0.0)
            a = 1 / (1 + math.exp(-t))
            bend = a * (1 - a)
            residual = goal - t - q * a
            move = residual / (1 + q * bend)
            if move * residual < 0.01:
                break
            t += move
        return -y * min(max(a + bend * move, 0.0), 1.0)
