"""A fold gives what a fit to a copy of its rows would, wherever the rows are."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model, model_selection

import reshuffle as rs
from reshuffle import _threads
from reshuffle.data.store.store import Store
from reshuffle.errors import ConvergenceWarning
from reshuffle.solver.path import driver
from tests import naive


@pytest.mark.parametrize("shape", [(120, 10), (50, 120)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_held_out_losses_equal_those_of_scikit_learn(rng, shape, form):
    X, y = naive.data(rng, "squared", *shape)
    splitter, weights = model_selection.KFold(4), rng.random(len(y))
    problem, alphas = rs.Linear(form(X), y, weights=weights), np.geomspace(3, 0.02, 12)
    found = rs.path(problem, alphas, l1_ratio=0.7, folds=splitter.split(X), tol=1e-12)
    peer = linear_model.ElasticNetCV(
        l1_ratio=0.7, alphas=alphas, cv=splitter, tol=1e-12, max_iter=10**5
    ).fit(X, y, weights)
    assert_allclose(2 * found.losses, peer.mse_path_.T, rtol=1e-5)
    assert found.alphas[found.best] == peer.alpha_


@pytest.mark.parametrize("loss", ["poisson", "multinomial", "hinge"])
def test_any_pairs_of_indices_equal_fits_to_copies(rng, loss):
    X, y = naive.data(rng, loss, 60)
    offset = None if loss == "multinomial" else rng.standard_normal(60) / 4
    train, test = rng.integers(50, size=70), np.arange(45, 58)  # repeated, shared and unused rows
    problem = rs.Linear(X, y, loss, offset=offset)
    found = rs.path(problem, [0.1, 0.02], l1_ratio=0, folds=[(train, test)], tol=1e-11)

    def on(rows):
        return {"X": X[rows], "y": y[rows], "offset": None if offset is None else offset[rows]}

    for alpha, held_out in zip(found.alphas, found.losses[0], strict=True):
        w = rs.solve(rs.Linear(**on(train), loss=loss, l2=alpha), tol=1e-11).w
        assert held_out == pytest.approx(naive.Model(**on(test), loss=loss).value(w), rel=1e-4)


def test_more_folds_than_are_fitted_at_once(rng):
    X, y = naive.data(rng, "squared", 15, 3)
    found = rs.path(rs.Linear(X, y), [0.5], l1_ratio=0, folds=15, tol=1e-12)
    peer = linear_model.RidgeCV([0.5 * 14], store_cv_results=True).fit(X, y)
    assert_allclose(np.sort(2 * found.losses[:, 0]), np.sort(peer.cv_results_[:, 0]), rtol=1e-6)


def test_copies_of_rows_change_no_fold(rng):
    X, y = rng.standard_normal((60, 40)), rng.standard_normal(60)
    rows = rng.permutation(np.tile(np.arange(60), 3))
    once, thrice = (
        rs.path(rs.Linear(*data), [1.0, 1e-3], l1_ratio=0, folds=5)
        for data in [(X, y), (sparse.csr_array(X[rows]), y[rows])]
    )
    assert_allclose(thrice.losses, once.losses, rtol=1e-3)


def test_classes_with_fewer_rows_than_folds(rng):
    y = np.repeat(["a", "b", "c", "d"], [20, 17, 2, 1])
    found = rs.path(rs.Linear(rng.standard_normal((40, 3)), y, "multinomial"), 4, folds=5)
    assert set(found.statuses) == {"converged"} and found.losses[:, 0].max() < 1.2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("claims", [1, 2])
def test_every_fold_trains_on_a_count_above_zero(rng, claims):
    problem = rs.Linear(rng.standard_normal((40, 2)), np.arange(40) < claims, "poisson")
    for seed in range(4):
        assert rs.path(problem, [10.0], folds=2, seed=seed).losses.max() < 0.3
    with pytest.raises(ValueError, match="fold 0 has no target above zero"):
        rs.path(problem, folds=model_selection.KFold(2).split(range(40)))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (1, "at least 2"),
        (2.5, "whole number"),
        (9, "only 6 rows"),
        ([], "read only once"),
        ([0, 1, 2], "pairs"),
        (model_selection.KFold(2), r"splitter.split\(X, y\)"),
        ([([0, 1, 2], [3])], "no row of the class 'yes'"),
        ([([0, 5], [])], "no rows to score"),
        ([([0, 5], [6])], "lists row 6"),
        ([([0, 5], [1.5])], "whole numbers"),
    ],
)
def test_bad_folds_name_their_cause(given, message):
    problem = rs.Linear(np.arange(6)[:, None], ["no"] * 3 + ["yes"] * 3, "logistic")
    with pytest.raises(ValueError, match=message):
        rs.path(problem, 3, folds=given)


@pytest.mark.parametrize("d", [8, 150])
def test_threads_change_no_bit(rng, monkeypatch, d):
    problem = rs.Linear(*naive.data(rng, "logistic", 100, d), "logistic")
    monkeypatch.setattr(driver, "_ENTRIES_FOR_THREADS", 0)
    found = []
    for threads in 1, 3:
        monkeypatch.setattr(_threads, "allowed", lambda threads=threads: threads)
        found.append(rs.path(problem, 8, folds=3))
    assert_array_equal(found[0].losses, found[1].losses)
    assert_array_equal(found[0].w(7), found[1].w(7))


def test_the_range_is_widened_until_it_passes_the_best_penalty(rng):
    X = rng.standard_normal((80, 100))
    y = X[:, :2].sum(axis=1) + 1e-4 * rng.standard_normal(80)
    found = rs.path(rs.Linear(X, y), 30, folds=3, tol=1e-4)
    assert 30 <= found.best < len(found.alphas) - 1
    assert_allclose(np.diff(np.log(found.alphas), 2), 0, atol=1e-9)
    assert found.losses.mean(axis=0)[found.best] < 1e-7


def stored(rng, tmp_path, loss):
    X, y = naive.data(rng, loss, 3000, 8, density=1)
    table = np.column_stack([X, rng.random(3000), y])
    np.savetxt(tmp_path / "t.csv", table, "%.4f", ",", header="a,b,c,d,e,f,g,h,s,y", comments="")
    task = "regression" if loss == "squared" else "classification"
    return rs.data.open(tmp_path / "t.csv", weights="s", task=task, memory="1MB")


@pytest.mark.parametrize(("loss", "l1_ratio"), [("squared", 1), ("logistic", 0.5), ("hinge", 0)])
def test_a_store_gives_what_its_rows_give_in_memory(rng, tmp_path, loss, l1_ratio):
    with stored(rng, tmp_path, loss) as store:
        parts = store.reduce(lambda b: [(b.array().copy(), b.y.copy(), b.weights.copy())])
        assert len(parts) > 1
        X, y, weights = map(np.concatenate, zip(*parts, strict=True))
        problems = rs.Linear(store, loss=loss), rs.Linear(X, y, loss, weights=weights)
        found, expected = (rs.path(p, 3, l1_ratio=l1_ratio, folds=2, tol=1e-8) for p in problems)
    assert set(found.statuses) == {"converged"}
    assert_allclose(found.alphas, expected.alphas, rtol=1e-6)
    assert_allclose(found.values, expected.values, rtol=1e-6)
    assert_allclose(found.losses, expected.losses, rtol=1e-3)


def test_one_read_of_a_store_serves_all_folds(rng, tmp_path, monkeypatch):
    reads, reduce = [], Store.reduce
    monkeypatch.setattr(Store, "reduce", lambda *args: reads.append(1) or reduce(*args))
    counts = []
    with stored(rng, tmp_path, "logistic") as store:
        for given in None, 6:
            reads.clear()
            rs.path(rs.Linear(store, loss="logistic"), 10, folds=given)
            counts.append(len(reads))
    assert counts[1] < 2 * counts[0]


def test_a_fold_that_its_free_column_separates_is_reported(rng):
    X, y = naive.data(rng, "logistic", 60, 4)
    X[:, 0] = np.arange(60) < 4
    y[:4] = 1, 1, 1, -1
    problem = rs.Linear(X, y, "logistic", penalty_weights=[0, 1, 1, 1])
    rows = np.arange(60)
    assert set(rs.path(problem, 3, folds=[(rows[1:], rows[:1])]).statuses) == {"converged"}
    with pytest.warns(
        ConvergenceWarning, match=r"3 of the path's 6 fits.*no optimum.*those columns"
    ):
        rs.path(problem, [0.1, 0.03, 0.01], folds=[(rows != 3, rows == 3)])
