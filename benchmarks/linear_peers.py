"""Other libraries' solvers for the problems of `rs.Linear`, each as a function of its tolerance."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import glum
import numpy as np
import skglm
import snapml
from cyanure import estimators as cyanure
from scipy import sparse
from sklearn import linear_model, svm

ENDLESS = {"max_iter": 100_000}
QUIET = {"verbose": False, "n_threads": 1, **ENDLESS}
#: No peer is asked to factorise a larger matrix.
LARGEST_HESSIAN = 4000


class Peer(NamedTuple):
    #: It takes `tol`, and gives an estimator.
    make: Callable
    penalises_intercept: bool = False
    #: Whether it is fastest on columns that are contiguous.
    works_on_columns: bool = False


def peers_for(X, y, loss="squared", l2=0.0, l1=0.0, epsilon=None, intercept=True):
    """Each peer that minimises the same F, by its name."""
    name, _, power = loss.partition(":")
    if name in ("logistic", "multinomial"):
        return _classifiers(X, y, l2, l1)
    if name in ("hinge", "squared_hinge"):
        assert not intercept, "the peers would penalise it"
        return _margin_classifiers(len(y), name, l2)
    if name == "huber":
        parts = skglm.datafits.Huber(epsilon), skglm.penalties.L1_plus_L2(l1 + l2, l1 / (l1 + l2))
        solver = partial(skglm.solvers.AndersonCD, max_iter=1000, fit_intercept=True)
        return {
            "skglm": Peer(lambda tol: skglm.GeneralizedLinearEstimator(*parts, solver(tol=tol)))
        }
    if name == "squared":
        return _lasso(X, l2, l1) if l1 else _ridge(X, l2)
    return _counts(X, float(power or {"poisson": 1, "gamma": 2}[name]), l2, l1)


def _classifiers(X, y, l2, l1):
    classes = len(np.unique(y))
    alpha = l1 + l2
    model = partial(
        linear_model.LogisticRegression, C=1 / (alpha * len(y)), l1_ratio=l1 / alpha, **ENDLESS
    )
    small = X.shape[1] * (classes if classes > 2 else 1) < LARGEST_HESSIAN
    solvers = [] if l1 else ["lbfgs", "newton-cg", *["newton-cholesky"] * small, "sag"]
    peers = {solver: Peer(partial(model, solver=solver)) for solver in solvers}
    if classes == 2 and not (l1 and l2):
        peers["liblinear"] = Peer(partial(model, solver="liblinear"), True)
    if classes == 2 and l1:
        options = {"alpha": alpha, "l1_ratio": l1 / alpha, "max_iter": 1000}
        peers["skglm"] = Peer(partial(skglm.SparseLogisticRegression, **options), False, True)
    if classes == 2 and not l1:
        peers["liblinear, dual"] = Peer(partial(model, solver="liblinear", dual=True), True)
        options = {"regularizer": l2 * len(y), "fit_intercept": True, **ENDLESS}
        peers["Snap ML"] = Peer(partial(snapml.LogisticRegression, **options), True)
    if not l1:
        loss = "logistic" if classes == 2 else "multiclass-logistic"
        options = {"loss": loss, "lambda_1": l2, "duality_gap_interval": 2, **QUIET}
        peers["Cyanure"] = Peer(partial(cyanure.LogisticRegression, **options))
    return peers | {"saga": Peer(partial(model, solver="saga"))}


def _margin_classifiers(n, loss, l2):
    model = partial(svm.LinearSVC, loss=loss, C=1 / (l2 * n), fit_intercept=False, max_iter=10**6)
    peers = {"liblinear": Peer(partial(model, dual=True))}
    if loss == "hinge":
        machine = partial(snapml.SupportVectorMachine, regularizer=l2 * n, max_iter=10**6)
        return peers | {"Snap ML": Peer(machine)}
    return peers | {"liblinear, primal": Peer(partial(model, dual=False))}


def _ridge(X, l2):
    direct = not sparse.issparse(X) and min(X.shape) < LARGEST_HESSIAN
    return {
        solver: Peer(partial(linear_model.Ridge, l2 * X.shape[0], solver=solver, **ENDLESS))
        for solver in [*["cholesky"] * direct, "lsqr", "sparse_cg"]
    }


def _lasso(X, l2, l1):
    alpha = l1 + l2
    model = partial(linear_model.ElasticNet, alpha, l1_ratio=l1 / alpha, **ENDLESS)
    peers = {"scikit-learn": Peer(model, False, True)}
    if not sparse.issparse(X) and X.shape[1] < min(X.shape[0], LARGEST_HESSIAN):
        peers["scikit-learn, Gram"] = Peer(partial(model, precompute=True), False, True)
    peers["skglm"] = Peer(
        lambda tol: skglm.ElasticNet(alpha, l1 / alpha, tol=tol * l1, max_iter=1000), False, True
    )
    return peers if l2 else peers | {"Cyanure": Peer(partial(cyanure.Lasso, lambda_1=l1, **QUIET))}


def _counts(X, power, l2, l1):
    special = {1: linear_model.PoissonRegressor, 2: linear_model.GammaRegressor}
    model = special.get(power) or partial(linear_model.TweedieRegressor, power=power)
    small = X.shape[1] < LARGEST_HESSIAN
    solvers = [] if l1 else [*["newton-cholesky"] * small, "lbfgs"]
    peers = {name: Peer(partial(model, alpha=l2, solver=name, **ENDLESS)) for name in solvers}
    family = {1: "poisson", 2: "gamma"}.get(power) or glum.TweedieDistribution(power)
    options = {"family": family, "link": "log", "alpha": l1 + l2, "l1_ratio": l1 / (l1 + l2)}
    if small or l1:
        peers["glum"] = Peer(
            lambda tol: glum.GeneralizedLinearRegressor(gradient_tol=tol, **options), False, True
        )
    return peers
