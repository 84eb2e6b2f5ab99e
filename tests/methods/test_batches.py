"""Rules and observers that ask for the samples at hand."""

from typing import NamedTuple

import numba
import numpy as np
import psutil
import pytest
from pytest import approx
from scipy import sparse

import reshuffle as rs
from reshuffle.methods import coordinates, gradient_at, loss_at

N = 11
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N, 3))
COUNTS = np.arange(N) % 3
WEIGHTS = np.arange(N) % 4 / 2
slow = pytest.mark.slow


class SarahRule(NamedTuple):
    previous: np.ndarray
    estimate: np.ndarray
    old: np.ndarray

    def update(self, w, g, step, batch):
        gradient_at(batch, self.previous, self.old)
        for j in coordinates(w):
            self.estimate[j] += g[j] - self.old[j]
            self.previous[j] = w[j]
            w[j] -= step * self.estimate[j]


class Sarah(rs.methods.Method):
    def begin_epoch(self, run):
        run.state.update(previous=run.w.copy(), estimate=run.problem.gradient(run.w))

    def rule(self, run):
        return SarahRule(run.state["previous"], run.state["estimate"], np.empty_like(run.w))


class Log(NamedTuple):
    """Stands still, and notes each batch's loss under its first sample."""

    losses: np.ndarray

    def update(self, w, g, step, batch):
        self.losses[batch.indices[0]] = loss_at(batch, w)


class Fixed(rs.methods.Method):
    def __init__(self, part):
        self.part = part

    def rule(self, run):
        return self.part


def python_problem(**options):
    return rs.Custom(N, 3, lambda w, i: (X[i] @ w - COUNTS[i]) * X[i], **options)


def squared_error(w, i):
    return (np.sum(X[i] * w) - COUNTS[i]) ** 2 / 2


def compiled_problem(value):
    return rs.Custom(N, 3, numba.njit(lambda w, i: (np.sum(X[i] * w) - COUNTS[i]) * X[i]), value)


def module_problem():
    torch = pytest.importorskip("torch")
    from reshuffle.torch import ModuleProblem

    return ModuleProblem(torch.nn.Linear(3, 1), torch.nn.MSELoss(), X, 1.0 * COUNTS)


@pytest.mark.parametrize(
    ("make", "batch"),
    [
        (lambda: rs.Linear(X, COUNTS, l2=0.1), 1),
        (lambda: rs.Linear(X, COUNTS, l2=0.1), 4),
        (python_problem, 4),
        pytest.param(lambda: rs.MLP(X, COUNTS, hidden=(5,), dtype="float64"), 4, marks=slow),
    ],
)
def test_sarah_takes_the_steps_of_a_naive_loop(make, batch):
    problem = make()
    w = problem.initial(0)
    for visit in rs.orders.Reshuffle().stack(N, 0, range(3)):
        previous, estimate = w, problem.gradient(w)
        for rows in np.split(visit, range(batch, N, batch)):
            changes = (problem.gradient(w, i) - problem.gradient(previous, i) for i in rows)
            estimate = estimate + sum(changes) / batch
            previous, w = w, w - 0.05 * estimate
    run = rs.solve(problem, method=Sarah(), schedule=0.05, epochs=3, batch_size=batch)
    assert run.w == approx(w)


def linear(loss, y=COUNTS, data=X, **options):
    return lambda: rs.Linear(data, y, loss, l2=0.3, weights=WEIGHTS, **options)


def network(loss, **options):
    return lambda: rs.MLP(X, COUNTS, (5,), loss=loss, l2=0.3, weights=WEIGHTS, **options)


