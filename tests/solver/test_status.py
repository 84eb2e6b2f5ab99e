"""`converged` is true, and a run that falls short of `tol` says so and ends."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from sklearn import linear_model

import reshuffle as rs
from reshuffle.errors import ConvergenceWarning, DivergenceWarning
from reshuffle.problems.blocks import RowBlock
from tests import naive


def one_hot(rng, n, *sizes):
    columns = [sparse.eye_array(size, format="csr")[rng.integers(size, size=n)] for size in sizes]
    return sparse.hstack(columns, format="csr")


@pytest.mark.parametrize("l2", [0.1, 1e3])
@pytest.mark.parametrize("stored", [False, True])
def test_a_strong_l2_term_on_sparse_rows(rng, tmp_path, l2, stored):
    X = one_hot(rng, 3000, 3100, 40)
    y = (X @ rng.standard_normal(3140) > 1).astype(int)
    rows = (X, y)
    if stored:
        lines = (
            f"{label} {a + 1}:1 {b + 1}:1\n"
            for label, (a, b) in zip(y, X.tolil().rows, strict=True)
        )
        (tmp_path / "rows.svm").write_text("".join(lines))
        rows = (rs.data.open(tmp_path / "rows.svm", memory="4MB"),)
    fit = rs.solve(rs.Linear(*rows, loss="logistic", l2=l2))
    peer = linear_model.LogisticRegression(C=1 / (3000 * l2), tol=1e-10).fit(X, y)
    least = rs.Linear(X, y, "logistic", l2).value(np.append(peer.coef_, peer.intercept_))
    assert (fit.status, fit.value) == ("converged", pytest.approx(least, rel=2e-6))


@pytest.mark.parametrize("far", [40, 1e5])
def test_a_rare_group_on_the_straight_piece_of_a_loss_is_reached(rng, far):
    group = np.append([0, 0], rng.integers(1, 4, 148))
    X = np.column_stack([rng.standard_normal(150), group[:, None] == [1, 2, 3]])
    problem = rs.Linear(X, X[:, 0] + rng.standard_normal(150) + far * (group == 0), "huber")
    fit = rs.solve(problem)
    assert fit.status == "converged"
    assert fit.value <= problem.value([1, -far, -far, -far, far])


def test_a_squared_hinge_under_a_weak_l1_term_ends_at_the_widest_margin(rng):
    X = rng.standard_normal((300, 30))
    y = np.sign(X @ rng.standard_normal(30))
    signed = y[:, None] * X
    widest = optimize.linprog(np.ones(60), np.hstack([-signed, signed]), -np.ones(300))
    fit = rs.solve(rs.Linear(X, y, "squared_hinge", l1=1e-9, intercept=False))
    assert (fit.status, fit.epochs < 200) == ("converged", True)
    assert fit.value == pytest.approx(1e-9 * widest.fun, rel=1e-3)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_one_hot_columns_with_no_penalty_stay_sparse(rng, monkeypatch, loss):
    X = one_hot(rng, 6000, 60, 5)
    y = X @ rng.standard_normal(65) / 2 + rng.logistic(size=6000)
    peers = linear_model.LinearRegression(), linear_model.LogisticRegression(C=1e12, tol=1e-10)
    y, peer = (y, peers[0]) if loss == "squared" else (y > 0, peers[1])
    write_out = RowBlock.array
    monkeypatch.setattr(
        RowBlock, "array", lambda block: write_out(block) if len(block) < 99 else 1 / 0
    )
    problem, peer = rs.Linear(X, y, loss), peer.fit(X, y)
    fit = rs.solve(problem)
    assert fit.status == "converged"
    assert fit.value <= (1 + 1e-6) * problem.value(np.append(peer.coef_, peer.intercept_))


def test_empty_columns_take_no_part(rng):
    X, y = naive.data(rng, "logistic")
    used = np.sort(rng.choice(10**6, 6, replace=False))
    wide = sparse.csr_array(X) @ sparse.csr_array((np.ones(6), used, np.arange(7)), (6, 10**6))
    problem = rs.Linear(wide, y, "logistic", l2=0.01)
    assert problem.narrowed().dim == 7
    w, narrow = (
        rs.solve(problem, tol=1e-12).w,
        rs.solve(rs.Linear(X, y, "logistic", 0.01), tol=1e-12),
    )
    assert np.count_nonzero(w) == 7
    assert_allclose(w[np.append(used, -1)], narrow.w, atol=1e-5)


@pytest.mark.parametrize("loss", ["squared", "huber", "poisson"])
@pytest.mark.parametrize("level", [0.3, 1e9])
def test_a_column_that_is_constant_but_for_rounding_gets_no_weight(rng, loss, level):
    X, y = naive.data(rng, loss, n=100)
    noisy = level + np.spacing(level) * rng.integers(-1, 2, 100)
    fit = rs.solve(rs.Linear(np.column_stack([noisy, X]), y, loss))
    assert (fit.status, fit.w[0]) == ("converged", 0)
    assert fit.value == pytest.approx(rs.solve(rs.Linear(X, y, loss)).value, rel=1e-6)


@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
def test_one_separable_group_leaves_no_optimum(rng, loss):
    X, y = naive.data(rng, loss, n=200)
    X[:, 0] = (y == y.max()) & (np.arange(200) < 30)
    with pytest.warns(ConvergenceWarning, match="no optimum exists"):
        assert rs.solve(rs.Linear(X, y, loss)).status == "stopped"


def test_a_run_that_only_rounding_holds_back_ends_promptly(rng):
    X, y = naive.data(rng, "multinomial", n=80, density=1)
    X[:, 2] = X[:, 0] - X[:, 1] + 1e-9 * rng.standard_normal(80)
    with pytest.warns(ConvergenceWarning, match="collinear"):
        fit = rs.solve(rs.Linear(X, y, "multinomial"))
    assert (fit.status, fit.epochs < 100) == ("stopped", True)


def test_a_perfect_fit_converges_though_its_intercept_is_rounded():
    rng = np.random.default_rng(1)
    for _ in range(10):
        X = rng.standard_normal((4, 6))
        X[:, 0] += 1e9
        fit = rs.solve(rs.Linear(X, [0, 1, 0, 1], "squared_hinge"))
        assert (fit.status, fit.value < 1e-10) == ("converged", True)


@pytest.mark.parametrize("schedule", [None, 0.1])
def test_a_method_that_stands_still_in_a_flat_valley_has_not_converged(schedule):
    scale = np.array([1, 1e-6])
    problem = rs.Custom(
        3, 2, lambda w, i: scale * (scale * w - 1), lambda w, i: np.sum((scale * w - 1) ** 2) / 2
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        run = rs.solve(problem, method="svrg", schedule=schedule, tol=1e-6, epochs=60)
    assert (run.status, run.value) == ("max_epochs", pytest.approx(0.5, rel=1e-3))


def test_a_saddle_of_a_quadratic_is_no_optimum():
    with pytest.warns(ConvergenceWarning, match="eigenvalue -1"):
        assert rs.solve(rs.Quadratic([np.diag([1.0, -1.0])], [[1.0, 0.0]])).status == "stopped"


def test_a_quadratic_keeps_the_data_that_it_was_given():
    A, b = np.ones((1, 1, 1)), np.ones((1, 1))
    problem = rs.Quadratic(A, b)
    A[:], b[:] = 2.0, 6.0
    assert rs.solve(problem, schedule=0.5).w == pytest.approx([1.0])


def test_only_a_run_that_was_to_reach_tol_warns(rng, recwarn):
    problem = rs.Linear(*naive.data(rng, "logistic"), "logistic", l2=1e-6)
    assert rs.solve(problem, schedule=0.01, epochs=1).status == "max_epochs"
    assert rs.solve(problem, callback=lambda state: True).status == "stopped"
    assert not recwarn
    with pytest.warns(ConvergenceWarning, match="allow more epochs"):
        assert rs.solve(problem, epochs=1).status == "max_epochs"


def test_a_blow_up_is_judged_in_the_units_of_the_problem(rng):
    X, y = naive.data(rng, "squared")
    with pytest.warns(DivergenceWarning):
        run = rs.solve(rs.Linear(X, 1e-12 * y), schedule=1.0, epochs=1)
    assert run.status == "diverged"


@pytest.mark.parametrize("method", ["sgd", "momentum"])
def test_the_rows_of_a_short_last_batch_weigh_as_much_as_any(method):
    centres = np.append(np.zeros(32), 33.0)[:, None]
    problem = rs.Custom(33, 1, lambda w, i: w - centres[i])
    options = {"order": "incremental", "schedule": 0.01, "batch_size": 16, "epochs": 400}
    assert rs.solve(problem, method=method, **options).w == pytest.approx([1.0], abs=0.03)


@pytest.mark.parametrize("tol", [0.3, 1e-2, 1e-3])
def test_a_loose_tol_never_makes_an_optimum_vanish(tol):
    for seed in 23, 85, *range(10):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((200, 5))
        X[:, 0] = rng.lognormal(size=200) ** (1 if seed > 10 else 3)
        y = rng.poisson(np.exp(X[:, 1] / 2 - np.minimum(X[:, 0], 2) / 2))
        for options in {}, {"l2": 0.01, "penalty_weights": [0, 1, 1, 1, 1]}:
            assert rs.solve(rs.Linear(X, y, "poisson", **options), tol=tol).status == "converged"


@pytest.mark.parametrize("l1", [0, 1e-4])
def test_a_rare_flag_with_a_large_effect_does_not_stall_the_huber_loss(rng, l1):
    X = np.c_[rng.standard_normal((1000, 3)), np.arange(1000) < 5]
    y = X @ [1, 1, 1, 50] + rng.standard_normal(1000)
    fit = rs.solve(rs.Linear(X, y, "huber", l1=l1, epsilon=1.35))
    assert fit.status == "converged" and fit.w[3] == pytest.approx(50, abs=2)
