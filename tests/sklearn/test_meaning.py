"""The linear estimators' parameters, offsets and scores mean what scikit-learn's users expect."""

import copy
import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special
from sklearn import config_context, linear_model
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from reshuffle.sklearn import (
    ShuffleClassifier,
    ShuffleClassifierCV,
    ShuffleRegressor,
    ShuffleRegressorCV,
    predictions,
)


@pytest.fixture
def X(rng):
    return rng.standard_normal((300, 4))


@pytest.fixture
def y(X, rng):
    return rng.gamma(5, np.exp(X @ [0.5, -0.3, 0.1, 0]) / 5)


@pytest.fixture
def policies(X, rng):
    """Risky policies are short, so that without the offset no column seems to matter."""
    offset = -X[:, 0] + 0.3 * rng.standard_normal(len(X))
    return rng.poisson(np.exp(offset + X[:, 0] + 1)), offset


@pytest.mark.parametrize("learn", ["fit", "partial_fit"])
@pytest.mark.parametrize("kind", [ShuffleRegressor, ShuffleClassifier])
def test_a_model_with_an_offset_does_nothing_without_one(kind, learn, X, policies):
    y, offset = policies
    y, labels = (y > 2, {"classes": [False, True]}) if kind is ShuffleClassifier else (y, {})
    model = getattr(kind(), learn)(X, y, offset=offset, **(labels if learn != "fit" else {}))
    calls = {"score": (X, y), "partial_fit": (X, y), "predict": (X,)}
    if labels:
        calls |= dict.fromkeys(["predict_proba", "predict_log_proba", "decision_function"], (X,))
    filters = list(warnings.filters)
    for name, arguments in calls.items():
        with pytest.raises(ValueError, match="fitted with an offset"):
            getattr(model, name)(*arguments)
        getattr(model, name)(*arguments, offset=offset)
    assert warnings.filters == filters
    assert_array_equal(model.predict(X, offset=0), model.predict(X, np.zeros(len(X))))
    assert model.fit(X, y).predict(X).shape == y.shape


def test_searches_score_with_the_offset_or_raise(X, policies):
    y, offset = policies
    model = ShuffleRegressor("poisson")
    search = GridSearchCV(model, {"alpha": [100, 1e-3]}, cv=2, error_score="raise")
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        search.fit(X, y, offset=offset)
    with config_context(enable_metadata_routing=True):
        assert search.fit(X, y, offset=offset).best_params_ == {"alpha": 1e-3}
        with pytest.raises(ValueError, match="fitted with an offset"):
            cross_val_predict(model, X, y, params={"offset": offset})
        pytest.importorskip("sklearn", "1.8")  # earlier ones route nothing to a pipeline's score
        pipeline = make_pipeline(StandardScaler(), model)
        found = cross_val_score(pipeline, X, y, cv=2, params={"offset": offset})
        assert found.mean() == pytest.approx(search.best_score_, abs=0.01)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("scoring", [None, "neg_mean_poisson_deviance", ["r2"]])
def test_a_search_that_lacks_the_offset_stops_though_it_catches_errors(X, policies, scoring):
    y, offset = policies
    model = ShuffleRegressor("poisson")
    search = GridSearchCV(model, {"alpha": [100, 1e-3]}, cv=2, scoring=scoring, refit=False)
    filters = list(warnings.filters)
    with pytest.raises(UserWarning, match="enable_metadata_routing"):
        search.fit(X, y, offset=offset)
    pytest.importorskip("sklearn", "1.7")  # earlier ones do not restore the filters
    assert warnings.filters == filters


@pytest.mark.parametrize("learn", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("loss", "penalty"),
    [
        ("quantile:0.7", "l2"),
        ("squared_error", "elasticnet"),
        ("poisson", "l2"),
        ("tweedie:1.5", "l1"),
    ],
)
def test_the_default_penalty_heeds_no_unit(loss, penalty, learn, X, y):
    model = ShuffleRegressor(loss, penalty=penalty, tol=1e-9, random_state=0)
    found = [getattr(clone(model), learn)(X, y * k).predict(X) / k for k in (1, 1e-7, 1e7)]
    assert_allclose(found[1:], [found[0]] * 2, atol=2e-3)


