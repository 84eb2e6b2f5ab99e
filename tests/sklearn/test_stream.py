"""`partial_fit` of the linear estimators, under its own method."""

import copy
import pickle
import tracemalloc

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import log_loss

from reshuffle.orders import Reshuffle
from reshuffle.sklearn import ShuffleClassifier, ShuffleRegressor

KINDS = ShuffleClassifier, ShuffleRegressor
each_kind = pytest.mark.parametrize("kind", KINDS)


def table(kind, rng, n=1000):
    """A plain column, one far from zero, and one that is mostly zeros."""
    G = rng.standard_normal((n, 3))
    G[:, 2] *= rng.random(n) < 0.2
    y = G @ [1, 3, 2] + 0.2 * rng.standard_normal(n)
    return G + np.array([0, 1000, 0]), y > 0 if kind is ShuffleClassifier else y + 50


def hashed(rng, n, width, classes=2):
    """Ten columns to a row, of which a few are common and most are rare."""
    levels = (5000 ** rng.random((n, 10))).astype(int)
    places = np.arange(n).repeat(10), levels.ravel() * 7919 % width
    X = sparse.csr_array((np.ones(10 * n), places), (n, width))
    effects = rng.standard_normal((5000, classes))[levels].sum(axis=1)
    return X, (effects - effects.mean(axis=0) + rng.gumbel(size=(n, classes))).argmax(axis=1)


@pytest.mark.parametrize("classes", [2, 5])
def test_a_call_costs_nothing_like_the_width(classes, rng, stream):
    X, y = hashed(rng, 60, 2**21, classes)
    model = stream(ShuffleClassifier(random_state=0), X[:40], y[:40], 20)
    tracemalloc.start()
    model.partial_fit(X[40:], y[40:])
    margins = model.decision_function(X)
    assert tracemalloc.get_traced_memory()[1] < X.shape[1] // 4
    tracemalloc.stop()
    assert len(pickle.dumps(model)) < X.shape[1] // 20
    assert_allclose(margins, (X @ model.coef_.T + model.intercept_).squeeze())


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("loss", "penalty"), [("squared_error", "l1"), ("huber", "l2"), ("epsilon_insensitive", "l1")]
)
def test_a_repeated_stream_nears_the_optimum(loss, penalty, intercept, rng):
    G = rng.standard_normal((200, 3))
    y = G @ [2.0, 0.0, -1.0] + 3 + rng.standard_normal(200)
    X, weights = G * [1, 0.3, 20] + [1, 0, 0], rng.random(200) + (y > 3)
    settings = {"penalty": penalty, "alpha": 0.1, "fit_intercept": intercept}
    settings |= {} if loss == "squared_error" else {"epsilon": 0.5}
    model = ShuffleRegressor(loss, random_state=0, **settings)
    for rows in np.array_split(np.argsort(weights), 2) * 150:
        model.partial_fit(X[rows], y[rows], weights[rows])
    best = ShuffleRegressor(loss, **settings).fit(X, y, weights)
    assert_allclose([*model.coef_, *model.intercept_], [*best.coef_, *best.intercept_], atol=0.12)
    assert_array_equal(model.coef_ == 0, best.coef_ == 0)
    assert model.gap_ is None


@pytest.mark.parametrize("loss", ["log_loss", "squared_hinge"])
def test_penalties_act_on_columns_that_a_batch_lacks(loss, rng, stream):
    X, y = hashed(rng, 300, 40, classes=3)
    X = sparse.csr_array(X.multiply(rng.random(X.shape) < 0.2))
    settings = {"penalty": "elasticnet", "alpha": 0.02, "random_state": 0}
    model, rows = ShuffleClassifier(loss, **settings), np.tile(np.arange(300), 30)
    stream(model, X[rows], y[rows], 10)
    best = ShuffleClassifier(loss, **settings).fit(X.toarray(), y)
    assert_allclose(model.coef_, best.coef_, atol=0.04)
    assert np.mean((model.coef_ == 0) == (best.coef_ == 0)) > 0.9


def test_units_storage_and_the_size_of_weights_change_nothing(raw):
    X, y = raw
    found = []
    for rows, unit, weight in (X, 1, 1), (X * 1e9, 1e-12, 1e6), (sparse.csr_array(X), 1, 1):
        model = ShuffleRegressor(penalty=None, random_state=0)
        for start in range(0, len(y), 100):
            model.partial_fit(rows[start : start + 100], y[start : start + 100] * unit, weight)
        found.append(model.predict(rows) / unit)
    assert_allclose(found[1:], [found[0]] * 2, rtol=1e-6, atol=1e-3)


