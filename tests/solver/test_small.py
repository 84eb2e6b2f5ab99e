"""The Newton stage for small problems."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse

import reshuffle as rs
from tests import naive


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("loss", ["logistic", "multinomial", "poisson", "squared_hinge"])
def test_it_takes_few_steps_to_the_optimum_of_a_naive_model(rng, loss, intercept, form):
    X, y = naive.data(rng, loss, n=60, d=4)
    options = 1e-2, 0, intercept, rng.random(60)
    model = naive.Model(X, y, loss, *options)
    fit = rs.solve(rs.Linear(form(X), y, loss, *options), tol=1e-10)
    least = optimize.minimize(model.value, np.zeros_like(fit.w), tol=1e-10).fun
    assert (fit.status, fit.method) == ("converged", "newton")
    assert fit.epochs <= 7
    assert fit.value == pytest.approx(model.value(fit.w), rel=1e-13)
    assert fit.value - least <= fit.gap + 1e-15 <= 2e-10 * fit.value


def test_weights_take_the_steps_of_repeated_rows(rng):
    X, y = naive.data(rng, "multinomial", n=15, d=30)
    counts = rng.integers(1, 4, 15)
    weighted = rs.solve(rs.Linear(X, y, "multinomial", 1e-4, weights=counts))
    repeated = rs.solve(rs.Linear(X.repeat(counts, 0), y.repeat(counts), "multinomial", 1e-4))
    assert_allclose(weighted.w, repeated.w, atol=1e-9)


@pytest.mark.parametrize("n", [300, 20_000])
@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie:1.5"])
def test_the_value_beside_a_gap_has_all_its_digits(rng, loss, n):
    X = rng.standard_normal((n, 20))
    y = rng.gamma(8, np.exp(X[:, 0] + 9) / 8)
    problem = rs.Linear(X, y, loss, l2=1e-3)
    fit = rs.solve(problem)
    assert fit.value == pytest.approx(problem.value(fit.w), rel=2e-15, abs=0)
