"""The two forms of the proximal Newton solver agree, unaided, and its steps are epochs."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import reshuffle as rs
from reshuffle.errors import ConvergenceWarning
from reshuffle.solver.auto import constants, linear
from tests import naive
from tests.solver.test_checkpoint import assert_same, solve_through_crashes

FORMS = {"by Hessian": math.inf, "by columns": 0}


def drawn(rng, loss, form=np.asarray, **settings):
    X, y = naive.data(rng, loss, 320, 230, density=0.5)
    X = (X + 0.5 * X[:, :1]) * rng.lognormal(0, 0.5, 230)
    weights = rng.random(320) * (rng.random(320) < 0.9)
    return rs.Linear(form(X), y, loss, l1=0.01, weights=weights, **settings)


@pytest.mark.parametrize("loss", ["squared", "poisson", "multinomial"])
@pytest.mark.parametrize(
    "settings",
    [{}, {"form": sparse.csr_array, "l2": 0.01, "intercept": False}, {"bounds": (-0.05, 1)}],
    ids=["lasso", "sparse elastic net", "bounds"],
)
def test_both_forms_prove_the_same_optimum(rng, monkeypatch, loss, settings):
    problem = drawn(rng, loss, **settings)
    monkeypatch.delitem(linear._STAGES, "newton")
    values = []
    for price in FORMS.values():
        monkeypatch.setattr(constants, "AFFORDABLE_HESSIAN", price)
        fit = rs.solve(problem, tol=1e-8)
        assert fit.status == "converged" and problem.gap(fit.w) <= 2e-8 * fit.value
        values.append(problem.value(fit.w))
    assert_allclose(*values, rtol=1e-8)


@pytest.mark.parametrize("loss", ["squared", "poisson", "multinomial"])
@pytest.mark.parametrize("form", FORMS)
def test_it_resumes_after_any_step_with_the_same_bits(rng, monkeypatch, tmp_path, loss, form):
    monkeypatch.setattr(constants, "AFFORDABLE_HESSIAN", FORMS[form])
    problem = drawn(rng, loss)
    resumed = solve_through_crashes(monkeypatch, problem, tmp_path / "run", tol=1e-9)
    assert_same(resumed, rs.solve(problem, tol=1e-9))


def test_a_callback_sees_each_step_and_may_stop_the_fit(rng):
    problem = drawn(rng, "multinomial")
    with pytest.warns(ConvergenceWarning):
        short = rs.solve(problem, epochs=2)
    stopped = rs.solve(problem, callback=lambda state: state.epoch == 2)
    assert stopped.status == "stopped" and np.array_equal(stopped.w, short.w)
    assert 0 < short.value - rs.solve(problem).value <= short.gap


def test_no_hessian_is_written_out_for_more_coefficients_than_rows(rng, monkeypatch):
    monkeypatch.delattr("reshuffle.solver.newton.by_hessian.ByHessian.propose")
    X, y = naive.data(rng, "multinomial", 50, 30)
    assert rs.solve(rs.Linear(X, y, "multinomial", l1=0.02)).status == "converged"
    assert set(rs.path(rs.Linear(X, y, "multinomial"), 5).statuses) == {"converged"}
