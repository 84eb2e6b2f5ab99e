"""Rows that are copies of each other, as after oversampling or a join.

A held-out row with a copy in training rewards memorising, so copies become one row of more weight.
Equal rows may also be separate draws from a few cells, and each cell is then needed in training.
"""

import numpy as np
from scipy import sparse

from reshuffle._types import Array, Floats, Indices, MatrixLike

#: Equal inputs are separate draws if more than this share of them differ in their targets.
_DISAGREEING = 0.25
#: A row that makes up more than this share of the table is too common to be held out whole.
_COMMON = 0.05
_SAMPLED_ROWS = 1000


def merged(X: MatrixLike, y: Array, weights: Floats | None) -> tuple[Indices, Floats] | None:
    """The rows to keep, and their weights with those of their copies. None if there are none."""
    weights = np.ones(len(y)) if weights is None else weights
    rows = np.flatnonzero(weights)
    _, first, cell, counts = np.unique(
        _hashes(X)[rows], return_index=True, return_inverse=True, return_counts=True
    )
    originals = rows[first[cell]]
    differs = (y[rows] != y[originals]).reshape(len(rows), -1).any(axis=1)
    disagrees = np.bincount(cell, differs) > 0
    repeats = counts > 1
    is_copied = repeats & ~disagrees & (counts <= _COMMON * len(rows))
    if not is_copied.any() or disagrees[repeats].mean() > _DISAGREEING:
        return None
    sample = np.random.default_rng(0).permutation(rows)[:_SAMPLED_ROWS]
    if _entropy(X[sample]) < np.log(len(rows)):  # more rows than cells, so they repeat by chance
        return None
    totals = np.bincount(np.where(is_copied[cell], originals, rows), weights[rows])
    kept = np.flatnonzero(totals)
    return kept, totals[kept]


def _hashes(X: MatrixLike) -> Array:
    """Of each row. The sums are of whole numbers, since rounding could set equal rows apart."""
    values = X.data[:, None] if sparse.issparse(X) else X
    words = np.ascontiguousarray(values).view(np.uint32)
    rng = np.random.default_rng(0)
    hashes = np.einsum("ij,j->i", words, rng.integers(2**64, size=words.shape[1], dtype=np.uint64))
    if sparse.issparse(X):
        hashes ^= hashes >> 32
        entries = sparse.csr_array((hashes, X.indices, X.indptr), X.shape)
        hashes = entries @ rng.integers(2**64, size=X.shape[1], dtype=np.uint64)
    return np.asarray(hashes)


def _entropy(X: MatrixLike) -> float:
    """About the logarithm of the number of rows that the columns' values can be combined into.

    The zeros of independent columns add about the variance of the number of entries in a row.
    Those of one-hot columns add nothing, and nor does that number vary.
    """
    X = sparse.csr_array(X)
    _, counts = np.unique(X.indices + 1j * X.data, return_counts=True)
    shares = counts / X.shape[0]
    return float(np.diff(X.indptr).var() - shares @ np.log(shares))
