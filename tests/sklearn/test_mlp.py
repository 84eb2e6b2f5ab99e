import numpy as np
import pytest
from scipy import sparse, special
from sklearn import datasets
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import scale

from reshuffle.sklearn import ShuffleMLPClassifier, ShuffleMLPRegressor

pytestmark = pytest.mark.filterwarnings("error:Shuffle:sklearn.exceptions.ConvergenceWarning")


@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
@pytest.mark.parametrize(
    ("X", "y"),
    [
        datasets.load_diabetes(return_X_y=True, scaled=False),
        datasets.load_breast_cancer(return_X_y=True),
        datasets.make_friedman1(500, noise=1, random_state=0),
    ],
)
def test_raw_data_do_as_well_as_scaled_data_in_scikit_learn(X, y):
    train, test = train_test_split(np.arange(len(y)), test_size=0.4, random_state=0)
    labels = y.dtype.kind == "i"
    ours = (ShuffleMLPClassifier if labels else ShuffleMLPRegressor)(random_state=0)
    peer = (MLPClassifier if labels else MLPRegressor)(random_state=0)
    mine, theirs = (
        model.fit(X[train], y[train]).score(X[test], y[test])
        for model, X, y in [(ours, X, y), (peer, scale(X), y if labels else scale(y))]
    )
    assert mine > theirs - 0.03  # about the noise of one split


def test_units_and_storage_change_nothing(raw):
    X, y = raw
    first, *others = (
        ShuffleMLPRegressor(max_iter=3, tol=None, random_state=0).fit(rows, y * unit).predict(rows)
        / unit
        for rows, unit in [(X, 1), (X * 1e30, 1e-30), (sparse.csr_array(X), 1)]
    )
    for other in others:
        np.testing.assert_allclose(other, first, atol=1e-3 * y.std())


def test_layers_are_in_the_units_of_the_data(raw):
    X, y = raw
    model = ShuffleMLPClassifier((5,), "logistic", max_iter=5, tol=None).fit(X, y > 7e5)
    (W, V), (b, c) = model.coefs_, model.intercepts_
    chances = special.expit(special.expit(X @ W + b) @ V + c)[:, 0]
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], chances)
    loss = -np.mean(np.log(np.where(y > 7e5, chances, 1 - chances)))
    assert model.loss_ == model.loss_curve_[-1] == pytest.approx(loss, rel=1e-3)
    assert len(model.loss_curve_) == 5


def test_each_target_has_its_own_scale(rng):
    X = rng.uniform(-2, 2, (400, 1))
    Y = np.column_stack([1e9 * np.sin(2 * X), 1e-9 * X**2, np.full(400, 3.0)])
    predicted = ShuffleMLPRegressor(random_state=0).fit(X, Y).predict(X)
    assert ((predicted - Y).std(axis=0) <= 0.05 * Y.std(axis=0)).all()


def test_early_stopping_keeps_the_best_network(rng):
    X, y = rng.standard_normal((300, 30)), rng.standard_normal(300)
    settings = {"early_stopping": True, "validation_fraction": 0.3, "random_state": 0}
    model = ShuffleMLPRegressor(**settings).fit(X, y)
    _, held = train_test_split(np.arange(300), test_size=0.3, random_state=0)
    assert model.n_iter_ == len(model.validation_scores_) < 50
    assert model.best_validation_score_ > model.validation_scores_[-1]
    assert model.score(X[held], y[held]) == pytest.approx(model.best_validation_score_, abs=1e-4)


def test_weights_of_rows_and_classes(rng):
    X, y = np.ones((300, 1)), np.arange(300) < 30
    for model in (
        ShuffleMLPClassifier(class_weight="balanced", random_state=0).fit(X, y),
        ShuffleMLPClassifier(class_weight={True: 3}, random_state=0).fit(X, y, 1 + 2 * y),
    ):
        assert model.predict_proba(X)[0, 1] == pytest.approx(0.5, abs=0.05)


def test_a_warm_start_goes_on(raw):
    model = ShuffleMLPRegressor(max_iter=4, tol=None, warm_start=True, random_state=0).fit(*raw)
    first = model.loss_
    assert model.fit(*raw).history_["value"][0] == first > model.loss_


@pytest.mark.parametrize("call", ["fit", "partial_fit"])
def test_a_fitted_network_keeps_its_widths(call, rng):
    X, Y = rng.standard_normal((2, 20, 2))
    model = ShuffleMLPRegressor((3,), max_iter=1, tol=None, warm_start=True).fit(X, Y)
    with pytest.raises(ValueError, match=r"ask for \(2, 3, 1\)"):
        getattr(model, call)(X, Y[:, 0])
    with pytest.raises(ValueError, match=r"ask for \(2, 4, 2\)"):
        getattr(model.set_params(hidden_layer_sizes=4), call)(X, Y)


def test_auto_with_a_schedule_is_sgd_as_in_solve(rng):
    model = ShuffleMLPRegressor((3,), schedule=0.01, max_iter=1, tol=None)
    assert model.fit(*rng.standard_normal((2, 20, 2))).solver_ == "sgd"
