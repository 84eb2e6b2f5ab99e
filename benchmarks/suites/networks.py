"""Networks, a sample at a time.

ReLU networks in float32 on standardised Diabetes, by plain SGD. Ours is the whole `solve` call; JAX
runs all steps in one `jit` over `lax.scan`, and PyTorch is eager. Times are for one update. The
limit is the time to read the weights that ReLU leaves live, then to rewrite them, at the best rates
that plain sweeps over that many bytes reach.
"""

from functools import partial

import numba
import numpy as np
from sklearn.datasets import load_diabetes

import reshuffle as rs
from benchmarks.harness import Row, best_times, duration, speedup
from benchmarks.network_peers import jax_training, torch_descent
from reshuffle._engine.vectors import aligned_zeros, lanes, load_wide, store, totals, wide

STEP = 0.005


@numba.njit
def read(array, sweeps):
    n = lanes(wide(array))
    a = b = c = d = wide(array)
    for _ in range(sweeps):
        for j in range(0, len(array), 4 * n):
            a, b = a + load_wide(array, j), b + load_wide(array, j + n)
            c, d = c + load_wide(array, j + 2 * n), d + load_wide(array, j + 3 * n)
    return totals(a, b, c, d)


@numba.njit
def rewrite(array, sweeps):
    for _ in range(sweeps):
        for j in range(0, len(array), lanes(wide(array))):
            store(array, j, load_wide(array, j) + 1)


def limit(work, layers, X, seconds):
    units, live = X, 0
    for W, b in layers:
        live += (np.mean(units != 0) * len(W) + 1) * len(b)
        units = np.maximum(units @ W + b, 0)
    array, sweeps = aligned_zeros(int(live) // 64 * 64, np.float32), 1000
    least = sum(best_times(lambda: read(array, sweeps), lambda: rewrite(array, sweeps))) / sweeps
    rate = f"{2 * array.nbytes / least / 1e9:.0f} GB/s"
    peer = f"Cache limit, {array.nbytes / 1e3:.0f} kB twice at {rate}: {duration(least)}"
    return Row(work, duration(seconds), peer, f"{least / seconds:.0%} of the limit")


def race(X, y, hidden, epochs):
    problem = rs.MLP(X, y, hidden)
    start = problem.unpack(problem.initial(0))
    rng = np.random.default_rng(0)
    rows = np.concatenate([rng.permutation(len(X)) for _ in range(epochs)])[:, None]

    def solve():
        return rs.solve(problem, schedule=STEP, epochs=epochs)

    ours, by_jax, by_torch = best_times(
        solve,
        jax_training(start, X, y, rows[:10_000], "sgd", STEP),
        torch_descent(start, X, y, rows[:500], STEP),
        repeats=3,
    ) / np.array([len(rows), 10_000, 500])
    work = "-".join(map(str, problem.widths))
    yield speedup(work, ours, "JAX", by_jax)
    yield speedup(work, ours, "PyTorch", by_torch)
    yield limit(work, problem.unpack(solve().w), X, ours)


def extras(X, y):
    """What momentum, GraB and Adam cost, in plain epochs."""
    problem = rs.MLP(X, y, (300, 100))
    runs = {
        "Momentum": {"method": "momentum", "schedule": STEP / 10},
        "GraB": {"order": "grab", "schedule": STEP},
        "Adam": {"method": "adam", "schedule": STEP / 10},
    }
    solve = partial(rs.solve, problem, epochs=50)
    others = (partial(solve, **options) for options in runs.values())
    plain, *times = np.divide(best_times(partial(solve, schedule=STEP), *others), 50 * len(X))
    for name, seconds in zip(runs, times, strict=True):
        cost = f"{seconds / plain:.2g} plain steps"
        yield Row(f"10-300-100-1, {name}", duration(seconds), f"Plain: {duration(plain)}", cost)


def measure():
    X, y = (
        ((part - part.mean(axis=0)) / part.std(axis=0)).astype(np.float32)
        for part in load_diabetes(return_X_y=True)
    )
    yield from race(X, y, (300, 100), epochs=300)
    yield from race(X, y, (900, 300, 100), epochs=50)
    yield from extras(X, y)
