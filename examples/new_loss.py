"""A new loss in one file: expectile regression, with a certified gap."""

from typing import NamedTuple

import numpy as np

import reshuffle as rs


class Expectile(NamedTuple):
    """Half the squared residual, times `level` below the target and `1 - level` above it."""

    level: float
    binary: bool = False
    smoothness: float = 1.0
    least_value: float = 0.0

    def value(self, z, y):
        return np.abs(self.level - (z > y)) * (z - y) ** 2 / 2

    def slope(self, z, y):
        return np.abs(self.level - (z > y)) * (z - y)

    def curvature(self, z, y):
        return np.abs(self.level - (z > y))

    def slack(self, z, y, u):
        conjugate = u * y + u**2 / (2 * np.abs(self.level - (u > 0)))
        return self.value(z, y) + conjugate - u * z

    def feasible(self, u, y):
        return u


data = rs.data.read("diabetes")
fit = rs.solve(rs.Linear(data.X, data.y, loss=Expectile(0.9), l1=0.01))
print(fit.message)
assert fit.gap <= 1e-6 * fit.value
