"""This module finds the step at which updates leave the region where a loss is near quadratic.

Near the optimum most rows of a well-fitted model are flat, so far longer steps seem stable than
are. One update on a row that is not flat then throws the other rows' margins, and those throw more.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from reshuffle._types import Floats
from reshuffle.problems import Linear, Quadratic
from reshuffle.problems.blocks import RowBlock
from reshuffle.theory.forecast import moments
from reshuffle.theory.forecast.flow import Flow

#: The most that a step times a typical row's curvature may be. Above 2 an update overshoots that
#: row's minimum; on nearly separable data, runs kept to the forecast up to 3, and had left it by 5.
_MOST_OVERSHOOT = 3.0
#: The same for the steepest row under a log link. At 3, some runs on real counts diverged.
_MOST_STEEP_OVERSHOOT = 1.5
#: At so many points of the flow, curvatures are measured.
_POINTS = 12


class Overshoot:
    """This measures the curvatures that updates meet on the way to the optimum. Most fall."""

    def __init__(self, flow: Flow) -> None:
        self._problem = flow.problem
        chosen = np.unique(np.linspace(0, len(flow.path) - 1, _POINTS).round().astype(int))
        #: The sums of the steps at which the flow reaches the points.
        self.times = np.array([flow.path[k].time for k in chosen])
        self._points = [flow.path[k].w for k in chosen]

    def largest_steps(self, share: float) -> Floats:
        """Return them from each of the `times` on. `share` is a batch's variance over a row's."""
        problem = self._problem
        if isinstance(problem, Quadratic) or problem.objective.loss.is_quadratic:
            return np.full(len(self.times), np.inf)
        inverses = share * self._of_rows
        if share < 1:
            inverses = inverses + (1 - share) * self._of_all
        return np.asarray(1 / np.maximum.accumulate(inverses[::-1])[::-1])

    @cached_property
    def _of_rows(self) -> Floats:
        """This is the inverse of the largest step on one row."""
        problem = self._problem
        assert isinstance(problem, Linear)
        smoothness = problem.objective.loss.smoothness
        if smoothness is None:
            steepest = [_steepest_row(problem, w) for w in self._points]
            return np.array([row / _MOST_STEEP_OVERSHOOT for row in steepest])
        typical = problem.objective.mean(lambda block: _squared_norms(problem, block))
        return np.full(len(self.times), smoothness * typical / _MOST_OVERSHOOT)

    @cached_property
    def _of_all(self) -> Floats:
        """This is the inverse of the largest step on all rows at once."""
        hessians = (moments.hessian(self._problem, w) for w in self._points)
        return np.array([moments.largest_eigenvalue(hessian) / 2 for hessian in hessians])


def _steepest_row(problem: Linear, w: Floats) -> float:
    """Where curvature has no bound, one overshoot can end a run, so the worst row decides.

    Under a log link the curvature changes e-fold when a margin moves by 1, which a slope can do.
    """
    objective = problem.objective
    margins = objective.margins(objective.to_theta(w))
    slopes = objective.slopes(margins)
    second = objective.curvatures(margins)

    def steepest(block: RowBlock) -> float:
        sizes = np.maximum(np.abs(slopes(block)), second(block))
        return float(block.weighted(sizes * _squared_norms(problem, block)).max())

    return objective.reduce(steepest, max)


def _squared_norms(problem: Linear, block: RowBlock) -> Floats:
    """Return those of the rows as SGD sees them: not centred, and with a 1 for any intercept."""
    return replace(block, centres=None).squared_norms() + problem.intercept
