"""This module holds a block of rows, dense or sparse, and forms its products."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from reshuffle._engine import dense_pass, panels, products
from reshuffle._engine.heads import Head
from reshuffle._engine.linear import LinearTerms
from reshuffle._engine.rows import Dense, Rows, Sparse
from reshuffle._types import Array, Floats, Indices, MatrixLike
from reshuffle.problems.inputs import frozen

UNWEIGHTED = NO_OFFSETS = frozen(np.empty(0))
#: On fewer dense rows and entries BLAS is quick enough, and need not wait for the compiler.
_WORTH_COMPILING = 2000
_MANY_ENTRIES = 2**17
#: The most multiplications that OpenBLAS treats as a small product, and the fewest rows worth one.
_SMALL_PRODUCT = 10**6
_LEAST_PIECE = 32


def rows_of(X: MatrixLike) -> Rows:
    """Return the engine's view of a checked matrix."""
    if not sparse.issparse(X):
        return Dense(frozen(X))
    columns, starts = (frozen(part.view(f"u{part.itemsize}")) for part in (X.indices, X.indptr))
    return Sparse(frozen(X.data), columns, starts)


@dataclass(frozen=True)
class RowBlock:
    """It holds some rows with their targets, and forms the products that their sums are made of.

    Products are with `[X 1]`: matrices of coefficients have a row for each feature, then one for
    the intercepts, and a column for each output.
    """

    rows: Rows
    features: int
    y: Floats
    weights: Floats  # empty if all are 1
    start: int = 0  # the number of the first row in the whole data
    centres: Floats | None = None  # subtracted from every row
    offsets: Floats = field(default_factory=lambda: NO_OFFSETS)  # added to the margins

    def __len__(self) -> int:
        return len(self.y)

    @property
    def entries(self) -> int:
        rows = self.rows
        if isinstance(rows, Dense):
            return rows.values.size
        return int(rows.starts[-1] - rows.starts[0])

    @property
    def targets(self) -> Floats:
        """This is `y` with a row for each row, whether it has one column or several."""
        return self.y[:, None] if self.y.ndim == 1 else self.y

    def own_part(self, values: Floats) -> Floats:
        """Return this block's rows of an array that has one for each row of the data."""
        return values[self.start : self.start + len(self)]

    def ones(self) -> Floats:
        return np.ones((len(self), 1))

    def weighted(self, values: Floats) -> Floats:
        """A row of no weight counts for nothing, even if its value has overflowed."""
        if not len(self.weights):
            return values
        precision = np.float32 if values.dtype == np.float32 else np.float64
        product: Floats = np.multiply(values, self.weights[:, None], dtype=precision)
        if len(self._weightless) and np.isnan(product.sum()):
            product[self._weightless] = 0.0
        return product

    @cached_property
    def _weightless(self) -> Indices:
        return np.flatnonzero(self.weights == 0)

    def with_offsets(self, z: Floats) -> Floats:
        """Turn the products `z` into margins, in place."""
        if len(self.offsets):
            z += self.offsets[:, None]
        return z

    def total(self, values: Floats) -> float:
        return float(np.add.reduce(self.weighted(values), None, np.float64))

    def class_weights(self, classes: int) -> Floats:
        weights = self.weights if len(self.weights) else None
        codes = self.y > 0 if classes == 2 else self.y.astype(np.intp)  # two may be -1 and +1
        return np.bincount(codes, weights, classes).astype(float)

    def times(self, theta: Floats) -> Floats:
        """Return the margins less any offsets, as (rows, outputs). `theta` may lack intercepts."""
        rows = self.centred_rows()
        outputs = theta.shape[1]
        if self._suits_blas(theta):
            z = _dense_times(rows.values, theta[: self.features])
        else:
            z = np.empty((len(self), outputs))
            products.times(rows, theta.ravel(), _several(outputs), np.empty(outputs), z)
        if len(theta) > self.features:
            z += theta[-1]
        return z

    def gather(self, u: Floats) -> Floats:
        """Return `[X 1]' diag(weights) u`."""
        rows = self.centred_rows()
        u = self.weighted(u)
        outputs = u.shape[1]
        out = np.zeros((self.features + 1, outputs))
        if self._suits_blas(u):
            out[:-1] = _dense_gather(rows.values, u)
        else:
            u = np.ascontiguousarray(u)
            products.gather(rows, u, _several(outputs), np.empty(outputs), out.ravel())
        out[-1] = np.ones(len(u), u.dtype) @ u if outputs > 1 else u.sum()
        return out

    @property
    def suits_dense_pass(self) -> bool:
        """Say whether these are enough dense rows to be worth compiling a kernel for."""
        is_large = len(self) >= _WORTH_COMPILING or self.entries >= _MANY_ENTRIES
        return isinstance(self.rows, Dense) and is_large and len(self) >= dense_pass.LEAST_ROWS

    def _suits_blas(self, factor: Floats) -> bool:
        """BLAS would need a copy in the factor's precision, which costs more than one product."""
        rows = self.centred_rows()
        needs_a_copy = rows.values.itemsize < factor.itemsize and factor.shape[1] == 1
        return isinstance(rows, Dense) and not (needs_a_copy and self.entries >= _MANY_ENTRIES)

    def dense_pass(self, loss: Any, theta: Floats) -> tuple[Floats, float, Floats]:
        """Return one output's margins, the `total` of its losses and `gather` of its slopes."""
        X = self.centred_rows().values
        z, total, gathered = dense_pass.evaluate(
            X, loss, self.y, self.weights, self.offsets, theta[:, 0]
        )
        return z[:, None], total, gathered[:, None]

    def terms(self, head: Head, l2: float = 0.0, l1: float = 0.0) -> LinearTerms:
        """Return these rows under a loss, as compiled code takes them."""
        return LinearTerms(
            rows=self.centred_rows(),
            y=self.y,
            weights=self.weights,
            offsets=self.offsets,
            head=head,
            features=self.features,
            l2=l2,
            l1=l1,
            z=np.empty(2 * head.outputs()),
            queue=np.zeros(2, dtype=np.int64),
        )

    def hessian_times(self, c: Floats, v: Floats) -> Floats:
        """Return `gather(bend(c, times(v)))`, for a `v` that has a row of intercepts."""
        rows = self.centred_rows()
        outputs = v.shape[1]
        if isinstance(rows, Dense):
            return self.gather(bend(c, self.times(v)))
        out = np.zeros(v.shape)
        z = np.empty(outputs)
        products.hessian_times(rows, c, self.weights, v.ravel(), _several(outputs), z, out.ravel())
        return out

    def gram(self, c: Floats) -> Floats:
        """Return `[X 1]' diag(weights c) [X 1]`, for a column `c` that is not negative."""
        rows = self.centred_rows()
        c = self.weighted(c)
        size = self.features + 1
        if isinstance(rows, Sparse):
            out = np.zeros((size, size))
            products.gram(rows, c.ravel(), out)
            return out
        X = rows.values
        root = np.sqrt(c).ravel()
        if self.features <= panels.LONGEST_ROW and len(self) >= _WORTH_COMPILING:
            return panels.gram(X, root)
        out = np.zeros((size, size), root.dtype)
        if X.dtype == root.dtype and root.min() == 1 == root.max():  # which needs no copy
            out[:-1, :-1] = X.T @ X
            out[-1, :-1] = out[:-1, -1] = root @ X
            out[-1, -1] = len(X)
            return out
        chosen = np.flatnonzero(root)
        height = max(2 * size, _WORTH_COMPILING)
        for start in range(0, len(chosen), height):
            piece = slice(start, start + height)
            some = chosen[piece] if len(chosen) < len(X) else piece
            scaled = np.empty((len(chosen[piece]), size), root.dtype)
            scaled[:, -1] = root[some]
            np.multiply(X[some], scaled[:, -1:], out=scaled[:, :-1], casting="same_kind")
            out += scaled.T @ scaled
        return out

    def gram_diagonal(self, c: Floats) -> Floats:
        """Return the diagonal of `gram` for each column of `c`."""
        c = self.weighted(c)
        out = np.zeros((self.features + 1, c.shape[1]))
        products.gram_diagonal(self.centred_rows(), c, _several(c.shape[1]), out)
        out[-1] = c.sum(axis=0)
        return out

    def squared_norms(self) -> Floats:
        out = np.empty(len(self))
        products.squared_norms(self.centred_rows(), out)
        return out[:, None]

    def column_ranges(self) -> Floats:
        """Return how far apart each column's entries get, within a factor of 2 if it is sparse."""
        X = self.matrix()
        if not sparse.issparse(X):
            return np.asarray(np.ptp(X, axis=0), float)
        ranges = np.zeros(self.features)
        np.maximum.at(ranges, X.indices, np.abs(X.data, dtype=float))
        return ranges

    def matrix(self) -> MatrixLike:
        """Return the rows, less the centres, as an array or a CSR array."""
        rows = self.rows
        if isinstance(rows, Dense):
            return rows.values if self.centres is None else rows.values - self.centres
        stored = slice(rows.starts[0], rows.starts[-1])
        columns, starts = (
            part.view(f"i{part.itemsize}")
            for part in (rows.columns[stored], rows.starts - rows.starts[0])
        )
        X = sparse.csr_array((rows.values[stored], columns, starts), (len(self), self.features))
        if self.centres is None:
            return X
        return X - sparse.csr_array(self.centres[None])[np.zeros(len(self), dtype=int)]

    def array(self) -> Floats:
        """Return the rows written out in full. It is meant for a small part of the data."""
        X = self.matrix()
        return np.asarray(X.toarray() if sparse.issparse(X) else X, dtype=np.float64)

    def part(self, start: int, stop: int) -> "RowBlock":
        rows = self.rows
        if isinstance(rows, Dense):
            rows = Dense(rows.values[start:stop])
        else:
            rows = rows._replace(starts=rows.starts[start : stop + 1])
        return replace(
            self,
            rows=rows,
            y=self.y[start:stop],
            weights=self.weights[start:stop],
            offsets=self.offsets[start:stop],
            start=self.start + start,
        )

    def take(self, chosen: Indices) -> "RowBlock":
        """Return a copy of some rows."""
        weights = frozen(self.weights[chosen]) if len(self.weights) else UNWEIGHTED
        offsets = frozen(self.offsets[chosen]) if len(self.offsets) else NO_OFFSETS
        rows = rows_of(self.matrix()[chosen])
        y = frozen(self.y[chosen])
        return RowBlock(rows, self.features, y, weights, self.start, offsets=offsets)

    def columns(self, chosen: Indices) -> "RowBlock":
        """Return a copy of some columns, in ascending order."""
        X = self.matrix()
        X = X[:, chosen] if sparse.issparse(X) else X.take(chosen, axis=1)
        return replace(self, rows=rows_of(X), features=len(chosen), centres=None)

    def used_columns(self) -> Array:
        """Say for each column whether it has a stored entry."""
        rows = self.rows
        if isinstance(rows, Dense):
            return np.ones(self.features, dtype=bool)
        used = np.zeros(self.features, dtype=bool)
        used[rows.columns[rows.starts[0] : rows.starts[-1]]] = True
        return used

    def converted(self, dtype: DTypeLike, order: Literal["C", "F"] = "C") -> "RowBlock":
        """Return the block with dense rows centred and converted, once for several products."""
        rows = self.centred_rows()
        if isinstance(rows, Sparse) or (rows.values.dtype == dtype and order == "C"):
            return self
        return replace(self, rows=Dense(frozen(rows.values.astype(dtype, order))), centres=None)

    def centred_rows(self) -> Rows:
        return self.rows if self.centres is None else self._centred

    @cached_property
    def _centred(self) -> Rows:
        return rows_of(self.matrix())


