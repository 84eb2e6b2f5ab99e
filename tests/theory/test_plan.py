from itertools import permutations, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import reshuffle as rs
from reshuffle.schedules import AhnSra, NguyenTran, Polynomial
from reshuffle.theory import AhnSraBounds, constants, guarantee, plan, solution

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
    st.sampled_from(["incremental", "once", "flipflop"]),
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
        {"order": "once", "schedule": 0.3},
        {"order": "once", "schedule": AhnSra(0.01, variant="per-iteration")},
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
        end = run.w if name.startswith("Ahn") else run.best_w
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
