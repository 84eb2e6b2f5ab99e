"""A path through a written-out Hessian, for tall data wherever they are held.

The Hessian is kept from one penalty to the next, and each step corrects it by the BFGS formula.
Under least squares it gives every sum, so the rows are not read again.
"""

import math
from dataclasses import dataclass

import numpy as np

from reshuffle._types import Floats
from reshuffle.penalties import L1, Regulariser
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.linear import hessian
from reshuffle.problems.linear.objective import Objective, PerRow
from reshuffle.solver.auto import costs
from reshuffle.solver.auto.newton import active_set
from reshuffle.solver.path.moments import ColumnMoments
from reshuffle.solver.path.newton import (
    ElasticNet,
    Gradient,
    Iterate,
    Norms,
    ProximalNewton,
    extrapolated,
)

#: A step is slow unless the next one, at the same penalty, gains this many times less.
_GOOD_GAIN = 300
#: The Hessian is renewed once slow steps have cost this share of what that does.
_PATIENCE = 0.3
#: Whatever `tol` allows, the model is solved to this share of the L1 term. That is cheap.
_LARGEST_VIOLATION = 1e-3


@dataclass
class _SummedIterate(Iterate):
    #: Of the loss, as if the columns were centred.
    gradient: Floats
    #: None if the sums were not read from the rows, but found from the Hessian.
    margins: PerRow | None = None
    slopes: PerRow | None = None
    #: The size of the numbers, in units of a margin, whose rounding is in such sums.
    magnitude: float = 0.0


