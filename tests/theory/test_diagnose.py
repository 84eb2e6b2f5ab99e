import tracemalloc

import numpy as np
import pytest
from pytest import approx

import reshuffle as rs
from reshuffle.theory import diagnose

CONCAVE = rs.Quadratic([[[-1.0]], [[3.0]]], [[0.0], [0.0]])


def verdicts(seen):
    return [finding.verdict for finding in seen.findings]


@pytest.mark.parametrize(("eta", "N"), [(0.1, 569.142), (0.01, 63238.3)])
def test_n_grows_as_the_step_shrinks(eta, N):
    seen = diagnose(CONCAVE, order="incremental", schedule=eta / 2, epochs=1, w0=[1.0], M=3)
    assert (seen.N, seen.step, seen.negative) == approx((N, eta / 2, 0.5), rel=1e-5)
    assert verdicts(seen) == ["refuted", "holds", "not refuted", "holds", "refuted"]
    assert "50% of the watched updates" in str(seen)


@pytest.mark.slow
def test_a_network_agrees_with_a_naive_replay(rng):
    X, y = rng.normal(size=(10, 3)), rng.normal(size=10)
    problem = rs.MLP(X, y, hidden=(6,), activation="tanh")
    seen = diagnose(problem, schedule=0.1, epochs=6, seed=3, M=2)
    star = rs.solve(problem, schedule=0.1, epochs=6, seed=3).best_w
    at_star = [problem.gradient(star, i) for i in range(10)]
    w, rows = problem.initial(3), []
    for epoch in range(5):  # the sixth ends at the stand-in
        value, start, pairs, drifts = problem.value(w), w, [], []
        average = np.mean([np.sum(problem.gradient(w, i) ** 2) for i in range(10)]) / (2 * value)
        own = np.sum(problem.gradient(w) ** 2) / (2 * (value - problem.value(star)))
        for i in rs.orders.Reshuffle().indices(10, 3, epoch)[:]:
            d = problem.gradient(w, i) - at_star[i]
            pairs.append((d @ d, d @ (w - star)))
            w = w - 0.1 * problem.gradient(w, i)
            drifts.append(np.sum((w - start) ** 2))
        squares, inner = np.transpose(pairs)
        M = (squares / inner).max() if inner.min() > 0 else np.inf
        N = max(0, (squares - 2 * inner).max()) / np.mean(drifts)
        rows.append((value, average, own, M, N, np.mean(inner <= 0)))
    names = "value", "average_pl", "pl", "M", "N", "negative"
    np.testing.assert_allclose([seen.history[name][:5] for name in names], np.transpose(rows), 1e-2)
    assert (seen.s2, seen.excess) == approx(
        (np.square(at_star).sum() / 10, problem.value(star)), 1e-5
    )
    assert seen.stand_in and seen.mu_pl >= 1
    assert verdicts(seen)[:4] == ["holds", "refuted", "holds", "not refuted"]


@pytest.mark.slow
def test_theorem_1_pin():
    problem = rs.MLP([[1.0, 2.0]], [-3.0], hidden=())
    seen = diagnose(problem, schedule=0.1, epochs=1, w0=np.zeros(3))
    assert seen.history["average_pl"][0] == approx(54 / 9)


@pytest.mark.parametrize("noise", [0, 1])
def test_rounding_near_the_solution_refutes_nothing(rng, noise):
    X = rng.normal(size=(20, 4))
    problem = rs.Linear(X, X @ rng.normal(size=4) + 5 + noise * rng.normal(size=20))
    seen, exact = diagnose(problem, schedule=0.05, epochs=3000), rs.theory.constants(problem)
    assert (seen.M, seen.N, seen.negative, seen.s2) == approx((exact.L, 0, 0, exact.s2))
    assert seen.L <= exact.L and seen.mu_pl >= exact.mu_pl and seen.pl >= exact.mu * (1 - 1e-3)
    assert verdicts(seen) == ["holds"] * 3 + ["refuted" if noise else "holds", "holds"]
    assert seen.history["epoch"][[0, 1, -1]].tolist() == [0, 1, 2999]


def test_plain_python_components_are_watched_too():
    problem = rs.Custom(2, 1, lambda w, i: [-1, 3][i] * w)
    run = {"order": "incremental", "schedule": 0.05, "epochs": 1, "w0": [1.0], "M": 3}
    seen = diagnose(problem, w_star=[0.0], **run)
    assert (seen.N, seen.mu_pl, seen.stand_in) == (approx(569.142, rel=1e-5), None, False)


@pytest.mark.slow
def test_no_epoch_of_gradients_is_stored(rng):
    problem = rs.MLP(rng.normal(size=(442, 10)), rng.normal(size=442))
    diagnose(problem, schedule=0.005, epochs=2)  # compiles
    tracemalloc.start()
    diagnose(problem, schedule=0.005, epochs=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < problem.n * problem.dim * 4 / 10


@pytest.mark.filterwarnings("ignore::reshuffle.errors.DivergenceWarning")
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"schedule": 1e3}, "diverged"),
        ({"order": "grab"}, "cannot be replayed"),
        ({"M": 0}, "M must"),
        ({"epochs": 0}, "epochs must"),
        ({"w_star": [1, 2]}, "shape"),
        ({"problem": rs.Linear([[1.0]], [1.0], l1=1.0)}, "l1 = 0"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        diagnose(**{"problem": CONCAVE, "schedule": 0.1, "w0": [1.0]} | change)
