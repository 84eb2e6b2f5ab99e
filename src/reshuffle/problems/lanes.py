"""These problems take several points at once, as a (dim, lanes) array, for runs in lanes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from reshuffle import _checks
from reshuffle._engine import lanes, loop
from reshuffle._engine.lanes import as_vectors
from reshuffle._engine.linear import LinearTerms
from reshuffle._types import Floats, Indices
from reshuffle.penalties import L1
from reshuffle.problems.base import Problem
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.linear import Linear
from reshuffle.problems.quadratic import Quadratic


class QuadraticLanes:
    """It does for a sum of quadratics what `LinearLanes` does for a linear model."""

    has_plain_mover = has_users_code = False
    outputs = 0
    memory = np.inf

    def __init__(self, problem: Quadratic) -> None:
        self.n, self.dim = problem.n, problem.dim
        self._problem = problem

    def terms(self, indices: Indices, batch: int) -> tuple[loop.Terms, Indices]:
        return self._problem.terms(indices)

    def values(self, points: Floats) -> Floats:
        slopes = self._problem.mean_A @ points / 2 - self._problem.mean_b[:, None]
        values: Floats = np.einsum("kjl,kjl->kl", points, slopes)
        return values

    def unchecked_gradient(self, w: Floats) -> Floats:
        gradient: Floats = self._problem.mean_A @ w - self._problem.mean_b[:, None]
        return gradient


class LinearLanes:
    """It stands in for the problem in a `Run` whose `w` has a column for each lane."""

    def __init__(self, problem: Linear) -> None:
        self.n, self.dim = problem.n, problem.dim
        self._problem = problem
        self._blocks = problem.objective.blocks
        self.outputs = problem.objective.outputs
        #: Whether plain SGD can put off the penalty.
        self.has_plain_mover = problem.has_lazy_steps and not problem.composite
        self.has_users_code = not _checks.is_built_in(problem.objective.loss.original)
        self.memory = self._blocks.memory

    def terms(self, indices: Indices, batch: int) -> tuple[loop.Terms, Indices]:
        block, local = self._blocks.select(indices)
        return self._problem.penalised(lanes.LaneTerms(self._terms_of(block, batch))), local

    def values(self, points: Floats) -> Floats:
        """Return F in each lane, for an array of (points, dim, lanes)."""
        # Points that are joined in longer vectors share each read of a row, and wait less.
        group, width = lanes.side_by_side(), points.shape[-1]
        joinable = len(points) - len(points) % group if group > 1 else 0
        joined = lanes.zeros(joinable // group, self.dim, lanes=group * width)
        for member in range(group):
            joined[..., member * width : (member + 1) * width] = points[member:joinable:group]

        def total(block: RowBlock) -> Floats:
            parts = (part for part in (joined, points[joinable:]) if len(part))
            return np.concatenate([self._totals(block, part).reshape(-1, width) for part in parts])

        values = self._mean(total)
        if not self._problem.has_lazy_steps:  # so the terms have no penalties
            objective = self._problem.objective
            for k, run in np.ndindex(values.shape):
                theta = objective.arrange(points[k, :, run])
                values[k, run] += objective.penalty.value(theta[: objective.features])
        return values

    def unchecked_gradient(self, w: Floats) -> Floats:
        def total(block: RowBlock) -> Floats:
            scratch, out = lanes.zeros(self.dim), lanes.zeros(self.dim)
            terms = self._problem.penalised(lanes.LaneTerms(self._terms_of(block)))
            lanes.add_gradients(terms, np.arange(len(block)), *map(as_vectors, (w, scratch, out)))
            return out

        return self._mean(total)

    def _totals(self, block: RowBlock, points: Floats) -> Floats:
        out = lanes.zeros(len(points), lanes=points.shape[-1])
        terms = self._terms_of(block, width=points.shape[-1])
        lanes.add_values(terms, np.arange(len(block)), as_vectors(points), as_vectors(out))
        return out

    def _mean(self, total: Callable[[RowBlock], Floats]) -> Floats:
        """Rows in memory need no slabs here, since the loops make no temporaries."""
        whole = self._blocks.whole
        mean: Floats = (self._blocks.reduce(total) if whole is None else total(whole)) / self.n
        return mean

    def _terms_of(self, block: RowBlock, batch: int = 1, width: int | None = None) -> LinearTerms:
        terms = self._problem.block_terms(block)
        head: Any = lanes.LaneByLane(terms.head, terms.z) if self.has_users_code else terms.head
        margins = lanes.zeros(max(batch, lanes.SLAB) * self.outputs, lanes=width)
        return terms._replace(head=head, z=as_vectors(margins))


def in_lanes(problem: Problem) -> LinearLanes | QuadraticLanes | None:
    """Return None if this problem has no lanes, as a subclass has not, nor a user's penalty."""
    if type(problem) is Quadratic:
        return QuadraticLanes(problem)
    if type(problem) is Linear and type(problem.objective.penalty.term) is L1:
        return LinearLanes(problem)
    return None
