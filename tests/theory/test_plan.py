from itertools import permutations, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import reshuffle as rs
from reshuffle.schedules import AhnSra, NguyenTran, Polynomial, Trapezoid
from reshuffle.theory import AhnSraBounds, constants, guarantee, plan, solution
from reshuffle.theory.problem_constants import Facts

seeds = st.integers(0, 999)


def quadratic(seed, n=3, noise=0.3, scale=1.0):
    rng = np.random.default_rng(seed)
    roots = rng.normal(size=(n, 2, 2))
    A = np.eye(2) + roots @ roots.mT / 8
    centres = np.ones((n, 2, 1)) + noise * rng.normal(size=(n, 2, 1))
    return rs.Quadratic(scale * A, scale * (A @ centres)[:, :, 0])


@settings(max_examples=15)
@given(
    seeds, st.sampled_from([AhnSra(), AhnSra(5, variant="per-iteration"), 0.05, Polynomial(0.4)])
)
def test_the_mean_over_all_permutations_is_under_ahn_and_sras_bound(seed, schedule):
    problem = quadratic(seed)
    found, star = constants(problem, schedule=schedule, epochs=2), solution(problem).w
    bound = rs.theory.ahn_sra_bound(
        schedule, n=3, epochs=2, quadratic=True, **found.require(["L", "mu", "G", "r0"])
    )
    metrics = {"xi": lambda w: np.sum((w - star) ** 2)}
    runs = [
        rs.solve(problem, order=pair.__getitem__, schedule=schedule, epochs=2, metrics=metrics)
        for pair in product(permutations(range(3)), repeat=2)
    ]
    assert (np.mean([run.history["xi"][1:] for run in runs], axis=0) <= bound).all()


@settings(max_examples=25)
@given(
    seeds,
    st.sampled_from(["incremental", rs.orders.Window(2), rs.orders.FlipFlop("incremental")]),
    st.sampled_from([0, 0.1]),
    st.booleans(),
)
def test_every_run_is_under_nguyen_and_trans_bound(seed, order, noise, growing):
    problem = quadratic(seed, noise=noise)
    schedule = NguyenTran(200) if growing else 1 / (2 * problem.L * problem.n)
    label, _, values = guarantee(problem, order, schedule, 200)
    run = rs.solve(problem, order=order, schedule=schedule, epochs=200, seed=seed, record=1)
    best = np.minimum.accumulate(run.history["value"][:-1]) - solution(problem).value
    assert label == "Nguyen-Tran bound"
    assert (best <= values).all()


def expected_errors(problem, order, schedule, epochs, w0):
    """The mean over every sequence of permutations that the order can give."""
    every = list(permutations(range(problem.n)))
    sequences = {
        "reshuffle": product(every, repeat=epochs),
        "once": ([visit] * epochs for visit in every),
        "flipflop": ([a, a[::-1], b] for a, b in product(every, repeat=2)),
    }
    values = []
    for sequence in sequences[order]:
        w = np.array(w0)
        for epoch, visit in enumerate(sequence):
            for i, step in zip(visit, schedule.steps(epoch, problem.n), strict=True):
                w -= step * (problem.A[i] @ w - problem.b[i])
            values.append(w @ (problem.A.mean(axis=0) @ w / 2 - problem.mean_b))
    return np.reshape(values, (-1, epochs)).mean(axis=0) - solution(problem).value


@settings(max_examples=40)
@given(seeds, st.sampled_from(["reshuffle", "once", "flipflop"]), st.integers(2, 3), st.booleans())
def test_the_mean_over_all_permutations_is_under_mishchenkos_bound(seed, order, n, at_optimum):
    problem = quadratic(seed, n, noise=3.0)
    w0 = solution(problem).w if at_optimum else np.zeros(2)
    bounds, top = Facts(problem, w0).mishchenko(), 1 / problem.L
    for schedule in Polynomial(top, 0.0), Polynomial(top), Trapezoid(top, 3, 0.2, 0.8):
        truth = expected_errors(problem, order, schedule, 3, w0)
        assert (truth <= bounds.unrolled(schedule, 3) + 1e-12).all()
        assert (truth <= guarantee(problem, order, schedule, 3, w0).values + 1e-12).all()


def test_mishchenkos_bound_is_the_papers_for_a_constant_step(rng):
    X, y = rng.normal(size=(30, 3)), rng.normal(size=30)
    problem = rs.Linear(X, y, l2=0.5, intercept=False)
    found, step = constants(problem), 0.5 / problem.L
    left = (1 - step * 0.5) ** (30 * np.arange(1, 5))
    squares = left * found.r0**2 + (1 - left) * step**2 * found.L * 30 * found.s2 / (2 * 0.5)
    smoothness = np.linalg.norm(X, 2) ** 2 / 30 + 0.5
    assert guarantee(problem, "once", step, 4).values == approx(smoothness / 2 * squares)
    chosen = plan(problem, 1e-3)["Mishchenko Theorem 1"]
    unrolled = guarantee(problem, "once", chosen.schedule, chosen.epochs).values[-1]
    assert chosen.bound / 5 < unrolled <= chosen.bound <= 1e-3


