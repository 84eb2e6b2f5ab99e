"""Bounds hold exactly, and the fit within them is optimal to within its gap."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse

import reshuffle as rs
from tests import naive

SMOOTH = ["squared", "logistic", "poisson", "multinomial", "huber"]


def random_bounds(rng, d):
    """Of every kind: none, one-sided, around zero, clear of zero, a single point, and far off."""
    kinds = [(-np.inf, np.inf), (0, np.inf), (-np.inf, 0), (-0.1, 0.2), (0.05, 1), (-0.1, -0.1)]
    return tuple(rng.choice([*kinds, (-1e9, 1e9)], d).T)


def least_value(model, l1, low, high):
    """By L-BFGS-B on the positive and negative parts, with `model` lacking the L1 term."""
    outputs = len(model.factors) // (len(low) + model.intercept)
    free = np.full(outputs * model.intercept, np.inf)
    low, high = np.append(np.tile(low, outputs), -free), np.append(np.tile(high, outputs), free)
    box = np.maximum(np.c_[np.r_[low, -high], np.r_[high, -low]], 0)
    cost = np.tile(l1 * model.factors, 2)

    def F(parts):
        w = np.subtract(*parts.reshape(2, -1))
        gradient = model.full_gradient(w)
        return model.value(w) + cost @ parts, np.r_[gradient, -gradient] + cost

    box[box == 1e9] = np.inf
    options = {"ftol": 1e-15, "gtol": 1e-10}
    return optimize.minimize(F, box[:, 0], jac=True, bounds=box, options=options).fun


@pytest.mark.parametrize("seed", range(30))
def test_a_bounded_fit_is_optimal_to_within_its_gap(seed):
    rng = np.random.default_rng(seed)
    loss = SMOOTH[seed % 5]
    l2, l1 = [(0.05, 0), (0, 0.02), (0.01, 0.01), (0, 0)][seed % 4]
    d = 70 if l1 and seed % 3 == 0 else 5
    X, y = naive.data(rng, loss, 60, d)
    low, high = random_bounds(rng, d)
    options = {"intercept": seed % 7 > 0}
    if seed % 6 == 1:
        options["penalty_weights"] = np.append(0, rng.uniform(0.5, 2, d - 1))
    rows = sparse.csr_array(X) if seed % 2 else X
    problem = rs.Linear(rows, y, loss, l2, l1, epsilon=naive.EPSILON, bounds=(low, high), **options)
    fit = rs.solve(problem, tol=1e-8)
    assert fit.status == "converged" and fit.gap <= 1e-8 * fit.value, fit.message
    coef = problem.unpack(fit.w)[0]
    assert (low <= coef).all() and (coef <= high).all()
    assert fit.value == pytest.approx(naive.Model(X, y, loss, l2, l1, **options).value(fit.w))
    least = least_value(naive.Model(X, y, loss, l2, **options), l1, low, high)
    assert fit.value - least <= fit.gap + 1e-13
    for share in 0.5, 0.999:
        w = share * fit.w + (1 - share) * problem.initial()
        assert problem.value(w) - least <= problem.gap(w)


@pytest.mark.parametrize("shape", [(80, 10), (700, 600)])
def test_non_negative_least_squares_matches_scipy(rng, shape):
    X, y = rng.standard_normal(shape), rng.standard_normal(shape[0])
    fit = rs.solve(rs.Linear(X, y, intercept=False, bounds=(0, None)), tol=1e-9)
    truth = optimize.nnls(X, y)[0]
    assert fit.gap <= 1e-9 * fit.value
    assert_allclose(fit.w, truth, atol=1e-4)
    assert ((fit.w == 0) == (truth == 0)).all()


def test_a_bounded_quantile_fit_matches_a_linear_program(rng):
    X, y = naive.data(rng, "squared", 50, 6)
    low, high = random_bounds(rng, 6)
    fit = rs.solve(rs.Linear(X, y, "quantile:0.8", bounds=(low, high)))
    rows = np.hstack([X, np.ones((50, 1)), np.eye(50), -np.eye(50)])
    box = [*zip(low, high, strict=True), (None, None), *[(0, None)] * 100]
    truth = optimize.linprog([0] * 7 + [0.016] * 50 + [0.004] * 50, A_eq=rows, b_eq=y, bounds=box)
    assert -1e-9 <= fit.value - truth.fun <= fit.gap <= 1e-6 * fit.value


@pytest.mark.parametrize("method", ["sgd", "svrg", "saga", "smg", "nasg", "momentum", "adam"])
def test_other_methods_keep_to_the_bounds_from_any_start(rng, method):
    X, y = naive.data(rng, "squared")
    problem = rs.Linear(X, y, l2=0.1, bounds=(0.05, [1, 1, 1, 0.1, 0.1, 0.1]))
    schedule = rs.schedules.Cosine(0.01, epochs=200)
    run = rs.solve(problem, method=method, schedule=schedule, w0=-np.ones(7))
    assert run.w[:6].min() >= 0.05
    assert run.value == pytest.approx(rs.solve(problem).value, rel=2e-3)


@pytest.mark.parametrize("d", [6, 90])
@pytest.mark.parametrize(("loss", "l1_ratio"), [("squared", 1), ("logistic", 0.5), ("squared", 0)])
def test_each_point_of_a_bounded_path_is_optimal(rng, d, loss, l1_ratio):
    X, y = naive.data(rng, loss, 60, d)
    low, high = random_bounds(rng, d)
    problem = rs.Linear(X, y, loss, bounds=(low, high))
    found = rs.path(problem, 5, l1_ratio=l1_ratio, folds=2)
    assert (found.gaps <= 1e-6 * found.values).all()
    assert not l1_ratio or (found.w(0)[:-1] == problem.initial()[:-1]).all()
    for k in 1, 3:
        l1, l2 = found.alphas[k] * np.array([l1_ratio, 1 - l1_ratio])
        assert naive.Model(X, y, loss, l2, l1).value(found.w(k)) == pytest.approx(found.values[k])
        least = least_value(naive.Model(X, y, loss, l2), l1, low, high)
        assert found.values[k] - least <= found.gaps[k] + 1e-13


def test_an_empty_column_keeps_to_its_bounds(rng):
    X = sparse.random_array((20, 500), density=0.002, random_state=rng)
    fit = rs.solve(rs.Linear(X, rng.standard_normal(20), l2=0.1, bounds=(0.5, 2)))
    assert fit.w[:-1].min() == 0.5


def test_a_bound_gives_separable_classes_an_optimum_only_on_its_own_side():
    X, y = [[-1.0], [1.0]], [0, 1]
    assert rs.solve(rs.Linear(X, y, "logistic", bounds=(-np.inf, 3))).w[0] == 3
    with pytest.warns(rs.errors.ConvergenceWarning, match="no optimum exists"):
        rs.solve(rs.Linear(X, y, "logistic", bounds=(0, np.inf)))


@pytest.mark.parametrize(
    ("bounds", "cause"),
    [
        ((1, 0), "bounds cross"),
        (([0, 2], 1), "column 1: low is 2"),
        ((np.inf, np.inf), "no finite value"),
        ((0, [1, np.nan]), "NaN, in high"),
        (([0, 0, 0], 1), r"shape \(2,\).*low has shape \(3,\)"),
        (("a", 1), "real numbers"),
        (0, "a pair"),
        ((0, 1, 2), "a pair"),
    ],
)
def test_bad_bounds_name_their_cause(bounds, cause):
    with pytest.raises(ValueError, match=cause):
        rs.Linear(np.eye(2), [0, 1], bounds=bounds)


def test_a_bound_clear_of_zero_on_a_year_does_not_overflow_a_log_link(rng):
    years = rng.integers(2000, 2010, (50, 1))
    fit = rs.solve(rs.Linear(years, rng.poisson(3, 50), "poisson", bounds=(0.5, 1)))
    assert (fit.status, fit.w[0]) == ("converged", 0.5)


@pytest.mark.parametrize("tol", [1e-2, 1e-8])
def test_a_free_column_is_proved_though_a_bound_holds_one_of_its_classes(rng, tol):
    X = rng.standard_normal((300, 4))
    y = (X[:, :1] * [0, 2, 4] + rng.gumbel(size=(300, 3))).argmax(axis=1)
    factors = np.array([0.0, 1, 1, 1])
    low, high = np.zeros(4), np.full(4, np.inf)
    problem = rs.Linear(X, y, "multinomial", l1=0.01, penalty_weights=factors, bounds=(low, high))
    fit = rs.solve(problem, tol=tol)
    assert fit.status == "converged" and fit.gap <= tol * fit.value and fit.epochs < 15
    least = least_value(
        naive.Model(X, y, "multinomial", 0, penalty_weights=factors), 0.01, low, high
    )
    assert fit.value - least <= fit.gap + 1e-13


def test_a_model_too_wide_for_a_stores_budget_is_fitted_part_by_part(rng):
    X = (
        0.3 * rng.normal(size=(100, 150))
        + rng.normal(size=(100, 5)) @ rng.normal(size=(5, 150)) / 2
    )
    y = (X @ rng.normal(size=(150, 9)) / 6 + rng.gumbel(size=(100, 9))).argmax(axis=1)
    table = {"y": y, **{f"x{j}": column for j, column in enumerate(X.T)}}
    options = {"loss": "multinomial", "l2": 0.004, "bounds": (-0.05, np.inf)}
    with rs.data.open(table, "y", memory="4MB", task="classification") as store:
        fit = rs.solve(rs.Linear(store, **options))
    assert fit.status == "converged" and fit.gap <= 1e-6 * fit.value
    data = rs.data.read(table, "y", task="classification")
    best = rs.solve(rs.Linear(data.X, data.y, **options), tol=1e-10)
    assert -best.gap <= fit.value - best.value <= fit.gap
