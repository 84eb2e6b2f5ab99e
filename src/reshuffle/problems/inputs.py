"""These checks turn users' data into arrays that compiled code can trust."""

import copy
import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from reshuffle import _checks
from reshuffle._engine.rows import Dense, Rows
from reshuffle._types import Array, Floats, MatrixLike

_SORTED_LABELS = 1024


def matrix(X: MatrixLike) -> MatrixLike:
    """Return a C-ordered or canonical CSR array of finite floats, copied only if need be."""
    X = X if sparse.issparse(X) else _checks.floats("X", X)
    if X.ndim != 2:
        raise ValueError(f"X must have two dimensions, rows and columns, not shape {X.shape}")
    if 0 in X.shape:
        raise ValueError(f"X has no {'columns' if X.shape[0] else 'rows'}: its shape is {X.shape}")
    return _canonical(X) if sparse.issparse(X) else X


def is_ready(X: MatrixLike, must_be_finite: bool = True) -> bool:
    """Say whether `X` is as `matrix` would return it, which is quick on a few rows."""
    if type(X) is np.ndarray:
        values = X
    elif type(X) in (sparse.csr_array, sparse.csr_matrix):
        values = X.data
    else:
        return False
    if X.ndim != 2 or 0 in X.shape or values.dtype not in (np.float64, np.float32):
        return False
    if not values.flags.c_contiguous or (must_be_finite and not _checks.all_finite(values)):
        return False
    return values is X or (_is_sound_csr(X) and X.has_canonical_format)


def _is_sound_csr(X: MatrixLike) -> bool:
    """Say whether compiled code can follow the indices of a CSR matrix as they are."""
    columns = X.indices
    starts = X.indptr
    return bool(
        columns.dtype == starts.dtype
        and columns.dtype in (np.int32, np.int64)
        and columns.flags.c_contiguous
        and starts.flags.c_contiguous
        and starts.shape == (X.shape[0] + 1,)
        and starts[0] == 0
        and (starts[-1],) == columns.shape == X.data.shape
        and (starts[1:] >= starts[:-1]).all()
        and _all_below(columns, X.shape[1])
    )


def check_unchanged(rows: Rows, features: int, row: int | None = None) -> None:
    """A problem uses the caller's sparse matrix in place, which may have been edited since."""
    if isinstance(rows, Dense):
        return
    starts = rows.starts if row is None else rows.starts[row : row + 2]
    is_ordered = (starts[1:] >= starts[:-1]).all() and starts[-1] <= len(rows.columns)
    if not (is_ordered and _all_below(rows.columns[starts[0] : starts[-1]], features)):
        raise ValueError(
            "X has been changed since the problem was made, and has an index out of range: "
            "make the problem again, from a copy if X must change"
        )


def _all_below(indices: Array, stop: int) -> bool:
    """Read as unsigned, a negative index is huge, so one pass finds both faults."""
    largest = int(indices.view(f"u{indices.itemsize}").max(initial=0))
    return largest < min(stop, 2 ** (8 * indices.itemsize - 1))


def column_names(X: MatrixLike) -> list[object] | None:
    """Return the names of a data frame's columns."""
    return list(X.columns) if hasattr(X, "columns") and hasattr(X, "shape") else None


def matrix_like(X: MatrixLike, features: int, names: list[object] | None) -> MatrixLike:
    """Return new rows, with the columns that a problem was given."""
    found = column_names(X)
    X = matrix(X)
    if X.shape[1] != features:
        raise ValueError(f"X must have {features} columns, not {X.shape[1]}")
    if found and names and found != names and set(found) == set(names):
        raise ValueError(f"X must have its columns in the order {names}, not {found}")
    return X


def checked_csr(X: MatrixLike) -> MatrixLike:
    """A sparse matrix of any format becomes a CSR one, whose indices all lie inside it."""
    X = copy.copy(X)  # SciPy's checks rebind attributes
    try:
        if X.format in ("csr", "csc", "bsr"):
            X.check_format(full_check=True)
            if (np.diff(X.indptr) < 0).any():  # which SciPy skips if there are no entries
                raise ValueError("indptr must not decrease")
        elif X.format == "coo":
            X = sparse.coo_array((X.data, X.coords), shape=X.shape)
        is_checked = X.format in ("csr", "csc", "bsr", "coo")
        X = X.tocsr()
        X.check_format(full_check=not is_checked)
    except ValueError as error:
        raise ValueError(f"X is a sparse matrix with an index out of range: {error}") from None
    return X


def _canonical(X: MatrixLike) -> MatrixLike:
    """The result is a new matrix, since the flags that an edited one has cached may be stale."""
    X = X if X.format == "csr" and _is_sound_csr(X) else checked_csr(X)
    parts = _checks.floats("X", X.data), *map(np.ascontiguousarray, (X.indices, X.indptr))
    X = sparse.csr_array(parts, shape=X.shape)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def one_per_row(y: ArrayLike | None, n: int) -> Array:
    _checks.refuse_masked("y", y)
    column = np.asarray(y)
    if column.shape not in ((n,), (n, 1)):
        raise ValueError(
            f"y must have one entry for each of X's {n} rows, not shape {column.shape}"
        )
    return column.reshape(n)


def find_classes(labels: Array, classes: ArrayLike | None = None) -> Array:
    """Return the sorted classes: those given, which must cover the labels, or their own."""
    try:
        stride = len(labels) // _SORTED_LABELS + 1  # sorting all would cost an epoch
        found = np.unique(labels[::stride])
        if stride > 1:
            if len(found) < 8 and labels.dtype.kind in "biuf":
                labels = np.append(found, labels[~np.isin(labels, found, kind="sort")])
            found = np.unique(labels)
    except TypeError:
        raise ValueError("y mixes labels of different types, or has missing ones") from None
    if any(label != label or label in (None, math.inf, -math.inf) for label in found.tolist()):
        raise ValueError("y contains NaN or infinity")
    known: Array = found if classes is None else np.unique(np.asarray(classes))
    if len(known) < 2:
        raise ValueError(f"y has only one class, {known.tolist()}; classification needs two")
    if classes is not None and (unknown := found[~np.isin(found, known)].tolist()):
        raise ValueError(f"y has the label {unknown[0]!r}, which is not in {known.tolist()}")
    return known


def multipliers(weights: ArrayLike, n: int) -> Floats:
    """Return `n s_i / sum s`, by which a component's loss is multiplied."""
    weights = _checks.vector("weights", weights, n)
    if weights.min() < 0:
        raise ValueError(f"weights must not be negative, but one is {weights.min():g}")
    if not weights.any():
        raise ValueError("weights must not all be zero")
    relative: Floats = weights / weights.max()
    relative *= n / relative.sum()
    return relative


def frozen(array: Array) -> Array:
    """Return a read-only view, so that writable and read-only data share one compilation."""
    view = array.view()
    view.flags.writeable = False
    return view
