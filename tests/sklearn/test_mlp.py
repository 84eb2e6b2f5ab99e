import numpy as np
import pytest
from scipy import sparse, special
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import scale

from reshuffle._split import held_out
from reshuffle.errors import DivergenceWarning
from reshuffle.problems.moments import Moments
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


@pytest.mark.parametrize(
    ("form", "unit"),
    [
        (np.array, 1e-30),
        (np.array, 1e60),
        pytest.param(sparse.csr_array, 1, marks=pytest.mark.slow),
    ],
)
def test_units_and_storage_change_nothing(raw, form, unit):
    (X, y), model = raw, ShuffleMLPRegressor(max_iter=3, tol=None, random_state=0)
    expected, rows = model.fit(X, y).predict(X), form(X / unit)
    found = model.fit(rows, y * unit).predict(rows) / unit
    np.testing.assert_allclose(found, expected, atol=1e-3 * y.std())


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


def _standardised(X, y):
    return Moments.of(X).standardise(X), scale(y)


def test_early_stopping_keeps_the_best_network(rng):
    X = rng.standard_normal((300, 30))
    y = X[:, 0] + rng.standard_normal(300)
    model = ShuffleMLPRegressor(validation_fraction=0.3, random_state=0).fit(X, y)
    held = held_out(*_standardised(X, y), None, 0.3, 0, classes=False)
    assert model.n_iter_ == len(model.validation_scores_) < 50
    assert model.best_validation_score_ > model.validation_scores_[-1]
    assert model.score(X[held], y[held]) == pytest.approx(model.best_validation_score_, abs=1e-4)


def test_the_default_predicts_new_rows_and_a_number_as_tol_fits_the_old_ones(rng):
    X = rng.standard_normal((2600, 20))
    y = rng.random(2600) < special.expit(2 * X[:, 0])
    old, new = (X[:600], y[:600]), (X[600:], y[600:])
    least = log_loss(new[1], special.expit(2 * new[0][:, 0]))
    model = ShuffleMLPClassifier(random_state=0).fit(*old)
    assert log_loss(new[1], model.predict_proba(new[0])) < 1.25 * least
    model.set_params(tol=1e-4).fit(*old)
    assert model.validation_scores_ is None
    assert log_loss(old[1], model.predict_proba(old[0])) < 0.02


def test_copies_of_rows_are_not_memorised(rng):
    X = np.tile(rng.standard_normal((200, 10)), (4, 1))
    y = X[:, 0] + np.tile(rng.standard_normal(200), 4)
    assert np.std(ShuffleMLPRegressor(random_state=0).fit(X, y).predict(X) - y) > 0.7


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_a_class_too_rare_to_be_held_out_is_learnt_with_weights(rng, class_weight):
    for _ in range(3):
        X = rng.standard_normal((240, 5))
        y = X[:, 0] >= np.sort(X[:, 0])[-3]
        model = ShuffleMLPClassifier((8,), class_weight=class_weight, random_state=0)
        chances = model.fit(X, y, rng.uniform(0.5, 2, 240)).predict_proba(X)[:, 1]
        assert chances[y].mean() > 0.3 > 0.05 > chances[~y].mean()


@pytest.mark.parametrize("learn", ["fit", "partial_fit"])
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_mistyped_numbers_do_not_cost_their_columns(rng, form, learn):
    X = rng.standard_normal((3000, 3))
    X[:, 2] = X[:, 2] > 0.7
    y = X @ [1, 1, 3]
    mistyped = X.copy()
    mistyped[:4] += [[1e6, 0, 0], [1e3, 0, 0], [0, -1e9, 0], [0, 0, 1e4]]
    model = getattr(ShuffleMLPRegressor(random_state=0), learn)(form(mistyped), y)
    assert model.score(X, y) > 0.9


def test_long_tails_and_rare_values_are_not_clipped(rng):
    X = np.zeros((1000, 4))
    X[:, 0] = rng.lognormal(0, 2, 1000)
    X[-3:, 1] = 1
    X[-11:, 2] = [1e-3, *rng.uniform(1, 2, 10)]
    X[:, 3] = [1e4, *rng.standard_normal(999)]  # which the target bears out
    for rows in X, X + 5, sparse.csr_array(X):
        model = ShuffleMLPRegressor(8, max_iter=1, tol=None).fit(rows, X[:, 3])
        np.testing.assert_allclose(model._span.high - model._span.low, np.ptp(X, axis=0))


