"""Momentum, SMG, NASG, Adam and GraB against their rules, written out in NumPy."""

from functools import cache

import numba
import numpy as np
import pytest
import torch
from scipy import sparse

import reshuffle as rs
from reshuffle.methods import NASG, SMG, Adam, Momentum, Run

N, EPOCHS = 11, 4
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N, 3)) * (RNG.random((N, 3)) < 0.7)
Y = RNG.normal(size=N)
SCHEDULE = rs.schedules.Polynomial(0.1, power=0.5)


def wavy_gradient(w, i):
    return w - X[i] + np.cos(w * Y[i])


def logistic_gradient(w, i):
    row, label = np.append(X[i], 1), np.sign(Y[i])
    return -label * row / (1 + np.exp(label * row @ w)) + 0.1 * np.append(w[:-1], 0)


def network_gradient(w, i):
    W, b, v, c = w[:12].reshape(3, 4), w[12:16], w[16:20], w[20]
    hidden = np.tanh(X[i] @ W + b)
    error = hidden @ v + c - Y[i]
    back = error * v * (1 - hidden**2)
    return np.concatenate([np.outer(X[i], back).ravel(), back, error * hidden, [error]])


@cache
def problem_and_gradient(kind):
    if kind == "network":
        return rs.MLP(X, Y, hidden=(4,), activation="tanh", dtype="float64"), network_gradient
    if kind in ("dense", "sparse"):
        rows = X if kind == "dense" else sparse.csr_array(X)
        return rs.Linear(rows, np.sign(Y), "logistic", l2=0.1), logistic_gradient
    gradient = numba.njit(wavy_gradient) if kind == "jitted" else wavy_gradient
    return rs.Custom(N, 3, gradient), wavy_gradient


