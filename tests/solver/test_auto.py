"""`auto` reaches the optimum of raw data, and its gap never understates the error."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from sklearn import linear_model, svm
from sklearn.datasets import load_svmlight_file

import reshuffle as rs
from tests import naive

PENALTIES = [(1e-2, 0), (0, 1e-2), (1e-3, 1e-3), (1e-6, 0)]


def assert_certified(fit, tol=1e-6):
    assert fit.status == "converged", fit.message
    assert fit.gap <= tol * fit.value, fit.message


@settings(max_examples=40)
@given(
    seed=st.integers(0, 2**32),
    loss=st.sampled_from(["squared", "logistic", "hinge", "multinomial", "poisson"]),
    penalty=st.sampled_from(PENALTIES),
    intercept=st.booleans(),
    weighted=st.booleans(),
    decades=st.sampled_from([0, 2, 4]),
)
def test_the_gap_of_every_epoch_covers_its_error(seed, loss, penalty, intercept, weighted, decades):
    rng = np.random.default_rng(seed)
    X, y = naive.data(rng, loss, n=30, d=4)
    X = (X + rng.standard_normal(4)) * 10 ** rng.uniform(-decades, decades, 4)
    options = (*penalty, intercept, rng.random(30) ** 3 if weighted else None)
    problem = rs.Linear(X, y, loss, *options, epsilon=naive.EPSILON)
    model, iterates = naive.Model(X, y, loss, *options), []
    fit = rs.solve(problem, callback=lambda state: iterates.append(state.w), record=1)
    assert_certified(fit)
    best = rs.solve(problem, tol=1e-11).w
    lowest = model.value(best) * (1 + 1e-13)
    for w, gap in zip(iterates, fit.history["gap"][1:], strict=True):
        assert not model.value(w) - lowest > gap
    for size in (1, 1e-2, 1e-5):
        w = best * (1 + size * rng.standard_normal(problem.dim))
        assert model.value(w) - lowest <= problem.gap(w)


@pytest.mark.parametrize("loss", ["hinge", "epsilon_insensitive"])
def test_kinked_losses_with_l1_match_a_linear_program(rng, loss):
    X, y = naive.data(rng, loss, n=80, d=8)
    X *= np.geomspace(1e-2, 1e4, 8)
    design = np.hstack([X, -X, np.ones((80, 1))])
    if loss == "hinge":
        rows, limits = np.hstack([-y[:, None] * design, -np.eye(80)]), -np.ones(80)
    else:
        rows = np.block([[design, -np.eye(80)], [-design, -np.eye(80)]])
        limits = np.append(y, -y) + 0.1
    costs, bounds = [0.01] * 16 + [0] + [1 / 80] * 80, [(0, None)] * 97
    bounds[16] = None, None
    truth = optimize.linprog(costs, rows, limits, bounds=bounds)
    fit = rs.solve(rs.Linear(X, y, loss, l1=0.01), tol=1e-9)
    assert_certified(fit, 1e-9)
    assert fit.value == pytest.approx(truth.fun, rel=1e-8)
    assert_allclose(fit.w[:8] == 0, truth.x[:8] + truth.x[8:16] == 0)


@pytest.mark.parametrize("shape", [(200, 10), (300, 2000)])
def test_lasso_matches_coordinate_descent_and_its_zeros_are_exact(rng, shape):
    X, y = naive.data(rng, "squared", *shape, density=0.2)
    peer = linear_model.Lasso(alpha=0.05, tol=1e-12, max_iter=100_000).fit(X, y)
    fit = rs.solve(rs.Linear(sparse.csr_array(X), y, l1=0.05), tol=1e-11)
    assert_certified(fit, 1e-11)
    assert_allclose(fit.w, np.append(peer.coef_, peer.intercept_), atol=1e-4)
    assert 0 < np.sum(fit.w == 0) == np.sum(peer.coef_ == 0)


@pytest.mark.parametrize(
    ("loss", "shape", "scale", "route"),
    [
        ("logistic", (5000, 10), 100, "newton"),
        ("logistic", (5000, 60), 100, "lbfgs"),
        ("logistic", (2000, 4000), 0, "sdca"),
        ("logistic", (300, 4000), 30, r"sdca\+newton-cg"),
        ("multinomial", (300, 1500), 30, r"sdca\+newton-cg"),
        ("multinomial", (3000, 5), 100, "newton"),
    ],
)
def test_each_route_matches_scikit_learn(rng, loss, shape, scale, route):
    X, y = naive.data(rng, loss, *shape, density=min(20 / shape[1], 1))
    X[:, :5] = rng.poisson(scale, (len(y), 5))  # like the commonest words of a text
    X = sparse.csr_array(X) if shape[1] > 100 else X
    problem = rs.Linear(X, y, loss, l2=1 / len(y))
    peer = linear_model.LogisticRegression(solver="newton-cg", tol=1e-10, max_iter=1000).fit(X, y)
    fit = rs.solve(problem, tol=1e-8)
    assert_certified(fit, 1e-8)
    assert re.fullmatch(route, fit.method), fit.method
    assert fit.value == pytest.approx(problem.value(np.append(peer.coef_, peer.intercept_)), 1e-8)


AWKWARD = {
    "constant": lambda X: np.hstack([X, np.full((len(X), 1), 7e8), np.zeros((len(X), 1))]),
    "offset": lambda X: X + 1e9,
    "tiny and huge": lambda X: np.hstack([X, 1e-12 * X[:, :1]]),
}


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("loss", ["squared", "logistic", "hinge"])
@pytest.mark.parametrize("change", AWKWARD)
def test_columns_that_add_nothing_change_nothing(rng, change, loss, form):
    X, y = naive.data(rng, loss, n=200, density=1)
    X = X.round(3)
    fit = rs.solve(rs.Linear(form(AWKWARD[change](X)), y, loss, l2=1e-4))
    assert_certified(fit)
    assert fit.value == pytest.approx(rs.solve(rs.Linear(X, y, loss, l2=1e-4)).value, rel=2e-6)


def test_where_rounding_forbids_a_certificate_the_fit_is_right_and_says_so(rng):
    X, y = naive.data(rng, "logistic", n=200)
    fit = rs.solve(rs.Linear(X * 1e17, y, "logistic", l2=1e-4))
    assert (fit.status, "rounding" in fit.message) == ("converged", True)
    assert fit.value == pytest.approx(rs.solve(rs.Linear(X, y, "logistic")).value, rel=1e-8)


@pytest.mark.parametrize("shape", [(50, 6), (10, 30)])
def test_least_squares_of_deficient_rank(rng, shape):
    X, y = naive.data(rng, "squared", *shape, density=1)
    X = np.hstack([X, X[:, :2], X[:, :1] + X[:, 1:2], np.ones((len(y), 1))])
    fit, peer = rs.solve(rs.Linear(X, y)), linear_model.LinearRegression().fit(X, y)
    assert fit.status == "converged"
    assert_allclose(fit.w, np.append(peer.coef_, peer.intercept_), atol=1e-9)


@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
@pytest.mark.parametrize("n", [10, 300])
def test_separable_data_without_a_penalty_have_no_optimum(loss, n):
    X, y = np.arange(n)[:, None], np.arange(n) * (2 if loss == "logistic" else 3) // n
    with pytest.warns(rs.errors.ConvergenceWarning, match="no optimum exists"):
        fit = rs.solve(rs.Linear(X, y, loss))
    assert (fit.status, fit.gap) == ("stopped", None)


def test_a_start_at_the_optimum_needs_no_epoch(rng):
    problem = rs.Linear(*naive.data(rng, "logistic"), "logistic", l2=0.01)
    again = rs.solve(problem, w0=rs.solve(problem, tol=1e-12).w)
    assert (again.status, again.epochs) == ("converged", 0)


@pytest.mark.parametrize(
    ("name", "degree"),
    [("Norris", 1), ("Pontius", 2), ("Longley", 1), ("Wampler1", 5), ("Filip", 10)],
)
def test_nist_certified_coefficients(data_folder, name, degree):
    lines = (data_folder / "nist" / f"{name}.dat").read_text().splitlines()
    certified = [float(line.split()[1]) for line in lines[:60] if re.match(r"\s*B\d+\s", line)]
    table = np.loadtxt(lines[60:])
    X = np.hstack([table[:, 1:] ** power for power in range(1, degree + 1)])
    fit = rs.solve(rs.Linear(X, table[:, 0]), tol=1e-12)
    assert fit.status == "converged"
    assert_allclose(np.roll(fit.w, 1), certified, rtol=1e-6)


@pytest.mark.parametrize(
    "name",
    [
        "mushrooms.gz",
        "heart_scale",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("a9a.gz", "w8a.gz")),
    ],
)
def test_real_sets_match_a_peer(data_folder, name):
    X, y = load_svmlight_file(data_folder / name)
    problem = rs.Linear(X, y, "logistic", l2=1 / len(y))
    peer = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(X, y)
    fit = rs.solve(problem)
    assert_certified(fit)
    assert -1e-12 <= fit.value - problem.value(np.append(peer.coef_, peer.intercept_)) <= fit.gap


@pytest.mark.parametrize("penalty", [(1e-4, 0), (0, 1e-4), (1e-4, 1e-4)])
@pytest.mark.parametrize("loss", naive.LOSSES)
def test_every_loss_and_penalty_on_a_raw_table(data_folder, loss, penalty):
    table = pd.read_csv(data_folder / "life_expectancy.csv").dropna().select_dtypes("number")
    y = table.pop("Life expectancy ")
    y = y // 15 if loss == "multinomial" else y > 70 if loss in naive.BINARY else y
    assert_certified(rs.solve(rs.Linear(table, y, loss, *penalty)))


@pytest.mark.parametrize("size", [1e4, 1e50])
def test_a_far_start_does_no_harm(rng, size):
    X = rng.standard_normal((40, 3))
    problem = rs.Linear(X, X.sum(axis=1) > 0, loss="logistic", l2=0.1)
    assert_certified(rs.solve(problem, w0=np.full(4, size), epochs=50))


def counts(rng, n, d):
    """Like the words of texts: some common, most rare, in rows of very different lengths."""
    X = rng.poisson(np.outer(rng.lognormal(size=n), 20 / np.arange(1, d + 1)))
    z = np.sqrt(X) @ rng.standard_normal(d)
    return sparse.csr_array(X, dtype=float), np.where(z > np.median(z), 1, -1)


@pytest.mark.parametrize(("d", "C", "route"), [(3100, 1.0, r"sdca\+newton.*"), (40, 0.003, "sdca")])
def test_a_hinge_on_counts_matches_a_peer_sooner_than_plain_sdca(rng, monkeypatch, d, C, route):
    monkeypatch.setattr("reshuffle.solver.auto.constants.FEW_ROWS", 0)  # as on a larger set
    X, y = counts(rng, 300, d)
    problem = rs.Linear(X, y, "hinge", l2=1 / (300 * C), intercept=False)
    peer = svm.LinearSVC(C=C, loss="hinge", fit_intercept=False, tol=1e-10, max_iter=10**6)
    fit = rs.solve(problem, tol=1e-8)
    assert_certified(fit, 1e-8)
    assert re.fullmatch(route, fit.method), fit.method
    assert fit.value == pytest.approx(problem.value(peer.fit(X, y).coef_[0]), rel=1e-6)
    assert rs.solve(problem, method="sdca", tol=1e-8, epochs=fit.epochs).status == "max_epochs"


@pytest.mark.parametrize(("loss", "l1"), [("squared", 2e-4), ("logistic", 1e-5)])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_weak_l1_term_on_wide_counts_meets_the_conditions_of_an_optimum(rng, loss, l1, intercept):
    X, y = counts(rng, 600, 1500)
    options = 0.0, l1, intercept, rng.random(600)
    fit = rs.solve(rs.Linear(X, y, loss, *options), tol=1e-9)
    assert_certified(fit, 1e-9)
    model = naive.Model(X.toarray(), y, loss, *options)
    pull = np.mean([model.gradient(fit.w, i) for i in range(600)], axis=0)[:1500] / l1
    signs = np.sign(fit.w[:1500])
    assert np.abs(pull + signs)[signs != 0].max() < 0.05
    assert np.abs(pull)[signs == 0].max() < 1.05


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
def test_ridge_on_few_wide_rows_matches_a_peer(rng, form, intercept):
    X = rng.standard_normal((60, 3100)) * rng.lognormal(sigma=3, size=3100)
    X[:, 0] += 1e8 * intercept
    y, weights = rng.standard_normal(60), rng.random(60)
    problem = rs.Linear(form(X), y, l2=1e3, intercept=intercept, weights=weights)
    peer = linear_model.Ridge(1e3 * weights.sum(), fit_intercept=intercept, solver="svd")
    fit = rs.solve(problem, tol=1e-8)
    assert_certified(fit, 1e-8)
    assert fit.method.endswith("newton")
    assert_allclose(fit.w[:3100], peer.fit(X, y, weights).coef_, atol=1e-8)


@pytest.mark.parametrize("size", [1e4, 1e6, 1e8])
def test_one_huge_column_among_thousands(rng, size):
    X, y = rng.standard_normal((60, 3100)), rng.standard_normal(60)
    X[:, 0] *= size
    problem, peer = rs.Linear(X, y, l2=1e-4), linear_model.Ridge(6e-3, solver="svd").fit(X, y)
    assert rs.solve(problem).value <= 1.00001 * problem.value([*peer.coef_, peer.intercept_])


def test_a_start_where_no_row_has_curvature(rng):
    X, y = rng.standard_normal((50, 700)), np.sign(rng.standard_normal(50))
    problem = rs.Linear(X, y, "squared_hinge", l1=1e-2)
    assert_certified(rs.solve(problem, w0=np.append(np.linalg.lstsq(X, 2 * y)[0], 0)))


def test_a_weak_l1_term_on_many_dense_columns_matches_a_peer(rng):
    X, y = rng.standard_normal((900, 600), dtype=np.float32), rng.standard_normal(900)
    problem = rs.Linear(X, y, l1=1e-3)
    peer = linear_model.Lasso(1e-3, tol=1e-10, max_iter=10**5).fit(X.astype(float), y)
    assert_certified(fit := rs.solve(problem))
    assert fit.value == pytest.approx(problem.value([*peer.coef_, peer.intercept_]), rel=1e-6)


@pytest.mark.parametrize("outlier", [1, 1e7])
def test_a_sampled_hessian_that_misses_an_outlier_does_no_harm(rng, outlier):
    X = rng.standard_normal((70_000, 2)) * [1, 1e3]
    y = X @ [1, 1e-3] + rng.standard_normal(70_000)
    X[0] *= outlier
    y[0] = 0
    problem = rs.Linear(X, y, l2=1e-9)
    fit, peer = rs.solve(problem), linear_model.Ridge(7e-5, solver="svd").fit(X, y)
    assert_certified(fit)
    assert fit.value == pytest.approx(problem.value([*peer.coef_, peer.intercept_]), rel=1e-6)
    assert (np.diff(fit.history["value"]) <= 1e-12).all()
