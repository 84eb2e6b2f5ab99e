"""Networks, a sample at a time.

ReLU networks in float32 on standardised Diabetes, by plain SGD. Ours is the whole `solve` call; JAX
runs all steps in one `jit` over `lax.scan`, and PyTorch is eager. Times are for one update. A step
reads the rows of weights that ReLU leaves live, then rewrites them. The limits do only that: to
each sample's own rows, and to one unbroken stretch of as many bytes.
"""

from functools import partial

import numba
import numpy as np
from sklearn.datasets import load_diabetes

import reshuffle as rs
from benchmarks.harness import Row, best_times, duration, speedup
from benchmarks.network_peers import jax_training, torch_descent
from reshuffle._engine.vectors import aligned_zeros, lanes, load_wide, store, total, wide

STEP = 0.005


@numba.njit
def sweep(array, spans, firsts):
    """For each sample, read its spans of the array, then rewrite them, last first."""
    n = lanes(wide(array))
    a = b = wide(array)
    for sample in range(len(firsts) - 1):
        own = spans[firsts[sample] : firsts[sample + 1]]
        for place in range(len(own)):
            for j in range(own[place, 0], own[place, 1], n):
                a, b = b, a + load_wide(array, j)
        for place in range(len(own) - 1, -1, -1):
            for j in range(own[place, 0], own[place, 1], n):
                store(array, j, load_wide(array, j) + 1)
    return total(a + b)


def live_spans(layers, x):
    """Where the weights lie that a sample meets, with rows padded to whole cache lines."""
    spans, start = [], 0
    for W, b in layers[:-1]:
        stride = -(-len(b) // 16) * 16
        rows = start + stride * np.flatnonzero(np.append(x, 1))
        spans += zip(rows, rows + stride, strict=True)
        start += stride * (len(W) + 1)
        x = np.maximum(x @ W + b, 0)
    return spans


def limits(layers, X, seconds):
    scattered = [live_spans(layers, x) for x in X]
    size = int(np.mean([np.diff(spans).sum() for spans in scattered])) // 16 * 16
    array = aligned_zeros(max(spans[-1][1] for spans in scattered), np.float32)
    kinds = {"its rows": scattered, f"{4 * size / 1e3:.0f} kB in one piece": [[(0, size)]] * len(X)}
    for name, lists in kinds.items():
        firsts = np.cumsum([0, *map(len, lists)])
        [least] = best_times(partial(sweep, array, np.concatenate(lists), firsts), repeats=20)
        least /= len(X)
        peer = f"Sweeping {name}: {duration(least)}"
        yield Row("The same", duration(seconds), peer, f"{least / seconds:.0%} of the limit")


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
    yield speedup("The same", ours, "PyTorch", by_torch)
    yield from limits(problem.unpack(solve().w), X, ours)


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