def test_a_guarantee_under_reshuffling_is_the_distance_bound_in_units_of_f():
    problem = quadratic(0)
    found = constants(problem, epochs=50).require(["L", "mu", "G", "r0"])
    label, covers, values = guarantee(problem, "reshuffle", AhnSra(), 50)
    assert (label, covers) == ("Ahn-Sra bound", "the expected F - F*")
    assert values == approx(problem.L / 2 * AhnSraBounds(n=3, **found).unrolled(AhnSra(), 50, True))


@pytest.mark.parametrize(
    "change",
    [
        {"order": "replacement"},
        {"order": rs.orders.FlipFlop("replacement")},
        {"order": lambda epoch: [0, 0, 0]},
        {"order": "incremental", "schedule": 0.3},
        {"order": "once", "schedule": 0.9},
        {"order": "incremental", "schedule": AhnSra(0.01, variant="per-iteration")},
        {"schedule": 5.0},
        {"batch_size": 2},
        {"problem": rs.Linear([[1.0], [2.0]], [0, 1], l2=1.0, l1=0.1, intercept=False)},
        {"problem": rs.Linear([[1.0], [2.0]], [0, 1], loss="logistic", l2=1.0)},
        {"problem": rs.Quadratic([[[-1.0]], [[3.0]]], [[0.0], [0.0]])},
        {"problem": rs.MLP([[1.0]], [1.0])},
    ],
)
def test_there_is_no_guarantee_outside_the_theorems(change):
    run = {"problem": quadratic(0), "order": "reshuffle", "schedule": 0.01, "epochs": 5}
    assert guarantee(**run) is not None
    assert guarantee(**run | change) is None


@settings(max_examples=3)
@given(seeds)
def test_running_a_plan_reaches_its_accuracy(seed):
    problem, target = quadratic(seed, noise=0.01), 0.5
    least = solution(problem).value
    for name, chosen in plan(problem, target).items():
        assert chosen.guaranteed and chosen.bound <= target, name
        assert chosen.gradients == 3 * chosen.epochs
        run = rs.solve(problem, seed=seed, **chosen.options)
        end = run.best_w if name.startswith("Nguyen") else run.w
        assert problem.value(end) - least <= chosen.bound < problem.value([0, 0]) - least, name


@pytest.mark.parametrize("intercept", [False, True])
def test_a_plan_holds_with_the_g_of_its_own_run(rng, intercept):
    problem = rs.Linear(rng.normal(size=(6, 2)), rng.normal(size=6), l2=3.0, intercept=intercept)
    theorems = {
        "Corollary 1": AhnSraBounds.corollary_1,
        "Theorem 1": AhnSraBounds.theorem_1,
        "Theorem 2": AhnSraBounds.theorem_2,
        "constant step": AhnSraBounds.constant_step,
    }
    plans = plan(problem, 1e5)
    for name, theorem in theorems.items():
        chosen = plans[f"Ahn-Sra {name}"]
        found = constants(problem, schedule=chosen.schedule).require(["L", "mu", "G", "r0"])
        sharpest = problem.L / 2 * theorem(AhnSraBounds(n=6, **found), chosen.epochs)
        assert sharpest <= chosen.bound * (1 + 1e-9) <= 1e5, name


def test_plans_do_not_depend_on_the_units_of_f():
    one, other = (plan(quadratic(1, noise=0.01, scale=c), 0.05 * c) for c in (1, 1e-5))
    assert [p.epochs for p in one.values()] == [p.epochs for p in other.values()]


@pytest.mark.slow
def test_a_theorem_that_does_not_apply_says_why(rng):
    X, y = rng.normal(size=(20, 2)), rng.integers(2, size=20)
    plans = plan(rs.Linear(X, y, loss="logistic", l2=0.1, intercept=False), 1e-9)
    assert plans["Ahn-Sra Theorem 2"].reason == "F is not quadratic"
    assert "error floor" in plans["Nguyen-Tran Corollary 1"].reason
    assert "see the closed forms" in plans["Ahn-Sra unrolled"].reason
    assert plans["Ahn-Sra Theorem 1"].epochs > 10**6
    for chosen in plan(rs.Linear(X, y, loss="logistic", l2=0.1), 1.0).values():
        assert chosen.epochs is None and "intercept=False" in chosen.reason
    with pytest.raises(ValueError, match="target must be a positive"):
        plan(quadratic(0), 0)


@pytest.mark.slow
def test_a_plan_from_observed_constants_is_no_guarantee(rng):
    network = rs.MLP(rng.normal(size=(4, 2)), rng.normal(size=4), hidden=(8,))
    plans = plan(network, 1e12)
    assert (
        plans["Nguyen-Tran Corollary 1"].epochs and not plans["Nguyen-Tran Corollary 1"].guaranteed
    )
    assert "convex" in plans["Ahn-Sra Theorem 1"].reason


@pytest.mark.parametrize(
    "call",
    [
        constants,
        rs.theory.diagnose,
        lambda problem, **start: plan(problem, 1.0, **start),
        lambda problem, **start: guarantee(problem, "once", 0.01, 5, **start),
    ],
)
def test_a_wrong_argument_is_named(call):
    with pytest.raises(ValueError, match="problem must be"):
        call(np.eye(2))
    with pytest.raises(ValueError, match="w0 must have"):
        call(quadratic(0), w0=[1.0])
