"""Newton's method on a small problem, where each call of NumPy costs more than its arithmetic.

The rows are written out once, with their column of ones, and every step forms the whole Hessian.
There are no blocks, samples or prices. What this cannot prove is left to the careful Newton stage.
"""

from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
from scipy.linalg import lapack

from reshuffle._types import EPSILON, Floats
from reshuffle.methods.base import Finding, Run
from reshuffle.methods.linear import objective_of
from reshuffle.methods.state import Saved
from reshuffle.problems.blocks import RowBlock, bend
from reshuffle.problems.linear import certificate
from reshuffle.problems.linear.objective import Objective
from reshuffle.solver.auto.route import PassStage

#: The most multiplications in a Hessian, and the most numbers that it is made from.
_MOST_WORK = 6 * 10**6
_MOST_NUMBERS = 2**18
#: Above this relative decrement the curvature is still falling, so a longer step may do better.
_FAR = 0.02
#: The careful stage takes over after so many steps, or so many halvings of one.
_MOST_STEPS = 40
_MOST_HALVINGS = 8


def applies(objective: Objective, value: float) -> bool:
    """Say whether a smooth objective of about this value is small, and has a gap to prove."""
    blocks = objective.blocks
    size = objective.shape[0] * objective.outputs
    work = (blocks.n + size / 3) * size**2
    if blocks.whole is None or work > _MOST_WORK or blocks.n * size > _MOST_NUMBERS:
        return False
    is_plain = objective.centres is None and not objective.loss.is_kinked(value)
    return is_plain and objective.is_strongly_convex and certificate.has_dual(objective)


class _Trial(NamedTuple):
    theta: Floats
    margins: Floats
    value: float
    slopes: Floats


class _SmallFit:
    """An iterate, with the Newton step from there. It follows from `theta` alone."""

    def __init__(self, objective: Objective, theta: Floats) -> None:
        self.objective = objective
        self.rows = rows = cast(RowBlock, objective.blocks.whole)
        #: Its columns are contiguous, since NumPy is slow along short rows.
        self.design = np.ones((objective.shape[0], len(rows)))
        self.design[: objective.features] = rows.array().T
        self.ridge = np.zeros(objective.shape)
        self.ridge[: objective.features] = objective.penalty.ridge
        self.is_stuck = False
        self._accept(self._try(theta))

    def step(self) -> None:
        base, direction = self.current, self.direction
        trial = self._try(base.theta + direction)
        size = 1.0
        while self.decrement > _FAR * abs(base.value) and trial.value < base.value:
            longer = self._try(base.theta + 2 * size * direction)
            if not longer.value < trial.value:
                break
            trial = longer
            size *= 2
        ceiling = base.value + 64 * EPSILON * abs(base.value)
        for _ in range(_MOST_HALVINGS):
            if trial.value <= ceiling - size * self.decrement / 5:
                return self._accept(trial)
            size /= 2
            trial = self._try(base.theta + size * direction)
        self.is_stuck = True

    def proof(self) -> Finding:
        """Return F with all its digits, and the gap at the slopes that the next step predicts."""
        objective = self.objective
        theta, z, _, slopes = self.current
        duals = slopes + bend(self.curvatures, (self.direction.T @ self.design).T)

        def margins(block: RowBlock) -> Floats:
            return block.own_part(z)

        gap = certificate.duality_gap(objective, theta, margins, lambda rows: rows.own_part(duals))
        value = objective.value(theta, margins)
        return Finding(value, certificate.bounded(objective, gap, value))

    def _try(self, theta: Floats) -> _Trial:
        rows = self.rows
        margins = rows.with_offsets((theta.T @ self.design).T)
        values, slopes = self.objective.loss.value_and_slope(margins, rows.targets)
        penalty = float(np.vdot(self.ridge * theta, theta)) / 2
        return _Trial(theta, margins, rows.total(values) / len(rows) + penalty, slopes)

    def _accept(self, trial: _Trial) -> None:
        rows = self.rows
        self.current = trial
        self.curvatures = self.objective.loss.curvature(trial.margins, rows.targets)
        gradient = self.design @ rows.weighted(trial.slopes) / len(rows) + self.ridge * trial.theta
        *_, solution, failed = lapack.dposv(self._hessian().T, -gradient.ravel(), overwrite_a=True)
        self.direction: Floats = solution.reshape(gradient.shape)
        self.decrement = -float(np.vdot(self.direction, gradient)) / 2
        self.is_stuck = bool(failed) or not self.decrement >= 0

    def _hessian(self) -> Floats:
        design, c = self.design, self.curvatures
        size, outputs = self.objective.shape
        if outputs == 1:
            matrix = self.rows.gram(c)[:size, :size] / len(c)
        else:  # a row's Hessian of the loss is diag(p) - p p'
            weighted = (design[:, None] * self.rows.weighted(c).T).reshape(size * outputs, -1)
            matrix = weighted @ (design[:, None] * -c.T).reshape(weighted.shape).T
            blocks = matrix.reshape(size, outputs, size, outputs)
            classes = np.arange(outputs)
            blocks[:, classes, :, classes] += (
                (weighted @ design.T).reshape(size, -1, size).swapaxes(0, 1)
            )
            matrix /= len(c)
            if self.objective.intercept:  # a shift of all intercepts changes nothing
                blocks[-1, :, -1] += 1 / outputs**2
        matrix.flat[:: len(matrix) + 1] += self.ridge.ravel()
        return matrix


@dataclass(frozen=True)
class SmallNewton(PassStage):
    """The stage of `auto` that runs it, one step to an epoch."""

    name = "newton"

    def start(self, run: Run) -> None:
        objective = objective_of(run)
        run.state = _SmallFit(objective, objective.arrange(run.w))

    def end_epoch(self, run: Run) -> None:
        fit: _SmallFit = run.state
        if not fit.is_stuck:
            fit.step()
        run.w[:] = fit.objective.flatten(fit.current.theta)
        value = fit.current.value
        is_near = not fit.is_stuck and fit.decrement <= run.allowed_gap(value)
        run.finding = fit.proof() if is_near else Finding(value)
        fit.is_stuck |= is_near and fit.decrement <= EPSILON**2 * abs(value)

    def is_spent(self, run: Run) -> bool:
        return bool(run.state.is_stuck) or run.epoch >= _MOST_STEPS

    def save_state(self, run: Run) -> Saved:
        return {}

    def load_state(self, run: Run, saved: Saved) -> None:
        self.start(run)
