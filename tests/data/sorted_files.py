"""Small files that are sorted by label, for the store and the cluster."""

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import reshuffle as rs


def table(rows, columns=10, classes=2):
    rng = np.random.default_rng(rows)
    X = rng.standard_normal((rows, columns)).round(4)
    scores = X @ rng.standard_normal((columns, classes)) / 2 + rng.gumbel(size=(rows, classes))
    frame = pd.DataFrame(X).add_prefix("x")
    frame["weight"], frame["y"] = rng.integers(0, 4, rows), scores.argmax(axis=1)
    return frame.sort_values("y")


def write_libsvm(path, rows, columns, per_row=8):
    rng = np.random.default_rng(rows)
    X = sparse.random_array(
        (rows, columns), density=per_row / columns, random_state=rng, format="csr"
    )
    y = (X @ rng.standard_normal(columns) + rng.logistic(size=rows) > 0).astype(int)
    X = X[y.argsort()]
    X.indices = X.indices.astype(np.int32)  # scikit-learn 1.6 writes no wider ones
    X.indptr = X.indptr.astype(np.int32)
    dump_svmlight_file(X, np.sort(y), str(path))
    return path


def in_memory(data, **settings):
    return rs.Linear(data.X, data.y, weights=data.weights, **settings)


def assert_optimal(fit, reference):
    """`fit` is judged by `reference`, a problem in memory, at its own tighter optimum."""
    best = rs.solve(reference, tol=1e-8)
    assert fit.status == "converged"
    assert abs(reference.value(fit.w) - fit.value) <= 1e-12 * fit.value
    assert fit.value - best.value <= fit.gap <= 1e-6 * fit.value
