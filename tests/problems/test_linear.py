import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import reshuffle as rs
from reshuffle import _threads
from tests import naive


@pytest.mark.parametrize("loss", naive.LOSSES)
@pytest.mark.parametrize("intercept", [True, False])
def test_values_and_gradients(rng, loss, intercept):
    X, y = naive.data(rng, loss)
    options = {"l2": 0.3, "l1": 0.1, "intercept": intercept, "weights": rng.random(40)}
    if intercept:
        options["penalty_weights"] = np.array([0, 1, 2, 0.5, 1, 0])
        options["offset"] = None if loss == "multinomial" else rng.standard_normal(40)
    problem = rs.Linear(X, y, loss, epsilon=naive.EPSILON, **options)
    model, w = naive.Model(X, y, loss, **options), 2 * rng.standard_normal(problem.dim)
    assert problem.value(w) == pytest.approx(model.value(w), rel=1e-12)
    assert_allclose(problem.gradient(w), model.full_gradient(w), atol=1e-12)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_sums_over_many_slabs_and_over_a_huge_offset(rng, form):
    X, y = rng.standard_normal((60_000, 40)), rng.standard_normal(60_000)
    X[:, 3] += 1e7
    w = np.append(rng.standard_normal(40), 0.0)
    w[-1] = -1e7 * w[3]
    problem, r = rs.Linear(form(X), y), X @ w[:-1] + w[-1] - y
    assert problem.value(w) == pytest.approx(np.mean(r**2) / 2)
    assert_allclose(problem.gradient(w), np.append(r @ X, r.sum()) / len(y), rtol=1e-5)


def test_the_bits_of_a_sparse_pass_do_not_depend_on_the_threads(rng, monkeypatch):
    X = sparse.csr_array(rng.standard_normal((60_000, 40)))
    problem, w = rs.Linear(X, rng.standard_normal(60_000)), rng.standard_normal(41)
    gradients = []
    for threads in (1, 3):
        monkeypatch.setattr(_threads, "allowed", lambda threads=threads: threads)
        gradients.append(problem.gradient(w))
    assert_array_equal(*gradients)


def test_the_steepest_slope_includes_the_l1_term():
    problem = rs.Linear(np.eye(3), [3.0, 0.3, 6.0], l1=0.5, intercept=False)
    assert_allclose(problem.least_subgradient(np.array([3.0, 0, 0])), [0.5, 0, -1.5])


def test_labels_of_any_kind_and_the_layout_of_w():
    X = pd.DataFrame({"a": [0, 1, 2], "b": [True, False, True]})
    binary = rs.Linear(X, pd.Series(["no", "yes", "no"]), "hinge")
    assert binary.predict([1.0, 0.0, -0.5], X).tolist() == ["no", "yes", "yes"]
    assert binary.unpack([1.0, 2.0, 3.0])[1] == 3.0
    coef, intercepts = rs.Linear(X, [7, 5, 9], "multinomial").unpack(np.arange(9.0))
    assert_array_equal(coef, [[0, 1], [2, 3], [4, 5]])
    assert_array_equal(intercepts, [6, 7, 8])


def test_constants_of_a_known_ridge_problem():
    X, y = [[1, 0], [0, 2], [1, 1]], [1, 2, 0]
    without, with_intercept = rs.Linear(X, y, l2=0.5, intercept=False), rs.Linear(X, y, l2=0.5)
    assert (without.L, without.mu) == pytest.approx((4.5, 1.065741))
    assert (with_intercept.L, with_intercept.mu) == pytest.approx((5.408, 0.2135), rel=1e-3)
    assert rs.Linear(X, [0, 1, 1], "logistic", l2=0.5).mu is None
    assert rs.Linear(X, [0, 1, 1], "logistic", l2=0.5, intercept=False).L == 1.5
    assert rs.Linear(X, [0, 1, 1], "hinge").L is None


