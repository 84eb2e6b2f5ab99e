"""A quadratic model with a kinked penalty, too large to write out, solved through its columns."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from reshuffle._engine import lasso
from reshuffle._engine.lasso import AnyResidual, Entries, Momentum
from reshuffle._engine.rows import Rows
from reshuffle._types import Floats, Indices, MatrixLike
from reshuffle.penalties import Penalty
from reshuffle.problems.blocks import rows_of
from reshuffle.solver.auto import constants


class Goal(NamedTuple):
    rounds: int
    #: It is met once violations are under this,
    enough: float
    #: or a sweep gains this share of what the first did.
    reduction: float = 0.0


def columns_of(X: MatrixLike) -> Rows:
    """A copy of a matrix, stored column by column."""
    return rows_of(X.tocsc().T if sparse.issparse(X) else np.ascontiguousarray(X.T))


def diagonal_of(columns: Rows, residual: AnyResidual, numbers: Indices, ridge: Floats) -> Floats:
    """The model's second derivative in each of these entries, kept above zero."""
    diagonal = np.empty(len(numbers))
    lasso.find_diagonal(columns, residual, numbers, diagonal)
    diagonal += ridge
    if not diagonal.all():
        diagonal[diagonal == 0] = 1e-12 * (diagonal.max() or 1.0)
    return diagonal


def minimise(
    columns: Rows, residual: AnyResidual, entries: Entries, penalty: Penalty, goal: Goal
) -> bool:
    """Move `entries.x`, and with it the residual, down Newton's model. True if the goal is met."""
    order = np.arange(len(entries.x))
    counts = np.zeros(2, np.int64)
    momentum = Momentum(entries.x.copy(), residual.values.copy(), order, counts)
    descend = partial(lasso.descend, columns, residual, entries, penalty, momentum)
    negligible = 0.0
    if goal.reduction:
        _, first_gain = descend(1, goal.enough)
        negligible = goal.reduction * first_gain
    for _ in range(goal.rounds):
        worst, gain = descend(constants.ROUND_SWEEPS, goal.enough)
        if worst < goal.enough or gain <= negligible:
            return True
    return False
