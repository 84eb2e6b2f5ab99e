"""Certified time to 1e-8.

Time from raw arrays to a relative error of 1e-8 in F, with `l2 = 1/n` and a free intercept unless a
row says otherwise. Each side runs at the loosest tolerance, a power of ten, that gets there, and
ours includes its checks and its certificate. Solvers that penalise the intercept (LIBLINEAR, Snap
ML) are judged on their own objective. The peers for logistic regression are all of scikit-learn's
solvers, Cyanure and Snap ML; for the lasso, scikit-learn, Cyanure and skglm; for the hinge loss,
LIBLINEAR and Snap ML, with no intercept. A peer is dropped once it has taken longer than the best
so far; where none gets there in 5 s, or 8 times our time, the row says so.
The last two rows are single fits at the default tolerance, with `l2 = 1e-4`.
"""

import logging
import math
import multiprocessing.connection
import time
import warnings
from statistics import geometric_mean

import numpy as np
import skglm
import snapml
from cyanure import estimators as cyanure
from scipy import sparse
from sklearn import linear_model, svm

import reshuffle as rs
from benchmarks import sets
from benchmarks.harness import Row, best_times, duration, speedup

ERROR, PATIENCE = 1e-8, 5.0
QUIET = {"verbose": False, "n_threads": 1, "max_iter": 100_000}


def logistic_peers(X, y):
    """For each name, whether it penalises the intercept, and its model at a tolerance."""
    solvers = ["newton-cholesky"] * (X.shape[1] * len(set(y)) < 4000)
    solvers += ["liblinear"] * (len(set(y)) == 2) + ["lbfgs", "newton-cg", "sag", "saga"]
    peers = {}
    if len(set(y)) == 2:
        options = {"fit_intercept": True, "max_iter": 100_000}
        peers["Snap ML"] = True, lambda tol: snapml.LogisticRegression(tol=tol, **options)
    for solver in solvers:
        options_of = {"solver": solver, "max_iter": 100_000}
        peers[solver] = (
            solver == "liblinear",
            lambda tol, options=options_of: linear_model.LogisticRegression(tol=tol, **options),
        )
    if len(set(y)) == 2:
        peers["liblinear, dual"] = (
            True,
            lambda tol: linear_model.LogisticRegression(
                solver="liblinear", dual=True, tol=tol, max_iter=100_000
            ),
        )
    peers["Cyanure"] = (
        False,
        lambda tol: cyanure.LogisticRegression(
            loss="logistic" if len(set(y)) == 2 else "multiclass-logistic",
            lambda_1=1 / len(y),
            tol=tol,
            duality_gap_interval=2,
            **QUIET,
        ),
    )
    return peers


def lasso_peers(l1):
    return {
        "skglm": (False, lambda tol: skglm.Lasso(l1, tol=tol * l1, max_iter=1000)),
        "scikit-learn": (False, lambda tol: linear_model.Lasso(l1, tol=tol, max_iter=100_000)),
        "scikit-learn, Gram": (
            False,
            lambda tol: linear_model.Lasso(l1, tol=tol, max_iter=100_000, precompute=True),
        ),
        "Cyanure": (False, lambda tol: cyanure.Lasso(lambda_1=l1, tol=tol, **QUIET)),
    }


HINGE_PEERS = {
    "liblinear": (
        False,
        lambda tol: svm.LinearSVC(loss="hinge", fit_intercept=False, tol=tol, max_iter=10**6),
    ),
    "Snap ML": (False, lambda tol: snapml.SupportVectorMachine(tol=tol, max_iter=10**6)),
}


def judge(problem):
    """A function that says whether a point is within ERROR of the certified optimum."""
    fit = rs.solve(problem, tol=ERROR / 100)
    assert fit.gap <= ERROR / 10 * fit.value, fit.message
    return lambda w: problem.value(w) - (fit.value - fit.gap) <= ERROR * fit.value


def coefficients(model, with_intercept):
    coef, intercept = np.asarray(model.coef_), np.ravel(model.intercept_ if with_intercept else [])
    return np.append(coef.T if type(model).__module__.startswith("cyanure") else coef, intercept)


def within(seconds, work):
    """`work()` and its time, in a child process that is ended if it takes too long."""
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def timed():
        start = time.perf_counter()
        sender.send((work(), time.perf_counter() - start))

    child = multiprocessing.get_context("fork").Process(target=timed)
    child.start()
    multiprocessing.connection.wait([receiver, child.sentinel], seconds)
    outcome = receiver.recv() if receiver.poll() else None
    child.kill()
    child.join()
    return outcome