def test_duplicate_and_unsorted_entries_are_summed_in_a_copy():
    X = sparse.csr_matrix(([1.0, 2.0, 4.0, 8.0], [1, 0, 1, 0], [0, 3, 4]), shape=(2, 2))
    assert rs.Linear(X, [0, 0], intercept=False).L == 64
    assert rs.Linear(X[:1], [0], intercept=False).L == 29
    assert X.indices.tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_x_is_not_copied(rng, dtype):
    X, y = rng.standard_normal((40_000, 200), dtype), rng.standard_normal(40_000)
    rs.solve(rs.Linear(X[:9], y[:9], l2=1.0), schedule=1e-3, epochs=1)
    tracemalloc.start()
    rs.solve(rs.Linear(X, y, l2=1.0), schedule=1e-3, epochs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 3


def broken(form, **parts):
    X = form(np.eye(2))
    for name, values in parts.items():
        getattr(X, name)[:] = values
    return X


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"X": [[1, np.nan], [0, 1]]}, "X contains NaN"),
        ({"X": broken(sparse.csr_array, data=[1, np.inf])}, "X contains NaN or infinity"),
        ({"X": broken(sparse.csr_array, indices=[0, 2])}, "out of range"),
        ({"X": broken(sparse.csr_array, indices=[-1, 1])}, "out of range"),
        ({"X": broken(sparse.csr_array, indptr=[0, 9, 2])}, "out of range"),
        ({"X": broken(sparse.csc_array, indices=[0, 99])}, "out of range"),
        ({"X": broken(sparse.coo_array, col=[0, 99])}, "out of range"),
        ({"X": [["a", "b"], ["c", "d"]]}, "real numbers"),
        ({"X": [1.0, 2.0]}, "two dimensions"),
        ({"X": np.empty((0, 2)), "y": []}, "no rows"),
        ({"y": [1, 2, 3]}, "one entry for each"),
        ({"y": [1, np.inf]}, "y contains NaN or infinity"),
        ({"y": [1, np.nan], "loss": "hinge"}, "y contains NaN"),
        ({"y": [1, 1], "loss": "logistic"}, "one class"),
        ({"X": np.eye(3), "y": [1, 2, 3], "loss": "logistic"}, "multinomial"),
        ({"loss": "log"}, "unknown loss 'log'; choose from squared"),
        ({"loss": "tweedie"}, "needs a number after a colon"),
        ({"loss": "tweedie:2.5"}, "power must be from 1 to 2, not 2.5"),
        ({"loss": rs.losses.Tweedie(0)}, "power must be from 1 to 2, not 0"),
        ({"loss": "quantile:90"}, "level must be between 0 and 1, not 90"),
        ({"loss": rs.losses.Quantile(np.nan)}, "level must be between 0 and 1, not nan"),
        ({"y": [1, -2], "loss": "poisson"}, "value -2 at index 1.*zero or positive"),
        ({"y": [0, 3], "loss": "gamma"}, "value 0 at index 0.*must be positive"),
        ({"y": [0, 0], "loss": "poisson"}, "y is 0 in every row"),
        ({"y": [0, 3], "loss": "tweedie:1.2", "weights": [1, 0]}, "y is 0 in every row"),
        ({"offset": [0, -np.inf]}, "offset contains NaN or infinity"),
        ({"offset": [0]}, "offset must have shape"),
        ({"offset": [0, 1], "loss": "multinomial"}, "offset does not apply"),
        ({"penalty_weights": [1, -1]}, "penalty_weights must not be negative"),
        ({"penalty_weights": [1, 1, 1]}, "penalty_weights must have shape"),
        ({"l2": -1}, "l2"),
        ({"weights": [1, -1]}, "negative"),
        ({"weights": [0, 0]}, "zero"),
    ],
)
def test_bad_input_names_its_cause(change, cause):
    with pytest.raises(ValueError, match=cause):
        rs.Linear(**{"X": np.eye(2), "y": [0, 1], **change})
