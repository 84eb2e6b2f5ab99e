"""Proximal Newton steps on a copy of X's columns, for one output and wide data in memory."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np

from reshuffle._engine import lasso
from reshuffle._engine.rows import Dense, Rows
from reshuffle._types import Floats, Indices
from reshuffle.methods.base import Finding
from reshuffle.penalties import Regulariser
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.linear.objective import Objective
from reshuffle.problems.moments import Moments
from reshuffle.solver.newton import descent
from reshuffle.solver.newton.proximal import Gradient, Iterate, ProximalNewton, extrapolated

#: The working set has the columns whose gradient reaches this share of the L1 term's strength.
_NEAR = 0.9
#: Whatever `tol` allows, violations are at most this share of the L1 term, times the working set's
#: share of X. Sweeps of a small set are cheap, and their gain carries over to the next start.
_LARGEST_VIOLATION = 0.03
#: The most by which the L1 term weakens at once.
_LONGEST_JUMP = 3.0


@dataclass
class _RowIterate(Iterate):
    margins: Floats
    slopes: Floats
    #: The slopes, times each row's share of the weight.
    residual: Floats
    #: The columns in use.
    support: Indices


class ByColumns(ProximalNewton[_RowIterate]):
    """`lasso.Screening` proves that the other columns add nothing to the gap."""

    def __init__(self, objective: Objective, moments: Moments, start: Floats, stored: Rows) -> None:
        super().__init__(objective, moments)
        features = objective.features
        self.columns = stored
        self.rows = cast(RowBlock, objective.blocks.whole)
        self.divisors = np.where(self.factors, self.factors, np.inf)
        rates = self.deviations / self.divisors
        self.screening = lasso.Screening(np.full(features, np.inf), rates, self.means, self.factors)
        #: The bounds are on the gradient over `scale`, which follows the size of the slopes.
        self.scale = 1.0
        #: How far the slopes over `scale` have travelled.
        self.distance = 0.0
        lengths = np.ones(features) if isinstance(stored, Dense) else np.diff(stored.starts) + 1.0
        self.shares_of_x = lengths / lengths.sum()
        self.column_sums = self.means.copy()
        #: Scratch space, in which `lasso.screen` lists the working set and its gradient.
        self.listed = np.empty(features + 1, np.int64)
        self.listed_gradient = np.empty(features)
        self.working_set = np.flatnonzero(start[:features])
        #: An L1 strength that the gradient is proven not to exceed outside the working set.
        self.screened_at = math.inf
        self.current = self.previous = self.evaluate(start)

    def minimise(
        self, penalty: Regulariser, extrapolation: float, allowed_gap: Callable[[float], float]
    ) -> Finding:
        """A far weaker penalty is reached by way of others, which keeps the working set small."""
        grip = penalty.grip
        if self.screened_at == math.inf:
            self._screen(grip)
            w, gradient, _, _ = self.gradient()
            if penalty.bounds:  # a pull into a bound moves nothing
                gradient = gradient * (
                    self._on(self.working_set, penalty).violation(w, gradient) > 0
                )
            strengths = np.abs(gradient) / self.divisors[self.working_set]
            self.screened_at = float(strengths.max(initial=grip))
        jump = self.screened_at / grip if grip else 1.0
        stages = math.ceil(math.log(jump, _LONGEST_JUMP))
        if stages > 1:
            extrapolation = 0.0
            for ratio in np.geomspace(jump, 1, stages + 1)[1:-1]:
                stronger = penalty.at(ratio, penalty.l2 * ratio)
                super().minimise(stronger, extrapolation, allowed_gap=lambda value: value)
        return super().minimise(penalty, extrapolation, allowed_gap)

    def evaluate(self, theta: Floats) -> _RowIterate:
        loss, y = self.objective.loss, self.rows.targets
        features = self.objective.features
        support = np.flatnonzero(theta[:features, 0] != 0)
        w = theta[support, 0]
        margins = np.full((len(y), 1), theta[features:].sum())
        lasso.combine(self.columns, support, w, margins[:, 0])
        margins = self.rows.with_offsets(margins)
        slopes = loss.slope(margins, y)
        residual = self._weighted(slopes)
        squared_slope = float(residual @ slopes[:, 0])
        if not math.isfinite(squared_slope):
            slopes = np.nan_to_num(slopes, posinf=0, neginf=0)  # on rows that weigh nothing
            squared_slope = float(residual @ slopes[:, 0])
        return _RowIterate(
            theta,
            self.coefficients(w, self.factors[support]),
            loss=self.rows.total(loss.value(margins, y)) / len(y),
            net_slope=abs(float(residual.sum())) * self.objective.intercept,
            absolute_slope=float(np.abs(residual).sum()),
            squared_slope=squared_slope,
            margins=margins,
            slopes=slopes,
            residual=residual,
            support=support,
        )

    def propose(
        self, penalty: Regulariser, extrapolation: float | None, tolerance: float
    ) -> Floats:
        loss = self.objective.loss
        if _NEAR * self.screened_at > penalty.grip:
            self._screen(penalty.grip)
        theta = self.current.theta.copy()
        if extrapolation:
            margins = self._extrapolate(theta, extrapolation, penalty)
            residual = self._model(margins, self._weighted(loss.slope(margins, self.rows.targets)))
        else:
            residual = self._model(self.current.margins, self.current.residual)
        chosen = self.working_set
        w = theta[chosen, 0]
        factors = self.factors[chosen]
        ridge = penalty.l2 * factors
        if loss.is_quadratic:
            diagonal = self.deviations[chosen] ** 2 + ridge + 1e-300
        else:
            diagonal = descent.diagonal_of(self.columns, residual, chosen, ridge)
        if penalty.grip:
            share_of_x = max(self.shares_of_x[chosen].sum(), 0.01)
            tolerance = min(tolerance, penalty.grip * _LARGEST_VIOLATION * share_of_x)
        entries = lasso.Movable(chosen, w, np.zeros(len(w)), ridge, factors, diagonal)
        descent.minimise(
            self.columns, residual, entries, self._on(chosen, penalty), float(tolerance)
        )
        theta[chosen, 0] = w
        theta[-1] -= residual.inverse_curvature * residual.values[-1]
        return theta

    def accept(self, iterate: _RowIterate, penalty: Regulariser) -> None:
        """The new slopes are a multiple of the old ones, and a rest that adds to the distance."""
        old_square = self.current.squared_slope
        new_square = iterate.squared_slope
        product = float(iterate.residual @ self.current.slopes[:, 0])
        multiple = min(max(product / old_square, 0.5), 2.0) if old_square else 1.0
        rest = new_square - 2 * multiple * product + multiple**2 * old_square
        self.scale *= multiple
        self.distance += math.sqrt(abs(rest) + self.objective.resolution * new_square) / self.scale
        self.screening.bases[iterate.support] = np.inf
        self.current = iterate
        self._screen(penalty.grip)

    def gradient(self) -> Gradient:
        chosen = self.working_set
        values = self.listed_gradient[: len(chosen)]
        errors = self.current.dual_shift * self.deviations[chosen]
        return Gradient(self.current.theta[chosen, 0], values, errors, self.factors[chosen])

    def slack(self, scale: float) -> float:
        current, y = self.current, self.rows.targets
        slacks = self.objective.loss.slack(current.margins, y, scale * current.slopes)
        return self.rows.total(slacks) / len(y)

    def _on(self, chosen: Indices, penalty: Regulariser) -> Regulariser:
        """Return the penalty for these columns. An elastic net needs no narrowing here."""
        return penalty.on_entries(chosen, len(self.factors)) if penalty.l1 is None else penalty

    def _model(self, margins: Floats, slopes: Floats) -> lasso.Residual:
        """Return the loss's quadratic model at margins where it has these weighted slopes."""
        loss = self.objective.loss
        if loss.is_quadratic and not len(self.rows.weights):
            curvatures = np.array([1 / len(margins)])
            total = 1.0
        else:
            curvatures = self._weighted(loss.curvature(margins, self.rows.targets))
            total = float(curvatures.sum())
        inverse = 1 / total if total and self.objective.intercept else 0.0
        values = np.append(slopes, slopes.sum())
        return lasso.Residual(values, curvatures, self.column_sums, inverse)

    def _screen(self, l1: float) -> None:
        """Find the working set at this strength."""
        current, scale = self.current, self.scale
        count = lasso.screen(
            self.columns,
            self.screening,
            current.residual / scale,
            current.theta[: len(self.factors), 0],
            self.distance,
            current.dual_shift / scale,
            (_NEAR * l1 / scale, l1 / scale),
            self.listed,
            self.listed_gradient,
        )
        self.listed_gradient[:count] *= scale
        self.working_set = self.listed[:count]
        self.screened_at = l1

    def _extrapolate(self, theta: Floats, multiple: float, penalty: Regulariser) -> Floats:
        """Move `theta` on along the last move, and return its margins."""
        current, previous = self.current, self.previous
        features = self.objective.features
        dropped = previous.support[theta[previous.support, 0] == 0]
        moved = np.concatenate([current.support, dropped])
        w = theta[moved, 0]
        earlier = previous.theta[moved, 0]
        line = w + multiple * (w - earlier)
        theta[moved, 0] = stopped = extrapolated(w, earlier, multiple, self._on(moved, penalty))
        theta[features:] += multiple * (theta[features:] - previous.theta[features:])
        margins = (1 + multiple) * current.margins - multiple * previous.margins
        lasso.combine(self.columns, moved, stopped - line, margins[:, 0])
        return margins

    def _weighted(self, values: Floats) -> Floats:
        """Multiply by each row's share of the weight."""
        return self.rows.weighted(values)[:, 0] * (1 / len(self.rows))