class ByHessian(ProximalNewton[_SummedIterate]):
    """Its model is in the coordinates of centred columns, where coordinate descent is quick."""

    def __init__(
        self, objective: Objective, moments: ColumnMoments, start: Floats, gram: Floats | None
    ) -> None:
        """Under least squares, `gram` may give the Hessian."""
        super().__init__(objective, moments)
        intercepts = objective.outputs * objective.intercept
        self.all_factors = np.append(self.factors, np.zeros(intercepts))
        self.deviations = np.repeat(moments.deviations, objective.outputs)
        self.hessian_cost = costs.hessian(objective)
        #: Under least squares, the last point at which the rows were read.
        self.anchor = self._read(start)
        self.current = self.previous = self.anchor
        self.last_gain = math.inf
        self.must_read = False
        self.slow_steps = self.retries = 0
        self._renew(gram)

    def evaluate(self, theta: Floats) -> _SummedIterate:
        if not self.objective.loss.is_quadratic:
            return self._read(theta)
        if self.must_read:
            self.anchor = self._read(theta)
            return self.anchor
        anchor = self.anchor
        step = self._centred(theta - anchor.theta)
        gradient = anchor.gradient + self.hessian @ step
        loss = max(anchor.loss + float(step @ (anchor.gradient + gradient)) / 2, 0.0)
        sizes, features = np.abs(step), self.objective.features
        magnitude = float(sizes[:features] @ self.moments.rms + sizes[features:].sum())
        magnitude += math.sqrt(anchor.squared_slope)
        norms = Norms.of(theta.ravel(), self.all_factors)
        return _SummedIterate(theta, norms, loss, 0, 0, 0, gradient, magnitude=magnitude)

    def propose(self, penalty: ElasticNet, extrapolation: float | None, tolerance: float) -> Floats:
        is_retry = extrapolation is None
        # If two steps have not met the gap, the rounding in the Hessian's sums is to blame.
        self.must_read = is_retry and self.retries > 0
        self.retries = self.retries + 1 if is_retry else 0
        if self.slow_steps > _PATIENCE * self.hessian_cost:
            self._renew()
        theta = self.current.theta
        x = self._centred(theta)
        matrix = self.hessian
        gradient = self.current.gradient
        if penalty.l2:
            ridge = penalty.l2 * self.all_factors
            matrix = matrix + np.diag(ridge)
            gradient = gradient + ridge * x
        if penalty.l1:
            term = Regulariser(0.0, L1(penalty.l1), self.all_factors)
            start = None
            if extrapolation:
                kinked = self.objective.features
                start = extrapolated(theta, self.previous.theta, extrapolation, kinked)
                start = self._centred(start)
            tolerance = min(tolerance, _LARGEST_VIOLATION * penalty.l1)
            step = active_set.minimise(matrix, gradient, term, x, start, tolerance)[0]
        else:
            step = -hessian.solver(matrix)(gradient[:, None]).ravel()
        gain = float(step @ matrix @ step)
        if is_retry and not self.objective.loss.is_quadratic:
            self.slow_steps += gain * _GOOD_GAIN > self.last_gain
        self.last_gain = gain
        return theta + self._uncentred(step)

    def accept(self, iterate: _SummedIterate, penalty: ElasticNet) -> None:
        if not self.objective.loss.is_quadratic:
            self._update_by_bfgs(iterate)
        self.current = iterate

    def gradient(self) -> Gradient:
        current, count = self.current, len(self.factors)
        if current.margins is None:
            errors = self.objective.resolution * current.magnitude * self.moments.rms
        else:
            errors = current.dual_shift * self.deviations
        w = current.theta.ravel()[:count]
        return Gradient(w, current.gradient[:count], errors, self.factors)

    def slack(self, scale: float) -> float:
        loss = self.objective.loss
        margins, slopes = self.current.margins, self.current.slopes
        if margins is None or slopes is None:
            return (1 - scale) ** 2 * self.current.loss
        return self.objective.mean(
            lambda block: loss.slack(margins(block), block.targets, scale * slopes(block))
        )

    def extra_gap(self) -> float:
        """Without the rows, the slopes are balanced by a shift, and F is known but for rounding."""
        current = self.current
        if current.margins is not None:
            return 0.0
        shift = float(current.gradient[-1]) * self.objective.intercept
        return shift**2 / 2 + self.objective.resolution * current.magnitude**2

    def _read(self, theta: Floats) -> _SummedIterate:
        objective, loss = self.objective, self.objective.loss
        margins = objective.margins(theta)
        slopes = objective.blocks.remember(objective.slopes(margins))

        def task(block: RowBlock) -> tuple[Floats, Floats]:
            u = slopes(block)
            parts = loss.value(margins(block), block.targets), np.abs(u), u * u
            return np.array([block.total(part) for part in parts]), block.gather(u)

        means, gradient = (total / objective.blocks.n for total in objective.reduce(task))
        mean_loss, absolute, squared = means.tolist()
        net = float(np.abs(gradient[-1]).max()) * objective.intercept
        gradient[:-1] -= self.moments.means[:, None] * gradient[-1]
        gradient = gradient[: len(theta)].ravel()
        norms = Norms.of(theta.ravel(), self.all_factors)
        return _SummedIterate(
            theta, norms, mean_loss, net, absolute, squared, gradient, margins, slopes
        )

    def _update_by_bfgs(self, iterate: _SummedIterate) -> None:
        step = self._centred(iterate.theta - self.current.theta)
        change = iterate.gradient - self.current.gradient
        predicted = self.hessian @ step
        curvature = float(step @ change)
        predicted_curvature = float(step @ predicted)
        if min(curvature, predicted_curvature) > 1e-20 * iterate.loss:
            pair = np.array([change, predicted])
            self.hessian += (pair.T / [curvature, -predicted_curvature]) @ pair

    def _renew(self, known: Floats | None = None) -> None:
        objective, current = self.objective, self.current
        curvatures = objective.curvatures(current.margins or objective.margins(current.theta))
        matrix = hessian.hessian(objective, curvatures) if known is None else known.copy()
        if objective.intercept:
            for _ in range(2):  # centre its rows, then its columns
                parts = matrix.reshape(*objective.shape, -1)
                parts[:-1] -= self.moments.means[:, None, None] * parts[-1]
                matrix = matrix.T.copy()
        self.hessian = matrix
        self.slow_steps = self.retries = 0

    def _centred(self, theta: Floats) -> Floats:
        """The flat point whose intercepts are those of centred columns."""
        x = theta.flatten()
        if self.objective.intercept:
            x[len(self.factors) :] += self.moments.means @ theta[:-1]
        return x

    def _uncentred(self, x: Floats) -> Floats:
        theta = x.reshape(-1, self.objective.outputs)
        if self.objective.intercept:
            theta[-1] -= self.moments.means @ theta[:-1]
        return theta
