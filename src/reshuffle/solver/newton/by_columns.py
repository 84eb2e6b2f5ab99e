"""This form of the solver works on a copy of X's columns, where a Hessian would be too dear."""

import math
from functools import partial
from typing import cast

import numpy as np

from reshuffle._engine import lasso
from reshuffle._engine.rows import Dense, Rows
from reshuffle._types import Floats, Indices
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.linear.objective import Objective, PerRow
from reshuffle.solver.newton import descent
from reshuffle.solver.newton.proximal import Iterate, ProximalNewton, damping, extrapolated

#: An entry is listed if its gradient reaches this share of the L1 term's strength.
_NEAR = 0.9
#: Whatever `tol` allows, a path's violations are at most this share of the L1 term, times the
#: working set's share of X. Sweeps of a small set are cheap, and their gain carries over.
_LARGEST_VIOLATION = 0.03


class ByColumns(ProximalNewton):
    """It lists the entries that are in use or near it. `lasso.Screening` vouches for the rest."""

    def __init__(self, objective: Objective, start: Floats, stored: Rows) -> None:
        """`stored` is the copy by `descent.columns_of`."""
        features, outputs = objective.features, objective.outputs
        self.stored = stored
        self.rows = rows = cast(RowBlock, objective.blocks.whole)
        self.shares = rows.weighted(rows.ones())[:, 0] / len(rows)
        #: The curvatures of least squares, for which one number may stand.
        self._even = self.shares if len(rows.weights) else self.shares[:1]
        means, squares = np.empty((2, features))
        lasso.measure(stored, self._even, means, squares)
        super().__init__(objective, means * objective.intercept, squares)
        size = features * outputs
        self.screening = lasso.Screening(
            bases=np.empty((outputs, features)),
            rates=self.deviations / np.where(self.factors, self.factors, np.inf),
            means=self.means,
            factors=self.factors,
            outputs=np.empty(size, np.int64),
            columns=np.empty(size + 1, np.int64),
            gradient=np.empty(size),
        )
        n = len(rows)
        lengths = (
            np.full(features, n) if isinstance(stored, Dense) else np.diff(stored.starts) + 1.0
        )
        self.shares_of_x = lengths / lengths.sum()
        self.entry_sizes = self.deviations * np.sqrt(n / lengths)
        self.restart(start)
        self.previous = self.current

    def restart(self, theta: Floats) -> None:
        self.screening.bases[:] = np.inf
        #: The bounds are on the gradient over `scale`, which follows the size of the slopes.
        self.scale = 1.0
        #: How far the slopes over `scale` have travelled.
        self.distance = 0.0
        #: The gradient of an entry that is not listed is proved to be under this L1 strength.
        self.limit = math.inf
        self.outputs, self.columns = np.array(np.nonzero(theta[: len(self.factors)].T))
        self.current = self.evaluate(theta)
        self.residual = self._weighted(self._whole(self.current.slopes))

    def evaluate(self, theta: Floats) -> Iterate:
        rows = self.rows
        w = theta[self.columns, self.outputs]
        margins = self._margins(theta, w)
        values, slopes = self.objective.loss.value_and_slope(margins, rows.targets)
        residual = self._weighted(slopes)
        if not math.isfinite(squared_slope := float(np.vdot(residual, slopes.T))):
            slopes = np.nan_to_num(slopes, posinf=0, neginf=0)  # on rows that weigh nothing
            squared_slope = float(np.vdot(residual, slopes.T))
        in_use = np.flatnonzero(w)
        return Iterate(
            theta,
            w[in_use],
            self.factors[self.columns[in_use]],
            loss=rows.total(values) / len(rows),
            squared_slope=squared_slope,
            imbalance=self.imbalance(residual.sum(axis=1), float(np.abs(residual).sum())),
            margins=partial(RowBlock.own_part, values=margins),
            slopes=partial(RowBlock.own_part, values=slopes),
        )

    def propose(self, extrapolation: float, needed: float, loose: float) -> tuple[Floats, bool]:
        loss, features = self.objective.loss, self.objective.features
        if self.limit > self.penalty.grip:
            self._screen()
        theta = self.current.theta.copy()
        chosen = self._working_set()
        columns, outputs = self.columns[chosen], self.outputs[chosen]
        penalty = self.penalty.on_entries(columns, features)
        w = theta[columns, outputs]
        margins, slopes = self._whole(self.current.margins), self.residual
        if extrapolation:
            earlier = self.previous.theta
            w = extrapolated(w, earlier[columns, outputs], extrapolation, penalty)
            theta[columns, outputs] = w
            theta[features:] += extrapolation * (theta[features:] - earlier[features:])
            margins = self._margins(theta, theta[self.columns, self.outputs])
            slopes = self._weighted(loss.slope(margins, self.rows.targets))

        entries = descent.movable(outputs, len(slopes), columns, w, penalty)
        if loss.is_quadratic:
            entries.sums[:] = self.means[columns]
            entries.diagonal[:] = self.deviations[columns] ** 2 + entries.ridge
        elif self.is_damped and not extrapolation:
            gradient = self.listed_gradient[chosen] + entries.ridge * w
            added = damping(penalty, w, gradient, self.entry_sizes[columns])
            entries.ridge[:] += added
            entries.linear[:] = -added * w

        share_of_x = max(self.shares_of_x[columns].sum() / len(slopes), 0.01)
        largest = self.penalty.grip * _LARGEST_VIOLATION * share_of_x or math.inf
        tolerance = max(min(needed, largest), loose)
        if extrapolation:  # which leaves little to do, so that one step may well be enough
            tolerance = min(needed if loss.is_quadratic else tolerance, largest)
        is_far = self.violation > 1
        model = self._model(margins, slopes)
        move, solved = descent.minimise(self.stored, model, entries, penalty, tolerance, is_far)
        theta[columns, outputs] = entries.x
        theta[features:] += move
        return theta, solved or is_far

    def accept(self, iterate: Iterate) -> None:
        """The new slopes are a multiple of the old ones, and a rest that adds to the distance."""
        old_square, new_square = self.current.squared_slope, iterate.squared_slope
        slopes = self._whole(iterate.slopes)
        product = float(np.vdot(self.residual, slopes.T))
        multiple = min(max(product / old_square, 0.5), 2.0) if old_square else 1.0
        rest = new_square - 2 * multiple * product + multiple**2 * old_square
        self.scale *= multiple
        self.distance += math.sqrt(abs(rest) + self.objective.resolution * new_square) / self.scale
        self.current, self.residual = iterate, self._weighted(slopes)
        self._screen()

    def gradient(self) -> tuple[Floats, Floats, Floats, Floats]:
        current, columns = self.current, self.columns
        errors = current.dual_shift * self.deviations[columns]
        return (
            current.theta[columns, self.outputs],
            self.listed_gradient,
            errors,
            self.factors[columns],
        )

    def _model(self, margins: Floats, slopes: Floats) -> descent.RowModel:
        loss = self.objective.loss
        linear = np.zeros(len(slopes) * self.objective.intercept)
        if loss.is_quadratic:
            return descent.RowModel(slopes, self._even[None], self.shares, linear)
        c = loss.curvature(margins, self.rows.targets)
        curvatures = self._weighted(c) if len(slopes) == 1 else np.ascontiguousarray(c.T)
        return descent.RowModel(slopes, curvatures, self.shares, linear)

    def _screen(self) -> None:
        """List the entries at the current penalty."""
        current, scale, screening = self.current, self.scale, self.screening
        self.limit = _NEAR * self.penalty.grip
        reach = scale, self.distance, current.dual_shift / scale, self.limit / scale
        count = lasso.screen(self.stored, screening, self.residual.ravel(), current.theta, *reach)
        self.columns, self.outputs = screening.columns[:count], screening.outputs[:count]
        self.listed_gradient = screening.gradient[:count]

    def _working_set(self) -> Indices | slice:
        """Return which of the listed entries the next step may move."""
        if len(self.columns) <= 2 * len(self.current.w):
            return slice(None)
        w = self.current.theta[self.columns, self.outputs]
        penalty = self.penalty.on_entries(self.columns, len(self.factors))
        return descent.working_set(
            penalty, w, self.listed_gradient + penalty.ridge * w, len(self.residual)
        )

    def _margins(self, theta: Floats, w: Floats) -> Floats:
        """Return the margins at `theta`, whose listed entries are `w` and whose others are zero."""
        n = len(self.rows)
        margins = np.repeat(theta[len(self.factors) :].sum(axis=0), n)
        lasso.combine(self.stored, self.columns, self.outputs * n, w, margins)
        return self.rows.with_offsets(margins.reshape(-1, n).T)

    def _whole(self, values: PerRow | None) -> Floats:
        return cast(PerRow, values)(self.rows)

    def _weighted(self, values: Floats) -> Floats:
        """Multiply by each row's share of the weight, and give each output a row."""
        return np.multiply(self.rows.weighted(values).T, 1 / len(self.rows), order="C")
