"""This module minimises a penalised quadratic model by coordinate descent through X's columns."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from reshuffle._engine import lasso
from reshuffle._engine.rows import Rows
from reshuffle._types import Floats, Indices, MatrixLike
from reshuffle.penalties import Regulariser
from reshuffle.problems.blocks import rows_of

#: A model gets up to so many rounds of so many sweeps. Each round looks at all entries.
_MOST_ROUNDS = 200
_ROUND_SWEEPS = 8
#: One that is about to change, being far from the optimum or short of entries, gets only so many.
_PASSING_ROUNDS = 2
#: With no tolerance to meet, they end when a sweep gains this share of what the first did.
_TIGHT = 1e-6
#: A working set has twice as many entries as are in use, and so many more for each output.
_NEWCOMERS = 200
#: Dense rows are turned into columns this many at a time, which stay in the cache.
_TILE = 400


def columns_of(X: MatrixLike) -> Rows:
    """Return a copy of a matrix, stored column by column."""
    if sparse.issparse(X):
        return rows_of(X.tocsc().T)
    columns = np.empty(X.shape[::-1], X.dtype)
    for start in range(0, len(X), _TILE):
        columns[:, start : start + _TILE] = X[start : start + _TILE].T
    return rows_of(columns)


def box_of(penalty: Regulariser) -> Floats | None:
    """Return the bounds of a flat penalty as the kernels take them."""
    return None if penalty.bounds is None else np.array(penalty.bounds)


class RowModel(NamedTuple):
    """This models the loss in the margins. Its matrices have a row for each output."""

    #: These are multiplied by each row's share of the weight.
    slopes: Floats
    #: So are these, for one output, where one number may stand for all. Otherwise they are the
    #: probabilities of the classes.
    curvatures: Floats
    shares: Floats
    #: Each intercept's slope apart from the rows'. It is empty if there are no intercepts.
    linear: Floats


def minimise(
    columns: Rows,
    model: RowModel,
    entries: lasso.Movable,
    penalty: Regulariser,
    tolerance: float,
    is_passing: bool,
) -> tuple[Floats, bool]:
    """Move `entries.x` down the model. Return the intercepts' move, and whether the goal is met."""
    outputs, n = model.slopes.shape
    softmax = None
    if outputs == 1:
        state = np.append(model.slopes, model.slopes.sum() + model.linear.sum())
        total = float(model.curvatures.sum()) * n / model.curvatures.size
        inverse = len(model.linear) / total if total else 0.0
        residual = lasso.Residual(state, model.curvatures[0], inverse)
    else:
        state = np.zeros((outputs + 1, n + 1))
        state[:-1, :-1] = model.slopes
        softmax = lasso.Softmax(state, model.curvatures, model.shares, model.linear)
        residual = lasso.Residual(np.zeros(n + 1), np.zeros(n), 0.0)
    orders = np.arange(outputs), np.arange(len(entries.x)), np.zeros(outputs, np.int64)
    counts, queue = np.zeros((2, 2), np.int64)
    inertia = lasso.Inertia(
        entries.x.copy(), state.ravel(), state.flatten(), *orders, counts, queue
    )
    parts = columns, residual, softmax, entries, penalty.term, box_of(penalty), inertia
    negligible = 0.0 if tolerance else _TIGHT * lasso.descend(*parts, 1, 0.0)[1]
    for _ in range(_PASSING_ROUNDS if is_passing else _MOST_ROUNDS):
        worst, gain = lasso.descend(*parts, _ROUND_SWEEPS, float(tolerance))
        if solved := worst < tolerance or gain <= negligible:
            break
    if softmax is None:
        return -residual.inverse * state[-1:], solved
    return state[:-1, -1] - state[:-1, -1].mean(), solved  # a shift of all changes nothing


def movable(
    outputs: Indices, count: int, columns: Indices, x: Floats, penalty: Regulariser
) -> lasso.Movable:
    """Return entries in these `outputs`, of `count`, in ascending order, under a flat penalty."""
    starts = outputs.searchsorted(np.arange(count + 1))
    linear, sums, diagonal = np.zeros((3, len(x)))
    return lasso.Movable(starts, columns, x, linear, penalty.ridge, penalty.factors, sums, diagonal)


def working_set(penalty: Regulariser, w: Floats, gradient: Floats, outputs: int) -> Indices:
    """Return, in ascending order, the entries that are off a kink and those that most want to be.

    As in Celer (Massias, Gramfort and Salmon, 2018), the set grows geometrically.
    """
    left, right = penalty.slopes(w)
    urge = np.where(left < right, np.maximum(left + gradient, -gradient - right), np.inf).ravel()
    room = 2 * np.count_nonzero(left == right) + _NEWCOMERS * outputs
    if len(urge) <= room:
        return np.arange(len(urge))
    return np.sort(np.argpartition(-urge, room)[:room])