def balanced(visit, gradients):
    total, front, back = 0 * gradients[0], [], []
    for k in range(0, len(visit) - 1, 2):
        c, (a, b) = gradients[k] - gradients[k + 1], visit[k : k + 2]
        total, a, b = (total + c, a, b) if total @ c <= 0 else (total - c, b, a)
        front, back = [*front, a], [b, *back]
    return [*front, *visit[len(visit) // 2 * 2 :], *back]


def naive(method, gradient, w, order, batch, prox=lambda w, step: w):
    grab, x = order == "grab", w
    velocity = momentum = mean = square = count = 0
    for epoch in range(EPOCHS):
        if epoch == 0 or not grab:
            visit = list(rs.orders.resolve(order).indices(N, 0, epoch)[:])
        step, seen = 0.1 / np.sqrt(1 + epoch), []
        for start in range(0, N, batch):
            each = [gradient(w, i) for i in visit[start : start + batch]]
            direction = g = np.sum(each, axis=0) / batch
            seen, count = [*seen, *each], count + 1
            if method == "momentum":
                direction = velocity = 0.9 * velocity + g
            elif method == "smg":
                direction = 0.5 * momentum + 0.5 * g
            elif method == "adam":
                mean, square = 0.9 * mean + 0.1 * g, 0.999 * square + 0.001 * g**2
                direction = mean / (1 - 0.9**count) / (np.sqrt(square / (1 - 0.999**count)) + 1e-8)
            w = prox(w - step * direction, step)
        momentum, visit = np.mean(seen, axis=0), balanced(visit, seen)
        x, w = w, w + (w - x) * epoch / (epoch + 3) * (method == "nasg")
    return x


def check(kind, method, order, batch):
    problem, gradient = problem_and_gradient(kind)
    options = {"method": method, "order": order, "batch_size": batch}
    run = rs.solve(problem, schedule=SCHEDULE, epochs=EPOCHS, **options)
    expected = naive(method, gradient, problem.initial(0), order, batch)
    np.testing.assert_allclose(run.w, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        *(("plain", method) for method in ("momentum", "smg", "nasg", "adam")),
        *(("dense", method) for method in ("momentum", "smg", "nasg", "adam")),
        ("jitted", "smg"),
        *(
            pytest.param("network", method, marks=pytest.mark.slow)
            for method in ("momentum", "smg", "nasg", "adam")
        ),
    ],
)
def test_a_method_follows_its_rule(kind, method):
    for batch in (1, 4):
        check(kind, method, "reshuffle", batch)


@pytest.mark.parametrize(
    "kind", ["dense", "sparse", pytest.param("network", marks=pytest.mark.slow), "jitted", "plain"]
)
def test_grab_follows_its_rule(kind):
    for batch in (1, 3, 4):  # odd batches split pairs
        check(kind, "sgd", "grab", batch)


@pytest.mark.parametrize("order", list(rs.orders.NAMED))
@pytest.mark.parametrize("method", ["momentum", "smg", "nasg", "adam"])
def test_every_order_works_with_every_method(method, order):
    check("plain", method, order, 2)


def test_grab_and_a_rule_compile_together_on_sparse_rows():
    check("sparse", "momentum", "grab", 2)


@pytest.mark.parametrize("n", [1, 2, 7, 8])
def test_grab_visits_each_component_once(n):
    visited = []

    def gradient(w, i):
        visited.append(i)
        return w - X[i]

    rs.solve(rs.Custom(n, 3, gradient), order="grab", schedule=0.1, epochs=5)
    assert (np.sort(np.reshape(visited, (5, n))) == np.arange(n)).all()


@pytest.mark.parametrize("method", ["smg", "nasg"])
def test_an_l1_term_is_applied_by_a_proximal_step(method):
    def prox(w, step):
        return np.append(np.sign(w[:-1]) * np.maximum(abs(w[:-1]) - step * 0.05, 0), w[-1])

    problem = rs.Linear(X, np.sign(Y), "logistic", l2=0.1, l1=0.05)
    run = rs.solve(problem, method=method, schedule=SCHEDULE, epochs=EPOCHS)
    expected = naive(method, logistic_gradient, np.zeros(4), "reshuffle", 1, prox)
    np.testing.assert_allclose(run.w, expected, atol=1e-12)


@pytest.mark.parametrize("method", ["momentum", "adam"])
def test_an_l1_term_is_refused_where_a_proximal_step_would_miss_the_optimum(method):
    with pytest.raises(ValueError, match=f"{method} has no proximal step"):
        rs.solve(rs.Linear(X, Y, l1=0.1), method=method, schedule=0.1)


@pytest.mark.parametrize(
    ("method", "optimiser"),
    [
        (Momentum(0.7), lambda w: torch.optim.SGD(w, 0.05, momentum=0.7)),
        (Adam(0.8, 0.95, 1e-3), lambda w: torch.optim.Adam(w, 0.05, (0.8, 0.95), 1e-3)),
    ],
)
def test_options_mean_what_they_do_in_pytorch_in_single_precision(method, optimiser):
    problem = rs.MLP(X.astype(np.float32), Y, hidden=(4,), activation="tanh")
    w = torch.tensor(problem.initial(0), dtype=torch.float64)
    peer = optimiser([w])
    for i in [*range(N)] * 3:
        w.grad = torch.tensor(network_gradient(w.numpy(), i))
        peer.step()
    run = rs.solve(problem, method=method, order="incremental", schedule=0.05, epochs=3)
    assert run.w.dtype == np.float32
    np.testing.assert_allclose(run.w, w, atol=2e-5)


def test_smg_weighs_the_last_epoch_by_beta():
    run = rs.solve(rs.Custom(1, 1, lambda w, i: w - 1), method=SMG(0.25), schedule=1.0, epochs=2)
    assert run.w == 0.75 + (0.25 * 1 + 0.75 * 0.25)


@pytest.mark.parametrize("method", [Momentum(), SMG(), NASG(), Adam()])
def test_a_run_under_grab_resumes_with_the_same_bits(method, tmp_path):
    problem = problem_and_gradient("plain")[0]
    call = {"method": method, "order": "grab", "schedule": SCHEDULE, "epochs": 6}
    path = tmp_path / "checkpoint"
    assert rs.solve(problem, checkpoint=path, callback=lambda s: s.epoch == 3, **call).epochs == 3
    assert (rs.solve(problem, checkpoint=path, **call).w == rs.solve(problem, **call).w).all()


@pytest.mark.parametrize("method", [Momentum(), Adam(beta2=0.9)])
def test_means_that_get_no_more_gradient_reach_zero(method):
    run = Run(rs.Custom(2, 1, lambda w, i: np.array([float(i == 0)])), np.zeros(1))
    method.start(run)
    method.advance(run, np.minimum(np.arange(7000), 1), np.full(7000, 0.1))
    assert not any(item.any() for name, item in vars(run.state).items() if name != "powers")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Momentum(1), "beta must be less than 1"),
        (lambda: SMG(-0.1), "beta must be a finite number"),
        (lambda: Adam(beta2=float("nan")), "beta2"),
        (lambda: Adam(epsilon=0), "epsilon"),
    ],
)
def test_bad_options_are_refused(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()