def test_a_class_of_one_row_is_learnt(rng):
    X = rng.standard_normal((300, 3))
    y = np.where(X[:, 0] > 0, "high", "low")
    X[0, 1], y[0] = 12, "odd"
    model = ShuffleMLPClassifier(early_stopping=True, random_state=0).fit(X, y)
    assert model.predict(X[:1]) == "odd"


@pytest.mark.parametrize("learn", ["fit", "partial_fit"])
@pytest.mark.parametrize(("centre", "jitter"), [(1, 2e-16), (1, 1e-7), (50, 1e-4), (0, 1e-17)])
def test_a_nearly_constant_column_does_not_blow_up_later(rng, learn, centre, jitter):
    X = rng.standard_normal((3000, 4))
    y = X[:, :3] @ [1, 2, 3] + 0.3 * rng.standard_normal(3000)
    old, new = (X * [1, 1, 1, size] + [0, 0, 0, centre] for size in (jitter, 0.1))
    model = getattr(ShuffleMLPRegressor(random_state=0), learn)(old, y)
    assert model.score(new, y) > model.score(old, y) - 0.02 > 0.9


@pytest.mark.parametrize("form", [np.array, sparse.csr_array, sparse.csr_matrix])
def test_only_a_linear_network_follows_a_column_far_beyond_its_span(form):
    X, new = np.linspace(0, 1, 200)[:, None], form([[1.5], [3.0], [100.0]])
    curved, straight = (ShuffleMLPRegressor(h, random_state=0).fit(X, X[:, 0]) for h in (100, ()))
    near, edge, far = curved.predict(new)
    assert 1.3 < near < edge == pytest.approx(far)
    np.testing.assert_allclose(straight.predict(new), [1.5, 3, 100], rtol=0.02)
    assert curved.partial_fit([[100.0]], [100.0]).predict(new)[2] > curved.predict(new)[1]


def test_a_far_off_column_that_matters_only_with_another_is_kept(rng):
    G = rng.standard_normal((1000, 2))
    X, y = G + np.array([1.7e9, 0]), G[:, 0] * G[:, 1] + 1e12
    assert ShuffleMLPRegressor(random_state=0).fit(X, y).score(X, y) > 0.98


@pytest.mark.parametrize("jitter", [0, 1e-9])
def test_a_warm_start_wakes_a_column_and_a_target_that_were_constant(rng, jitter):
    X = rng.standard_normal((500, 2)) + 3
    Y = np.column_stack([X.sum(axis=1), X[:, 0] - X[:, 1]])
    model = ShuffleMLPRegressor(warm_start=True, random_state=0)
    model.fit(X * [1, jitter] + [0, 3], np.column_stack([X[:, 0] + 3, np.ones(500)]))
    assert model.fit(X, Y).score(X, Y) > 0.99


def test_a_network_that_has_learnt_nothing_says_so(rng):
    X, y = rng.standard_normal((2000, 3)), rng.standard_normal(2000)
    with pytest.warns(UserWarning, match="learnt nothing"):
        ShuffleMLPRegressor(alpha=1e4, random_state=0).fit(X, y)
    for step in 1e-9, 1e3:
        with pytest.warns(UserWarning, match="learnt nothing that carries over"):
            ShuffleMLPRegressor(learning_rate_init=step, random_state=0).fit(X, X[:, 0])
    with pytest.warns(ConvergenceWarning, match="learnt nothing"):
        ShuffleMLPRegressor(alpha=1e4, tol=1e-4, random_state=0).fit(X, X[:, 0])


@pytest.mark.filterwarnings("ignore:Shuffle:sklearn.exceptions.ConvergenceWarning")
def test_the_decay_gives_way_to_a_target_that_needs_large_weights(rng):
    X = rng.uniform(-1, 1, (1000, 1))
    y = np.sin(10 * X[:, 0])
    assert ShuffleMLPRegressor(random_state=0).fit(X, y).score(X, y) > 0.85


