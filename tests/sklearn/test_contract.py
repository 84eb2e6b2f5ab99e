"""What all four estimators promise."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator, estimator_checks_generator

import reshuffle as rs
from reshuffle.sklearn import (
    ShuffleClassifier,
    ShuffleMLPClassifier,
    ShuffleMLPRegressor,
    ShuffleRegressor,
)

KINDS = ShuffleClassifier, ShuffleRegressor, ShuffleMLPClassifier, ShuffleMLPRegressor
each_kind = pytest.mark.parametrize("kind", KINDS)
#: For tests with sparse rows, for which a network is compiled anew.
networks_slowly = pytest.mark.parametrize(
    "kind", [*KINDS[:2], *(pytest.param(kind, marks=pytest.mark.slow) for kind in KINDS[2:])]
)
pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def data(kind, rng):
    X = rng.standard_normal((200, 3))
    y = X.sum(axis=1) + 0.5 * rng.standard_normal(200)
    return X, np.digitize(y, [-1, 1]) if is_classifier(kind()) else y


def outputs(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


@pytest.mark.parametrize("kind", KINDS[:2])
def test_those_of_scikit_learns_checks_that_compile_nothing_more(kind):
    for estimator, check in estimator_checks_generator(kind(tol=1e-14)):
        if not re.search("sparse|dtype|array_api", repr(check)):
            check(estimator)


@each_kind
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_checks(kind):
    if kind in KINDS[:2]:
        check_estimator(kind(tol=1e-14))
    else:
        name = "check_sample_weight_equivalence_on_{}_data"
        reasons = {name.format(form): "noisy steps" for form in ("dense", "sparse")}
        check_estimator(kind(), expected_failed_checks=reasons)


@each_kind
@pytest.mark.parametrize(
    "settings",
    [
        {"solver": "sgd"},
        {"solver": "sgd", "schedule": rs.schedules.Polynomial(0.02), "order": "flipflop"},
        {"schedule": rs.schedules.Cosine(0.01, 5)},
    ],
)
def test_five_partial_fits_equal_five_epochs(kind, settings, rng, stream):
    X, y = data(kind, rng)
    whole = kind(max_iter=5, tol=None, random_state=3, **settings).fit(X, y)
    pieces = kind(random_state=3, **settings)
    for _ in range(5):
        pieces = pickle.loads(pickle.dumps(stream(pieces, X, y, len(y))))
    assert whole.n_iter_ == pieces.n_iter_ == 5
    assert np.array_equal(outputs(whole, X), outputs(pieces, X))


@each_kind
@pytest.mark.parametrize("size", [1, 50])
def test_a_raw_stream_is_learnt(kind, size, raw, stream):
    check_stream(kind, np.array, size, raw, stream)


@networks_slowly
def test_a_sparse_stream_is_learnt(kind, raw, stream):
    check_stream(kind, sparse.csr_array, 7, raw, stream)


def check_stream(kind, form, size, raw, stream):
    X, y = raw
    y = y > np.median(y) if is_classifier(kind()) else y
    seen = min(400 * size, len(y))
    model = stream(kind(random_state=0), form(X[:seen]), y[:seen], size)
    assert model.score(X, y) > 0.87


@each_kind
def test_partial_fit_keeps_what_fit_learnt(kind, raw, stream):
    X, y = raw
    y = y > np.median(y) if is_classifier(kind()) else y
    model = kind(random_state=0).fit(X, y)
    before = model.score(X, y)
    assert stream(model, X[:30], y[:30], 1).score(X, y) > before - 0.04


@each_kind
def test_an_unfinished_fit_warns(kind, raw):
    X, y = raw
    y = y > np.median(y) if is_classifier(kind()) else y
    words = "gap is" if kind in KINDS[:2] else "max_iter"
    with pytest.warns(ConvergenceWarning, match=words):
        kind(max_iter=2, solver="sgd", random_state=0).fit(X, y)


@each_kind
def test_frames_pipelines_and_searches(kind, rng):
    X, y = data(kind, rng)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    grid = {f"{kind.__name__.lower()}__alpha": [1e-3, 1e4]}
    model = GridSearchCV(make_pipeline(kind(random_state=0)), grid, cv=2).fit(frame, y)
    best = model.best_estimator_[-1]
    assert best.alpha == 1e-3
    assert best.feature_names_in_.tolist() == ["a", "b", "c"]
    with pytest.raises(ValueError, match="feature names"):
        best.predict(frame[["c", "b", "a"]])


@each_kind
def test_bad_input_names_its_cause_and_loses_nothing(kind, rng):
    X, y = data(kind, rng)
    model = kind(random_state=0).fit(X, y)
    before = outputs(model, X)
    bad = {
        "NaN": (np.where(X > 2, np.nan, X), y, None),
        "negative": (X, y, -np.ones(200)),
        "shape": (X, y, np.ones(3)),
        "2 features": (X[:, :2], y, None),
    }
    if is_classifier(model):
        bad["label 7"] = X, np.full(200, 7), None
        with pytest.raises(ValueError, match="one class"):
            kind().fit(X, np.ones(200))
        with pytest.raises(ValueError, match="classes must be passed"):
            kind().partial_fit(X, y)
    for words, (rows, targets, weights) in bad.items():
        with pytest.raises(ValueError, match=words):
            model.partial_fit(rows, targets, sample_weight=weights)
    with pytest.raises(ValueError, match="zero"):
        model.fit(X, y, np.zeros(200))
    model.partial_fit(X, y, sample_weight=np.zeros(200))
    assert np.array_equal(outputs(model, X), before)


@each_kind
@pytest.mark.parametrize(
    "setting", [{"alpha": -1}, {"solver": "best"}, {"max_iter": 0}, {"tol": -1}, {"order": "?"}]
)
def test_bad_settings(kind, setting, rng):
    with pytest.raises(ValueError, match=repr(*setting.values()).replace("?", r"\?")):
        kind(**setting).fit(*data(kind, rng))


@each_kind
def test_awkward_columns_are_ordinary(kind, rng):
    X, y = data(kind, rng)
    awkward = np.column_stack([X * [1e-1, 1e8, 1] + [0, 0, 1e9], X[:, 0], np.full(200, 0.1)])
    assert kind(random_state=0).fit(awkward, y).score(awkward, y) > 0.8
