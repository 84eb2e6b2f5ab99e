"""Networks in batches.

ReLU networks in float32, for 60 epochs on Gaussian rows. Ours is the whole `solve` call; JAX runs
all updates in one `jit` over `lax.scan`. Times are for one update. Percentages set the work of the
matrix products against the core's measured peak rate of fused multiply-adds.
"""

from itertools import pairwise

import numba
import numpy as np
from scipy.stats import gmean

import reshuffle as rs
from benchmarks.harness import Row, best_times, speedup
from benchmarks.network_peers import jax_training
from reshuffle._engine.vectors import lanes, total, wide

EPOCHS = 60
#: The rows times the weights: an epoch takes some milliseconds.
WORK = 2**28
STEPS = {"sgd": 0.005, "adam": 0.001}
SHAPES = [
    ((8, 300, 100, 1), 32),
    ((8, 300, 100, 1), 200),
    ((54, 100, 7), 200),
    ((10, 900, 300, 100, 1), 34),
    ((784, 256, 128, 10), 64),
]


@numba.njit(fastmath={"contract"})
def multiply_and_add(array, turns):
    """Twelve chains keep every unit busy. Returns the number of operations, and their result."""
    x = wide(array) + array[0]
    a, b, c, d, e, f = x + 1, x + 2, x + 3, x + 4, x + 5, x + 6
    g, h, i, j, k, m = x - 1, x - 2, x - 3, x - 4, x - 5, x - 6
    for _ in range(turns):
        a, b, c, d, e, f = a * x + x, b * x + x, c * x + x, d * x + x, e * x + x, f * x + x
        g, h, i, j, k, m = g * x + x, h * x + x, i * x + x, j * x + x, k * x + x, m * x + x
    return 12 * lanes(x) * turns, total(a + b + c + d + e + f + g + h + i + j + k + m)


def peak_rate():
    arguments = np.full(1, 0.5, np.float32), 10**6
    [seconds] = best_times(lambda: multiply_and_add(*arguments), repeats=20)
    return multiply_and_add(*arguments)[0] / seconds


def race(widths, batch, method, peak):
    rng = np.random.default_rng(0)
    products = [m * n for m, n in pairwise(widths)]
    X = rng.standard_normal((WORK // sum(products) // batch * batch, widths[0]), np.float32)
    classifies = widths[-1] > 1
    y = X[:, : widths[-1]].argmax(axis=1) if classifies else np.sin(X[:, 0]) * X[:, 1]
    problem = rs.MLP(X, y, widths[1:-1], loss="multinomial" if classifies else "squared")
    order = np.concatenate([rng.permutation(len(X)) for _ in range(EPOCHS)])
    batches, start = order.reshape(-1, batch), problem.unpack(problem.initial())
    settings = {"schedule": STEPS[method], "epochs": EPOCHS, "batch_size": batch, "record": EPOCHS}
    ours, peer = np.divide(
        best_times(
            lambda: rs.solve(problem, method=method, **settings),
            jax_training(start, X, y, batches, method, STEPS[method]),
            repeats=3,
        ),
        len(batches),
    )
    share = batch * (3 * sum(products) - products[0]) / ours / peak
    row = speedup(f"{'-'.join(map(str, widths))}, batch {batch}, {method}", ours, "JAX", peer)
    return row._replace(ours=f"{row.ours}, {share:.0%}"), peer / ours


def measure():
    peak, ratios = peak_rate(), []
    for widths, batch in SHAPES:
        for method in STEPS:
            row, ratio = race(widths, batch, method, peak)
            ratios.append(ratio)
            yield row
    yield Row("Geometric mean", "", "JAX", f"{gmean(ratios):.3g}x")
