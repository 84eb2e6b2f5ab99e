from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

import reshuffle as rs
from reshuffle.problems.moments import Moments


@pytest.fixture
def data(rng):
    X = rng.standard_normal((60, 4))
    return X, X @ rng.standard_normal(4) + rng.standard_normal(60)


def least_squares(X, y, unit=1.0, constant=0.0, sign=1):
    def value(w, i):
        return unit * (X[i] @ w - y[i]) ** 2 / 2 + constant

    return rs.Custom(*X.shape, lambda w, i: sign * unit * (X[i] @ w - y[i]) * X[i], value)


@pytest.mark.parametrize(
    ("unit", "constant", "columns"),
    [
        (1e-30, 0, 1),
        (1e30, 0, 1),
        (1, 1e6, 1),
        (1, -5, 1),
        (1, 0, 1e-8),
        (1, 0, [1, 1e2, 1e4, 1e6]),
    ],
)
def test_auto_solves_a_custom_sum_at_any_scale(unit, constant, columns, data):
    X, y = data
    fit = rs.solve(least_squares(X * columns, y, unit, constant))
    assert fit.status == "converged"
    assert "stopping rule" in fit.message
    np.testing.assert_allclose(fit.w * columns, np.linalg.lstsq(X, y)[0], atol=1e-4)


@pytest.mark.parametrize(("largest", "method"), [(1, "svrg"), (1e4, "svrg+lbfgs")])
def test_auto_certifies_a_quadratic(largest, method, data):
    X, y = data[0] * np.geomspace(1, largest, 4), data[1]
    problem = rs.Quadratic(X[:, :, None] * X[:, None], X * y[:, None])
    fit, best = rs.solve(problem), problem.value(np.linalg.lstsq(X, y)[0])
    assert (fit.status, fit.method) == ("converged", method)
    assert fit.value - best <= 1e-6 * abs(best)


@pytest.mark.parametrize("method", ["auto", "svrg", "sgd"])
def test_a_collapsed_step_is_not_convergence(method, data):
    fit = rs.solve(least_squares(*data, sign=-1), method=method, tol=1e-3)
    assert fit.status == "stopped"
    assert "check the gradient" in fit.message


def test_a_kink_does_not_hold_auto_back(data):
    y = data[1][:59]
    problem = rs.Custom(59, 1, lambda w, i: np.sign(w - y[i]), lambda w, i: abs(w[0] - y[i]))
    assert rs.solve(problem).w[0] == pytest.approx(np.median(y), abs=1e-4)


def test_an_observer_sees_the_run_but_not_the_trials(data):
    seen = []
    method = rs.methods.SGD(SimpleNamespace(observe=lambda i, w, g: seen.append(i)))
    rs.solve(least_squares(*data), method=method, order="incremental", epochs=2)
    assert seen == [*range(60)] * 2


def test_a_saddle_is_reported():
    with pytest.warns(rs.errors.DivergenceWarning):
        assert rs.solve(rs.Quadratic([[[-1.0]]] * 9, [[1.0]] * 9)).status == "diverged"


@pytest.mark.parametrize("unit", [1e-3, 1e9])
@pytest.mark.parametrize("method", ["sgd", "momentum", "smg", "nasg", "adam", "svrg", "saga"])
def test_named_methods_find_their_steps(method, unit, data):
    problem = rs.Linear(data[0], data[1] * unit, l2=0.01)
    fit, best = rs.solve(problem, method=method, epochs=60), rs.solve(problem, tol=1e-13)
    assert fit.value / best.value - 1 < (1e-9 if method in ("svrg", "saga") else 2e-3)


@pytest.mark.parametrize(
    ("form", "x_unit", "y_unit"),
    [(np.array, 1e9, 1e-9), pytest.param(sparse.csr_array, 1e-9, 1e9, marks=pytest.mark.slow)],
)
def test_auto_trains_a_network_on_raw_data(form, x_unit, y_unit, rng):
    G = rng.uniform(-2, 2, (300, 2))
    X, y = (G * [1, 1e3] + [50, 0]) * x_unit, (np.sin(G[:, 0]) * G[:, 1] + 100) * y_unit
    network = rs.MLP(form(X), y, hidden=(40,))
    fit = rs.solve(network)
    assert fit.status == "converged"
    assert fit.value == network.value(fit.w) < 0.003 * y.var() / 2
    assert rs.solve(network, w0=fit.w, epochs=1).value < 0.05 * y.var() / 2


def test_a_trained_network_with_small_weights_is_not_taken_for_an_untrained_one(data):
    X, y = 5 * data[0] + 20, data[1] + 100
    network = rs.MLP(X, y, hidden=())
    best = np.linalg.lstsq(np.column_stack([X, np.ones(60)]), y)[0]
    assert abs(best[:-1]).max() < 4**-0.5
    assert rs.solve(network, w0=best, epochs=2).value < 1.01 * network.value(best)


def test_a_network_that_still_learns_has_not_converged(data):
    assert rs.solve(rs.MLP(*data, hidden=(40,)), epochs=16).status == "max_epochs"


@pytest.mark.parametrize("kind", ["network", "valley"])
def test_a_tuned_run_resumes_to_the_bit(kind, data, tmp_path):
    X, y = data
    problem = (
        rs.MLP(X, y, hidden=(9,)) if kind == "network" else least_squares(X * [1, 1, 1, 1e3], y)
    )
    settings = {"epochs": 60, "checkpoint": tmp_path / "run"}
    rs.solve(problem, callback=lambda state: state.epoch == 45, **settings)
    assert np.array_equal(rs.solve(problem, **settings).w, rs.solve(problem, epochs=60).w)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_moments_merge_to_those_of_the_whole(form, rng):
    X = np.column_stack([rng.random(50) + 1e9, rng.random(50) < 0.3, np.full(50, 0.1)])
    weights = rng.integers(0, 4, 50)
    first, second = (Moments.of(form(X[k::2]), weights[k::2] / 7) for k in range(2))
    moments, repeated = first.merge(second), X.repeat(weights, axis=0)
    np.testing.assert_allclose(moments.mean, repeated.mean(axis=0))
    np.testing.assert_allclose(moments.variance, repeated.var(axis=0), rtol=1e-5, atol=1e-20)
    np.testing.assert_allclose(moments.density, (repeated != 0).mean(axis=0))
    assert moments.spread[2] == np.inf
