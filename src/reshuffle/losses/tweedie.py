"""This module holds the Poisson, Gamma and Tweedie deviances under a log link."""

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from reshuffle._engine.jit import helper
from reshuffle.losses.base import TINY


class Tweedie(NamedTuple):
    """This is half the unit deviance of a Tweedie distribution whose mean is `exp(z)`.

    Up to a constant it is `exp((2 - p) z) / (2 - p) + y exp((1 - p) z) / (p - 1)`: a rising term
    and a falling one. Its least value, at `z = ln y`, is zero.

    Parameters
    ----------
    power : float
        `p`, from 1 to 2. The variance is taken to grow as the mean to this power. 1 is "poisson",
        for counts, and 2 is "gamma", for positive amounts. Those between suit amounts that are
        often exactly zero, such as insurance claims.

    Examples
    --------
    >>> import reshuffle as rs
    >>> problem = rs.Linear([[0.0], [0.0], [1.0], [1.0]], [0, 4, 5, 7], loss=Tweedie(1.5))
    >>> problem.predict(rs.solve(problem).w, [[0.0], [1.0]]).round(2)
    array([2., 6.])
    """

    power: float

    def check(self) -> None:
        if not (isinstance(self.power, Real) and 1 <= self.power <= 2):
            raise ValueError(f"the Tweedie power must be from 1 to 2, not {self.power}")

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
    def allowed_targets(self) -> str:
        return "positive" if self.power == 2 else "zero or positive"

    def allows(self, y: Any) -> Any:
        return y > 0 if self.power == 2 else y >= 0

    def inverse_link(self, z: Any) -> Any:
        return np.exp(z)

    def best_constant(self, mean: float) -> float:
        return math.log(mean) if mean > 0 else -math.inf

    def lead(self, z: Any, y: Any) -> Any:
        """Only at a target of zero does the loss fall for ever."""
        return np.where(y > 0, -np.abs(z), (self.power - 2) * z)

    def value(self, z: Any, y: Any) -> Any:
        rise = 2 - self.power
        fall = self.power - 1
        if not fall:
            return _poisson(z, y)
        log_y = _log(y)
        residual = z - log_y
        if not rise:
            return np.expm1(-residual) + residual
        deviance = np.expm1(rise * residual) / rise + np.expm1(-fall * residual) / fall
        deviance *= np.exp(rise * log_y)
        return _where(y > 0, deviance, np.exp(rise * z) / rise)

    def slope(self, z: Any, y: Any) -> Any:
        return _rising(self, z) - _falling(self, z, y)

    def curvature(self, z: Any, y: Any) -> Any:
        if self.power == 1:
            return np.exp(z)
        return (2 - self.power) * _rising(self, z) + (self.power - 1) * _falling(self, z, y)

    def slack(self, z: Any, y: Any, u: Any) -> Any:
        """Each of the two terms has a closed conjugate, and takes a part of `u`.

        Any split bounds the slack from above. A split by curvature is exact to third order.
        """
        rise = 2 - self.power
        fall = self.power - 1
        if not fall:
            return _poisson(z, y + u)
        if not rise:
            return _poisson(_log(y) - z, 1 - u)
        falling = _falling(self, z, y)
        share = fall * falling / np.maximum(self.curvature(z, y), TINY)
        down = np.maximum(falling - share * (u - self.slope(z, y)), np.maximum(-u, 0.0))
        of_falling = np.where(y > 0, _poisson(_log(y) - fall * z, down), 0.0)
        return _poisson(rise * z, u + down) / rise + of_falling / fall

    def feasible(self, u: Any, y: Any) -> Any:
        if self.power == 1:
            return np.maximum(u, -y)
        if self.power == 2:
            return np.minimum(u, 1.0)
        return np.where(y > 0, u, np.maximum(u, 0.0))

    def ascend(self, z: float, y: float, u: float, q: float) -> Any:
        # The answer is the slope at the root of t + q slope(t) = goal. Newton's method crawls down
        # an exponential, so a step that fails to halve gives way to bisection.
        if q == 0:
            return u
        rise = 2 - self.power
        fall = self.power - 1
        goal = z + q * u
        other = math.log(y) if y > 0 else min(goal - 1, -math.log(q) / rise)
        low = min(goal, other)
        high = max(goal, other)
        t = min(max(z, low), high)
        last_move = math.inf
        rising = falling = 0.0
        for _ in range(200):
            rising = _rising(self, t)
            falling = _falling(self, t, y)
            residual = t + q * (rising - falling) - goal
            move = -residual / (1 + q * (rise * rising + fall * falling))
            if abs(move) < 1e-7:
                return rising * (1 + rise * move) - falling * (1 - fall * move)
            low, high = (low, t) if residual > 0 else (t, high)
            if not (low < t + move < high and abs(move) < last_move / 2):
                move = (low + high) / 2 - t
            t += move
            last_move = abs(move)
        return rising - falling


@helper
def _rising(loss: Tweedie, z: Any) -> Any:
    """Return the slope of the rising term."""
    return 1.0 if loss.power == 2 else np.exp((2 - loss.power) * z)


@helper
def _falling(loss: Tweedie, z: Any, y: Any) -> Any:
    """Return minus the slope of the falling term, which a target of zero lacks."""
    return y if loss.power == 1 else y * np.exp((1 - loss.power) * z * (y > 0))


@helper
def _log(y: Any) -> Any:
    return np.log(np.maximum(y, TINY))


@helper
def _where(condition: Any, then: Any, otherwise: Any) -> Any:
    """Do as `np.where` does, but give a number for numbers."""
    return np.where(condition, then, otherwise)[()]


@helper
def _poisson(z: Any, y: Any) -> Any:
    """Return `exp(z) - y z` less its least value, with the digits that subtracting would lose."""
    residual = z - _log(y)
    deviance = np.expm1(residual)
    deviance -= residual
    deviance *= y
    return _where(y > 0, deviance, np.exp(z))
