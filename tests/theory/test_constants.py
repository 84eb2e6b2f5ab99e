import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import linalg, optimize, sparse

import reshuffle as rs
from reshuffle.schedules import AhnSra, Polynomial
from reshuffle.theory import constants, radius, solution
from reshuffle.theory.structure import structure

X, Y = np.array([[1.0, 0], [0, 2], [1, 1]]), np.array([1.0, 2, 0])


def written_out(X, y, l2, intercept=False, weights=None):
    """The A_i and b_i of a ridge problem."""
    c = np.ones(len(y)) if weights is None else weights / weights.mean()
    rows = np.column_stack([X, np.ones(len(y))]) if intercept else X
    penalty = np.diag(l2 * (np.arange(rows.shape[1]) < X.shape[1]))
    return np.einsum("i,ij,ik->ijk", c, rows, rows) + penalty, (c * y)[:, None] * rows


@pytest.mark.parametrize(
    "problem", [rs.Linear(X, Y, l2=0.5, intercept=False), rs.Quadratic(*written_out(X, Y, 0.5))]
)
def test_the_ridge_pin(problem):
    found = constants(problem)
    numbers = found.L, found.mu, found.s2, found.G_star, found.mu_pl, found.M, found.N
    assert numbers == approx((4.5, 1.065741, 1.370238, 1.311605, 1.191982, 4.5, 0), rel=1e-6)
    assert solution(problem).w == approx([0.114943, 0.597701], rel=1e-5)
    assert found.r0 == approx(np.hypot(0.114943, 0.597701), rel=1e-5)
    assert found.status == dict.fromkeys(found.status, "exact") | {"G": "safe"}


def test_the_pins_with_an_intercept_and_of_average_pl():
    found = constants(rs.Linear(X, Y, l2=0.5))
    assert (found.mu, found.L) == approx((0.2135, 5.408), rel=3e-4)
    assert constants(rs.Quadratic([[[1.0]], [[3.0]]], [[1.0], [-1.0]])).mu_pl == approx(1)


@given(st.booleans(), st.sampled_from([0, 0.3]), st.booleans(), st.booleans(), st.integers(0, 99))
def test_ridge_agrees_with_its_components_written_out(intercept, l2, weighted, thin, seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(9, 3)) * (rng.random((9, 3)) < 0.7), rng.normal(size=9)
    weights = rng.random(9) * (np.arange(9) > 0) if weighted else None
    data = sparse.csr_array(X) if thin else X
    found = constants(rs.Linear(data, y, l2=l2, intercept=intercept, weights=weights))
    A, b = written_out(X, y, l2, intercept, weights)
    star = np.linalg.solve(A.mean(axis=0), b.mean(axis=0))
    B = np.concatenate([A, -b[:, :, None]], axis=2)
    pencil = (B.mT @ B).sum(axis=0), (B.mT @ np.linalg.pinv(A, 1e-10) @ B).sum(axis=0)
    assert found.mu_pl == approx(linalg.eigvalsh(*pencil)[0], rel=1e-6)
    assert found.s2 == approx(np.square(A @ star - b).sum(axis=1).mean())
    assert (found.r0, found.L) == approx((np.linalg.norm(star), np.linalg.eigvalsh(A).max()))


def test_an_interpolating_problem_has_no_variance_and_no_mu(rng):
    X = rng.normal(size=(4, 9))
    found = constants(rs.Linear(X, rng.normal(size=4), intercept=False))
    assert found.mu_pl == approx(np.square(X).sum(axis=1).min())
    assert (found.s2, found.mu, found.G) == (approx(0, abs=1e-25), None, None)
    assert "pass a schedule" in found.missing["G"]
    assert found.guaranteed(["L", "mu_pl", "M", "N", "r0", "s2"])


