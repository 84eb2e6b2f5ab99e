import threading
from functools import partial

import numpy as np
import pytest
from joblib import Parallel, delayed
from scipy import sparse
from sklearn import linear_model, svm
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_info, threadpool_limits

import reshuffle as rs
from reshuffle import _threads
from reshuffle.sklearn import ShuffleClassifier, ShuffleRegressor

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
N = 200
slowly = partial(pytest.param, marks=pytest.mark.slow)


@pytest.fixture
def G(rng):
    return rng.standard_normal((N, 3))


@pytest.fixture
def y(G, rng):
    return G @ [2.0, 0.0, -1.0] + 3 + rng.standard_normal(N)


@pytest.fixture
def labels(y):
    return np.array(["low", "mid", "top"])[np.digitize(y, [2.5, 5])]


def same(one, other, tolerance=1e-5):
    for name in "coef_", "intercept_":
        mine, theirs = (np.ravel(getattr(model, name)) for model in (one, other))
        np.testing.assert_allclose(mine, theirs, atol=tolerance, rtol=0)


def test_columns_of_different_sizes(G):
    X, y = G * [1, 1e2, 1e4], G.sum(axis=1)
    assert ShuffleRegressor().fit(X, y).score(X, y) > 0.999


def test_the_unit_of_y_changes_nothing(G, y):
    large, small = (ShuffleRegressor(tol=1e-12, random_state=0).fit(G, t) for t in (y, y / 1000))
    assert large.n_iter_ == small.n_iter_
    assert large.score(G, y) == pytest.approx(small.score(G, y / 1000), abs=1e-9)


@pytest.mark.parametrize("kind", [ShuffleRegressor, slowly(ShuffleClassifier)])
def test_storage_and_repeats_change_nothing(kind, G, y):
    y = y if kind is ShuffleRegressor else y > 3
    wide = sparse.csr_array(G)
    wide.indices, wide.indptr = wide.indices.astype(np.int64), wide.indptr.astype(np.int64)
    for X in sparse.csr_matrix(G), wide:
        same(kind(tol=1e-12).fit(G, y), kind(tol=1e-12).fit(X, y))
    weights = np.where(np.arange(N) < 5, 200, 1)
    repeated = kind(tol=1e-12).fit(G.repeat(weights, axis=0), y.repeat(weights))
    same(kind(tol=1e-12).fit(G, y, sample_weight=weights), repeated)


@pytest.mark.parametrize(
    ("peer", "settings"),
    [
        (linear_model.Ridge(alpha=30), {"alpha": 30 / N}),
        (linear_model.Lasso(alpha=0.3, tol=1e-12), {"penalty": "l1", "alpha": 0.3}),
        (
            linear_model.ElasticNet(alpha=0.3, l1_ratio=0.7, tol=1e-12),
            {"penalty": "elasticnet", "alpha": 0.3, "l1_ratio": 0.7},
        ),
        (linear_model.LinearRegression(), {"penalty": None}),
    ],
)
def test_moving_from_a_regressor(peer, settings, G, y):
    model = ShuffleRegressor(tol=1e-12, **settings).fit(G, y)
    same(model, peer.fit(G, y))
    assert np.array_equal(model.coef_ == 0, peer.coef_ == 0)


def test_moving_with_sample_weights(G, y, rng):
    s = rng.random(N) * 5
    model = ShuffleRegressor(alpha=30 / s.sum(), tol=1e-12).fit(G, y, s)
    same(model, linear_model.Ridge(alpha=30).fit(G, y, s))
    model = ShuffleRegressor(penalty="l1", alpha=0.3, tol=1e-12).fit(G, y, s)
    same(model, linear_model.Lasso(alpha=0.3, tol=1e-12).fit(G, y, s))


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("several", [False, True])
def test_moving_from_logistic_regression(several, class_weight, G, labels):
    y, shared = labels if several else labels == "top", {"class_weight": class_weight, "tol": 1e-12}
    peer = linear_model.LogisticRegression(C=0.1, solver="newton-cg", **shared).fit(G, y)
    model = ShuffleClassifier(alpha=1 / (0.1 * N), **shared).fit(G, y)
    np.testing.assert_allclose(model.predict_proba(G), peer.predict_proba(G), atol=1e-5)
    assert model.coef_.shape == peer.coef_.shape
    assert np.ndim(model.gap_) == 0


@pytest.mark.filterwarnings("ignore:.*(penalty|l1_ratio)")
def test_moving_from_l1_logistic_regression(G, y):
    named = {} if linear_model.LogisticRegression().l1_ratio is not None else {"penalty": "l1"}
    peer = linear_model.LogisticRegression(C=0.1, l1_ratio=1, solver="saga", tol=1e-10, **named)
    model = ShuffleClassifier(penalty="l1", alpha=1 / (0.1 * N), tol=1e-12)
    same(model.fit(G, y > 3), peer.set_params(max_iter=10_000).fit(G, y > 3))


@pytest.mark.parametrize("loss", ["hinge", "modified_huber", "squared_hinge"])
def test_moving_from_sgd_classifier(loss, G, labels):
    shared = {"loss": loss, "alpha": 0.1, "random_state": 0}
    peer = linear_model.SGDClassifier(max_iter=3000, tol=None, **shared).fit(G, labels)
    model = ShuffleClassifier(**shared).fit(G, labels)
    same(model, peer, 0.02)
    assert model.gap_.shape == (3,) == np.shape(model.history_)
    assert hasattr(model, "predict_proba") == hasattr(peer, "predict_proba")
    if loss == "modified_huber":
        np.testing.assert_allclose(model.predict_proba(G), peer.predict_proba(G), atol=0.03)


