"""These functions guard a network against the columns of a raw array, which no encoder has seen.

A wild cell, such as a mistyped number, inflates its column's spread, so that standardising leaves
nothing of the other values. The rule that finds such cells is the encoder's.

A faint column, such as a sum of rounded shares, barely varies. Standardising magnifies it, so a
slightly different value in a new row would swamp all else. Yet a time in seconds since 1970 looks
the same, and may matter. Only the loss tells them apart.
"""

import numpy as np
from scipy import sparse

from reshuffle import _tails
from reshuffle._forward import Span
from reshuffle._types import Array, Floats, MatrixLike
from reshuffle.networks.recipe import Arrays, NetworkRecipe
from reshuffle.problems.moments import Moments

#: A value that inflates a spread lies at least so many spreads from the mean.
_FAR = 5
#: A stream's batch with fewer entries in a column than this does not show what is usual.
_FEWEST = 30
#: A column is faint if its spread is below these shares of its own mean, or of the usual spread.
_OF_MEAN = 1e-4
_OF_OTHERS = 1e-7
#: Shuffling noise seldom costs more than the loss of this many rows: about 3 standard errors.
_CHANCE = 10
_MOST_COST = 0.25
#: A cost that is of no account, as a share of a constant prediction's loss.
_NEGLIGIBLE = 1e-3
_SHUFFLES = 4
#: More faint columns than this stay or go together: of many that matter, any one can be spared.
_MOST_TRIED_ALONE = 8


def usual_span(X: MatrixLike, columns: Moments, targets: Floats) -> tuple[Span, bool]:
    """Return the span of each column but for its wild cells, and whether there are any.

    The `targets`, of shape (rows, outputs), may bear a far value out.
    """
    whole = Span.of(X)
    farthest = np.maximum(whole.high - columns.mean, columns.mean - whole.low)
    suspects = np.flatnonzero(farthest > _FAR * columns.spread).tolist()
    if not suspects:
        return whole, False
    by_column = X.tocsc() if sparse.issparse(X) else X
    low, high = whole.low.copy(), whole.high.copy()
    for j in suspects:
        rows, values = _column(by_column, j)
        if np.count_nonzero(values) >= _FEWEST:
            low[j], high[j] = _tails.usual_ends(values, targets[rows], np.ones(len(values)))
    return Span(low, high), bool((low > whole.low).any() or (high < whole.high).any())


def _column(X: MatrixLike, j: int) -> tuple[Array | slice, Floats]:
    """Return rows of an array or a CSC matrix that stand for column j, and their values there."""
    if not sparse.issparse(X):
        return slice(None), X[:, j].astype(np.float64)
    entries = slice(X.indptr[j], X.indptr[j + 1])
    stored = X.indices[entries]
    # These are enough zeros to be the median, if the column's zeros are.
    empty = np.setdiff1d(np.arange(min(2 * len(stored) + 1, X.shape[0])), stored, True)
    return np.append(stored, empty), np.append(X.data[entries], np.zeros(len(empty)))


def without_faint(w: Floats, recipe: NetworkRecipe, rows: Arrays, columns: Moments) -> Floats:
    """Return `w`, less the weights of faint columns that can be dropped or shuffled at no cost.

    The `rows` are standardised, and the moments are those of the raw columns.
    """
    varies = ~columns.constant
    usual = np.quantile(columns.spread[varies], 0.75) if varies.any() else 0.0
    least = np.maximum(_OF_MEAN * np.abs(columns.mean), _OF_OTHERS * usual)
    faint = np.flatnonzero(columns.spread < least).tolist()
    if len(faint) in (0, varies.sum()):
        return w
    network = recipe.network(rows)
    allowed = network.loss_and_score(w)[0] * (1 + min(_CHANCE / network.n, _MOST_COST))
    allowed += _NEGLIGIBLE * network.constant_value

    def without(dropped: list[int]) -> Floats:
        pruned = w.copy()
        first_weights, _ = network.layer_views(pruned)[0]
        first_weights[dropped] = 0
        return pruned

    def are_useless(tried: list[int]) -> bool:
        # Dropping noise may upset units that are used to it, and shuffling it may be unlucky.
        if network.loss_and_score(without(tried))[0] <= allowed:
            return True
        shuffles = (rows._replace(X=_shuffled(rows.X, tried, seed)) for seed in range(_SHUFFLES))
        return any(recipe.network(some).loss_and_score(w)[0] <= allowed for some in shuffles)

    if are_useless(faint):
        return without(faint)
    useless: list[int] = []
    for column in faint if len(faint) <= _MOST_TRIED_ALONE else ():
        if are_useless([*useless, column]):
            useless.append(column)
    return without(useless)


def _shuffled(X: MatrixLike, columns: list[int], seed: int) -> MatrixLike:
    n, d = X.shape
    order = np.random.default_rng(seed).permutation(n)
    picked = sparse.eye_array(d, dtype=X.dtype, format="csr")[columns]
    values = X @ picked.T
    return X + (values[order] - values) @ picked
