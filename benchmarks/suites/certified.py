"""Certified fits.

Time from arrays to a relative error of 1e-8 in F, with `l2 = 1/n`. The loss is logistic unless
a row says otherwise. Each side runs at the loosest power of ten that gets there; our time includes
the gap. "By default" is our `tol=1e-6`, with peers needing an error of 1e-6 and no proof. Peers are
the solvers of scikit-learn, Cyanure, Snap ML and skglm; those that penalise the intercept are
judged on their own objective. Hinge fits have no intercept. The lasso's penalty is a hundredth of
the least that zeroes all coefficients.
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

ERROR, DEFAULT_TOL, PATIENCE = 1e-8, 1e-6, 5.0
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


def judge(problem, error):
    """A function that says whether a point is within `error` of the certified optimum."""
    fit = rs.solve(problem, tol=ERROR / 100)
    assert fit.gap <= ERROR / 10 * fit.value, fit.message
    return lambda w: problem.value(w) - (fit.value - fit.gap) <= error * fit.value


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


def race(name, X, y, peers, by_default=False, **settings):
    """With `by_default`, we run at the default `tol`, and peers need only get that close."""
    problem, error = rs.Linear(X, y, **settings), DEFAULT_TOL if by_default else ERROR
    judges = {False: judge(problem, error)}
    if any(penalises for penalises, _ in peers.values()):
        ones = np.ones((len(y), 1))
        wider = (
            sparse.hstack([X, ones], format="csr") if sparse.issparse(X) else np.hstack([X, ones])
        )
        judges[True] = judge(rs.Linear(wider, y, **settings, intercept=False), error)

    def ours(tol):
        return rs.solve(rs.Linear(X, y, **settings), tol=tol).w

    our_tol = error  # which is certain to get there
    while not by_default and our_tol < 0.1 and judges[False](ours(10 * our_tol)):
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


def at_both_tolerances(name, X, y, peers, **settings):
    yield race(name, X, y, peers, **settings)[0]
    yield race("The same, by default", X, y, peers, by_default=True, **settings)[0]


def hinge():
    for name in ("a9a", "w8a", "ijcnn1", "news20, classes 1-10"):
        X, y = sets.REAL[name]()
        settings = {"loss": "hinge", "l2": 1 / len(y), "intercept": False}
        yield from at_both_tolerances(f"Hinge, {name}", X, y, HINGE_PEERS, **settings)


def lasso():
    for name in ("a9a", "news20, classes 1-10", "raw covtype, class 2"):
        X, y = sets.REAL[name]()
        y = y.astype(float)
        l1 = np.abs((y - y.mean()) @ X).max() / len(y) / 100
        yield race(f"Lasso, {name}", X, y, lasso_peers(l1), l1=l1)[0]


def multinomial():
    X, y = sets.covtype()
    settings = {"loss": "multinomial", "l2": 1 / len(y)}
    yield from at_both_tolerances(
        "Multinomial, raw covtype", X, y, logistic_peers(X, y), **settings
    )


def measure():
    warnings.simplefilter("ignore")
    logging.disable()
    yield from logistic(sets.REAL, "Real sets")
    yield from logistic(sets.LARGE, "Large sets")
    yield from hinge()
    yield from lasso()
    yield from multinomial()
