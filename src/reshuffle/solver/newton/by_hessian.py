"""This form of the solver writes out the Hessian. It suits tall data, wherever they are held.

The Hessian is kept from one penalty to the next, and each step corrects it by the BFGS formula.
Under least squares it gives every sum, so the rows are not read again.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import blas

from reshuffle._types import Floats
from reshuffle.penalties import Regulariser
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.linear import hessian
from reshuffle.problems.linear.objective import Objective, PerRow
from reshuffle.solver.newton import active_set
from reshuffle.solver.newton.proximal import (
    Iterate,
    ProximalNewton,
    damping,
    extrapolated,
    moments_of,
)
from reshuffle.solver.newton.ridge import MOST_CANCELLATION

#: A step is slow unless the next one, at the same penalty, gains this many times less.
_GOOD_GAIN = 300
#: The Hessian is renewed once slow steps have cost as much, or so many were spent on one penalty.
_PATIENCE = 10
#: Whatever `tol` allows, the model is solved to this share of the L1 term. That is cheap.
_LARGEST_VIOLATION = 1e-3


@dataclass
class _Summed(Iterate):
    #: The flat gradient of the loss, as if the columns were centred, and how far off it may be.
    gradient: Floats = field(kw_only=True)
    errors: Floats = field(kw_only=True)


class ByHessian(ProximalNewton):
    """Its model is in the coordinates of centred columns, where coordinate descent is quick."""

    current: _Summed
    hessian: Floats
    carried = (*ProximalNewton.carried, "hessian", "slow_steps", "last_gain")

    def __init__(
        self, objective: Objective, start: Floats, cost: float, gram: Floats | None = None
    ) -> None:
        """The Hessian costs `cost` passes. Under least squares, `gram` may give it."""
        features, rows = objective.features, np.arange(len(start)).repeat(objective.outputs)
        if objective.loss.is_quadratic:
            gram = _of_loss(objective, RowBlock.ones) if gram is None else gram.copy()
            means, squares = gram[-1, :features] * objective.intercept, gram.diagonal()[:features]
        else:
            moments = moments_of(objective)
            means, squares = moments.mean, moments.mean_square
            sizes = np.append(np.where(moments.constant, 0.0, moments.spread), 0.0)
            self.entry_sizes = sizes[rows]
        super().__init__(objective, means, squares)
        self.rms = np.sqrt(squares)
        #: The factors and bounds of each entry of the flat `theta`.
        self.entries = objective.penalty.on_entries(rows, features)
        self.count = features * objective.outputs
        self.hessian_cost = cost
        self.last_gain = math.inf
        #: Under least squares, the anchor is the last point at which the rows were read.
        self.current = self.previous = self.anchor = self._read(start)
        self._renew(gram)

    def evaluate(self, theta: Floats) -> _Summed:
        if not self.objective.loss.is_quadratic:
            return self._read(theta)
        anchor, features = self.anchor, self.count
        step = self._centred(theta - anchor.theta)
        gradient = anchor.gradient + self.hessian @ step
        loss = max(anchor.loss + float(step @ (anchor.gradient + gradient)) / 2, 0.0)
        sizes = np.abs(step[:features]) * self.rms
        # If two steps have not met the gap, the rounding in the Hessian's sums is to blame.
        if self.steps > 2 or anchor.loss + float(sizes @ sizes) > MOST_CANCELLATION * loss:
            self.anchor = self._read(theta)
            return self.anchor
        # Without the rows, the slopes are balanced by a shift, and F is known but for rounding.
        shift, move = (gradient[-1], abs(step[-1])) if self.objective.intercept else (0.0, 0.0)
        magnitude = float(sizes.sum() + move) + math.sqrt(anchor.squared_slope)
        rounding = self.objective.resolution * magnitude
        return _Summed(
            theta,
            theta[:features, 0],
            self.factors,
            loss,
            squared_slope=2 * loss,
            allowance=float(shift) ** 2 / 2 + rounding * magnitude,
            gradient=gradient,
            errors=rounding * self.rms,
        )

    def propose(self, extrapolation: float, needed: float, loose: float) -> tuple[Floats, bool]:
        penalty, theta = self.penalty, self.current.theta
        if self.slow_steps > self.hessian_cost or min(self.slow_steps, self.steps) >= _PATIENCE:
            self._renew()
        x = self._centred(theta)
        matrix, gradient = self.hessian, self.current.gradient
        flat = Regulariser(0.0, penalty.term, self.entries.factors, self.entries.bounds)
        if penalty.l2:
            ridge = penalty.l2 * flat.factors
            matrix = matrix + np.diag(ridge)
            gradient = gradient + ridge * x
        # Only the rare columns of sparse rows make steps overshoot enough to be worth damping.
        if self.is_damped and not (extrapolation or self.objective.blocks.dense):
            matrix = matrix + np.diag(damping(flat, x, gradient, self.entry_sizes))
        if penalty.is_smooth:
            step, solved = -hessian.solver(matrix)(gradient[:, None]).ravel(), True
        else:
            start = self._ahead(x, extrapolation, flat) if extrapolation else None
            tolerance = max(needed, 0 if self.objective.loss.is_quadratic else loose)
            tolerance = min(tolerance, _LARGEST_VIOLATION * penalty.grip)
            step, solved = active_set.minimise(matrix, gradient, flat, x, start, tolerance)
        if not self.objective.loss.is_quadratic:
            gain = float(step @ matrix @ step)
            self.slow_steps += self.steps > 0 and gain * _GOOD_GAIN > self.last_gain
            self.last_gain = gain
        step[self.count :] -= self._shift(step)
        return flat.moved(theta.ravel(), step).reshape(theta.shape), solved

    def accept(self, iterate: _Summed) -> None:  # type: ignore[override]
        if not self.objective.loss.is_quadratic:
            self._update_by_bfgs(iterate)
        self.current = iterate

    def gradient(self) -> tuple[Floats, Floats, Floats, Floats]:
        current = self.current
        return current.w, current.gradient[: self.count], current.errors, current.factors

    def _read(self, theta: Floats) -> _Summed:
        objective, loss = self.objective, self.objective.loss
        margins = objective.margins(theta)
        slopes = objective.blocks.remember(objective.slopes(margins))

        def task(block: RowBlock) -> tuple[Floats, Floats]:
            if loss.is_compiled_quickly and block.suits_dense_pass:
                z, total, gathered = block.dense_pass(loss.original, theta)
                margins.keep(block, z)
            else:
                values, u = loss.value_and_slope(margins(block), block.targets)
                total, gathered = block.total(values), block.gather(slopes.keep(block, u))
            u = slopes(block)
            return np.array([total, block.total(np.abs(u)), block.total(u * u)]), gathered

        means, gradient = (total / objective.blocks.n for total in objective.reduce(task))
        mean_loss, absolute, squared = means.tolist()
        imbalance = self.imbalance(gradient[-1], absolute)
        gradient[:-1] -= self.means[:, None] * gradient[-1]
        return _Summed(
            theta,
            theta.ravel()[: self.count],
            self.entries.factors[: self.count],
            mean_loss,
            squared,
            imbalance,
            margins,
            slopes,
            gradient=gradient[: len(theta)].ravel(),
            errors=imbalance * math.sqrt(squared) * self.deviations.repeat(objective.outputs),
        )

    def _ahead(self, x: Floats, multiple: float, flat: Regulariser) -> Floats:
        """Return the centred point that lies `multiple` times the last move beyond `x`."""
        earlier = self._centred(self.previous.theta)
        ahead = extrapolated(x, earlier, multiple, flat)
        ahead[self.count :] = (x + multiple * (x - earlier))[self.count :]
        return ahead

    def _update_by_bfgs(self, iterate: _Summed) -> None:
        step = self._centred(iterate.theta - self.current.theta)
        change = iterate.gradient - self.current.gradient
        predicted = self.hessian @ step
        curvature = float(step @ change)
        predicted_curvature = float(step @ predicted)
        if min(curvature, predicted_curvature) > 1e-20 * iterate.loss:
            pair = np.array([change, predicted])
            left = pair.T / [curvature, -predicted_curvature]
            self.hessian = blas.dgemm(1.0, left, pair, 1.0, self.hessian.T, overwrite_c=True).T

    def _renew(self, matrix: Floats | None = None) -> None:
        """Take the Hessian of the loss, or find it at the current point, and centre its columns."""
        objective = self.objective
        if matrix is None:
            curvatures = objective.curvatures(self.current.margins)  # type: ignore[arg-type]
            matrix = _of_loss(objective, curvatures)
        self.hessian = np.ascontiguousarray(matrix)
        if objective.intercept:
            parts = self.hessian.reshape(objective.shape * 2)
            parts[:-1] -= self.means[:, None, None, None] * parts[-1]
            parts[:, :, :-1] -= self.means[:, None] * parts[:, :, -1:]
        self.slow_steps = 0

    def _centred(self, theta: Floats) -> Floats:
        """Return the flat point whose intercepts are those of centred columns."""
        x = theta.flatten()
        x[self.count :] += self._shift(x)
        return x

    def _shift(self, x: Floats) -> Floats:
        """Return what centring adds to the intercepts of a flat point, if it has any."""
        shift: Floats = self.means @ x[: self.count].reshape(len(self.means), -1)
        return shift[: len(x) - self.count]


def _of_loss(objective: Objective, curvatures: PerRow) -> Floats:
    """Return the Hessian without any L2 term."""
    if objective.penalty.l2:
        objective = objective.altered(penalty=objective.penalty.at(1, 0))
    return hessian.hessian(objective, curvatures)