def test_logistic_constants_are_safe(rng):
    X, y = rng.normal(size=(40, 3)), rng.choice([-1.0, 1.0], 40)
    problem = rs.Linear(X, y, loss="logistic", l2=0.1, intercept=False)
    found = constants(problem)
    star = optimize.root(problem.gradient, np.zeros(3), tol=1e-15).x
    s2 = np.mean([np.sum(problem.gradient(star, i) ** 2) for i in range(40)])
    assert (found.L, found.mu, found.mu_pl) == approx(
        (np.square(X).sum(1).max() / 4 + 0.1, 0.1, 0.1)
    )
    assert 1 - 1e-13 <= found.r0 / np.linalg.norm(star) <= 1 + 1e-4
    assert 1 - 1e-13 <= found.s2 / s2 <= 1 + 1e-4
    assert [found.status[name] for name in ("mu", "mu_pl", "M", "r0")] == ["exact", *["safe"] * 3]
    free = constants(rs.Linear(X, y, loss="logistic", l2=0.1))
    assert (free.mu, free.mu_pl, free.status["r0"]) == (None, None, "observed")
    assert "intercept=False" in free.missing["mu"]


def test_what_neither_paper_covers_is_missing_with_a_reason():
    assert "L1" in constants(rs.Linear(X, Y, l1=0.1)).missing["L"]
    assert "kink" in constants(rs.Linear(X, Y > 0, loss="hinge", l2=1.0)).missing["L"]
    unequal = constants(rs.Quadratic([[[2.0]], [[0.0]]], [[-1.0], [1.0]]))
    assert (unequal.mu, unequal.mu_pl) == (1, None)
    assert "no minimum" in unequal.missing["mu_pl"]
    concave = constants(rs.Quadratic([[[-1.0]], [[3.0]]], [[0.0], [0.0]]))
    assert (concave.L, concave.M, concave.G) == (3, None, None)
    blind = constants(rs.Custom(2, 1, lambda w, i: w - i))
    assert (blind.status, blind.L) == ({}, None)
    with pytest.raises(ValueError, match=r"there is no L: .* schedule"):
        blind.require(["L"])


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (rs.Quadratic([[[-1.0]]], [[0.0]]), "unbounded"),
        (rs.Quadratic([[[0.0]]], [[1.0]]), "unbounded"),
        (rs.MLP(X, Y), "not known to be convex"),
    ],
)
def test_no_solution_is_made_up(problem, message):
    with pytest.raises(ValueError, match=message):
        solution(problem)


@pytest.mark.slow
def test_a_network_has_theorem_1_and_otherwise_observations(rng):
    found = constants(rs.MLP(rng.normal(size=(12, 2)), rng.normal(size=12), hidden=(8,)), epochs=5)
    assert (found.mu_pl, found.mu) == (1, None)
    assert found.status == dict.fromkeys(["L", "M", "N", "G", "r0", "s2"], "observed") | {
        "mu_pl": "safe"
    }
    assert not found.guaranteed(["L", "mu_pl"])


@pytest.mark.slow
@pytest.mark.parametrize("intercept", [False, True])
def test_wide_sparse_data_needs_no_square_matrix(rng, intercept):
    X = sparse.random_array((200, 20_000), density=5e-4, random_state=rng, format="csr")
    problem = rs.Linear(X, rng.normal(size=200), l2=0.1, intercept=intercept)
    solution(problem)  # compiles
    tracemalloc.start()
    found = constants(problem)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000**2 * 8 / 100
    assert 0 < found.mu <= 0.1 and 0 < found.mu_pl <= 0.1
    assert found.guaranteed(["L", "mu", "mu_pl", "G", "r0", "s2"])


def test_constants_scale_with_f():
    A, b = written_out(X, Y, 0.5)
    one, other = constants(rs.Quadratic(A, b)), constants(rs.Quadratic(1e-6 * A, 1e-6 * b))
    for name, power in {"L": 1, "mu": 1, "mu_pl": 1, "M": 1, "G": 1, "s2": 2, "r0": 0}.items():
        assert getattr(other, name) / 1e-6**power == approx(getattr(one, name))


