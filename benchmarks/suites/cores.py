"""One large fit on two cores.

Each row is one call of `solve`, with its `Linear`, on correlated dense columns and with `l2 = 1/n`.
Both runs end with the same bits.
"""

import numpy as np
from threadpoolctl import threadpool_limits

import reshuffle as rs
from benchmarks.harness import best_times, speedup

CORES = 2


def measure():
    rng = np.random.default_rng(0)
    for n, d, classes in (400_000, 100, 2), (40_000, 1000, 2), (30_000, 384, 50):
        X = rng.standard_normal((n, d), np.float32)
        X += rng.standard_normal((n, 20), np.float32) @ rng.standard_normal((20, d), np.float32) / 3
        scores = X @ rng.standard_normal((d, classes), np.float32) * 1.5 / d**0.5
        y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)

        def fit(cores, X=X, y=y, loss="logistic" if classes == 2 else "multinomial"):
            with threadpool_limits(cores):
                return rs.solve(rs.Linear(X, y, loss, 1 / len(y))).w

        assert np.array_equal(fit(1), fit(2))
        two, one = best_times(lambda fit=fit: fit(2), lambda fit=fit: fit(1), repeats=3)
        yield speedup(f"{n:,} x {d:,} in {classes} classes", two, "one core", one)
