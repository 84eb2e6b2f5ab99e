"""The route for smooth problems: its parts against plain algebra, and its fits against a peer."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression

import reshuffle as rs
from reshuffle import _threads
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.linear.hessian import hessian
from reshuffle.problems.moments import Moments
from reshuffle.solver.auto.lbfgs import preconditioners
from reshuffle.solver.auto.lbfgs.descent import SmoothDescent
from reshuffle.solver.auto.lbfgs.pairs import inverse_times, with_pair
from tests.solver.test_checkpoint import assert_same, solve_through_crashes


def table(rng, n, d, classes, correlation=0.0):
    X = rng.standard_normal((n, d))
    for j in range(1, d):
        X[:, j] = correlation * X[:, j - 1] + (1 - correlation**2) ** 0.5 * X[:, j]
    scores = 3 * X @ rng.standard_normal((d, classes)) / d**0.5
    return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def linear(X, y, **options):
    return rs.Linear(X, y, "multinomial" if y.max() > 1 else "logistic", 1 / len(y), **options)


@pytest.fixture
def purchases(monkeypatch):
    """The rows, form and precision of each preconditioner that a fit makes."""
    made = []
    buy = SmoothDescent._buy

    def spy(self, offer):
        made.append((self.objective.blocks.n, offer.form, self.state.rough))
        buy(self, offer)

    monkeypatch.setattr(SmoothDescent, "_buy", spy)
    return made


def test_the_two_loops_are_the_bfgs_update_of_the_latest_pairs(rng):
    A, M = (root @ root.T + np.eye(9) for root in rng.standard_normal((2, 9, 9)))
    moves, g = rng.standard_normal((7, 9)), rng.standard_normal(9)
    pairs = []
    for count, s in enumerate(moves, start=1):
        pairs = with_pair(pairs, s, A @ s, M @ A @ s)
        pairs = with_pair(pairs, s, -A @ s, -M @ A @ s)  # which is passed over
        H = M * (s @ A @ s) / (s @ A @ M @ A @ s)
        for kept in moves[:count][-4:]:
            V = np.eye(9) - np.outer(A @ kept, kept) / (kept @ A @ kept)
            H = V.T @ H @ V + np.outer(kept, kept) / (kept @ A @ kept)
        assert_allclose(inverse_times(pairs[-4:], g, M @ g), H @ g, rtol=1e-9)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_sampled_hessian_is_near_the_true_one(rng, classes):
    X, y = table(rng, 20_000, 3, classes)
    objective = linear(X, y, weights=rng.random(len(y))).objective
    curvatures = objective.curvatures(objective.margins(rng.standard_normal(objective.shape)))
    exact = hessian(objective, curvatures)
    errors = [
        np.linalg.norm(hessian(objective, curvatures, None, share, np.float32) - exact)
        for share in (0.02, 0.5, 1000)
    ]
    assert all(coarse > fine for coarse, fine in pairwise(errors))
    assert errors[1] < 0.05 * np.linalg.norm(exact)


def test_the_step_through_the_rows_is_newtons(rng):
    X, y = table(rng, 20, 50, 2)
    problem = linear(X, y, intercept=False, penalty_weights=rng.uniform(0.5, 2, 50))
    objective = problem.objective
    point = objective.evaluate(rng.standard_normal((50, 1)) / 5)
    curvatures = objective.curvatures(point.margins)
    curvature = preconditioners.Curvature(objective, curvatures, None, np.inf, np.float64)
    times = preconditioners.through_rows(curvature, X / objective.penalty.factors.T @ X.T)
    assert_allclose(hessian(objective, curvatures) @ times(point.gradient), point.gradient)


@pytest.mark.parametrize(
    ("shape", "dtype", "name"),
    [
        ((4999, 27), np.float32, "logistic"),
        ((13, 30_003), np.float64, "poisson"),
        ((2001, 1), np.float64, "gamma"),
        ((2047, 8), np.float64, "tweedie:1.4"),
        ((2100, 17), np.float64, "huber"),
        ((2100, 7), np.float64, "quantile:0.2"),
    ],
    ids=str,
)
def test_one_read_of_dense_rows_gives_the_plain_value_and_gradient(rng, shape, dtype, name):
    n, d = shape
    X, y = rng.standard_normal(shape).astype(dtype), np.arange(n) % 2 + (name == "gamma")
    weights, offset = rng.random(n) * (np.arange(n) != 2), rng.standard_normal(n)
    offset[2] = 1e4  # whose loss may overflow, and must not count
    objective = rs.Linear(X, y, name, weights=weights, offset=offset).objective
    w = rng.standard_normal(d + 1) / d
    z = X @ w[:-1] + w[-1] + offset * (weights > 0)
    loss, targets, shares = objective.loss, objective.blocks.whole.y, weights / weights.sum()
    slopes = loss.slope(z, targets) * shares
    point = objective.evaluate(w[:, None])
    assert objective.blocks.whole.suits_dense_pass
    assert_allclose(point.gradient[:, 0], np.append(slopes @ X, slopes.sum()), atol=1e-13)
    assert point.value == pytest.approx(loss.value(z, targets) @ shares, rel=1e-13)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("size", [1, 30, 1000])
def test_the_multinomial_loss_in_either_layout_and_precision(rng, order, size):
    z = np.array(size * rng.standard_normal((40, 5)), order=order)
    y = rng.integers(5, size=(40, 1))
    truth = -np.take_along_axis(special.log_softmax(z, axis=1), y, axis=1)
    slopes = special.softmax(z, axis=1) - (y == np.arange(5))
    for dtype, tolerance in (np.float64, 1e-13), (np.float32, 1e-6):
        found = rs.losses.Multinomial(5).value_and_slope(z.astype(dtype), y * 1.0)
        assert_allclose(found[0], truth, atol=tolerance * size)
        assert_allclose(found[1], slopes, atol=tolerance * size)


@pytest.mark.parametrize("name", ["logistic", "huber"])
@pytest.mark.parametrize("size", [1e-6, 1, 300])
def test_a_value_and_slope_together_are_those_found_apart(rng, name, size):
    loss = rs.losses.resolve(name, 0.5)
    y = rng.choice([-1.0, 1.0], (50, 1)) if loss.binary else rng.gamma(2, 1e4, (50, 1))
    z = size * rng.standard_normal((50, 1)) + (0 if loss.binary else np.log(y))
    with np.errstate(all="ignore"):
        value, slope = loss.value_and_slope(z, y)
        assert value.sum() == pytest.approx(loss.value(z, y).sum(), rel=1e-12)
        assert_allclose(slope, loss.slope(z, y), rtol=1e-12, atol=1e-300)


@pytest.mark.parametrize(
    ("shape", "correlation", "dtype", "forms"),
    [
        ((3000, 300, 2), 0.0, np.float64, {"diagonal"}),
        ((3000, 150, 2), 0.95, np.float32, {"whole"}),
        ((80, 600, 2), 0.95, np.float64, {"through_rows"}),
        ((1500, 60, 30), 0.9, np.float32, {"shared"}),
        ((6000, 12, 30), 0.9, np.float64, {"by_class"}),
    ],
    ids=str,
)
def test_each_form_reaches_the_peers_optimum(rng, purchases, shape, correlation, dtype, forms):
    X, y = table(rng, *shape, correlation)
    X = X.astype(dtype)
    problem = linear(X, y)
    fit = rs.solve(problem)
    peer = LogisticRegression(solver="newton-cg", tol=1e-8).fit(X.astype(float), y)
    least = problem.value(np.append(peer.coef_, peer.intercept_))
    assert (fit.status, fit.method) == ("converged", "lbfgs")
    assert forms <= {form for _, form, _ in purchases}
    assert fit.value == pytest.approx(problem.value(fit.w), rel=1e-14)
    assert fit.value - least <= fit.gap <= 1e-6 * fit.value
    assert fit.epochs < 40


@pytest.mark.parametrize("classes", [2, 12])
def test_a_few_strong_directions_are_taken_out(rng, purchases, classes):
    G, y = table(rng, 900, 10, classes)
    X = G @ rng.standard_normal((10, 1000)) + rng.standard_normal((900, 1000))
    problem = linear((X + 3).astype(np.float32), y)
    fit = rs.solve(problem)
    assert (fit.status, fit.method) == ("converged", "lbfgs")
    assert "low_rank" in {form for _, form, _ in purchases}
    assert fit.value - rs.solve(problem, tol=1e-10).value <= fit.gap


def test_a_low_rank_that_covers_the_columns_is_the_hessian(rng):
    X = rng.standard_normal((300, 5)) @ rng.standard_normal((5, 60)) + rng.standard_normal(60)
    objective = rs.Linear(X, X[:, 0], l2=0.1).objective
    curvature = preconditioners.Curvature(
        objective, RowBlock.ones, np.full((60, 1), 0.1), np.inf, np.float64
    )
    times = preconditioners.low_rank(curvature, Moments.of(X), rank=16)
    v = rng.standard_normal((61, 1))
    assert_allclose(times(hessian(objective, RowBlock.ones) @ v), v, atol=0.02)


def test_few_rows_of_raw_columns_take_few_steps_under_a_diagonal(rng, purchases):
    X, y = table(rng, 150, 1500, 5)
    fit = rs.solve(linear(X * np.exp(rng.standard_normal(1500)), y))
    assert (fit.status, purchases[0][1]) == ("converged", "diagonal")
    assert fit.epochs < 60


@pytest.mark.parametrize(("loss", "classes"), [("logistic", 2), ("hinge", 2), ("multinomial", 4)])
def test_the_value_of_a_model_with_no_coefficients(rng, loss, classes):
    X, y = table(rng, 50, 3, classes)
    weights = rng.random(50) * np.where(y == 0, 1e-13, 1.0) * (y != 2)
    problem = rs.Linear(X, y, loss, l2=1.0, weights=weights)
    outputs = problem.dim // 4
    w = np.append(np.zeros(3 * outputs), 30 + rng.standard_normal(outputs))
    nudged = w + 1e-200 * (w == 0)  # which goes through the rows
    assert problem.value(w) == pytest.approx(problem.value(nudged), rel=1e-13, abs=0)


def test_tall_data_start_from_a_batch_that_may_lack_a_class(rng, purchases):
    X, y = table(rng, 40_000, 5, 3)
    y[17] = 3
    fit = rs.solve(linear(X[np.argsort(y)], np.sort(y)))
    assert purchases[0][0] == 5000
    assert fit.status == "converged"
    assert fit.value == pytest.approx(rs.solve(linear(X, y), tol=1e-10).value, rel=1e-6)


@pytest.mark.parametrize(("scale", "tol"), [(1, 1e-13), (1e5, 1e-6), (1e37, 1e-6)])
def test_what_float32_cannot_reach_is_finished_in_float64(rng, scale, tol):
    X, y = table(rng, 4000, 40, 8, 0.5)
    X[:, 0] = (X[:, 0] + 3) * scale
    problem = linear(X.astype(np.float32), y)
    iterates = []
    fit = rs.solve(problem, tol=tol, callback=lambda state: iterates.append(state.w))
    assert scale > 1 or (iterates[0] == iterates[0].astype(np.float32)).all()
    assert (fit.w != fit.w.astype(np.float32)).any()
    assert fit.status == "converged"
    assert fit.gap <= tol * fit.value or "rounding" in fit.message
    for epoch, value in zip(fit.history["epoch"][1:], fit.history["value"][1:], strict=True):
        assert value == pytest.approx(problem.value(iterates[epoch - 1]), rel=1e-13)


def test_rare_standardised_columns_do_not_derail_it(rng):
    X, y = table(rng, 4000, 10, 6)
    flags = rng.random((4000, 20)) < np.geomspace(1e-3, 0.02, 20)
    y[flags[:, :10].any(axis=1)] = 6
    X = np.hstack([X, (flags - flags.mean(axis=0)) / flags.std(axis=0)])
    fit = rs.solve(linear(X, y))
    assert (fit.status, fit.method) == ("converged", "lbfgs")
    assert fit.epochs < 80


@pytest.mark.parametrize("shape", [(2000, 40, 8), (60, 300, 2)], ids=str)
def test_it_resumes_with_the_same_bits(monkeypatch, tmp_path, rng, shape):
    problem = linear(*table(rng, *shape, 0.9))
    resumed = solve_through_crashes(monkeypatch, problem, tmp_path / "run", tol=1e-12)
    assert_same(resumed, rs.solve(problem, tol=1e-12))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_bits_do_not_depend_on_the_threads(monkeypatch, rng, form):
    X, y = table(rng, 30_000, 20, 6, 0.8)
    problem = linear(form(X), y)
    fits = []
    for threads in 1, 3:
        monkeypatch.setattr(_threads, "allowed", lambda threads=threads: threads)
        fits.append(rs.solve(problem))
    assert len(problem.objective.blocks.slabs) > 1
    assert_array_equal(fits[0].w, fits[1].w)


def test_a_ridge_path_with_folds_matches_single_fits(rng):
    X, y = table(rng, 1500, 40, 8, 0.8)
    X = X.astype(np.float32)
    path = rs.path(rs.Linear(X, y, "multinomial"), [1, 0.1, 1e-2, 1e-4], l1_ratio=0, folds=2)
    for alpha, value, gap in zip(path.alphas, path.values, path.gaps, strict=True):
        least = rs.solve(rs.Linear(X, y, "multinomial", alpha), tol=1e-12).value
        assert -1e-12 < value - least <= gap <= 1e-6 * value


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_dual_ascent_takes_penalty_weights_and_free_columns(rng, loss):
    X = sparse.random_array((150, 300), density=0.05, random_state=rng).toarray()
    X[:, :2] = rng.standard_normal((150, 2)) * [30, 0.01]
    y = X[:, 2:] @ rng.standard_normal(298) + X[:, 0] / 30 + rng.logistic(size=150) > 0
    factors = np.r_[0, 0, rng.uniform(0.2, 5, 298)]
    fit = rs.solve(rs.Linear(sparse.csr_array(X), y, loss, 0.01, penalty_weights=factors))
    problem = rs.Linear(X, y, loss, 0.01, penalty_weights=factors)
    nearly_free = rs.Linear(X / np.sqrt(np.maximum(factors, 1e-12)), y, loss, 0.01)
    assert (fit.status, fit.method) == ("converged", "sdca")
    assert fit.value == pytest.approx(problem.value(fit.w), rel=1e-12)
    assert fit.value == pytest.approx(rs.solve(nearly_free).value, rel=3e-6)