def loosest(fit, is_close, patience):
    """The loosest tolerance that gets there within the patience, with its time."""
    for exponent in range(1, 15):
        outcome = within(patience, lambda tol=10.0**-exponent: fit(tol))
        if outcome is None:
            break
        if is_close(outcome[0]):
            return 10.0**-exponent, outcome[1]
    return None, math.inf


def race(name, X, y, peers, **settings):
    problem = rs.Linear(X, y, **settings)
    judges = {False: judge(problem)}
    if any(penalises for penalises, _ in peers.values()):
        ones = np.ones((len(y), 1))
        wider = (
            sparse.hstack([X, ones], format="csr") if sparse.issparse(X) else np.hstack([X, ones])
        )
        judges[True] = judge(rs.Linear(wider, y, **settings, intercept=False))

    def ours(tol):
        return rs.solve(rs.Linear(X, y, **settings), tol=tol).w

    our_tol = ERROR  # which is certain to get there
    while our_tol < 0.1 and judges[False](ours(10 * our_tol)):
        our_tol *= 10
    [our_time] = best_times(lambda: ours(our_tol), repeats=1)
    # Lasso peers that work on columns are handed them.
    theirs = (X.tocsc() if sparse.issparse(X) else np.asfortranarray(X)) if problem.l1 else X
    if problem.l1:
        skglm.Lasso(problem.l1).fit(theirs, y)  # compiles
    finishers, best = {}, math.inf
    for patience in sorted({8 * our_time + 0.2, max(8 * our_time + 0.2, PATIENCE)}):
        for peer, (penalises, make) in peers.items():
            if peer.endswith("Gram") and sparse.issparse(X):
                continue

            data = X if peer == "Cyanure" else theirs

            def fit(tol, make=make, data=data):
                return coefficients(make(tol).fit(data, y), problem.intercept)

            tol, seconds = loosest(fit, judges[penalises], min(patience, 1.5 * best + 0.1))
            if tol:
                finishers[peer], best = (lambda fit=fit, tol=tol: fit(tol)), min(best, seconds)
        if finishers:
            break
    if not finishers:
        return Row(name, duration(our_time), f"none within {duration(patience)}"), None
    our_time, *times = best_times(lambda: ours(our_tol), *finishers.values(), repeats=3)
    best, peer = min(zip(times, finishers, strict=True))
    return speedup(name, our_time, peer, best), best / our_time


def logistic(group, label):
    ratios = []
    for name, make in group.items():
        X, y = make()
        row, ratio = race(name, X, y, logistic_peers(X, y), loss="logistic", l2=1 / len(y))
        ratios += [ratio] if ratio else []
        yield row
    mean = geometric_mean(ratios)
    yield Row(f"**{label}, geometric mean**", "", "", f"{mean:.3g}x")


def other_losses():
    for name in ("a9a", "w8a", "ijcnn1", "news20, classes 1-10"):
        X, y = sets.REAL[name]()
        settings = {"loss": "hinge", "l2": 1 / len(y), "intercept": False}
        yield race(f"hinge, {name}", X, y, HINGE_PEERS, **settings)[0]
    for name in ("a9a", "news20, classes 1-10", "raw covtype, class 2"):
        X, y = sets.REAL[name]()
        y = y.astype(float)
        l1 = np.abs((y - y.mean()) @ X).max() / len(y) / 100
        yield race(f"lasso at l1 max / 100, {name}", X, y, lasso_peers(l1), l1=l1)[0]
    X, y = sets.covtype()
    settings = {"loss": "multinomial", "l2": 1 / len(y)}
    yield race("multinomial, raw covtype", X, y, logistic_peers(X, y), **settings)[0]
    for name in ("sector.scale.bz2", "news20.bz2"):
        problem = rs.Linear(*sets.libsvm(name), "multinomial", l2=1e-4)
        rs.solve(problem, epochs=1)  # compiles
        fit = rs.solve(problem)
        work = f"{name.split('.')[0]}, all {len(problem.classes)} classes"
        yield Row(work, duration(fit.history["seconds"][-1]), "", f"{fit.status}, {fit.method}")


def measure():
    warnings.simplefilter("ignore")
    logging.disable()
    yield from logistic(sets.REAL, "Real sets")
    yield from logistic(sets.LARGE, "Large sets")
    yield from other_losses()