def bend(curvature: Floats, change: Floats) -> Floats:
    """Return each row's Hessian of the loss times a change of its margins."""
    bent = curvature * change
    if curvature.shape[1] > 1:
        bent -= curvature * bent.sum(axis=1, keepdims=True)
    return bent


def _pieces(X: Floats, outputs: int) -> Floats:
    """Return as many rows as fill a stack of small matrices, which BLAS need not pack.

    With a few outputs that is up to four times as fast as one product with all rows.
    """
    height = _SMALL_PRODUCT // (X.shape[1] * outputs)
    if height < _LEAST_PIECE or not X.flags.c_contiguous:
        return X[None]
    count = -(-len(X) // height)
    return X[: len(X) - len(X) % count].reshape(count, -1, X.shape[1])


def _dense_times(X: Floats, theta: Floats) -> Floats:
    """Return `X theta` with contiguous columns, since NumPy is slow along short rows."""
    outputs = theta.shape[1]
    if outputs == 1:
        return X @ theta
    pieces = _pieces(X, outputs)
    if len(pieces) == 1:
        return (theta.T @ X.T).T
    covered = pieces.size // X.shape[1]
    z = np.empty((len(X), outputs), np.result_type(X, theta), order="F")
    z[:covered] = (pieces @ theta).reshape(covered, outputs)
    z[covered:] = X[covered:] @ theta
    return z


def _dense_gather(X: Floats, u: Floats) -> Floats:
    """Return `X' u`."""
    if u.shape[1] == 1 or len(pieces := _pieces(X, u.shape[1])) == 1:
        return (u.T @ X).T
    covered = pieces.size // X.shape[1]
    factors = u[:covered].reshape(len(pieces), -1, u.shape[1]).swapaxes(1, 2)
    total: Floats = (factors @ pieces).sum(axis=0) + u[covered:].T @ X[covered:]
    return total.T


def _several(outputs: int) -> int | None:
    return outputs if outputs > 1 else None