def test_the_default_ridge_is_that_of_1e_4(X, y):
    found = [ShuffleRegressor(alpha=alpha).fit(X, 1e5 * y).coef_ for alpha in ("auto", 1e-4)]
    assert_array_equal(*found)


@pytest.mark.parametrize(
    ("ours", "twin"),
    [
        ("poisson", linear_model.PoissonRegressor()),
        ("gamma", linear_model.GammaRegressor()),
        ("tweedie:1.5", linear_model.TweedieRegressor(power=1.5)),
        ("quantile:0.9", linear_model.QuantileRegressor(quantile=0.9)),
    ],
)
def test_the_score_is_that_of_the_twin(ours, twin, X, y, rng):
    weights = rng.random(len(y))
    model = ShuffleRegressor(ours, penalty="l1" if "quantile" in ours else "l2", alpha=0.01)
    scores = [m.fit(X, y).score(X, y, weights) for m in (model, twin.set_params(alpha=0.01))]
    assert scores[0] == pytest.approx(scores[1], abs=2e-3)


@pytest.mark.parametrize(
    ("settings", "unused"),
    [
        ({"l1_ratio": 1}, "l1_ratio"),
        ({"penalty": "l1", "l1_ratio": 0.5}, "l1_ratio"),
        ({"penalty": None, "alpha": 0.1}, "alpha"),
        ({"penalty": None, "penalty_weights": [1, 2, 3, 4]}, "penalty_weights"),
        ({"epsilon": 1.0}, "epsilon"),
        ({"loss": "huber", "epsilon": 1.0, "l1_ratio": 0}, None),
        ({"penalty": "elasticnet", "l1_ratio": 1}, None),
        ({"penalty": None, "alpha": 0}, None),
    ],
)
def test_a_parameter_that_has_no_effect_is_named(settings, unused, X, y):
    for learn in ShuffleRegressor.fit, ShuffleRegressor.partial_fit:
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            learn(ShuffleRegressor(**settings), X, y)
        assert [str(w.message).split()[1].split("=")[0] for w in seen] == [unused] * bool(unused)
        assert all(w.filename == __file__ for w in seen)


@pytest.mark.parametrize(
    "model",
    [
        ShuffleRegressorCV(l1_ratio=1, alphas=[0.01]),
        ShuffleClassifierCV(l1_ratio=1, alphas=[0.001]),
        ShuffleRegressor(penalty="elasticnet", l1_ratio=1, alpha=0.01),
    ],
)
def test_select_from_model_knows_a_lasso(model, X):
    y = X @ [10, 1, 1, 0]
    selector = SelectFromModel(model).fit(X, y > 0 if hasattr(model, "class_weight") else y)
    assert selector.get_support()[:3].all()
    assert_array_equal(selector.get_support(), selector.estimator_.coef_.ravel() != 0)
    assert clone(model).set_params(l1_ratio=0.5).penalty != "l1"


def test_bounds_give_those_of_bounded_least_squares(X, y):
    bounds = [0.6, 0, -np.inf, -1], [1, np.inf, 0.05, 1]
    model = ShuffleRegressor(penalty=None, bounds=bounds, fit_intercept=False, tol=1e-12)
    assert_allclose(model.fit(X, y).coef_, optimize.lsq_linear(X, y, bounds).x, atol=1e-5)
    with pytest.raises(ValueError, match="no bounds"):
        model.partial_fit(X, y)
    assert (ShuffleClassifier(bounds=(0, None)).fit(X, y > 1).coef_[0, :2] > 0).tolist() == [1, 0]


def test_penalty_weights_act_as_a_change_of_units(X, y, stream):
    factors = np.array([0.25, 1, 4, 9])
    model = ShuffleRegressor(alpha=0.3, penalty_weights=factors, tol=1e-12, random_state=0)
    ridge = linear_model.Ridge(0.3 * len(y)).fit(X / factors**0.5, y)
    assert_allclose(clone(model).fit(X, y).coef_, ridge.coef_ / factors**0.5, atol=1e-6)
    rows = np.tile(np.arange(len(y)), 20)
    assert_allclose(
        stream(model, X[rows], y[rows], 300).coef_, ridge.coef_ / factors**0.5, atol=0.03
    )
    assert model.history_["value"] > 0


