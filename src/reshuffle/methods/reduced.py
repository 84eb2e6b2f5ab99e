"""These primal methods reduce variance, and so converge at a constant step."""

from dataclasses import dataclass
from functools import partial
from typing import TypeGuard

import numpy as np

from reshuffle._engine import loop, rules
from reshuffle._types import Floats, Indices
from reshuffle.methods.base import Method, Run
from reshuffle.methods.linear import check_rows_in_memory
from reshuffle.orders import Order
from reshuffle.problems import Linear, Problem

_LARGEST_TABLE = 2**29


def _has_lazy_steps(problem: Problem) -> TypeGuard[Linear]:
    return isinstance(problem, Linear) and problem.has_lazy_steps


@dataclass
class SVRGState:
    #: The epoch's start, and the gradient of F there.
    anchor: Floats | None = None
    full: Floats | None = None


@dataclass(frozen=True)
class SVRG(Method):
    """Reshuffled SVRG does `w -= step * (g_i(w) - g_i(y) + grad F(y))`; the epoch starts at y.

    An epoch costs three gradients for each component, and O(dim) memory.

    Examples
    --------
    >>> import reshuffle as rs
    >>> problem = rs.Quadratic([[[1.0]], [[3.0]]], [[1.0], [7.0]])
    >>> rs.solve(problem, method=SVRG(), schedule=0.2).w.round(12)
    array([2.])

    References
    ----------
    Malinovsky, Sailanbayev and Richtarik, "Random Reshuffling with Variance Reduction",
    arXiv:2104.09342.
    """

    proximal = True
    reduces_variance = True
    state_type = SVRGState
    gradients_per_sample = 3
    has_lanes = True

    def start(self, run: Run) -> None:
        run.state = SVRGState()

    def begin_epoch(self, run: Run) -> None:
        run.state = SVRGState(anchor=run.w.copy(), full=run.problem.unchecked_gradient(run.w))

    def advance(self, run: Run, indices: Indices, steps: Floats) -> None:
        problem = run.problem
        anchor = run.state.anchor
        full = run.state.full
        if _has_lazy_steps(problem) and run.observer is None:
            drift = full.copy()
            penalised = problem.features * problem.objective.outputs
            drift[:penalised] -= problem.l2 * anchor[:penalised]
            problem.descend(run.w, indices[None], steps[None], run.batch_size, drift, anchor)
        else:
            run.sweep(loop.Descent(), indices, steps, partial(self.corrected, run))

    def corrected(self, run: Run, terms: loop.Terms) -> loop.Terms:
        return rules.Anchored(terms, run.state.anchor, run.state.full, np.empty_like(run.w))


@dataclass
class SAGAState:
    table: Floats
    mean: Floats


@dataclass(frozen=True)
class SAGA(Method):
    """Reshuffled SAGA does `w -= step * (g_i(w) - t_i + mean t)`, and then `t_i = g_i(w)`.

    The table starts at zero. For a linear model it holds one slope for each row, and the L2 term
    stays out of it; otherwise it takes n x dim numbers. In an order that repeats, it needs a much
    smaller step than under reshuffling.

    Examples
    --------
    >>> import reshuffle as rs
    >>> problem = rs.Quadratic([[[1.0]], [[3.0]]], [[1.0], [7.0]])
    >>> rs.solve(problem, method=SAGA(), schedule=0.1).w.round(12)
    array([2.])

    References
    ----------
    Ying, Yuan and Sayed, "Variance-Reduced Stochastic Learning Under Random Reshuffling", 2020.
    """

    proximal = True
    reduces_variance = True
    state_type = SAGAState

    def check(self, problem: Problem, order: Order, batch_size: int) -> None:
        check_rows_in_memory(self, problem)
        if order.needs_gradients:
            raise ValueError(f"saga's table leaves {order.name} no gradients to balance: use svrg")
        if not _has_lazy_steps(problem) and problem.n * problem.dim > _LARGEST_TABLE:
            raise ValueError(
                f"saga's table would hold {problem.n} x {problem.dim} numbers, over the limit of "
                f"{_LARGEST_TABLE}: use svrg"
            )

    def start(self, run: Run) -> None:
        problem = run.problem
        width = problem.objective.outputs if _has_lazy_steps(problem) else problem.dim
        run.state = SAGAState(np.zeros((problem.n, width), run.w.dtype), np.zeros_like(run.w))

    carry_over = start  # the table belongs to the rows

    def advance(self, run: Run, indices: Indices, steps: Floats) -> None:
        state: SAGAState = run.state
        problem = run.problem
        table = state.table
        mean = state.mean
        if _has_lazy_steps(problem):
            problem.descend(run.w, indices[None], steps[None], run.batch_size, mean, table=table)
        else:
            run.sweep(loop.Descent(), indices, steps, partial(self.corrected, run))

    def corrected(self, run: Run, terms: loop.Terms) -> loop.Terms:
        return rules.Tabled(terms, run.state.table, run.state.mean, np.empty_like(run.w))
