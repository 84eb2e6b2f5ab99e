"""GraB, momentum and comparisons.

An epoch is a tenth of the training time that `solve` reports for ten, without evaluations of F,
at the best of five turns. Plain SGD has fast paths that never form a gradient: sparse steps on
linear models, and a fused update on networks. GraB and the momentum methods need each whole
gradient. The last rows time whole calls of `compare`, with a given step.
"""

from functools import partial

import numpy as np

import reshuffle as rs
from benchmarks.harness import Row, best_times, duration, speedup

CORES = 2


def logistic(n, d):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d)) / np.sqrt(d)
    return rs.Linear(X, X[:, 0] + rng.normal(size=n) / np.sqrt(d) > 0, "logistic", l2=1e-4)


def cost(name, problem, goal=None, **changes):
    def epoch(**options):
        run = rs.solve(problem, schedule=1e-3, epochs=10, record=10, **options)
        return run.history["seconds"][-1] / 10

    ours, peer = np.min([(epoch(**changes), epoch()) for _ in range(5)], axis=0)
    return Row(
        f"An epoch of `{next(iter(changes.values()))}`, {name}",
        duration(ours),
        f"reshuffled SGD: {duration(peer)}",
        f"{ours / peer:.2g}x the time",
        "" if goal is None else f"at most {goal}x",
        None if goal is None else ours / peer <= goal,
    )


def measure():
    diabetes = rs.data.read("diabetes")
    problems = {f"dense {n} x {d}": logistic(n, d) for n, d in [(200000, 54), (20000, 1000)]}
    for name, problem in {**problems, "dense 20000 x 10": logistic(20000, 10)}.items():
        yield cost(name, problem, goal=3, order="grab")
    for method in ("momentum", "smg", "nasg", "adam"):
        yield cost("dense 200000 x 54", problems["dense 200000 x 54"], method=method)
    network = rs.MLP(diabetes.X, diabetes.y)
    for change in ({"order": "grab"}, {"method": "momentum"}, {"method": "adam"}):
        yield cost("10-300-100-1", network, **change)

    for name, problem, epochs in [
        ("dense 200000 x 54", problems["dense 200000 x 54"], 20),
        ("10-300-100-1", network, 300),
    ]:
        call = partial(rs.compare, problem, "reshuffle", 0.005, seeds=8, epochs=epochs)
        two, one = best_times(partial(call, threads=2), partial(call, threads=1), repeats=3)
        yield speedup(f"Eight seeds on two threads, {name}", two, "one thread", one, goal=1.7)
