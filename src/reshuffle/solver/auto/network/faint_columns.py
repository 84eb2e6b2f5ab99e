"""Columns that barely vary, such as a sum of rounded shares.

Standardising magnifies them, so a slightly different value in a new row would swamp all else. Yet
a time in seconds since 1970 looks the same, and may matter. Only the loss tells them apart.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from reshuffle._types import Floats, MatrixLike
from reshuffle.problems import MLP

#: A column is faint if its spread is below these shares of its own mean, or of the usual spread.
_OF_MEAN, _OF_OTHERS = 1e-4, 1e-9
#: Shuffling noise seldom costs more than the loss of this many rows: about 3 standard errors.
_CHANCE = 10
_MOST_COST = 0.25
#: A cost that is of no account, as a share of a constant prediction's loss.
_NEGLIGIBLE = 1e-3
#: Each trial takes a pass over the rows. More faint columns than this are the table's nature.
_MOST_TRIALS = 32


def without_useless(
    w: Floats, network_on: Callable[[MatrixLike], MLP], X: MatrixLike, mean: Floats, spread: Floats
) -> Floats:
    """`w`, less the weights of faint columns that can be dropped or shuffled at no cost.

    `X` is standardised. `mean` and `spread` are of the raw columns; a constant one's is infinite.
    """
    if not (varies := np.isfinite(spread)).any():
        return w
    usual = np.quantile(spread[varies], 0.75)
    least = np.maximum(_OF_MEAN * np.abs(mean), _OF_OTHERS * usual)
    faint = np.flatnonzero(spread < least).tolist()
    if not 0 < len(faint) <= _MOST_TRIALS:
        return w
    network = network_on(X)
    allowed = network.loss_and_score(w)[0] * (1 + min(_CHANCE / network.n, _MOST_COST))
    allowed += _NEGLIGIBLE * network.constant_value

    def without(columns: list[int]) -> Floats:
        network.layer_views(pruned := w.copy())[0][0][columns] = 0
        return pruned

    def is_useless(column: int) -> bool:
        # Dropping noise may upset units that are used to it, and shuffling it may be unlucky.
        trials = (network, without([column])), (network_on(_shuffled(X, column)), w)
        return any(rows.loss_and_score(point)[0] <= allowed for rows, point in trials)

    return without([column for column in faint if is_useless(column)])


def _shuffled(X: MatrixLike, column: int) -> MatrixLike:
    n, d = X.shape
    order = np.random.default_rng(0).permutation(n)
    picked = sparse.csr_array(([1], ([0], [column])), (1, d), X.dtype)
    values = X @ picked.T
    return X + (values[order] - values) @ picked
