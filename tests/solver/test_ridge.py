"""Ridge in closed form matches a singular value decomposition, and its gaps are true."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold

import reshuffle as rs
from reshuffle.solver.outputs import solve_outputs
from reshuffle.solver.path import fits

SHAPES = [(90, 12), (30, 200)]


def peer(X, y, alpha, weights, factors, intercept=True):
    model = Ridge(alpha * weights.sum(), fit_intercept=intercept, solver="svd")
    model.fit(X / np.sqrt(factors), y, weights)
    return np.append(model.coef_ / np.sqrt(factors), model.intercept_ if intercept else [])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("form", "intercept"), [(np.asarray, True), (sparse.csr_array, False)])
def test_a_path_and_its_folds_need_no_steps(rng, monkeypatch, shape, form, intercept):
    monkeypatch.delattr(fits._Solvers, "fit")
    X = rng.standard_normal(shape) + 2
    y, offset = rng.standard_normal((2, len(X))) + X[:, 0]
    weights, factors = rng.random(len(X)) * (np.arange(len(X)) > 1), rng.uniform(0.5, 2, shape[1])
    options = {"weights": weights, "offset": offset, "penalty_weights": factors}
    folds = list(KFold(3).split(X))
    problem = rs.Linear(form(X), y, intercept=intercept, **options)
    found = rs.path(problem, [10, 0.1, 1e-3], l1_ratio=0, folds=folds)
    train, test = folds[0]
    y = y - offset
    for k, alpha in enumerate(found.alphas):
        assert_allclose(found.w(k), peer(X, y, alpha, weights, factors, intercept), atol=1e-9)
        w = peer(X[train], y[train], alpha, weights[train], factors, intercept)
        squares = (problem.scores(w, X[test]) - y[test]) ** 2
        assert found.losses[0, k] == pytest.approx(np.average(squares, weights=weights[test]) / 2)


@pytest.mark.filterwarnings("ignore:.*gap above tol")
@pytest.mark.parametrize("seed", range(12))
def test_gaps_are_true_on_raw_columns(seed):
    rng = np.random.default_rng(seed)
    n, d = SHAPES[seed % 2]
    X = rng.standard_normal((n, d)) + 2 * rng.standard_normal((n, 1))
    y = X[:, :5].sum(axis=1) + 10.0 ** -(seed % 5) * rng.standard_normal(n) + 1e3
    X = (X + 10 ** (seed % 3)) * 10 ** rng.uniform(-seed / 3, seed / 3, d)
    found = rs.path(rs.Linear(X, y), 6, l1_ratio=0)
    for k, alpha in enumerate(found.alphas):
        problem = rs.Linear(X, y, l2=alpha)
        least = problem.value(peer(X, y, alpha, np.ones(n), 1))
        assert problem.value(found.w(k)) == pytest.approx(found.values[k], rel=1e-6)
        assert problem.value(found.w(k)) - least <= found.gaps[k] + 1e-9 * least
    fit = rs.solve(problem)
    assert fit.status == "converged" and fit.value <= least * (1 + 1e-6)


@pytest.mark.parametrize(("shape", "alpha"), [(SHAPES[0], 0), (SHAPES[0], 0.1), (SHAPES[1], 0.1)])
def test_several_outputs_match_one_fit_each(rng, shape, alpha):
    X, weights = rng.standard_normal(shape), rng.random(shape[0])
    Y = rng.standard_normal((len(X), 3)) * [1, 1e4, 1e-4] + [5, 0, 0]
    found = solve_outputs(rs.Linear(X, Y[:, 0], l2=alpha, weights=weights), Y, 1e-6)
    for y, fit in zip(Y.T, found, strict=True):
        assert_allclose(fit.w, peer(X, y, alpha, weights, 1), rtol=1e-7)
        assert fit.status == "converged" and fit.gap <= 1e-6 * fit.value
    assert solve_outputs(rs.Linear(X, Y[:, 0], l1=0.1), Y, 1e-6) == [None] * 3


@pytest.mark.parametrize(("l1", "shape"), [(0.0, (200, 3)), (0.0, (20, 60)), (0.01, (200, 3))])
def test_values_keep_their_digits_beside_an_offset_column(rng, l1, shape):
    X = rng.standard_normal(shape)
    y = X[:, 0] + rng.standard_normal(len(X)) / 10
    X[:, 0] += 1000
    problem = rs.Linear(X, y, l2=0.01, l1=l1)
    fit = rs.solve(problem, tol=1e-3)
    assert fit.value == pytest.approx(problem.value(fit.w), rel=2e-11, abs=0)
    found = rs.path(rs.Linear(X, y), [0.01], l1_ratio=float(bool(l1)), tol=1e-3)
    at_point = rs.Linear(X, y, l2=0.01 - l1, l1=l1)
    assert found.values[0] == pytest.approx(at_point.value(found.w(0)), rel=2e-11, abs=0)