@pytest.mark.parametrize("size", [1, 20])
def test_a_stream_survives_a_misleading_start(size, rng, stream):
    G = rng.standard_normal((200, 3))
    X = np.vstack([G[:20] * 1e-9, G, [[1e3, 0, 0]], G])
    y = X.sum(axis=1) + 0.1 * rng.standard_normal(len(X))
    model = stream(ShuffleRegressor(penalty=None, random_state=0), X, y, size)
    assert model.score(G, G.sum(axis=1)) > 0.9


@each_kind
@pytest.mark.parametrize("size", [1, 50])
def test_one_wild_cell_does_no_lasting_harm(kind, size, rng, stream):
    X, y = table(kind, rng, n=min(200 * size, 1000))
    clean, last = stream(kind(random_state=0), X, y, size).score(X, y), len(y) - 1
    cells = [(0, 0, 9999), (0, 1, 0), (1, 1, -1e12), (0, 2, 1e90), (90, 1, 0), (last, 0, -9999)]
    cells += [(0, 3, 0), (0, 3, 1e12), (last, 3, 9999)] if kind is ShuffleRegressor else []
    for row, column, value in cells:
        dirty = np.column_stack([X, y])
        dirty[row, column] = value
        model = stream(kind(random_state=0), dirty[:, :3].copy(), dirty[:, 3].astype(y.dtype), size)
        assert model.score(X, y) > clean - 0.04, (row, column, value)


@pytest.mark.parametrize("tiny", [1e-12, 1e-200])
def test_a_tiny_first_cell_leaves_no_huge_coefficient(tiny, rng, stream):
    X, y = table(ShuffleRegressor, rng, 40)
    X[:, 2] = 0
    X[[20, 30], 2] = tiny, 1
    model = stream(ShuffleRegressor(penalty=None, random_state=0), X, y, 1)
    assert abs(model.coef_[2]) < y.std()


@pytest.mark.parametrize(
    ("loss", "share", "size", "batch"),
    [
        ("squared_error", 0.01, 1e2, 1000),
        ("squared_error", 0.002, -1e8, 500),
        ("poisson", 0.002, 1e4, 5000),
    ],
)
def test_large_targets_that_keep_coming_are_believed(loss, share, size, batch, rng, stream):
    X = rng.standard_normal((200_000, 1))
    y = rng.gamma(2, 1, len(X)) + size * (rng.random(len(X)) < share)
    model = stream(ShuffleRegressor(loss, random_state=0), X, y, batch)
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.25)


def test_large_cells_that_keep_coming_are_believed_but_a_larger_lone_one_is_not(rng, stream):
    X = rng.standard_normal((30_000, 1)) + 1e4 * (rng.random((30_000, 1)) < 0.002)
    y = 5.0 * (X[:, 0] > 100) + rng.standard_normal(len(X))
    X[-5] = 1e9
    model = stream(ShuffleRegressor(random_state=0), X, y, 500)
    assert model.predict([[1e4]])[0] == pytest.approx(5, rel=0.2)


def test_a_few_wild_targets_are_still_clipped(rng, stream):
    X, y = table(ShuffleRegressor, rng, 20_000)
    dirty = y.copy()
    dirty[[3000, 11_000, 19_000]] = 1e9
    assert stream(ShuffleRegressor(random_state=0), X, dirty, 500).score(X, y) > 0.98


def test_noisy_labels_get_short_steps(rng, stream):
    X, y = hashed(rng, 30_000, 2**20)
    y = np.where(rng.random(len(y)) < 0.7, rng.random(len(y)) < 0.2, y)
    model = stream(ShuffleClassifier(random_state=0), X[:20_000], y[:20_000], 1000)
    constant = log_loss(y[20_000:], np.full(10_000, y.mean()))
    assert log_loss(y[20_000:], model.predict_proba(X[20_000:])) < constant


@each_kind
@pytest.mark.parametrize("wide", [False, True])
def test_a_few_rows_after_a_fit_move_it_no_more_than_fitting_again(kind, wide, rng, stream):
    X, y = hashed(rng, 4020, 300) if wide else table(kind, rng, 4020)
    model = kind(random_state=0).fit(X[:4000], y[:4000])
    margins = getattr(kind, "decision_function", kind.predict)
    before = margins(model, X)
    streamed = margins(stream(model, X[4000:], y[4000:], 1), X) - before
    fitted = margins(kind(random_state=0).fit(X, y), X) - before
    assert 0 < np.linalg.norm(streamed) < 2 * np.linalg.norm(fitted)


