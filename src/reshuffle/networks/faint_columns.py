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
_OF_MEAN = 1e-4
_OF_OTHERS = 1e-7
#: Shuffling noise seldom costs more than the loss of this many rows: about 3 standard errors.
_CHANCE = 10
_MOST_COST = 0.25
#: A cost that is of no account, as a share of a constant prediction's loss.
_NEGLIGIBLE = 1e-3
#: A shuffle that misses by less than this factor is tried again, up to so many times.
_NEAR_MISS = 2
_SHUFFLES = 8
#: More faint columns than this stay or go together: of many that matter, any one can be spared.
_MOST_TRIED_ALONE = 8


def without_useless(
    w: Floats, network_on: Callable[[MatrixLike], MLP], X: MatrixLike, mean: Floats, spread: Floats
) -> Floats:
    """Return `w`, less the weights of faint columns that can be dropped or shuffled at no cost.

    `X` is standardised. `mean` and `spread` are of the raw columns; a constant one's is infinite.
    """
    varies = np.isfinite(spread)
    if not varies.any():
        return w
    usual = np.quantile(spread[varies], 0.75)
    least = np.maximum(_OF_MEAN * np.abs(mean), _OF_OTHERS * usual)
    faint = np.flatnonzero(spread < least).tolist()
    if len(faint) in (0, varies.sum()):
        return w
    network = network_on(X)
    allowed = network.loss_and_score(w)[0] * (1 + min(_CHANCE / network.n, _MOST_COST))
    allowed += _NEGLIGIBLE * network.constant_value

    def without(columns: list[int]) -> Floats:
        pruned = w.copy()
        first_weights, _ = network.layer_views(pruned)[0]
        first_weights[columns] = 0
        return pruned

    def are_useless(columns: list[int]) -> bool:
        # Dropping noise may upset units that are used to it, and shuffling it may be unlucky.
        if network.loss_and_score(without(columns))[0] <= allowed:
            return True
        for seed in range(_SHUFFLES):
            loss, _ = network_on(_shuffled(X, columns, seed)).loss_and_score(w)
            if not allowed < loss < _NEAR_MISS * allowed:
                break
        return loss <= allowed

    if are_useless(faint):
        return without(faint)
    if len(faint) > _MOST_TRIED_ALONE:
        return w
    useless: list[int] = []
    for column in faint:
        if are_useless([*useless, column]):
            useless.append(column)
    return without(useless)


def _shuffled(X: MatrixLike, columns: list[int], seed: int) -> MatrixLike:
    n, d = X.shape
    order = np.random.default_rng(seed).permutation(n)
    picked = sparse.eye_array(d, dtype=X.dtype, format="csr")[columns]
    values = X @ picked.T
    return X + (values[order] - values) @ picked
