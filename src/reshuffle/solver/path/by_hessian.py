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
from reshuffle.solver.path.follower import Follower, Net, Trial, extrapolated, norms_of
from reshuffle.solver.path.spreads import Spreads

#: A step is slow unless the next one, at the same penalty, gains this many times less.
_GOOD_GAIN = 300
#: The Hessian is renewed once slow steps have cost this share of what that does.
_PATIENCE = 0.3
#: Whatever `tol` allows, the model is solved to this share of the L1 term. That is cheap.
_LARGEST_VIOLATION = 1e-3


@dataclass
class _SummedTrial(Trial):
    #: Of the loss, as if the columns were centred.
    gradient: Floats
    #: None if the sums were not read from the rows, but found from the Hessian.
    margins: PerRow | None
    slopes: PerRow | None
    #: The size of the numbers, in units of a margin, whose rounding is in such sums.
    reach: float = 0.0


class ByHessian(Follower[_SummedTrial]):
    """Its model is in the coordinates of centred columns, where coordinate descent is quick."""

    def __init__(
        self, objective: Objective, spreads: Spreads, start: Floats, gram: Floats | None
    ) -> None:
        """Under least squares, `gram` may give the Hessian."""
        super().__init__(objective, spreads)
        self.all_factors = np.append(
            self.factors, np.zeros(objective.outputs * objective.intercept)
        )
        self.deviations = np.repeat(spreads.deviations, objective.outputs)
        self.cost = costs.hessian(objective)
        self.at = self.before = self.anchor = self._read(start)
        self.gain, self.must_read = math.inf, False
        self.slow_steps = self.failures = 0
        self._renew(gram)

    def measure(self, theta: Floats) -> _SummedTrial:
        if not self.objective.loss.is_quadratic:
            return self._read(theta)
        if self.must_read:
            self.anchor = self._read(theta)
            return self.anchor
        anchor, step = self.anchor, self._centred(theta - self.anchor.theta)
        gradient = anchor.gradient + self.matrix @ step
        loss = anchor.loss + float(step @ (anchor.gradient + gradient)) / 2
        features = self.objective.features
        reach = float(np.abs(step[:features]) @ self.spreads.sizes + np.abs(step[features:]).sum())
        reach += math.sqrt(anchor.square)
        return _SummedTrial(
            theta, self._norms(theta), max(loss, 0.0), 0, 0, 0, gradient, None, None, reach
        )

    def propose(self, net: Net, onward: float | None, enough: float) -> Floats:
        at = self.at
        self.must_read = onward is None and self.failures > 0
        self.failures = self.failures + 1 if onward is None else 0
        if self.slow_steps > _PATIENCE * self.cost:
            self._renew()
        x, matrix, gradient = self._centred(at.theta), self.matrix, at.gradient
        if net.l2:
            ridge = net.l2 * self.all_factors
            matrix, gradient = matrix + np.diag(ridge), gradient + ridge * x
        if net.l1:
            penalty = Regulariser(0.0, L1(net.l1), self.all_factors)
            start = None
            if onward:
                features = self.objective.features
                start = self._centred(extrapolated(at.theta, self.before.theta, onward, features))
            enough = min(enough, _LARGEST_VIOLATION * net.l1)
            step = active_set.minimise(matrix, gradient, penalty, x, start, enough)[0]
        else:
            step = -hessian.solver(matrix)(gradient[:, None]).ravel()
        gain = float(step @ matrix @ step)
        if onward is None and not self.objective.loss.is_quadratic:
            self.slow_steps += gain * _GOOD_GAIN > self.gain
        self.gain = gain
        return at.theta + self._uncentred(step)

    def move(self, trial: _SummedTrial, net: Net) -> None:
        if not self.objective.loss.is_quadratic:
            step = self._centred(trial.theta - self.at.theta)
            change, predicted = trial.gradient - self.at.gradient, self.matrix @ step
            found, expected = float(step @ change), float(step @ predicted)
            if min(found, expected) > 1e-20 * trial.loss:
                pair = np.array([change, predicted])
                self.matrix += (pair.T / [found, -expected]) @ pair
        self.at = trial

    def pulls(self, net: Net) -> tuple[Floats, Floats, Floats, Floats]:
        at, count = self.at, len(self.factors)
        if at.margins is None:
            doubt = self.objective.resolution * at.reach * self.spreads.sizes
        else:
            doubt = at.imbalance * math.sqrt(at.square) * self.deviations
        return at.theta.ravel()[:count], at.gradient[:count], doubt, self.factors

    def slack(self, scale: float) -> float:
        loss, margins, slopes = self.objective.loss, self.at.margins, self.at.slopes
        if margins is None or slopes is None:
            return (1 - scale) ** 2 * self.at.loss
        return self.objective.mean(
            lambda block: loss.slack(margins(block), block.targets, scale * slopes(block))
        )

    def unexplained(self) -> float:
        """Without the rows, the slopes are balanced by a shift, and F is known but for rounding."""
        at = self.at
        if at.margins is not None:
            return 0.0
        excess = float(at.gradient[-1]) * self.objective.intercept
        return excess**2 / 2 + self.objective.resolution * at.reach**2

    def _read(self, theta: Floats) -> _SummedTrial:
        objective = self.objective
        loss, margins = objective.loss, objective.margins(theta)
        slopes = objective.blocks.remember(objective.slopes(margins))

        def task(block: RowBlock) -> tuple[Floats, Floats]:
            z, y, u = margins(block), block.targets, slopes(block)
            sums = [block.total(part) for part in (loss.value(z, y), np.abs(u), u * u)]
            return np.array(sums), block.gather(u)

        sums, gradient = (total / objective.blocks.n for total in objective.reduce(task))
        value, size, square = sums.tolist()
        excess = float(np.abs(gradient[-1]).max()) * objective.intercept
        gradient[:-1] -= self.spreads.means[:, None] * gradient[-1]
        gradient = gradient[: len(theta)].ravel()
        return _SummedTrial(
            theta, self._norms(theta), value, excess, size, square, gradient, margins, slopes
        )

    def _renew(self, known: Floats | None = None) -> None:
        objective = self.objective
        curvatures = objective.curvatures(self.at.margins or objective.margins(self.at.theta))
        matrix = hessian.hessian(objective, curvatures) if known is None else known.copy()
        if objective.intercept:
            rows, outputs = objective.shape
            for _ in range(2):
                parts = matrix.reshape(rows, outputs, -1)
                parts[:-1] -= self.spreads.means[:, None, None] * parts[-1]
                matrix = matrix.T.copy()
        self.matrix, self.slow_steps, self.failures = matrix, 0, 0

    def _norms(self, theta: Floats) -> tuple[float, float]:
        return norms_of(theta.ravel(), self.all_factors)

    def _centred(self, theta: Floats) -> Floats:
        """The flat point whose intercepts are those of centred columns."""
        x = theta.flatten()
        if self.objective.intercept:
            x[len(self.factors) :] += self.spreads.means @ theta[:-1]
        return x

    def _uncentred(self, x: Floats) -> Floats:
        theta = x.reshape(-1, self.objective.outputs)
        if self.objective.intercept:
            theta[-1] -= self.spreads.means @ theta[:-1]
        return theta