@pytest.mark.parametrize(
    "make",
    [
        linear("squared", offset=X[:, 0]),
        lambda: python_problem(value=squared_error),
        *(
            pytest.param(make, marks=slow)
            for make in [
                linear("squared", data=sparse.csr_array(X)),
                linear("logistic", COUNTS > 0),
                linear("multinomial"),
                linear("huber"),
                linear("poisson", penalty_weights=[0, 1, 2]),
                linear("gamma", COUNTS + 1),
                linear("quantile:0.8"),
                network("squared"),
                network("multinomial"),
                lambda: rs.Quadratic(X[:, None] * X[:, :, None], X),
                lambda: compiled_problem(numba.njit(squared_error)),
                module_problem,
            ]
        ),
    ],
)
def test_the_losses_of_an_epochs_batches_add_up_to_f(make):
    problem, losses = make(), np.zeros(N)
    w = np.linspace(-0.5, 1, problem.dim)
    options = {"order": "incremental", "schedule": 1.0, "epochs": 1, "batch_size": 4, "w0": w}
    rs.solve(problem, method=Fixed(Log(losses)), **options)
    assert losses[::4] @ [4, 4, 3] / N == approx(problem.value(w), rel=1e-5)


def test_rows_on_disk_are_known_by_their_numbers_in_the_whole():
    with rs.data.open("diabetes") as store:
        problem, losses = rs.Linear(store), np.full(store.n, np.nan)
        run = rs.solve(problem, method=Fixed(Log(losses)), schedule=1.0, epochs=1)
    assert losses.mean() == approx(run.value)


def test_an_adaptive_order_can_sort_by_loss():
    class Losses(NamedTuple):
        last: np.ndarray

        def observe(self, i, w, g, batch):
            self.last[i] = loss_at(batch, w)

    class HardestFirst(rs.orders.Adaptive):
        def start(self, n, w):
            return Losses(np.zeros(n))

        def reorder(self, observer, last):
            return np.argsort(-observer.last)

    w, visit, losses = np.zeros(3), rs.orders.Reshuffle().indices(N, 0, 0)[:], np.zeros(N)
    y = COUNTS + X[:, 0]
    for _ in range(3):
        for i in visit:
            losses[i] = (X[i] @ w - y[i]) ** 2 / 2
            w -= 0.1 * (X[i] @ w - y[i]) * X[i]
        visit = np.argsort(-losses)
    problem = rs.Linear(X, y, intercept=False)
    assert rs.solve(problem, order=HardestFirst(), schedule=0.1, epochs=3).w == approx(w)


def test_an_array_of_another_length_is_refused_before_it_is_read():
    rule = SarahRule(np.zeros(2), np.zeros(4), np.zeros(4))
    with pytest.raises(ValueError, match="two arrays of the length of w"):
        rs.solve(rs.Linear(X, COUNTS), method=Fixed(rule), schedule=0.1)


@pytest.mark.parametrize(
    "make", [python_problem, pytest.param(lambda: compiled_problem(squared_error), marks=slow)]
)
def test_a_loss_that_the_problem_cannot_give_is_refused(make):
    with pytest.raises(ValueError, match="needs a value function"):
        rs.solve(make(), method=Fixed(Log(np.zeros(N))), schedule=0.1)


@slow
def test_a_rule_that_makes_arrays_frees_them():
    class Copying(NamedTuple):
        def update(self, w, g, step):
            direction = g.flatten()
            for j in coordinates(w):
                w[j] -= step * direction[j]

    # Numba keeps the code of this method, and would reuse it in a loop that frees nothing.
    numba.njit(lambda g: g.flatten(), error_model="numpy")(np.ones(2))
    problem = rs.Linear(RNG.normal(size=(50, 500)), np.ones(50))
    options = {"schedule": 1e-3, "epochs": 400, "record": ()}
    rs.solve(problem, method=Fixed(Copying()), schedule=1e-3, epochs=1)
    before = psutil.Process().memory_info().rss
    run = rs.solve(problem, method=Fixed(Copying()), **options)
    assert psutil.Process().memory_info().rss - before < 400 * 50 * 500 * 8 / 4
    assert run.w == approx(rs.solve(problem, **options).w)
