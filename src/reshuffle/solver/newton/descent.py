"""A quadratic model with a kinked penalty, solved by coordinate descent through its columns."""

import numpy as np
from scipy import sparse

from reshuffle._engine import lasso
from reshuffle._engine.lasso import AnyResidual, Inertia, Movable
from reshuffle._engine.rows import Rows
from reshuffle._types import Floats, Indices, MatrixLike
from reshuffle.penalties import Regulariser
from reshuffle.problems.blocks import rows_of

#: A model gets up to so many rounds of so many sweeps. Each round looks at all entries.
_MOST_ROUNDS = 200
_ROUND_SWEEPS = 8
#: With no tolerance to meet, they end when a sweep gains this share of what the first did.
_TIGHT = 1e-6


def columns_of(X: MatrixLike) -> Rows:
    """Return a copy of a matrix, stored column by column."""
    return rows_of(X.tocsc().T if sparse.issparse(X) else np.ascontiguousarray(X.T))


def diagonal_of(columns: Rows, residual: AnyResidual, numbers: Indices, ridge: Floats) -> Floats:
    """Return the model's second derivative in each of these entries, kept above zero."""
    diagonal = np.empty(len(numbers))
    lasso.find_diagonal(columns, residual, numbers, diagonal)
    diagonal += ridge
    if not diagonal.all():
        diagonal[diagonal == 0] = 1e-12 * (diagonal.max() or 1.0)
    return diagonal


def box_of(penalty: Regulariser) -> Floats | None:
    """Return the bounds of a flat penalty as the kernels take them."""
    return None if penalty.bounds is None else np.array(penalty.bounds)


def minimise(
    columns: Rows,
    residual: AnyResidual,
    entries: Movable,
    penalty: Regulariser,
    tolerance: float,
) -> bool:
    """Move `entries.x`, and with it the residual, down the model. Say whether the goal is met."""
    order = np.arange(len(entries.x))
    momentum = Inertia(entries.x.copy(), residual.values.copy(), order, np.zeros(2, np.int64))
    parts = columns, residual, entries, penalty.term, box_of(penalty), momentum
    negligible = 0.0 if tolerance else _TIGHT * lasso.descend(*parts, 1, 0.0)[1]
    for _ in range(_MOST_ROUNDS):
        worst, gain = lasso.descend(*parts, _ROUND_SWEEPS, tolerance)
        if worst < tolerance or gain <= negligible:
            return True
    return False