@pytest.mark.parametrize("weighted", [False, True])
def test_several_outputs_are_those_of_ridge(weighted, X, rng):
    Y = X @ rng.standard_normal((4, 3)) + rng.standard_normal((len(X), 3)) + [0, 10, -1e3]
    weights = rng.random(len(X)) if weighted else np.ones(len(X))
    model = ShuffleRegressor(alpha=0.1, tol=1e-12).fit(X, Y, weights if weighted else None)
    ridge = linear_model.Ridge(0.1 * weights.sum()).fit(X, Y, weights)
    assert_allclose(model.coef_, ridge.coef_, atol=1e-6)
    assert_allclose(copy.deepcopy(model).predict(X), ridge.predict(X), atol=1e-5)
    assert model.score(X, Y) == pytest.approx(ridge.score(X, Y))
    assert model.gap_.shape == model.intercept_.shape == (3,)
    with pytest.raises(ValueError, match="one output, not 3"):
        model.partial_fit(X, Y)
    with pytest.raises(ValueError, match="1 outputs, but the fitted model has 3"):
        model.partial_fit(X, Y[:, 0])


@pytest.mark.parametrize("scoring", [None, "r2"])
def test_several_outputs_share_the_chosen_penalty(scoring, X, y):
    Y = np.column_stack([y, X[:, 0] - y])
    model = ShuffleRegressorCV(alphas=[100, 0.01], scoring=scoring, tol=1e-12).fit(X, Y)
    ridge = linear_model.Ridge(0.01 * len(y)).fit(X, Y)
    assert_allclose(model.predict(X), ridge.predict(X), atol=1e-5)


def test_each_output_gets_the_model_that_it_would_get_alone(X, y):
    Y = np.column_stack([y, 1e4 * y[::-1]])
    model = ShuffleRegressor("poisson", tol=1e-12)
    alone = [clone(model).fit(X, column) for column in Y.T]
    assert_allclose(model.fit(X, Y).coef_, [each.coef_ for each in alone], atol=1e-5)
    scores = [each.score(X, column) for each, column in zip(alone, Y.T, strict=True)]
    assert model.score(X, Y) == pytest.approx(np.mean(scores))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("rows", [5, 50_000])
def test_a_bad_cell_is_refused_even_in_a_column_of_no_weight(bad, rows, X, y):
    model = ShuffleRegressor(penalty="l1", alpha=1e3).fit(X, y)
    new = np.ones((rows, 4), np.float32)
    new[-1, 2] = bad
    with pytest.raises(ValueError, match=r"NaN|infinity"):
        model.predict(new)


def test_a_fit_neither_pickles_its_rows_nor_minds_if_they_change(X, y):
    model = ShuffleRegressor(random_state=0).fit(rows := X.copy(), y)
    pickled = pickle.dumps(model)
    assert X[0].tobytes() not in pickled
    rows *= 100
    found = [each.partial_fit(X[:9], y[:9]).coef_ for each in (model, pickle.loads(pickled))]
    assert_array_equal(*found)


@pytest.mark.parametrize("columns", [1, 3])
def test_predictions_in_slabs_keep_double_precision(columns, rng):
    X = rng.normal(1e4, 100, (20_000, 5)).astype(np.float32)
    w = rng.standard_normal((5, columns))
    z = predictions.margins(X, w, -1e4 * w.sum(axis=0))
    assert_allclose(z, (X.astype(float) - 1e4) @ w, atol=1e-9)
    logits = z if columns > 1 else np.hstack([0 * z, z])
    assert_allclose(predictions.softmax(z), special.softmax(logits, axis=1), atol=1e-300)
    assert_allclose(
        predictions.softmax(z, log=True), special.log_softmax(logits, axis=1), atol=1e-14
    )
