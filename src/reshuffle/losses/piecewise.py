"""This module holds the losses made of linear and quadratic pieces, and their smoothed form."""

import math
from typing import Any, NamedTuple

import numpy as np

from reshuffle._engine.jit import helper
from reshuffle._types import Floats
from reshuffle.losses.base import clip

#: A `limit` that no slope reaches. It is finite so that it can be multiplied by zero.
UNLIMITED = 1e300


class Piecewise(NamedTuple):
    """This is the linear-quadratic family: hinge, Huber, epsilon-insensitive and their relatives.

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

    @property
    def least_value(self) -> float:
        return 0.0

    @property
    def largest_slope(self) -> float:
        return math.inf if self.limit == UNLIMITED else self.limit

    def is_kinked(self, value: float) -> bool:
        """A quadratic piece is as good as a kink if it is narrower than the usual residual."""
        return self.softness == 0 or value / self.limit > self.limit * self.softness

    def smoothed(self, error: float) -> "Smoothed":
        return Smoothed(self, max(error / self.limit, math.sqrt(error * self.softness)))

    def value(self, z: Any, y: Any) -> Any:
        return _minorant(self, z, y, _best_dual(self, z - y, y, self.softness))

    def slope(self, z: Any, y: Any) -> Any:
        return _best_dual(self, z - y, y, self.softness)

    def value_and_slope(self, z: Floats, y: Floats) -> tuple[Floats, Floats]:
        u = self.slope(z, y)
        return _minorant(self, z, y, u), u

    def curvature(self, z: Any, y: Any) -> Any:
        size = np.abs(self.slope(z, y))
        costly = (size > 0) | (self.margin == 0 and not self.binary)
        return (costly & (size < self.limit)) * (self.smoothness or 0.0)

    def slack(self, z: Any, y: Any, u: Any) -> Any:
        return self.value(z, y) - _minorant(self, z, y, u)

    def feasible(self, u: Any, y: Any) -> Any:
        return _within_limits(self, u, y)

    def ascend(self, z: float, y: float, u: float, q: float) -> Any:
        return _best_dual(self, z - y + q * u, y, self.softness + q)


@helper
def _minorant(loss: Piecewise, z: Any, y: Any, u: Any) -> Any:
    return u * (z - y - loss.softness / 2 * u) - loss.margin * np.abs(u)


@helper
def _within_limits(loss: Piecewise, u: Any, y: Any) -> Any:
    if loss.binary:
        return -y * clip(-y * u, 0.0, loss.limit)
    return clip(u, -loss.limit, loss.limit)


@helper
def _best_dual(loss: Piecewise, r: Any, y: Any, softness: float) -> Any:
    excess = r - clip(r, -loss.margin, loss.margin)
    return _within_limits(loss, excess / softness if softness else np.sign(excess) * loss.limit, y)


class Smoothed(NamedTuple):
    """This is `loss` with each `max(s, 0)` replaced by `(s + sqrt(s^2 + width^2)) / 2`.

    Its slopes are feasible dual variables of the true loss, so they certify the true problem.
    """

    loss: Piecewise
    width: float

    @property
    def binary(self) -> bool:
        return self.loss.binary

    @property
    def smoothness(self) -> None:
        return None

    def value(self, z: Any, y: Any) -> Any:
        return self._outer.value(self._excess(z, y)[0], 0.0)

    def slope(self, z: Any, y: Any) -> Any:
        excess, rate, _ = self._excess(z, y)
        return self._outer.slope(excess, 0.0) * rate

    def curvature(self, z: Any, y: Any) -> Any:
        excess, rate, bend = self._excess(z, y)
        outer = self._outer
        return outer.curvature(excess, 0.0) * rate**2 + outer.slope(excess, 0.0) * bend

    @property
    def _outer(self) -> Piecewise:
        return Piecewise(self.loss.softness, self.loss.limit)

    def _excess(self, z: Any, y: Any) -> tuple[Any, Any, Any]:
        """Return how far a residual lies outside the free zone, and its two derivatives in z."""
        excess = rate = bend = 0.0
        for side in (-y,) if self.loss.binary else (1.0, -1.0):
            s = (side * (z - y) - self.loss.margin) / self.width
            root = np.sqrt(s * s + 1)
            ramp = np.maximum(s, 0.0) + 0.5 / (root + np.abs(s))
            excess = excess + ramp
            rate = rate + side * ramp / root
            bend = bend + 0.5 / root**3
        return excess * self.width, rate, bend / self.width