def test_too_long_a_step_is_cut_unless_a_schedule_sets_it(raw):
    model = ShuffleMLPRegressor(solver="sgd", learning_rate_init=100, random_state=0)
    assert model.fit(*raw).score(*raw) > 0.95
    with pytest.warns(DivergenceWarning), pytest.warns(ConvergenceWarning, match="diverged"):
        model.set_params(schedule=100).fit(*raw)
    assert np.isfinite(model.predict(raw[0])).all()


def test_class_weights_count_in_a_stream_of_single_rows(stream):
    X, y = np.ones((600, 1)), np.arange(600) % 4 == 0
    model = ShuffleMLPClassifier((4,), class_weight={True: 9}, learning_rate_init=0.02)
    stream(model.set_params(random_state=0), X, y, 1)
    assert model.predict_proba(X)[0, 1] == pytest.approx(0.75, abs=0.08)


def test_weights_of_rows_and_classes(rng):
    X, y = np.ones((300, 1)), np.arange(300) < 30
    for model in (
        ShuffleMLPClassifier(class_weight="balanced", random_state=0).fit(X, y),
        ShuffleMLPClassifier(class_weight={True: 3}, random_state=0).fit(X, y, 1 + 2 * y),
    ):
        assert model.predict_proba(X)[0, 1] == pytest.approx(0.5, abs=0.05)


@pytest.mark.filterwarnings("ignore:The network has learnt nothing")
def test_a_small_noisy_table_is_not_memorised(rng):
    X = rng.standard_normal((1060, 20))
    y = X[:, 0] + rng.standard_normal(1060) > 0
    models = [ShuffleMLPClassifier(random_state=seed).fit(X[:60], y[:60]) for seed in range(3)]
    losses = [log_loss(y[60:], model.predict_proba(X[60:])) for model in models]
    assert np.median(losses) < 0.8  # a coin has 0.69, and a network that memorises 1.5


@pytest.mark.filterwarnings("ignore:Shuffle:sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", [1, 2])
def test_a_winding_curve_of_few_rows_is_not_taken_for_noise(seed):
    X = np.random.default_rng(seed).uniform(-1, 1, (450, 1))
    y = np.sin(7 * X[:, 0])
    model = ShuffleMLPRegressor(random_state=seed).fit(X[:150], y[:150])
    assert model.score(X[150:], y[150:]) > 0.95


def test_many_nearly_constant_columns_go_together(rng):
    X = rng.standard_normal((1500, 43))
    y = X[:, :3] @ [1, 2, 3] + 0.3 * rng.standard_normal(1500)
    old, new = (np.c_[X[:, :3], 1 + size * X[:, 3:]] for size in (1e-7, 0.01))
    assert ShuffleMLPRegressor(random_state=0).fit(old, y).score(new, y) > 0.98


@pytest.mark.parametrize("moved", [30, 29])
def test_far_off_columns_that_stand_in_for_each_other_are_kept(moved):
    X, y = datasets.load_breast_cancer(return_X_y=True)
    far = X + 1e6 * (np.arange(30) < moved)
    model = ShuffleMLPClassifier(random_state=0).fit(far, y)
    assert model.coefs_[0].any(axis=1).all()
    assert model.score(far, y) > 0.97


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


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("learning_rate_init", {"learning_rate_init": 0.1, "schedule": 0.01}),
        ("validation_fraction", {"validation_fraction": 0.3}),
        ("n_iter_no_change", {"n_iter_no_change": 3}),
        ("activation", {"activation": "tanh", "hidden_layer_sizes": ()}),
        ("early_stopping", {"early_stopping": True}),
    ],
)
def test_a_parameter_that_has_no_effect_is_named(rng, name, options):
    model = ShuffleMLPRegressor(max_iter=1, tol=None, batch_size=20, **options)
    learn = model.partial_fit if name == "early_stopping" else model.fit
    with pytest.warns(UserWarning, match=f"{name}=.* has no effect") as caught:
        learn(*rng.standard_normal((2, 20, 2)))
    assert caught[0].filename == __file__


def test_auto_with_a_schedule_is_sgd_as_in_solve(rng):
    model = ShuffleMLPRegressor((3,), batch_size=20, schedule=0.01, max_iter=1, tol=None)
    assert model.fit(*rng.standard_normal((2, 20, 2))).solver_ == "sgd"
