"""This module follows the gradient flow `w' = -grad F(w)`, the path of all small steps."""

from typing import NamedTuple

import numpy as np
from scipy.integrate import BDF
from scipy.interpolate import CubicSpline

from reshuffle._types import EPSILON, Floats
from reshuffle.problems import Linear, Quadratic
from reshuffle.theory.forecast import moments
from reshuffle.theory.optimum import Solution

_TOLERANCE = 1e-3
#: F counts as quadratic once its gradient is this close to that of its model at the optimum.
_NEARLY_QUADRATIC = 1e-2
#: So it does once the error is down to this share of the first.
_NEGLIGIBLE = 1e-10
_MOST_STEPS = 1000


class Waypoint(NamedTuple):
    time: float
    w: Floats


class Flow:
    """A flow gives its offset from the optimum in the Hessian's basis, by the sum of the steps.

    Each offset is scaled so that the quadratic model gives its true `F - F*`. The flow is
    integrated until F is nearly quadratic, and is a sum of exponentials from there on.
    """

    def __init__(self, problem: Linear | Quadratic, start: Floats, optimum: Solution) -> None:
        self.problem = problem
        self.optimum = optimum
        self.local = local = moments.measure(problem, optimum.w)
        self._basis = local.basis
        self._curvatures = local.curvatures
        #: The points that it was integrated through, and then the optimum.
        self.path = [Waypoint(0.0, start)]
        times, offsets = self._integrate((start - optimum.w) @ local.basis)
        self.path.append(Waypoint(2 * times[-1] + 1 / self._curvatures[-1], optimum.w))
        self._end = times[-1]
        self._last = offsets[-1]
        self._spline = CubicSpline(times, offsets) if len(times) > 1 else None

    def __call__(self, times: Floats) -> Floats:
        """Return the offset at each time, along a new last axis."""
        within = np.minimum(times, self._end)
        offsets = self._last if self._spline is None else self._spline(within)
        return np.asarray(offsets * np.exp((within - times)[..., None] * self._curvatures))

    def _integrate(self, offset: Floats) -> tuple[list[float], list[Floats]]:
        error = self._error(offset)
        if not np.isfinite(error):
            raise ValueError(f"F is {error} at the starting point: are the data or w0 too large?")
        floor = max(_NEGLIGIBLE * error, 1e3 * EPSILON * abs(self.optimum.value))
        if error <= floor or self._is_quadratic(offset):
            return [0.0], [offset if error <= floor else self._scaled(offset, error)]
        times = [0.0]
        offsets = [self._scaled(offset, error)]
        solver = BDF(
            lambda _, offset: -self._gradient(offset),
            0.0,
            offset,
            1 / (EPSILON * self._curvatures[-1]),
            jac=lambda _, offset: -self._hessian(offset),
            rtol=_TOLERANCE,
            atol=_TOLERANCE * np.sqrt(1e4 * floor / self._curvatures),
        )
        while solver.status == "running" and len(times) < _MOST_STEPS:
            solver.step()
            error = self._error(solver.y)
            if solver.status == "failed" or error <= floor:
                break
            times.append(solver.t)
            self.path.append(Waypoint(solver.t, self._point(solver.y)))
            offsets.append(self._scaled(solver.y, error))
            if self._is_quadratic(solver.y):
                break
        return times, offsets

    def _is_quadratic(self, offset: Floats) -> bool:
        departure = self._gradient(offset) - self._curvatures * offset
        size = self._curvatures @ offset**2
        return bool(departure**2 @ (1 / self._curvatures) <= _NEARLY_QUADRATIC**2 * size)

    def _scaled(self, offset: Floats, error: float) -> Floats:
        return np.asarray(offset * np.sqrt(2 * error / (self._curvatures @ offset**2)))

    def _point(self, offset: Floats) -> Floats:
        return np.asarray(self.optimum.w + self._basis @ offset)

    def _error(self, offset: Floats) -> float:
        return self.problem.unchecked_value(self._point(offset)) - self.optimum.value

    def _gradient(self, offset: Floats) -> Floats:
        return self.problem.unchecked_gradient(self._point(offset)) @ self._basis

    def _hessian(self, offset: Floats) -> Floats:
        hessian = moments.hessian(self.problem, self._point(offset))
        return np.asarray(self._basis.T @ hessian @ self._basis)
