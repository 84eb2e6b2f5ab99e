"""This module holds the loss of least squares."""

from typing import Any, NamedTuple

import numpy as np


class Squared(NamedTuple):
    """This is `(z - y)^2 / 2`.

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

    @property
    def least_value(self) -> float:
        return 0.0

    @property
    def is_quadratic(self) -> bool:
        return True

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
