"""Proximal Newton steps through a written-out Hessian, for tall data wherever they are held.

The Hessian is kept from one penalty to the next, and each step corrects it by the BFGS formula.
Under least squares it gives every sum, so the rows are not read again.
"""

import math

import numpy as np
from scipy.linalg import blas

from reshuffle._types import Floats
from reshuffle.penalties import Regulariser
from reshuffle.problems.linear import hessian
from reshuffle.problems.linear.objective import Objective
from reshuffle.problems.moments import Moments
from reshuffle.solver.newton import active_set
from reshuffle.solver.newton.passes import ByPasses, SummedIterate
from reshuffle.solver.newton.proximal import Gradient
from reshuffle.solver.newton.ridge import MOST_CANCELLATION

#: A step is slow unless the next one, at the same penalty, gains this many times less.
_GOOD_GAIN = 300
#: The Hessian is renewed once slow steps have cost this share of what that does.
_PATIENCE = 0.3
#: Whatever `tol` allows, the model is solved to this share of the L1 term. That is cheap.
_LARGEST_VIOLATION = 1e-3
#: A Hessian that only guides steps is formed in float32 if it costs this many passes, until one
#: penalty has taken so many steps.
_WORTH_SINGLE = 3
_STEPS_IN_SINGLE = 8


class ByHessian(ByPasses):
    """Its model is in the coordinates of centred columns, where coordinate descent is quick."""

    hessian: Floats

    def __init__(
        self,
        objective: Objective,
        moments: Moments,
        start: Floats,
        cost: float,
        gram: Floats | None,
    ) -> None:
        """The Hessian costs `cost` passes. Under least squares, `gram` may give it."""
        super().__init__(objective, moments, start)
        rows = np.repeat(np.arange(len(start)), objective.outputs)
        #: The factors and bounds of each entry of the flat `theta`.
        self.entries = objective.penalty.on_entries(rows, objective.features)
        self.hessian_cost = cost
        #: Under least squares, the last point at which the rows were read.
        self.anchor = self.current
        self.last_gain = math.inf
        self.must_read = False
        self.slow_steps = self.retries = 0
        near_zero = (moments.mean**2 <= 100 * moments.variance).all()
        suits = objective.blocks.dense and near_zero and not moments.is_beyond_float32
        guides = not objective.loss.is_quadratic and cost >= _WORTH_SINGLE
        self.precision = np.float32 if guides and suits else np.float64
        self._renew(gram)

    def evaluate(self, theta: Floats) -> SummedIterate:
        if not self.objective.loss.is_quadratic:
            return self.read(theta)
        anchor = self.anchor
        step = self._centred(theta - anchor.theta)
        gradient = anchor.gradient + self.hessian @ step
        loss = max(anchor.loss + float(step @ (anchor.gradient + gradient)) / 2, 0.0)
        sizes, features = np.abs(step), self.objective.features
        terms = anchor.loss + float(sizes[:features] ** 2 @ self.rms**2)
        if self.must_read or terms > MOST_CANCELLATION * loss:
            self.anchor = self.read(theta)
            return self.anchor
        magnitude = float(sizes[:features] @ self.rms + sizes[features:].sum())
        magnitude += math.sqrt(anchor.squared_slope)
        coefficients = self.coefficients(theta[:features].ravel(), self.factors)
        return SummedIterate(theta, coefficients, loss, 0, 0, 0, gradient, magnitude=magnitude)

    def propose(
        self, penalty: Regulariser, extrapolation: float | None, tolerance: float
    ) -> Floats:
        is_retry = extrapolation is None
        # If two steps have not met the gap, the rounding in the Hessian's sums is to blame.
        self.must_read = is_retry and self.retries > 0
        self.retries = self.retries + 1 if is_retry else 0
        if self.retries > _STEPS_IN_SINGLE:
            self.precision = np.float64
        if self.slow_steps > _PATIENCE * self.hessian_cost:
            self._renew()
        theta = self.current.theta
        x = self._centred(theta)
        matrix = self.hessian
        gradient = self.current.gradient
        if penalty.l2:
            ridge = penalty.l2 * self.entries.factors
            matrix = matrix + np.diag(ridge)
            gradient = gradient + ridge * x
        flat = Regulariser(0.0, penalty.term, self.entries.factors, self.entries.bounds)
        if penalty.is_smooth:
            step = -hessian.solver(matrix)(gradient[:, None]).ravel()
        else:
            start = self._centred(self.ahead(extrapolation, penalty)) if extrapolation else None
            tolerance = min(tolerance, _LARGEST_VIOLATION * penalty.grip)
            step = active_set.minimise(matrix, gradient, flat, x, start, tolerance)[0]
        gain = float(step @ matrix @ step)
        if is_retry and not self.objective.loss.is_quadratic:
            self.slow_steps += gain * _GOOD_GAIN > self.last_gain
        self.last_gain = gain
        return flat.moved(theta.ravel(), self._uncentred(step).ravel()).reshape(theta.shape)

    def accept(self, iterate: SummedIterate, penalty: Regulariser) -> None:
        if not self.objective.loss.is_quadratic:
            self._update_by_bfgs(iterate)
        self.current = iterate

    def gradient(self) -> Gradient:
        found = super().gradient()
        if self.current.margins is not None:
            return found
        return found._replace(errors=self.objective.resolution * self.current.magnitude * self.rms)

    def slack(self, scale: float) -> float:
        if self.current.margins is None:
            return (1 - scale) ** 2 * self.current.loss
        return super().slack(scale)

    def extra_gap(self) -> float:
        """Without the rows, the slopes are balanced by a shift, and F is known but for rounding."""
        current = self.current
        if current.margins is not None:
            return 0.0
        shift = float(current.gradient[-1]) * self.objective.intercept
        return shift**2 / 2 + self.objective.resolution * current.magnitude**2

    def _update_by_bfgs(self, iterate: SummedIterate) -> None:
        step = self._centred(iterate.theta - self.current.theta)
        change = iterate.gradient - self.current.gradient
        predicted = self.hessian @ step
        curvature = float(step @ change)
        predicted_curvature = float(step @ predicted)
        if min(curvature, predicted_curvature) > 1e-20 * iterate.loss:
            pair = np.array([change, predicted])
            left = pair.T / [curvature, -predicted_curvature]
            self.hessian = blas.dgemm(1.0, left, pair, 1.0, self.hessian.T, overwrite_c=True).T

    def _renew(self, known: Floats | None = None) -> None:
        objective = self.objective
        if known is None:
            curvatures = objective.curvatures(self.margins())
            of_loss = objective.altered(penalty=objective.penalty.at(1, 0))
            matrix = hessian.hessian(of_loss, curvatures, precision=self.precision).astype(float)
        else:
            matrix = known.copy()
        if objective.intercept:
            for _ in range(2):  # centre its rows, then its columns
                parts = matrix.reshape(*objective.shape, -1)
                parts[:-1] -= self.means[:, None, None] * parts[-1]
                matrix = matrix.T.copy()
        self.hessian = matrix
        self.slow_steps = 0

    def _centred(self, theta: Floats) -> Floats:
        """Return the flat point whose intercepts are those of centred columns."""
        x = theta.flatten()
        if self.objective.intercept:
            x[len(self.factors) :] += self.means @ theta[:-1]
        return x

    def _uncentred(self, x: Floats) -> Floats:
        theta = x.reshape(-1, self.objective.outputs)
        if self.objective.intercept:
            theta[-1] -= self.means @ theta[:-1]
        return theta
