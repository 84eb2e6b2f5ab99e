"""A stand-in for a piecewise loss that has curvature everywhere, for Newton's method."""

from typing import Any, NamedTuple, cast

import numpy as np

from reshuffle._engine.losses import Loss, Piecewise
from reshuffle.problems.linear.objective import Objective


class Smoothed(NamedTuple):
    """`loss` with each `max(s, 0)` replaced by `(s + sqrt(s^2 + width^2)) / 2`.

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
        (excess, rate, bend), outer = self._excess(z, y), self._outer
        return outer.curvature(excess, 0.0) * rate**2 + outer.slope(excess, 0.0) * bend

    @property
    def _outer(self) -> Piecewise:
        return Piecewise(self.loss.softness, self.loss.limit)

    def _excess(self, z: Any, y: Any) -> tuple[Any, Any, Any]:
        """How far a residual lies outside the free zone, and its two derivatives in z."""
        excess = rate = bend = 0.0
        for side in (-y,) if self.loss.binary else (1.0, -1.0):
            s = (side * (z - y) - self.loss.margin) / self.width
            root = np.sqrt(s * s + 1)
            ramp = np.maximum(s, 0.0) + 0.5 / (root + np.abs(s))
            excess, rate, bend = excess + ramp, rate + side * ramp / root, bend + 0.5 / root**3
        return excess * self.width, rate, bend / self.width


def smoothed(objective: Objective, width: float) -> Objective:
    loss = cast(Piecewise, objective.loss)
    return objective.with_loss(Smoothed(loss, width)) if width else objective


def is_kinked(loss: Loss, value: float) -> bool:
    """Whether a loss has a kink, or a quadratic piece too narrow for residuals at this F to see."""
    if not isinstance(loss, Piecewise):
        return False
    return loss.softness == 0 or value / loss.limit > loss.limit * loss.softness
