"""This module holds the loss of quantile regression (Koenker and Bassett, 1978)."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from reshuffle.losses.base import clip


class Quantile(NamedTuple):
    """The pinball loss is `level (y - z)` if `z` is below `y`, and else `(1 - level) (z - y)`.

    Parameters
    ----------
    level : float
        Between 0 and 1: the share of targets that should lie below the prediction.

    Examples
    --------
    >>> import reshuffle as rs
    >>> problem = rs.Linear([[0.0]] * 5, [1.0, 2.0, 3.0, 4.0, 50.0], loss=Quantile(0.7), l2=1e-6)
    >>> problem.predict(rs.solve(problem).w, [[0.0]]).round(2)
    array([4.])
    """

    level: float

    def check(self) -> None:
        if not (isinstance(self.level, Real) and 0 < self.level < 1):
            raise ValueError(f"the quantile's level must be between 0 and 1, not {self.level}")

    @property
    def binary(self) -> bool:
        return False

    @property
    def smoothness(self) -> None:
        return None

    @property
    def least_value(self) -> float:
        return 0.0

    @property
    def largest_slope(self) -> float:
        return max(self.level, 1 - self.level)

    def is_kinked(self, value: float) -> bool:
        return True

    def smoothed(self, error: float) -> "SmoothedQuantile":
        return SmoothedQuantile(self, error)

    def value(self, z: Any, y: Any) -> Any:
        return (z - y) * ((z > y) - self.level)

    def slope(self, z: Any, y: Any) -> Any:
        return (z > y) * (1 - self.level) - (z < y) * self.level

    def curvature(self, z: Any, y: Any) -> Any:
        return np.zeros_like(z)

    def slack(self, z: Any, y: Any, u: Any) -> Any:
        return (z - y) * (self.slope(z, y) - u)

    def feasible(self, u: Any, y: Any) -> Any:
        return clip(u, -self.level, 1 - self.level)

    def ascend(self, z: float, y: float, u: float, q: float) -> Any:
        return clip(u + (z - y) / q, -self.level, 1 - self.level) if q else u


class SmoothedQuantile(NamedTuple):
    """This is the pinball loss with `|z - y|` replaced by `sqrt((z - y)^2 + width^2)`.

    Its slopes are feasible dual variables of the true loss, so they certify the true problem.
    """

    loss: Quantile
    width: float

    @property
    def binary(self) -> bool:
        return False

    @property
    def smoothness(self) -> float:
        return 0.5 / self.width

    def value(self, z: Any, y: Any) -> Any:
        scaled, root = self._residual(z, y)
        return self.loss.value(z, y) + self.width / 2 / (root + np.abs(scaled))

    def slope(self, z: Any, y: Any) -> Any:
        scaled, root = self._residual(z, y)
        return scaled / (2 * root) + (0.5 - self.loss.level)

    def curvature(self, z: Any, y: Any) -> Any:
        root = self._residual(z, y)[1]
        return self.smoothness / (root * root * root)

    def _residual(self, z: Any, y: Any) -> tuple[Any, Any]:
        """Return `z - y` in widths, and its smoothed size."""
        scaled = (z - y) / self.width
        return scaled, np.sqrt(scaled * scaled + 1)
