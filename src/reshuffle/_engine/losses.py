"""Losses of a margin `z` and a target `y`.

Their methods are made of ufuncs, so one formula serves a compiled step, where `z` is a number, and
a pass in NumPy, where `z` is a column. `u` is a dual variable: at the optimum, the loss's slope.
"""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np

from reshuffle._engine.jit import generic, helper

#: The least number whose logarithm is taken.
TINY = 1e-300
#: A `limit` that no slope reaches. It is finite so that it can be multiplied by zero.
UNLIMITED = 1e300


class Loss(Protocol):
    """A convex loss, as a NamedTuple whose methods take numbers and arrays alike.

    Three more methods are optional. `slack(z, y, u)`, the Fenchel-Young gap `loss(z) + loss*(u) -
    u z`, and `feasible(u, y)`, the nearest point of the conjugate's domain, give a non-negative
    loss a certified gap. `ascend(z, y, u, q)`, the `v` that maximises `v z - loss*(v) -
    q (v - u)^2 / 2`, gives it SDCA.

    Examples
    --------
    >>> from reshuffle.losses import Logistic
    >>> float(Logistic().slope(0.0, 1.0))
    -0.5
    """

    @property
    def binary(self) -> bool:
        """True if `y` is a label, passed as -1 or +1."""

    @property
    def smoothness(self) -> float | None:
        """The largest second derivative in `z`, or None if there is none."""

    def value(self, z: Any, y: Any) -> Any: ...

    def slope(self, z: Any, y: Any) -> Any: ...

    def curvature(self, z: Any, y: Any) -> Any: ...


@generic
def slope(loss: Loss, z: Any, y: Any) -> Any:
    return loss.slope(z, y)


@generic
def ascend(loss: Any, z: float, y: float, u: float, q: float) -> Any:
    return loss.ascend(z, y, u, q)


@helper
def _clip(value: Any, low: Any, high: Any) -> Any:
    return np.minimum(np.maximum(value, low), high)


class Squared(NamedTuple):
    """`(z - y)^2 / 2`.

    Examples
    --------
    >>> Squared().value(3.0, 1.0)
    2.0
    """

    @property
    def binary(self) -> bool:
        return False

    @property
    def smoothness(self) -> float:
        return 1.0

    def value(self, z: Any, y: Any) -> Any:
        return (z - y) ** 2 / 2

    def slope(self, z: Any, y: Any) -> Any:
        return z - y

    def curvature(self, z: Any, y: Any) -> Any:
        return np.ones_like(z)

    def slack(self, z: Any, y: Any, u: Any) -> Any:
        return (z - y - u) ** 2 / 2

    def feasible(self, u: Any, y: Any) -> Any:
        return u

    def ascend(self, z: float, y: float, u: float, q: float) -> float:
        return (z - y + q * u) / (1 + q)


class Logistic(NamedTuple):
    """`ln(1 + exp(-y z))`.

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

    def value(self, z: Any, y: Any) -> Any:
        return np.log1p(np.exp(-np.abs(z))) - np.minimum(y * z, 0.0)

    def slope(self, z: Any, y: Any) -> Any:
        return -y / (1 + np.exp(y * z))

    def curvature(self, z: Any, y: Any) -> Any:
        tail = np.exp(-np.abs(z))
        return tail / (1 + tail) ** 2

    def slack(self, z: Any, y: Any, u: Any) -> Any:
        a = -y * u
        entropy = a * np.log(np.maximum(a, TINY)) + (1 - a) * np.log1p(-np.minimum(a, 1 - 1e-16))
        return self.value(z, y) + entropy - u * z

    def feasible(self, u: Any, y: Any) -> Any:
        return -y * _clip(-y * u, 0.0, 1.0)

    def ascend(self, z: float, y: float, u: float, q: float) -> float:
        # The logit t of -y v solves t + q sigmoid(t) = goal. That is convex below zero and concave
        # above, so Newton's method cannot cycle while it keeps to the root's side.
        t, goal = -y * z, -y * (z + q * u)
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


class Piecewise(NamedTuple):
    """The linear-quadratic family: hinge, Huber, epsilon-insensitive and their relatives.

    With `r = z - y`, the loss is the largest `u r - margin |u| - softness u^2 / 2` over
    `|u| <= limit`.

    Parameters
    ----------
    softness : float
        The inverse of the curvature in the quadratic piece. Zero leaves a kink.
    limit : float
        The slope of the linear piece.
    margin : float
        Residuals up to this size cost nothing.
    binary : bool
        `y` is -1 or +1, and margins beyond it cost nothing.

    Examples
    --------
    >>> hinge = Piecewise(softness=0.0, limit=1.0, binary=True)
    >>> float(hinge.value(-0.5, 1.0))
    1.5
    """

    softness: float
    limit: float = UNLIMITED
    margin: float = 0.0
    binary: bool = False

    @property
    def smoothness(self) -> float | None:
        return 1 / self.softness if self.softness else None

    def value(self, z: Any, y: Any) -> Any:
        return self._minorant(z, y, self.slope(z, y))

    def slope(self, z: Any, y: Any) -> Any:
        return _best_dual(self, z - y, y, self.softness)

    def curvature(self, z: Any, y: Any) -> Any:
        size = np.abs(self.slope(z, y))
        costly = (size > 0) | (self.margin == 0 and not self.binary)
        return (costly & (size < self.limit)) * (self.smoothness or 0.0)

    def slack(self, z: Any, y: Any, u: Any) -> Any:
        return self.value(z, y) - self._minorant(z, y, u)

    def feasible(self, u: Any, y: Any) -> Any:
        return _within_limits(self, u, y)

    def ascend(self, z: float, y: float, u: float, q: float) -> Any:
        return _best_dual(self, z - y + q * u, y, self.softness + q)

    def _minorant(self, z: Any, y: Any, u: Any) -> Any:
        return u * (z - y - self.softness / 2 * u) - self.margin * np.abs(u)


@helper
def _within_limits(loss: Piecewise, u: Any, y: Any) -> Any:
    if loss.binary:
        return -y * _clip(-y * u, 0.0, loss.limit)
    return _clip(u, -loss.limit, loss.limit)


@helper
def _best_dual(loss: Piecewise, r: Any, y: Any, softness: float) -> Any:
    excess = r - _clip(r, -loss.margin, loss.margin)
    return _within_limits(loss, excess / softness if softness else np.sign(excess) * loss.limit, y)
