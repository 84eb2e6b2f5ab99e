"""A path through the columns of X, for wide data in memory under an L1 term."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np

from reshuffle._engine import lasso
from reshuffle._engine.rows import Dense, Rows
from reshuffle._types import Floats, Indices
from reshuffle.methods.base import Finding
from reshuffle.penalties import L1
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.linear.objective import Objective
from reshuffle.solver.auto import constants
from reshuffle.solver.auto.newton import columns
from reshuffle.solver.path.follower import Follower, Net, Trial, norms_of
from reshuffle.solver.path.spreads import Spreads

#: The working set has the columns that pull with this share of the L1 term's strength.
_NEAR = 0.9
#: Sweeps are cheap while the working set has a small share of X, and their gain carries over to the
#: next start. So whatever `tol` allows, violations are at most this share of L1, times that.
_THRIFT = 0.03
#: The most by which the L1 term weakens at once.
_LONGEST_JUMP = 2.0


@dataclass
class _RowTrial(Trial):
    margins: Floats
    slopes: Floats
    #: The slopes, times each row's share of the weight.
    residual: Floats
    #: The columns in use.
    support: Indices


class ByColumns(Follower[_RowTrial]):
    """Each step is coordinate descent on the columns that are in use, or nearly."""

    def __init__(self, objective: Objective, spreads: Spreads, stored: Rows, start: Floats):
        super().__init__(objective, spreads)
        self.columns, self.rows = stored, cast(RowBlock, objective.blocks.whole)
        features, factors = objective.features, self.factors
        self.divisors = np.where(factors, factors, np.inf)
        rates = spreads.deviations / self.divisors
        self.bounds = lasso.Bounds(np.full(features, np.inf), rates, spreads.means, factors)
        #: The bounds are on the pulls over `scale`, which follows the size of the slopes.
        self.scale, self.distance = 1.0, 0.0
        lengths = np.ones(features) if isinstance(stored, Dense) else np.diff(stored.starts) + 1.0
        self.shares_of_x = lengths / lengths.sum()
        self.sums = spreads.means.copy()
        self.found, self.found_pulls = np.empty(features + 1, np.int64), np.empty(features)
        #: The working set, and the limit that is proven for the pulls of all other columns.
        self.near, self.proven = np.flatnonzero(start[:features]), math.inf
        self.at = self.before = self.measure(start)

    def follow(self, net: Net, onward: float, allowed_gap: Callable[[float], float]) -> Finding:
        """A far weaker penalty is reached by way of others, which keeps the working set small."""
        if self.proven == math.inf:
            self._screen(net.l1)
            pulls = np.abs(self.found_pulls[: len(self.near)]) / self.divisors[self.near]
            self.proven = float(pulls.max(initial=net.l1))
        stops = math.ceil(math.log(self.proven / net.l1, _LONGEST_JUMP))
        for ratio in np.geomspace(self.proven / net.l1, 1, stops + 1)[1:-1] if stops > 1 else ():
            onward = 0.0
            super().follow(Net(net.l1 * ratio, net.l2 * ratio), onward, lambda value: value)
        return super().follow(net, onward, allowed_gap)

    def measure(self, theta: Floats) -> _RowTrial:
        loss, y, features = self.objective.loss, self.rows.targets, self.objective.features
        support = np.flatnonzero(theta[:features, 0] != 0)
        w, z = theta[support, 0], np.full((len(y), 1), theta[features:].sum())
        lasso.combine(self.columns, support, w, z[:, 0])
        z = self.rows.with_offsets(z)
        u = loss.slope(z, y)
        residual = self._shared(u)
        excess = abs(float(residual.sum())) * self.objective.intercept
        means = self.rows.total(loss.value(z, y)) / len(y), excess, float(np.abs(residual).sum())
        if not math.isfinite(square := float(residual @ u[:, 0])):
            u = np.nan_to_num(u, posinf=0, neginf=0)  # on rows that weigh nothing
            square = float(residual @ u[:, 0])
        norms = norms_of(w, self.factors[support])
        return _RowTrial(theta, norms, *means, square, z, u, residual, support)

    def propose(self, net: Net, onward: float | None, enough: float) -> Floats:
        loss, y, at = self.objective.loss, self.rows.targets, self.at
        if _NEAR * self.proven > net.l1:
            self._screen(net.l1)
        theta, z, slopes = at.theta.copy(), at.margins, at.residual
        if onward:
            z = self._go_on(theta, onward)
            slopes = self._shared(loss.slope(z, y))
        even = loss.is_quadratic and not len(self.rows.weights)
        bends = np.array([1 / len(y)]) if even else self._shared(loss.curvature(z, y))
        stiffness = self.objective.intercept * (1.0 if even else float(bends.sum()))
        values = np.append(slopes, slopes.sum())
        residual = lasso.Residual(values, bends, self.sums, 1 / stiffness if stiffness else 0.0)
        near, factors = self.near, self.factors[self.near]
        w, ridge = theta[near, 0], net.l2 * factors
        if loss.is_quadratic:
            heights = self.spreads.deviations[near] ** 2 + ridge + 1e-300
        else:
            heights = columns.heights_of(self.columns, residual, near, ridge)
        enough = min(enough, net.l1 * _THRIFT * max(self.shares_of_x[near].sum(), 0.01))
        entries = lasso.Entries(near, w, np.zeros(len(w)), ridge, factors, heights)
        goal = columns.Goal(constants.MODEL_ROUNDS, float(enough))
        columns.minimise(self.columns, residual, entries, L1(net.l1), goal)
        theta[near, 0] = w
        theta[-1] -= residual.softness * values[-1]
        return theta

    def move(self, trial: _RowTrial, net: Net) -> None:
        """The new slopes are a multiple of the old ones, and a rest that adds to the distance."""
        at = self.at
        shared = float(trial.residual @ at.slopes[:, 0])
        multiple = min(max(shared / at.square, 0.5), 2.0) if at.square else 1.0
        rest = trial.square - 2 * multiple * shared + multiple**2 * at.square
        self.scale *= multiple
        self.distance += (
            math.sqrt(abs(rest) + self.objective.resolution * trial.square) / self.scale
        )
        self.bounds.bases[trial.support] = np.inf
        self.at = trial
        self._screen(net.l1)

    def pulls(self, net: Net) -> tuple[Floats, Floats, Floats, Floats]:
        near = self.near
        doubt = self._doubt() * self.spreads.deviations[near]
        return self.at.theta[near, 0], self.found_pulls[: len(near)], doubt, self.factors[near]

    def slack(self, scale: float) -> float:
        at, y = self.at, self.rows.targets
        return self.rows.total(self.objective.loss.slack(at.margins, y, scale * at.slopes)) / len(y)

    def _doubt(self) -> float:
        return self.at.imbalance * math.sqrt(self.at.square)

    def _screen(self, l1: float) -> None:
        """Find the working set. The other columns add nothing to the gap at this strength."""
        scale = self.scale
        point = self.at.residual / scale, self.at.theta[: len(self.factors), 0]
        reach = self.distance, self._doubt() / scale
        limits, found = (_NEAR * l1 / scale, l1 / scale), (self.found, self.found_pulls)
        count = lasso.screen(self.columns, self.bounds, *point, *reach, limits, *found)
        self.found_pulls[:count] *= self.scale
        self.near, self.proven = self.found[:count], l1

    def _go_on(self, theta: Floats, onward: float) -> Floats:
        """Move `theta` on along the last move, stopping entries at zero; return its margins."""
        at, before, features = self.at, self.before, self.objective.features
        dropped = before.support[theta[before.support, 0] == 0]
        moved = np.concatenate([at.support, dropped])
        w = theta[moved, 0]
        line = w + onward * (w - before.theta[moved, 0])
        theta[moved, 0] = stopped = line * (line * w > 0)
        theta[features:] += onward * (theta[features:] - before.theta[features:])
        z = (1 + onward) * at.margins - onward * before.margins
        lasso.combine(self.columns, moved, stopped - line, z[:, 0])
        return z

    def _shared(self, values: Floats) -> Floats:
        """Times each row's share of the weight."""
        return self.rows.weighted(values)[:, 0] * (1 / len(self.rows))
