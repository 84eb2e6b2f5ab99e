"""Counts, costs and quantiles reach the optima of scikit-learn's regressors."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model

import reshuffle as rs
from tests import naive

TIGHT = {"solver": "newton-cholesky", "tol": 1e-12, "alpha": 0.01}
PEERS = {
    "poisson": lambda: linear_model.PoissonRegressor(**TIGHT),
    "gamma": lambda: linear_model.GammaRegressor(**TIGHT),
    "tweedie:1.5": lambda: linear_model.TweedieRegressor(power=1.5, **TIGHT),
    "quantile:0.8": lambda: linear_model.QuantileRegressor(quantile=0.8, alpha=0.01),
}


def assert_as_good(problem, peer):
    fit = rs.solve(problem)
    assert (fit.status, fit.gap <= 1e-6 * fit.value) == ("converged", True)
    excess = fit.value - problem.value(np.append(peer.coef_, peer.intercept_))
    assert -1e-9 * fit.value <= excess <= fit.gap
    return fit


@pytest.mark.parametrize("loss", PEERS)
def test_a_raw_table(data_folder, loss):
    table = pd.read_csv(data_folder / "winequality-red.csv", sep=";")
    y = table.pop("total sulfur dioxide")
    penalty = {"l1" if "quantile" in loss else "l2": 0.01}
    problem, peer = rs.Linear(table, y, loss, **penalty), PEERS[loss]().fit(table, y)
    fit = assert_as_good(problem, peer)
    assert_allclose(problem.predict(fit.w, table), peer.predict(table), rtol=0.01)


def test_counts_with_an_exposure_are_weighted_rates(rng):
    X, _ = naive.data(rng, "squared", n=300)
    years = rng.lognormal(sigma=3, size=300)
    y = rng.poisson(years * np.exp(X[:, 0]))
    problem = rs.Linear(X, y, "poisson", l2=0.01 * years.mean(), offset=np.log(years))
    peer = PEERS["poisson"]().fit(X, y / years, sample_weight=years)
    fit = assert_as_good(problem, peer)
    assert_allclose(problem.predict(fit.w, X, np.log(years)), years * peer.predict(X), rtol=0.01)


@pytest.mark.parametrize("unit", [1e-40, 1e40])
@pytest.mark.parametrize("loss", naive.LOG_LINK)
def test_the_unit_of_the_targets_moves_only_the_intercept(rng, loss, unit):
    X, y = naive.data(rng, loss, n=200)
    plain, scaled = (rs.solve(rs.Linear(X, y * size, loss), tol=1e-12) for size in (1, unit))
    assert_allclose(scaled.w, plain.w + np.log(unit) * (np.arange(7) == 6), atol=1e-4)


def test_margins_that_overflow_are_stepped_back_from(rng):
    X, y = naive.data(rng, "poisson", n=200)
    X[0], y[0], weights = 1e6, 0, np.ones(200)
    X[1], weights[1] = -1e9, 0
    problem = rs.Linear(X, y, "poisson", l2=1e-3, weights=weights)
    fit, from_afar = rs.solve(problem), rs.solve(problem, w0=np.full(7, 10.0))
    assert fit.status == from_afar.status == "converged"
    assert from_afar.value == pytest.approx(fit.value, rel=2e-6)


@pytest.mark.parametrize("free", [None, [0, 1]])
def test_a_group_with_only_zero_counts_has_no_optimum_without_a_penalty(rng, free):
    X = np.column_stack([np.arange(50) < 10, rng.standard_normal(50)])
    y = (1 - X[:, 0]) * rng.poisson(3, 50)
    problem = rs.Linear(X, y, "poisson", l2=0.1 * bool(free), penalty_weights=free)
    with pytest.warns(rs.errors.ConvergenceWarning, match="no optimum exists"):
        assert rs.solve(problem).status == "stopped"


@pytest.mark.parametrize("loss", ["squared", "poisson", "multinomial"])
def test_the_gap_is_tight_with_free_columns(rng, loss):
    X, y = naive.data(rng, loss, n=200)
    problem = rs.Linear(X * 10.0 ** np.arange(6), y, loss, l2=0.1, penalty_weights=[1, 2, 0] * 2)
    best = rs.solve(problem, tol=1e-12)
    w = best.w * (1 + 1e-4 * rng.standard_normal(problem.dim))
    assert problem.value(w) - best.value <= problem.gap(w)
    assert problem.gap(best.w) <= 1e-6 * best.value