@pytest.mark.parametrize("loss", ["squared_error", "huber", "epsilon_insensitive"])
def test_moving_from_sgd_regressor(loss, G, y):
    shared = {"loss": loss, "alpha": 0.1, "random_state": 0}
    shared |= {} if loss == "squared_error" else {"epsilon": 0.5}
    peer = linear_model.SGDRegressor(max_iter=3000, tol=None, **shared).fit(G, y)
    same(ShuffleRegressor(**shared).fit(G, y), peer, 0.02)


def test_moving_from_a_linear_support_vector_machine(G, y):
    peer = svm.SVC(kernel="linear", C=0.5, tol=1e-9).fit(G, y > 3)
    same(ShuffleClassifier("hinge", alpha=1 / (0.5 * N), tol=1e-10).fit(G, y > 3), peer, 1e-3)


def test_a_seed_is_that_of_solve(G, y):
    model = ShuffleRegressor(schedule=0.01, max_iter=3, tol=None, random_state=5).fit(G, y)
    run = rs.solve(rs.Linear(G, y, l2=1e-4), schedule=0.01, epochs=3, seed=5)
    assert np.array_equal([*model.coef_, *model.intercept_], run.w)


@pytest.mark.parametrize("loss", ["log_loss", "squared_hinge"])
def test_a_warm_start_has_little_left_to_do(loss, G, labels):
    model = ShuffleClassifier(loss, alpha=0.01, tol=1e-12, warm_start=True).fit(G, labels)
    assert model.n_iter_ > 0 == model.set_params(tol=1e-4).fit(G, labels).n_iter_


def test_separable_data_without_a_penalty(G):
    with pytest.warns(ConvergenceWarning, match="(?i)no (optimum|minimum)"):
        model = ShuffleClassifier(penalty=None).fit(G, G[:, 0] > 0)
    assert model.score(G, G[:, 0] > 0) == 1


@pytest.mark.parametrize("solver", ["sgd", slowly("momentum"), slowly("svrg"), "saga"])
def test_a_named_solver_keeps_learning_from_a_stream(solver, rng, stream):
    X = rng.standard_normal((1500, 3))
    y = X.sum(axis=1) + 0.1 * rng.standard_normal(1500)
    assert stream(ShuffleRegressor(solver=solver, random_state=0), X, y, 11).score(X, y) > 0.98


@pytest.fixture
def two_threads(monkeypatch):
    monkeypatch.setattr(_threads, "thread_limit", lambda: 2)
    with threadpool_limits(2):
        yield


def test_classes_share_the_cores_within_the_limits(two_threads, monkeypatch, G, labels):
    def threads_used():
        used = set()

        def order(epoch):
            used.add(threading.get_ident())
            return np.arange(len(G))

        ShuffleClassifier("hinge", order=order, schedule=0.1, max_iter=1, tol=None).fit(G, labels)
        return used

    assert threading.get_ident() not in threads_used()
    with threadpool_limits(1):
        assert threads_used() == {threading.get_ident()}
    monkeypatch.setattr(_threads, "thread_limit", lambda: 1)
    assert threads_used() == {threading.get_ident()}


def test_threads_change_no_fit(two_threads, G, labels):
    def fit():
        return ShuffleClassifier("hinge", alpha=0.1, random_state=0).fit(G, labels).coef_

    fits = Parallel(3, backend="threading")(delayed(fit)() for _ in range(3))
    assert {pool["num_threads"] for pool in threadpool_info()} == {2}
    with threadpool_limits(1):
        np.testing.assert_allclose(fits, [fit()] * 3, atol=1e-12)


@pytest.mark.parametrize(
    ("loss", "change"),
    [
        ("log_loss", {"loss": "hinge"}),
        ("hinge", {"loss": "log_loss"}),
        ("log_loss", {"fit_intercept": False}),
    ],
)
def test_a_stream_goes_on_from_the_coefficients_whatever_has_changed(loss, change, G, labels):
    model = ShuffleClassifier(loss, alpha=0.1).fit(G, labels)
    coef = model.coef_
    model.set_params(schedule=1e-12, **change).partial_fit(G, labels)
    np.testing.assert_allclose(model.coef_, coef, atol=1e-8)
    model.coef_ = -coef
    np.testing.assert_allclose(model.partial_fit(G, labels).coef_, -coef, atol=1e-8)


def test_a_failed_fit_leaves_the_earlier_one_whole(G, labels):
    model = ShuffleClassifier().fit(G, labels)
    before = model.predict(G)
    with pytest.raises(ValueError, match="penalty False"):
        model.set_params(penalty=False).fit(G[:, :2], labels == "top")
    assert np.array_equal(model.predict(G), before)


@pytest.mark.parametrize("weight", [0, -1])
def test_a_fit_must_weigh_something(weight, G):
    with pytest.raises(ValueError, match="class_weight"):
        ShuffleClassifier(class_weight={0: weight, 1: 0}).fit(G, G[:, 0] > 0)


def test_a_schedule_that_ends_early_is_not_blamed_on_max_iter(G, y):
    with pytest.warns(ConvergenceWarning, match="the schedule's epochs"):
        ShuffleRegressor(schedule=rs.schedules.Cosine(0.01, epochs=2)).fit(G, y)