def test_a_fit_outlasts_a_wild_first_target(rng, stream):
    """Every fifth target is zero, so evenly spaced rows would tell nothing of their size."""
    X = rng.standard_normal((1024, 1))
    model = ShuffleRegressor().fit(X, X[:, 0] * (np.arange(1024) % 5 > 0))
    before = model.coef_.copy()
    stream(model, np.zeros((6, 1)), np.array([1e3, 1, 1.1, 0.9, 1, 1]), 1)
    assert_allclose(model.coef_, before, atol=0.05)


@each_kind
def test_rows_of_no_weight_count_for_nothing(kind, rng):
    X, y = table(kind, rng, 100)
    labels = {"classes": [False, True]} if kind is ShuffleClassifier else {}
    plain, padded = (kind(order="incremental") for _ in range(2))
    plain.partial_fit(X[:50], y[:50], **labels)
    padded.partial_fit(X[:5] * 1e9, y[:5], sample_weight=np.zeros(5), **labels)
    assert not padded.coef_.any()
    padded.partial_fit(X, y, sample_weight=np.arange(100) < 50)
    assert_array_equal(padded.coef_, plain.coef_)


@each_kind
def test_reading_copying_and_refused_batches_change_nothing(kind, rng, stream, tmp_path):
    X, y = hashed(rng, 200, 1000)
    unbroken = stream(kind(random_state=0), X, y, 50)
    model = stream(kind(random_state=0), X[:50], y[:50], 50)
    assert model.coef_.any()
    copy.copy(model.partial_fit(X[50:100], y[50:100])).partial_fit(X, y)
    beyond = X[:5].copy()
    beyond.indices[0] = 1000
    refused = {
        "999 features": (X[:5, 1:], y[:5]),
        "out of range": (beyond, y[:5]),
        "NaN": (X[:5] * np.nan, y[:5]),
        r"size \de\+200": (X[:5] * 1e200, y[:5]),
        "inconsistent": (X[:5], y[:4]),
    }
    if kind is ShuffleClassifier:
        refused |= {"label 2": (X[:5], np.arange(5)), "missing ones": (X[:2], ["a", None])}
        refused |= {"has missing": (X[:2], ["a", pd.NA])}
    for cause, batch in refused.items():
        with pytest.raises(ValueError, match=cause):
            model.partial_fit(*batch)
    with pytest.raises(ValueError, match=r"weight.*size 1e\+308"):
        model.partial_fit(X[:5], y[:5], sample_weight=1e308)
    joblib.dump(model.partial_fit(X[100:150], y[100:150]), tmp_path / "model")
    model = joblib.load(tmp_path / "model", mmap_mode="r").partial_fit(X[150:], y[150:])
    assert_array_equal(model.coef_, unbroken.coef_)
    assert model.history_["value"] == unbroken.history_["value"] > 0


def test_a_refused_first_batch_leaves_no_trace():
    model = ShuffleClassifier()
    with pytest.raises(ValueError, match="size"):
        model.partial_fit([[1e200]], [0], classes=[0, 1])
    assert vars(model) == vars(ShuffleClassifier())


def test_batches_are_visited_as_the_epochs_of_their_order(rng, stream):
    X, y = table(ShuffleRegressor, rng, 9500)
    named, given = (
        stream(ShuffleRegressor(order=order, random_state=3), X, y, 1000)
        for order in ("reshuffle", Reshuffle())
    )
    assert_array_equal(named.coef_, given.coef_)


def test_targets_that_the_loss_does_not_allow_are_refused():
    model = ShuffleRegressor("poisson").partial_fit([[1.0], [2.0]], [0, 0])
    with pytest.raises(ValueError, match=r"-1 in row 1.*zero or positive"):
        model.partial_fit([[1.0], [2.0]], [1, -1])


def test_a_stream_goes_on_from_coefficients_and_settings_that_were_changed(rng, stream):
    X, y = table(ShuffleRegressor, rng)
    model = stream(ShuffleRegressor(random_state=0), X, y, 100)
    model.coef_[0] = 7.0
    model.intercept_ += 2
    expected = model.predict(X)
    model.set_params(alpha=1e-3).partial_fit(X[:1], y[:1], sample_weight=1e-9)
    assert_allclose(model.predict(X), expected, atol=1e-4)
    stream(model.set_params(alpha=100), X, y, 100)
    assert np.abs(model.coef_).max() < 4
