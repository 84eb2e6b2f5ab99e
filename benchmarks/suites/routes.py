"""The routes of `auto`.

Logistic regression to `tol=1e-8` with `l2 = 1/n`. Each row sets `auto`'s route beside the other
first stages. The one-hot columns are 20,000 x 1,050, with no penalty and default tolerances.
"""

import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse
from sklearn import linear_model

import reshuffle as rs
from benchmarks import sets
from benchmarks.harness import Row, best_times, duration, speedup
from reshuffle.solver.auto import constants
from reshuffle.solver.auto.linear import Auto


@dataclass(frozen=True)
class Forced(Auto):
    stage: str

    def first_stage(self, run):
        return self.stage


def routes(name, X, y):
    problem = rs.Linear(X, y, "logistic", 1 / len(y))
    solve = partial(rs.solve, problem, tol=1e-8)
    route = solve().method
    tall = problem.n >= constants.SVRG_ROWS_EACH * problem.dim and problem.objective.fits_square
    stages = [
        stage for stage in ["sdca", *["svrg"] * tall, "newton"] if not route.startswith(stage)
    ]
    others = (partial(solve, method=Forced(stage)) for stage in stages)
    ours, *times = best_times(solve, *others, repeats=1 if problem.n > 90_000 else 3)
    against = ", ".join(
        f"{stage}: {duration(time)}" for stage, time in zip(stages, times, strict=True)
    )
    return Row(name, f"{route}: {duration(ours)}", against, f"{min(times) / ours:.3g}x")


def unpenalised():
    rng = np.random.default_rng(0)
    levels = (sparse.eye_array(k, format="csr")[rng.integers(k, size=20_000)] for k in (1000, 50))
    X = sparse.hstack([*levels], format="csr")
    y = X @ rng.standard_normal(1050) / 2 + rng.logistic(size=20_000)
    for loss, target, peer in [
        ("squared", y, linear_model.LinearRegression()),
        ("logistic", y > 0, linear_model.LogisticRegression(C=np.inf, max_iter=1000)),
    ]:
        ours, theirs = best_times(
            lambda loss=loss, target=target: rs.solve(rs.Linear(X, target, loss)),
            partial(peer.fit, X, target),
        )
        yield speedup(f"One-hot columns, {loss}", ours, f"`{type(peer).__name__}`", theirs)


def measure():
    warnings.simplefilter("ignore")
    for name, make in (sets.REAL | sets.LARGE).items():
        yield routes(name, *make())
    yield from unpenalised()
