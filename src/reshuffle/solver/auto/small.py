"""This module runs Newton's method on problems so small that NumPy's calls set the pace.

Every step forms the whole Hessian, with no samples, prices or damping. What this cannot prove is
left to the careful Newton stage.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
from scipy.linalg import lapack

from reshuffle._types import EPSILON, Floats
from reshuffle.methods.base import Finding, Run
from reshuffle.methods.linear import objective_of
from reshuffle.methods.state import Saved
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.linear import certificate
from reshuffle.problems.linear.objective import Objective, Point
from reshuffle.solver.auto.newton import evidence
from reshuffle.solver.auto.route import PassStage

#: The most multiplications in a Hessian, and the most numbers that it is made from.
_MOST_WORK = 6 * 10**6
_MOST_NUMBERS = 2**18
#: Above this relative decrement the curvature is still falling, so a longer step may do better.
_FAR = 0.02
#: It is tried if the slope at the end of the step is still this many decrements.
_STILL_FALLING = 0.15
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


class _SmallFit:
    """It holds an iterate and the Newton step from there, which follow from `theta` alone."""

    def __init__(self, objective: Objective, theta: Floats) -> None:
        self.objective = objective
        self.rows = cast(RowBlock, objective.blocks.whole)
        self.ridge = np.zeros(objective.shape)
        self.ridge[: objective.features] = objective.penalty.ridge
        self.is_stuck = False
        self._accept(objective.evaluate(theta))

    def step(self) -> None:
        base, direction = self.point, self.direction
        evaluate = self.objective.evaluate
        trial = evaluate(base.theta + direction)
        size = 1.0
        is_far = self.decrement > _FAR * abs(base.value)
        while is_far and np.vdot(trial.gradient, direction) < -_STILL_FALLING * self.decrement:
            longer = evaluate(base.theta + 2 * size * direction)
            if not longer.value < trial.value:
                break
            trial = longer
            size *= 2
        ceiling = base.value + 64 * EPSILON * abs(base.value)
        for _ in range(_MOST_HALVINGS):
            if trial.value <= ceiling - size * self.decrement / 5:
                return self._accept(trial)
            size /= 2
            trial = evaluate(base.theta + size * direction)
        self.is_stuck = True

    def proof(self) -> Finding:
        """Return F, and the gap at the slopes that the next step predicts."""
        objective = self.objective
        point = self.point
        change = objective.changes(self.direction)
        duals = evidence.predicted_duals(objective, point, lambda _: self.curvatures, change)
        gap = certificate.duality_gap(objective, point.theta, point.margins, duals)
        return Finding(point.value, certificate.bounded(objective, gap, point.value))

    def _accept(self, point: Point) -> None:
        rows = self.rows
        self.point = point
        gradient = point.gradient
        self.curvatures = self.objective.loss.curvature(point.margins(rows), rows.targets)
        *_, solution, failed = lapack.dposv(self._hessian().T, -gradient.ravel(), overwrite_a=True)
        self.direction: Floats = solution.reshape(gradient.shape)
        self.decrement = -float(np.vdot(self.direction, gradient)) / 2
        self.is_stuck = bool(failed) or not self.decrement >= 0

    @cached_property
    def _design(self) -> Floats:
        """These are the columns, and the intercept's. NumPy would be slow along short rows."""
        design = np.ones((self.objective.shape[0], len(self.rows)))
        design[: self.objective.features] = self.rows.array().T
        return design

    def _hessian(self) -> Floats:
        c = self.curvatures
        size, outputs = self.objective.shape
        if outputs == 1 and self.rows.suits_dense_pass:
            matrix = self.rows.gram(c)[:size, :size] / len(c)
        elif outputs == 1:
            scaled = self._design * np.sqrt(self.rows.weighted(c).T / len(c))
            matrix = scaled @ scaled.T
        else:  # a row's Hessian of the loss is diag(p) - p p'
            design = self._design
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
    """This stage of `auto` takes one such step in each epoch."""

    name = "newton"

    def start(self, run: Run) -> None:
        objective = objective_of(run)
        run.state = _SmallFit(objective, objective.arrange(run.w))

    def end_epoch(self, run: Run) -> None:
        fit: _SmallFit = run.state
        if not fit.is_stuck:
            fit.step()
        run.w[:] = fit.objective.flatten(fit.point.theta)
        value = fit.point.value
        is_near = not fit.is_stuck and fit.decrement <= run.allowed_gap(value)
        run.finding = fit.proof() if is_near else Finding(value)
        fit.is_stuck |= is_near and fit.decrement <= EPSILON**2 * abs(value)

    def is_spent(self, run: Run) -> bool:
        return bool(run.state.is_stuck) or run.epoch >= _MOST_STEPS

    def save_state(self, run: Run) -> Saved:
        return {}

    def load_state(self, run: Run, saved: Saved) -> None:
        self.start(run)
