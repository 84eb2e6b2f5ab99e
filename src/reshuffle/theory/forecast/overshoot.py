"""The step at which updates leave the region where a loss is like its quadratic model.

Near the optimum most rows of a well-fitted model are flat, so far longer steps seem stable than
are. One update on a row that is not flat then throws the other rows' margins, and those throw more.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from reshuffle._types import Floats
from reshuffle.problems import Linear, Quadratic
from reshuffle.problems.blocks import Block
from reshuffle.theory.forecast import moments

#: The most that a step times a row's curvature may be. Above 2 an update overshoots that row's own
#: minimum; on nearly separable data, runs kept to the forecast up to about 3, and left it by 5.
_MOST_OVERSHOOT = 3.0


class Curvatures(NamedTuple):
    """What an update may meet away from the optimum: on one row, and on all of them together."""

    row: float = 0.0
    whole: float = 0.0

    def largest_step(self, share: float) -> float:
        """`share` is the variance of a batch's mean, over that of a single row."""
        inverse = share * self.row / _MOST_OVERSHOOT + (1 - share) * self.whole / 2
        return 1 / inverse if inverse else math.inf


def curvatures(problem: Linear | Quadratic, start: Floats, optimum: Floats) -> Curvatures:
    if isinstance(problem, Quadratic) or problem.objective.loss.is_quadratic:
        return Curvatures()
    whole = moments.largest_eigenvalue(moments.hessian(problem, start))
    smoothness = problem.objective.loss.smoothness
    if smoothness is None:
        return Curvatures(max(_steepest_row(problem, w) for w in (start, optimum)), whole)
    typical = problem.objective.mean(lambda block: _squared_norms(problem, block))
    return Curvatures(smoothness * typical, whole)


def _steepest_row(problem: Linear, w: Floats) -> float:
    """Where curvature has no bound, one overshoot can end a run, so the worst row decides.

    Under a log link the curvature changes e-fold when a margin moves by 1, which a slope can do.
    """
    objective = problem.objective
    margins = objective.margins(objective.to_theta(w))
    slopes = objective.slopes(margins)
    second = objective.curvatures(margins)

    def steepest(block: Block) -> float:
        sizes = np.maximum(np.abs(slopes(block)), second(block))
        return float(block.weighted(sizes * _squared_norms(problem, block)).max())

    return objective.reduce(steepest, max)


def _squared_norms(problem: Linear, block: Block) -> Floats:
    """Of the rows as SGD sees them: not centred, and with a 1 for any intercept."""
    return replace(block, centres=None).squared_norms() + problem.intercept
