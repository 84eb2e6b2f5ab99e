"""The estimators that choose their penalty agree with a search over single fits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model, metrics, model_selection
from sklearn.utils.estimator_checks import check_estimator

from reshuffle.sklearn import (
    ShuffleClassifier,
    ShuffleClassifierCV,
    ShuffleRegressor,
    ShuffleRegressorCV,
)
from tests import naive

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("kind", [ShuffleClassifierCV, ShuffleRegressorCV])
@pytest.mark.parametrize(
    "settings", [{"alphas": 3, "cv": 2}, pytest.param({}, marks=pytest.mark.slow)]
)
def test_scikit_learns_checks(kind, settings):
    check_estimator(kind(**settings))


def test_the_regressor_equals_scikit_learns(rng):
    X, y = naive.data(rng, "squared", 60, 25)
    settings = {"l1_ratio": 0.5, "alphas": np.geomspace(2, 0.01, 15), "tol": 1e-12}
    splitter = model_selection.ShuffleSplit(3, test_size=0.3, random_state=0)
    ours = ShuffleRegressorCV(cv=splitter, **settings).fit(X, y)
    peer = linear_model.ElasticNetCV(cv=splitter, max_iter=10**5, **settings).fit(X, y)
    assert ours.alpha_ == peer.alpha_ == ours.alphas_[ours.path_.best]
    assert_allclose(-2 * ours.scores_, peer.mse_path_.T, rtol=1e-6)
    assert_allclose(ours.predict(X), peer.predict(X), atol=1e-6)


@pytest.mark.parametrize(
    ("loss", "scoring"), [("log_loss", "neg_log_loss"), ("squared_hinge", "f1_macro")]
)
def test_scorers_and_groups_give_what_a_grid_search_does(rng, loss, scoring):
    X, y = naive.data(rng, "multinomial", 90)
    y, groups, alphas = np.array(["c", "a", "b"])[y], np.arange(90) % 9, [3, 0.1, 1e-3]
    shared = {"cv": model_selection.GroupKFold(3), "scoring": scoring}
    settings = {"loss": loss, "tol": 1e-12, "class_weight": {"a": 2}}
    ours = ShuffleClassifierCV(alphas=alphas, **shared, **settings).fit(X, y, groups=groups)
    grid = model_selection.GridSearchCV(ShuffleClassifier(**settings), {"alpha": alphas}, **shared)
    grid.fit(X, y, groups=groups)
    assert_allclose(ours.scores_.mean(axis=0), grid.cv_results_["mean_test_score"], rtol=1e-5)
    assert ours.alpha_ == grid.best_params_["alpha"]
    assert_allclose(ours.decision_function(X), grid.decision_function(X), atol=1e-4)


def test_a_scorer_sees_offsets_and_weights(rng):
    X, y = naive.data(rng, "poisson", 80)
    extras = {"sample_weight": rng.random(80), "offset": rng.standard_normal(80) / 2}
    scorer = metrics.make_scorer(metrics.mean_poisson_deviance, greater_is_better=False)
    own, scored = (
        ShuffleRegressorCV("poisson", alphas=5, scoring=scoring).fit(X, y, **extras)
        for scoring in (None, scorer)
    )
    assert_allclose(scored.scores_, 2 * own.scores_)
    single = ShuffleRegressor("poisson", alpha=own.alpha_).fit(X, y, **extras)
    assert_allclose(
        own.predict(X, extras["offset"]), single.predict(X, extras["offset"]), rtol=1e-2
    )


@pytest.mark.parametrize("kind", [ShuffleRegressor, ShuffleRegressorCV])
def test_score_takes_the_exposure(rng, kind):
    X = rng.standard_normal((80, 2))
    years = rng.uniform(1, 50, 80)
    y = rng.poisson(years * np.exp(X[:, 0] / 2))
    weights = rng.random(80)
    model = kind("poisson").fit(X, y, offset=np.log(years))
    means = years * model.predict(X, offset=0)
    expected = metrics.d2_tweedie_score(y, means, sample_weight=weights, power=1)
    assert model.score(X, y, weights, offset=np.log(years)) == pytest.approx(expected)
    with pytest.raises(ValueError, match="fitted with an offset"):
        model.score(X, y)


def test_a_penalty_whose_predictions_the_scorer_refuses_is_passed_over(rng):
    X = np.append(rng.standard_normal(59), 1e5)[:, None]
    y = rng.poisson(np.exp(X[:, 0].clip(max=1)))
    model = ShuffleRegressorCV("poisson", alphas=[1e9, 0.1], scoring="neg_mean_poisson_deviance")
    assert model.fit(X, y).alpha_ == 1e9 and np.isnan(model.scores_[:, 1]).sum() == 1
    with pytest.raises(ValueError, match="strictly positive"):
        model.set_params(scoring="neg_mean_gamma_deviance").fit(X, y)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cv": 1}, "cv must be"),
        ({"cv": model_selection.KFold(2)}, "no row of the class 'a'"),
        ({"alphas": [-1.0]}, "negative"),
        ({"l1_ratio": [0.5, 1]}, "l1_ratio"),
        ({"scoring": ["accuracy", "f1"]}, "one name"),
    ],
)
def test_bad_settings_name_their_cause_and_leave_it_unfitted(rng, settings, message):
    model = ShuffleClassifierCV(**settings)
    with pytest.raises(ValueError, match=message):
        model.fit(rng.standard_normal((20, 2)), ["a"] * 10 + ["b"] * 10)
    assert not hasattr(model, "classes_") and not hasattr(model, "partial_fit")
