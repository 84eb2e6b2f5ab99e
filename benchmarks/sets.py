"""The data sets that several suites use."""

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from sklearn.preprocessing import normalize

from benchmarks.harness import data_folder


def _labelled(X, rng):
    X = normalize(X, copy=False)
    z = X @ rng.standard_normal(X.shape[1])
    return X, np.where(3 * (z - z.mean()) / z.std() - 1 + rng.logistic(size=len(z)) > 0, 1, -1)


def dense(n, d):
    """Gaussian columns of falling size, in rows of unit length."""
    rng = np.random.default_rng(0)
    return _labelled(rng.standard_normal((n, d)) / np.sqrt(np.arange(1, d + 1)), rng)


def textlike(n, d):
    """80 draws a row from columns of Zipf-like frequency, in rows of unit length."""
    rng = np.random.default_rng(0)
    columns = (d ** rng.random(80 * n)).astype(np.int32) - 1
    starts = np.arange(0, 80 * n + 1, 80, dtype=np.int32)
    X = sparse.csr_matrix((rng.random(80 * n), columns, starts), (n, d))
    X.sum_duplicates()
    return _labelled(X.copy(), rng)


def libsvm(name, positive=None):
    X, y = load_svmlight_file(data_folder() / name)
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return X, y if positive is None else np.where(np.isin(y, positive), 1, -1)


def covtype(positive=None):
    table = np.loadtxt(data_folder() / "covtype.20k.data.gz", delimiter=",")
    X, y = np.ascontiguousarray(table[:, :-1]), table[:, -1]
    return X, y if positive is None else np.where(y == positive, 1, -1)


LARGE = {
    "dense 500000 x 54": lambda: dense(500_000, 54),
    "dense 100000 x 1000": lambda: dense(100_000, 1000),
    "sparse 300000 x 50000": lambda: textlike(300_000, 50_000),
}
REAL = {
    "a9a": lambda: libsvm("a9a.gz"),
    "w8a": lambda: libsvm("w8a.gz"),
    "ijcnn1": lambda: libsvm("ijcnn1.trn.bz2"),
    "news20, classes 1-10": lambda: libsvm("news20.bz2", range(1, 11)),
    "raw covtype, class 2": lambda: covtype(2),
}