def test_the_ball_pins():
    run = {"n": 64, "epochs": 1024, "lo": 1, "G_star": 1, "r0": 1}
    assert 1 + 4 * radius(AhnSra(3, mu=1, L=4), L=4, **run) == approx(6.450549, rel=1e-6)
    assert 1 + radius(AhnSra(5, mu=1, L=1), L=1, **run) == approx(3.428571, rel=1e-6)


@given(st.sampled_from([AhnSra(), Polynomial(0.3), AhnSra(variant="per-iteration")]), st.booleans())
def test_even_a_greedy_adversary_keeps_gradients_under_g(schedule, intercept):
    problem = rs.Linear(X, Y, l2=0.5, intercept=intercept)
    G, star = constants(problem, schedule=schedule, epochs=20).G, solution(problem).w
    w = np.zeros(problem.dim)
    for step in schedule.bind(problem).grid(range(20), range(3), 3).ravel():
        gradients = np.array([problem.gradient(w, i) for i in range(3)])
        assert np.linalg.norm(gradients, axis=1).max() <= G
        w = max(w - step * gradients, key=lambda moved: np.linalg.norm(moved - star))


@pytest.mark.slow
def test_weights_scale_theorem_1():
    network = rs.MLP(X, Y, hidden=(8,), weights=[0, 1, 5])
    assert constants(network, schedule=0.01, epochs=1).mu_pl == approx(0.5)


@pytest.mark.parametrize("factors", [None, [2.0, 2.0, 2.0], [0.5, 1.0, 3.0], [0.0, 1.0, 3.0]])
@pytest.mark.parametrize("intercept", [False, True])
def test_offsets_and_penalty_weights_give_the_constants_of_the_same_quadratic(factors, intercept):
    rng = np.random.default_rng(0)
    X, (y, offset) = rng.normal(size=(12, 3)), rng.normal(size=(2, 12))
    problem = rs.Linear(X, y, l2=0.3, intercept=intercept, offset=offset, penalty_weights=factors)
    rows = np.c_[X, np.ones(12)][:, : problem.dim]
    ridge = np.diag([*(0.3 * np.array(factors or [1.0] * 3)), 0][: problem.dim])
    twin = rs.Quadratic(rows[:, None] * rows[:, :, None] + ridge, (y - offset)[:, None] * rows)
    found, truth = rs.theory.constants(problem), rs.theory.constants(twin)
    for name in "mu", "r0", "s2", "G_star":
        assert getattr(found, name) == approx(getattr(truth, name))
    for name, side in ("L", 1), ("mu_pl", -1):
        if found.status.get(name) == "exact":
            assert getattr(found, name) == approx(getattr(truth, name))
        elif name in found.status:
            assert side * (getattr(found, name) - getattr(truth, name)) >= -1e-12
    assert ("mu_pl" in found.status) or "penalty_weights" in found.missing["mu_pl"]
    if (floor := structure(problem).floor()) is not None:
        assert floor - np.mean((y - offset) ** 2) / 2 == approx(structure(twin).floor())


@pytest.mark.slow
@pytest.mark.parametrize(("least", "verdict"), [(0, "refuted"), (1, "holds")])
def test_a_log_link_has_no_l_and_only_a_zero_count_has_no_minimum(least, verdict):
    X = np.random.default_rng(0).normal(size=(12, 3))
    problem = rs.Linear(X, least + np.arange(12) % 4, "poisson", 0.1, penalty_weights=[0, 1, 1])
    minima, smoothness, *_ = rs.theory.diagnose(problem, epochs=3).findings
    assert minima.verdict == verdict and "curvature has no bound" in smoothness.detail
    assert all(plan.reason for plan in rs.theory.plan(problem, 0.1).values())
    (standing,) = rs.compare(problem, "reshuffle", seeds=2, epochs=20).ranking
    assert standing.error < 0.05 and standing.bound is None
