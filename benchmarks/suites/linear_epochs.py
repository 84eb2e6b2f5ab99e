"""Plain epochs.

Ten reshuffled epochs of L2 logistic regression at a constant step, timing everything from the raw
arrays to the final gap. The limit is the time to read the rows in a shuffled order, prefetched and
with no arithmetic. `Custom` is least squares with a jitted gradient.
"""

import numba
import numpy as np
from scipy import sparse
from sklearn.linear_model import SGDClassifier

import reshuffle as rs
from benchmarks import sets
from benchmarks.harness import Row, best_times, duration, speedup
from reshuffle._engine.vectors import CACHE_LINE, prefetch


@numba.njit
def touch(raw, firsts, lasts):
    """Load a byte of each cache line of each row, while asking for those of a later row."""
    total = 0
    for row in range(8, len(firsts)):
        first, last = firsts[row - 8], lasts[row - 8]
        for offset in range(0, lasts[row] - firsts[row] + CACHE_LINE, CACHE_LINE):
            prefetch(raw, min(firsts[row] + offset, lasts[row]))
            total += raw[min(first + offset, last)]
    return total


def reader(X):
    """A function that reads all of X, by shuffled rows."""
    arrays = [X.data, X.indices] if sparse.issparse(X) else [X.ravel()]
    starts = X.indptr.astype(int) if sparse.issparse(X) else np.arange(0, X.size + 1, X.shape[1])
    order = np.random.default_rng(0).permutation(X.shape[0])
    spans = [
        (a.view(np.uint8), starts[order] * a.itemsize, starts[order + 1] * a.itemsize - 1)
        for a in arrays
    ]
    return lambda: [touch(*span) for span in spans]


def epochs(name, X, y):
    alone = []

    def ours():
        run = rs.solve(rs.Linear(X, y, "logistic", l2=1e-5), schedule=0.1, epochs=10)
        alone.append(run.history["seconds"][-1])

    peer = SGDClassifier("log_loss", alpha=1e-5, learning_rate="constant", eta0=0.1)
    peer.set_params(max_iter=10, tol=None)
    whole, theirs, read = best_times(ours, lambda: peer.fit(X, y), reader(X), repeats=4)
    yield speedup(name, whole, "SGDClassifier", theirs)
    limit, share = f"Reading shuffled: {duration(10 * read)}", 10 * read / min(alone)
    yield Row("its epochs alone", duration(min(alone)), limit, f"{share:.0%} of the limit")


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
    return speedup("`Custom`, dim 20", ours, "NumPy loop", peer)


def measure():
    for name, make in sets.LARGE.items():
        yield from epochs(name, *make())
    yield custom()
