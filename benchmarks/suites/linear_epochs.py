"""Plain epochs.

Ten reshuffled epochs of L2 logistic regression at a constant step, timing everything from the raw
arrays: checks, the default records and the final gap. The limit is ten sequential reads of X by
BLAS, the speed of this machine's memory. `Custom` is least squares with a jitted gradient.
"""

import numba
import numpy as np
from scipy import sparse
from sklearn.linear_model import SGDClassifier

import reshuffle as rs
from benchmarks import sets
from benchmarks.harness import Row, best_times, duration, speedup


def epochs(name, X, y):
    def ours(record=None):
        problem = rs.Linear(X, y, "logistic", l2=1e-5)
        return rs.solve(problem, schedule=0.1, epochs=10, record=record)

    peer = SGDClassifier("log_loss", alpha=1e-5, learning_rate="constant", eta0=0.1)
    peer.set_params(max_iter=10, tol=None)
    values = X.data if sparse.issparse(X) else X.ravel()
    extra = X.indices.nbytes / values.nbytes if sparse.issparse(X) else 0
    default, bare, theirs, read = best_times(
        ours, lambda: ours(record=10), lambda: peer.fit(X, y), lambda: values @ values, repeats=3
    )
    yield speedup(name, default, "SGDClassifier", theirs, 3)
    yield speedup("the same, `record=10`", bare, "SGDClassifier", theirs, 5)
    steps, limit = min(ours(10).history["seconds"][-1] for _ in range(2)), 10 * read * (1 + extra)
    yield Row(
        "its epochs alone", duration(steps), f"limit: {duration(limit)}", f"{limit / steps:.0%}"
    )


def custom():
    rng = np.random.default_rng(0)
    A, b = rng.standard_normal((2000, 20)), rng.standard_normal(2000)

    def gradient(w, i):
        return (A[i] @ w - b[i]) * A[i]

    def loop():
        w = np.zeros(20)
        for _ in range(20):
            for i in rng.permutation(2000):
                w -= 0.01 * gradient(w, i)

    problem = rs.Custom(2000, 20, numba.njit(gradient))
    ours, peer = best_times(lambda: rs.solve(problem, schedule=0.01, epochs=20), loop)
    return speedup("`Custom`, dim 20", ours, "NumPy loop", peer, 20)


def measure():
    for name, make in sets.LARGE.items():
        yield from epochs(name, *make())
    yield custom()
