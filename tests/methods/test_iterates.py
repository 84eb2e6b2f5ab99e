"""SGD, SVRG and SAGA take exactly the steps of a naive loop."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import reshuffle as rs
from tests import naive

VARYING = rs.schedules.AhnSra(mu=4.0, L=10.0, variant="per-iteration")


def check(rng, method, loss, form=np.asarray, schedule=VARYING, batch=1, density=0.5, **options):
    X, y = naive.data(rng, loss, density=density)
    X = X.astype(np.float32).astype(np.float64)
    problem = rs.Linear(form(X), y, loss, epsilon=naive.EPSILON, **options)
    visits, w0 = rng.integers(len(y), size=(3, len(y))), rng.standard_normal(problem.dim)
    run = rs.solve(
        problem,
        method=method,
        order=visits.__getitem__,
        schedule=schedule,
        epochs=3,
        batch_size=batch,
        w0=w0,
    )
    model = naive.Model(X, y, loss, **options)
    expected = naive.run(model, method, w0, visits, schedule, batch)
    assert_allclose(run.w, expected, rtol=1e-9, atol=1e-11)
    assert_array_equal(run.w == 0, expected == 0)
    assert run.value == pytest.approx(model.value(expected))
    return run


@pytest.mark.parametrize("loss", naive.LOSSES)
def test_sgd_for_every_loss(rng, loss):
    schedule = rs.schedules.Polynomial(0.002) if loss in naive.LOG_LINK else VARYING
    offset = None if loss == "multinomial" else rng.standard_normal(40)
    options = {"l2": 0.2, "intercept": False, "weights": rng.random(40), "offset": offset}
    check(rng, "sgd", loss, schedule=schedule)
    check(rng, "sgd", loss, schedule=schedule, **options)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_sgd_in_batches(rng, form):
    check(rng, "sgd", "squared", form, l2=0.2, intercept=False, weights=rng.random(40), batch=7)


@pytest.mark.parametrize("method", ["sgd", "svrg"])
def test_steps_with_a_penalty_weight_for_each_column(rng, method):
    factors = np.array([0, 1, 2, 0.5, 1, 0])
    check(rng, method, "squared", l2=0.2, l1=0.05, penalty_weights=factors, batch=3)


@pytest.mark.parametrize(
    ("method", "loss"), [("sgd", "squared"), ("svrg", "squared"), ("saga", "multinomial")]
)
def test_lazy_sparse_steps_with_both_penalties(rng, method, loss):
    zeros = 0
    for batch in (1, 1, 1, 6):
        for l1 in (0.002, 0.02, 0.2):
            options = {"l2": rng.random(), "l1": l1, "weights": rng.random(40), "batch": batch}
            run = check(rng, method, loss, sparse.csr_array, density=0.15, **options)
            zeros += np.sum(run.w == 0)
    assert zeros > 0


@pytest.mark.parametrize("method", ["svrg", "saga"])
def test_variance_reduction_on_dense_rows(rng, method):
    check(rng, method, "logistic", l2=0.1)


@pytest.mark.parametrize("shrinkage", [0.999, 1.0, 1.5])
def test_a_step_that_all_but_erases_the_iterate(rng, shrinkage):
    schedule = rs.schedules.Constant(0.01)
    check(rng, "svrg", "squared", sparse.csr_array, schedule, l2=100 * shrinkage, l1=0.01)


def wide_float32(X):
    X = sparse.csr_array(X.astype(np.float32))
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


@pytest.mark.parametrize("form", [np.float32, wide_float32, np.asfortranarray, sparse.coo_matrix])
def test_other_forms_of_x(rng, form):
    check(rng, "sgd", "squared", form, l2=0.1)


class QuadraticModel:
    def __init__(self, A, b):
        self.A, self.b, self.n = A, b, len(b)

    def gradient(self, w, i):
        return self.A[i] @ w - self.b[i]

    loss_gradient = gradient
    full_gradient = naive.Model.full_gradient

    def prox(self, w, step):
        return w


@pytest.mark.parametrize("method", ["sgd", "svrg", "saga"])
@pytest.mark.parametrize("kind", ["quadratic", "python", "jitted"])
def test_general_problems(rng, method, kind):
    roots, b = rng.standard_normal((11, 3, 3)), rng.standard_normal((11, 3))
    A = roots @ roots.mT / 3
    model = QuadraticModel(A, b)
    problem = {
        "quadratic": lambda: rs.Quadratic(A, b),
        "python": lambda: rs.Custom(11, 3, model.gradient),
        "jitted": lambda: rs.Custom(11, 3, numba.njit(lambda w, i: A[i] @ w - b[i])),
    }[kind]()
    visits = rng.integers(11, size=(4, 11))
    for batch in (1, 4):
        options = {"schedule": VARYING, "epochs": 4, "batch_size": batch}
        run = rs.solve(problem, method=method, order=visits.__getitem__, **options)
        assert_allclose(run.w, naive.run(model, method, np.zeros(3), visits, VARYING, batch))


def test_sdca_takes_the_closed_form_steps(rng):
    X, y = naive.data(rng, "squared")
    visits, l2, l1 = rng.integers(40, size=(3, 40)), 0.05, 0.02
    problem = rs.Linear(sparse.csr_array(X), y, l2=l2, l1=l1, intercept=False)
    run = rs.solve(problem, method="sdca", order=visits.__getitem__, epochs=3)

    def primal(a):
        v = a @ X / (l2 * 40)
        return np.sign(v) * np.maximum(abs(v) - l1 / l2, 0)

    a = np.zeros(40)
    for i in visits.ravel():
        a[i] += (y[i] - X[i] @ primal(a) - a[i]) / (1 + X[i] @ X[i] / (l2 * 40))
    assert_allclose(run.w, primal(a))


@pytest.mark.parametrize("loss", naive.LOSSES)
def test_sdca_reaches_the_optimum(rng, loss):
    X, y = naive.data(rng, loss)
    X[0] = 0
    offset = None if loss == "multinomial" else rng.standard_normal(40)
    problem = rs.Linear(X, y, loss, l2=0.1, weights=rng.integers(3, size=40), offset=offset)
    run = rs.solve(problem, method="sdca", tol=1e-9)
    assert run.status == "converged"
    assert run.value == pytest.approx(rs.solve(problem, tol=1e-11).value, rel=2e-9)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"order": "once"}, "fresh random order"),
        ({"schedule": 0.1}, "no step"),
        ({"batch_size": 2}, "one row at a time"),
    ],
)
def test_sdca_refuses_with_the_reason(rng, options, cause):
    with pytest.raises(ValueError, match=cause):
        rs.solve(rs.Linear(*naive.data(rng, "squared"), l2=0.1), method="sdca", **options)
