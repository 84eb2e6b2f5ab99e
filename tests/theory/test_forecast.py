import itertools
import pickle

import numpy as np
import pytest
from pytest import approx
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_wine

import reshuffle as rs
from reshuffle.orders import Block, FlipFlop, Window
from reshuffle.schedules import AhnSra, Cosine, Exponential, NguyenTran, Polynomial
from reshuffle.theory import Forecast

UNIFORM = ["reshuffle", "once", "replacement", "flipflop"]


def quadratic(n, d, equal=False):
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(1 if equal else n, d, d))
    hessians = np.broadcast_to(roots @ roots.mT / d + 0.1 * np.eye(d), (n, d, d))
    return rs.Quadratic(hessians, rng.normal(size=(n, d)) + 1)


def exact(problem, order, schedule, epochs, batch=1):
    """The expected errors, from the second moments of (w, 1) under every possible sequence."""
    n, d = problem.b.shape
    schedule = rs.schedules.resolve(schedule).bind(problem, epochs)
    gradients = np.zeros((n, d + 1, d + 1))
    gradients[:, :d] = np.concatenate([problem.A, -problem.b[:, :, None]], axis=2)
    hessian = problem.A.mean(axis=0)
    offset = np.c_[np.eye(d), -np.linalg.solve(hessian, problem.b.mean(axis=0))]
    every = {
        "replacement": itertools.product(range(n), repeat=n),
        "incremental": [range(n)],
    }.get(order, itertools.permutations(range(n)))
    sequences = np.array(list(every))
    moments = np.zeros((len(sequences), d + 1, d + 1))
    moments[:, d, d] = 1
    errors = []
    for epoch in range(epochs):
        back = order == "flipflop" and epoch % 2
        visits = sequences[:, ::-1] if back else sequences
        for k, step in enumerate(schedule.steps(epoch, -(-n // batch))):
            rows = visits[:, k * batch : (k + 1) * batch]
            update = np.eye(d + 1) - step / batch * gradients[rows].sum(axis=1)
            moments = update @ moments @ update.mT
        if back or order in ("reshuffle", "replacement"):
            moments[:] = moments.mean(axis=0)
        errors.append(np.trace(offset.T @ hessian @ offset @ moments.mean(axis=0)) / 2)
    return np.array(errors)


def mean_errors(problem, order, schedules, epochs, seeds=24, **options):
    """The mean last error of real runs, for each schedule."""
    found = rs.sweep(problem, schedules, seeds=seeds, order=order, epochs=epochs, **options)
    return found.values[:, :, -1].mean(axis=1) - rs.theory.solution(problem).value


def measured(problem, order, schedule, epochs, seeds=24, **options):
    return mean_errors(problem, order, [schedule], epochs, seeds, **options).item()


def assert_within(factor, forecast, truth):
    assert np.max(np.abs(np.log(forecast / truth))) < np.log(factor), forecast / truth


def linear(loss="squared", n=300, d=12, **options):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(n, d))
    score = X @ rng.normal(size=d) + 2 * rng.normal(size=n)
    labels = {"squared": score, "huber": score, "multinomial": np.digitize(score, [-1, 1])}
    return rs.Linear(X, labels.get(loss, score > 0), loss, **{"l2": 1e-2, **options})


@pytest.mark.parametrize("order", UNIFORM)
@pytest.mark.parametrize("batch", [1, 3, 4])
def test_with_equal_hessians_the_forecast_is_exact(order, batch):
    problem = quadratic(4, 3, equal=True)
    forecast = Forecast(problem)
    for schedule in (0.01 / problem.L, 1.5 / problem.L, Polynomial(1 / problem.L), AhnSra()):
        truth = exact(problem, order, schedule, 12, batch)
        loose = order in ("once", "flipflop")  # where epochs with unequal steps share noise
        found = forecast.errors(order, schedule, 12, batch)
        assert found == approx(truth, rel=0.1 if loose else 1e-7, abs=1e-25)


@pytest.mark.parametrize("order", [*UNIFORM, "incremental"])
def test_it_is_close_to_the_exact_moments_of_a_small_sum(order):
    problem = quadratic(4, 2)
    forecast, L = Forecast(problem), problem.L
    for schedule in (0.3 / L, Cosine(0.5 / L, 40), AhnSra(), NguyenTran(40)):
        found, truth = forecast.errors(order, schedule, 40), exact(problem, order, schedule, 40)
        assert_within(1.15, found[-1], truth[-1])
        assert_within(2, found, truth)


def test_ahn_and_sras_equal_instance_has_its_known_error():
    problem = rs.Quadratic(np.ones((64, 1, 1)), np.resize([1.0, -1.0], (64, 1)))
    errors = Forecast(problem, w0=[1.0]).errors("reshuffle", AhnSra(5), 1024)
    assert 2 * errors[-1] == approx(7.234103e-10, rel=2e-3)


def test_steps_that_fall_within_each_epoch_are_followed():
    class Sawtooth(rs.schedules.Schedule):
        def size(self, epoch, update, n):
            return 0.03 * (1 - update / n)

    problem = linear()
    for order in ("reshuffle", "incremental"):
        found = Forecast(problem).errors(order, Sawtooth(), 6)[-1]
        assert_within(1.4, found, measured(problem, order, Sawtooth(), 6))


@pytest.mark.parametrize(
    ("loss", "order", "batch", "options"),
    [
        ("squared", "replacement", 7, {"weights": np.arange(300) % 4}),
        ("squared", "flipflop", 1, {"l2": 0.0}),
        ("logistic", "reshuffle", 1, {"weights": 1 + np.arange(300) % 3}),
        ("logistic", "once", 7, {"intercept": False}),
        pytest.param("multinomial", "reshuffle", 1, {}, marks=pytest.mark.slow),
        pytest.param("squared_hinge", "flipflop", 1, {}, marks=pytest.mark.slow),
        pytest.param("huber", Block(10, 3), 1, {"epsilon": 1.0}, marks=pytest.mark.slow),
        ("squared", FlipFlop(Block(10, 3)), 7, {}),
    ],
)
def test_it_is_close_to_real_runs(loss, order, batch, options):
    problem = linear(loss, **options)
    schedule = Exponential(0.5 * batch**0.5 / problem.L, 0.85)
    found = Forecast(problem).errors(order, schedule, 20, batch)[-1]
    assert_within(1.5, found, measured(problem, order, schedule, 20, batch_size=batch))


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_it_takes_a_log_link_an_offset_and_penalty_weights(loss, rng):
    X, offset = rng.normal(size=(300, 8)), rng.normal(size=300) / 2
    mean = np.exp(X @ rng.normal(size=8) / 5 + offset)
    y = rng.poisson(mean) if loss == "poisson" else rng.gamma(4, mean / 4)
    problem = rs.Linear(X, y, loss, l2=0.1, offset=offset, penalty_weights=np.arange(8))
    forecast = Forecast(problem)
    for schedule in forecast.largest_step("reshuffle"), forecast.best_schedule("reshuffle", 15):
        found = forecast.errors("reshuffle", schedule, 15)[-1]
        assert_within(1.5, found, measured(problem, "reshuffle", schedule, 15))


@pytest.mark.slow
@pytest.mark.parametrize("l2", [1e-3, 1e-4])
def test_on_nearly_separable_rows_the_design_keeps_to_steps_that_the_model_can_follow(l2):
    X, y = load_wine(return_X_y=True)
    problem = rs.Linear((X - X.mean(axis=0)) / X.std(axis=0), y, "multinomial", l2=l2)
    forecast = Forecast(problem)
    designed = forecast.best_schedule("reshuffle", 40)
    found = forecast.last_error("reshuffle", designed, 40)
    assert_within(2, found, measured(problem, "reshuffle", designed, 40))


def test_large_batches_rise_to_the_steps_that_a_flat_optimum_allows():
    X, y = load_breast_cancer(return_X_y=True)
    problem = rs.Linear((X - X.mean(axis=0)) / X.std(axis=0), y, "logistic", l2=1e-3)
    forecast = Forecast(problem)
    first = forecast.largest_step("reshuffle", 64)
    designed = forecast.best_schedule("reshuffle", 30, 64)
    peak = max(step for _, step in designed.knots)
    assert designed.knots[0][1] < first < peak / 3
    truth = measured(problem, "reshuffle", designed, 30, seeds=8, batch_size=64)
    assert_within(1.5, forecast.last_error("reshuffle", designed, 30, 64), truth)
    with pytest.raises(ValueError, match="in epoch 0 is too large"):
        forecast.errors("reshuffle", peak, 30, 64)


def test_far_from_the_optimum_it_follows_the_true_loss():
    problem, w0 = linear("logistic"), np.full(13, 1.5)
    run = rs.solve(problem, schedule=5e-4, epochs=40, w0=w0, record=1)
    truth = run.history["value"][1:] - rs.theory.solution(problem).value
    assert_within(1.03, Forecast(problem, w0).errors("reshuffle", 5e-4, 40), truth)


def test_linear_least_squares_is_forecast_as_the_same_quadratic(rng):
    X, y, weights = rng.normal(size=(40, 3)), rng.normal(size=40), rng.uniform(0, 2, 40)
    rows, shares = np.c_[X, np.ones(40)], weights / weights.mean()
    hessians = np.einsum("i,ia,ib->iab", shares, rows, rows) + np.diag([0.3, 0.3, 0.3, 0])
    twin = Forecast(rs.Quadratic(hessians, (shares * y)[:, None] * rows))
    for data in (X, sparse.csr_array(X)):
        forecast = Forecast(rs.Linear(data, y, l2=0.3, weights=weights))
        assert forecast.largest_step("once") == approx(twin.largest_step("once"))
        assert forecast.errors("once", 0.05, 9) == approx(twin.errors("once", 0.05, 9))


@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_the_forecast_scales_with_f(scale):
    problem = quadratic(30, 3)
    scaled = Forecast(rs.Quadratic(scale * problem.A, scale * problem.b))
    expected = Forecast(problem).errors("flipflop", Cosine(0.05, 60), 60)
    assert scaled.errors("flipflop", Cosine(0.05 / scale, 60), 60) / scale == approx(expected)


def test_flat_directions_and_huge_offsets_do_no_harm(rng):
    X, y = rng.normal(size=(100, 3)), rng.normal(size=100)
    for data in (np.c_[X, X[:, 0], 0 * y], X + np.array([1e5, 0, 0])):
        problem = rs.Linear(data, y + 2 * X[:, 1])
        schedule = Cosine(0.2 / problem.L, 10)
        found = Forecast(problem).errors("replacement", schedule, 10)[-1]
        assert_within(1.4, found, measured(problem, "replacement", schedule, 10))


def test_one_component_no_step_and_a_start_at_the_optimum():
    problem = rs.Quadratic([[[2.0]]], [[2.0]])
    for order in [*UNIFORM, "incremental"]:
        assert Forecast(problem).errors(order, 0.25, 2) == approx([1 / 4, 1 / 16])
    assert Forecast(problem, w0=[1.0]).epochs_for(1e-20, "once") == 1
    problem = linear()
    stopped = Forecast(problem).errors("reshuffle", Cosine(0.01, 40), 50)
    assert stopped[-1] == approx(stopped[39])


def test_a_store_has_the_forecast_of_its_rows():
    data = rs.data.read("diabetes")
    expected = Forecast(rs.Linear(data.X, data.y, l2=0.1)).errors("reshuffle", 0.01, 5)
    with rs.data.open("diabetes") as store:
        found = Forecast(rs.Linear(store, l2=0.1)).errors("reshuffle", 0.01, 5)
    assert found == approx(expected, rel=1e-4)


@pytest.mark.parametrize("order", ["reshuffle", "replacement", "flipflop", "incremental"])
def test_no_classic_schedule_has_a_lower_forecast_than_the_design(order):
    forecast = Forecast(problem := linear("logistic"))
    designed = forecast.best_schedule(order, 30)
    least = forecast.errors(order, designed, 30)[-1]
    for step in 0.5 ** np.arange(8) / problem.L:
        for schedule in (step, Polynomial(step), Cosine(step, 30), Exponential(step, 0.85)):
            assert least < 1.02 * forecast.errors(order, schedule, 30)[-1]
    assert rs.solve(problem, order=order, schedule=designed).epochs == 30


def test_in_real_runs_the_design_beats_a_grid():
    X, y = load_breast_cancer(return_X_y=True)
    problem = rs.Linear((X - X.mean(axis=0)) / X.std(axis=0), y, "logistic", l2=1e-2)
    designed = Forecast(problem).best_schedule("reshuffle", 30)
    grid = [
        measured(problem, "reshuffle", schedule, 30, seeds=4)
        for step in 4 * 0.5 ** np.arange(5) / problem.L
        for schedule in (step, Polynomial(step), Cosine(step, 30), Exponential(step, 0.85))
    ]
    assert measured(problem, "reshuffle", designed, 30) < min(grid)


@pytest.mark.parametrize(
    ("order", "target"), [("reshuffle", 1e-5), ("flipflop", 1e-5), ("replacement", 1e-2)]
)
def test_epochs_for_is_the_fewest_that_reach_the_target(order, target):
    forecast = Forecast(linear())

    def last(epochs):
        return forecast.errors(order, forecast.best_schedule(order, epochs), epochs)[-1]

    epochs = forecast.epochs_for(target, order)
    assert last(epochs) <= target < min(last(epochs - 1), last(epochs - 2))


def test_long_runs_are_designed_and_counted_without_walking_through_them():
    # From m draws of variance 1, the step 1 / t attains the least error there is, 1 / (2 m).
    forecast = Forecast(rs.Quadratic(np.ones((10, 1, 1)), np.resize([4.0, 2.0], (10, 1))))
    assert 0.95 < forecast.epochs_for(1e-7, "replacement") / 500_000 < 1.5
    epochs = forecast.epochs_for(2e-5, "replacement")
    errors = forecast.errors("replacement", forecast.best_schedule("replacement", epochs), epochs)
    assert errors[-1] == approx(2e-5, rel=0.04) and errors[-1] <= 2e-5
    last = forecast.errors("flipflop", AhnSra(), 1501)[-1]
    assert forecast.last_error("flipflop", AhnSra(), 1501) == approx(last, rel=0.02)
    with pytest.raises(ValueError, match="even 10,000,000 epochs"):
        forecast.epochs_for(1e-12, "replacement")


def test_a_sorted_file_needs_most_of_its_rows_in_the_buffer(rng):
    X = rng.normal(size=(400, 10))
    y = X[:, 0] + rng.normal(size=400) > 0
    schedule, by_label = Cosine(0.05, 8), np.argsort(y)
    problem = rs.Linear(X[by_label], y[by_label], "logistic", l2=1e-2)
    sizes, errors, least = Forecast(problem).buffers(schedule, 8)
    assert sizes[-1] == 400 and 200 < least < 400
    assert [error <= 2 * errors[-1] for error in errors] == [size >= least for size in sizes]
    for size in (1, 64, least):
        truth = measured(problem, Window(size), schedule, 8, seeds=12)
        assert_within(1.6, errors[sizes.index(size)], truth)


def test_an_order_that_was_changed_is_not_answered_from_memory():
    problem, visits = linear(), [np.arange(300)]
    forecast, order = Forecast(problem), rs.orders.Function(lambda epoch: visits[0])
    before = forecast.errors(order, 0.005, 3)[-1]
    visits[0] = np.zeros(300, dtype=int)
    assert forecast.errors(order, 0.005, 3)[-1] > 10 * before


def test_steps_are_refused_only_near_where_runs_blow_up():
    forecast = Forecast(problem := linear())
    largest = forecast.largest_step("replacement")
    assert 1.9 / problem.L < largest < forecast.largest_step("replacement", batch_size=8) / 3
    with pytest.warns(rs.errors.DivergenceWarning):
        rs.solve(problem, order="replacement", schedule=2 * largest, epochs=3)
    with pytest.raises(ValueError, match="in epoch 3 is too large for a forecast"):
        forecast.errors("replacement", Exponential(largest / 5, 2), 9)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: rs.MLP(np.eye(3), np.ones(3)), "MLP is not known to be convex"),
        (lambda: linear("hinge"), "'hinge' has a kink"),
        (lambda: linear("quantile:0.5"), "has a kink"),
        (lambda: linear(l1=0.1), "L1 term"),
        (lambda: rs.Quadratic([[[0.0]]], [[1.0]]), "no minimiser"),
        (lambda: rs.Quadratic([[[0.0]]], [[0.0]]), "no curvature"),
        (lambda: rs.Linear([[-1.0], [1.0]], [0, 1], "logistic"), "no minimiser"),
        (lambda: rs.Linear(sparse.eye_array(3000), np.ones(3000)), "at most 3,000 .* has 3,001"),
        (lambda: "diabetes", "problem must be"),
    ],
)
def test_a_problem_without_a_forecast_is_told_why(make, cause):
    with pytest.raises(ValueError, match=cause):
        Forecast(make())


@pytest.mark.parametrize(
    ("ask", "cause"),
    [
        (lambda f: f.errors("grab", 0.01, 3), "follows the gradients"),
        (lambda f: f.errors("once", 0.01, 0), "epochs must be"),
        (lambda f: f.errors("once", -1, 3), "step must be"),
        (lambda f: f.errors("once", 0.01, 3, batch_size=0), "batch_size must be"),
        (lambda f: f.errors([1, 0], 0.01, 3), "length 2"),
        (lambda f: f.best_schedule("sorted", 3), "unknown order"),
        (lambda f: f.best_schedule("once", 10**9), "at most 10,000,000 epochs"),
        (lambda f: f.epochs_for(0, "once"), "target must be"),
    ],
)
def test_a_bad_question_is_refused(ask, cause):
    with pytest.raises(ValueError, match=cause):
        ask(Forecast(quadratic(4, 2)))


@pytest.mark.parametrize("sorted_epochs", [range(12), range(27, 29), range(0)])
def test_a_users_order_is_followed_to_the_end_of_the_run_and_no_further(sorted_epochs, rng):
    problem = rs.Quadratic(np.ones((600, 1, 1)), np.linspace(0, 2, 600)[:, None])
    recorded = [np.arange(600) if k in sorted_epochs else rng.permutation(600) for k in range(30)]
    forecast, order = Forecast(problem), recorded.__getitem__
    w, truth = 0.0, []
    for visit in recorded:
        for i in visit:
            w -= 1e-3 * (w - problem.b[i, 0])
        truth.append((w - 1) ** 2 / 2)
    assert forecast.errors(order, 1e-3, 30) == approx(truth, abs=1e-14)
    assert forecast.best_schedule(order, 30).epochs == 30
    with pytest.raises(ValueError, match="the order ran out"):
        forecast.epochs_for(1e-30, order)


def fitted_exactly(n, d, rare=False):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(n, d))
    if rare:
        X[:, 0] = np.sqrt(n) * (np.arange(n) == 0)
    return rs.Linear(X, X @ rng.normal(size=d), intercept=False)


@pytest.mark.parametrize(
    ("shape", "order", "epochs"),
    [
        ((40, 80), "reshuffle", 20),
        ((30, 300), "once", 8),
        ((24, 3200), "flipflop", 4),
        ((50, 60), "reshuffle", 30),
        ((320, 40), "reshuffle", 5),
        ((200, 10, True), "reshuffle", 8),
    ],
)
def test_data_that_is_fitted_exactly_is_forecast_and_designed_for(shape, order, epochs):
    forecast = Forecast(problem := fitted_exactly(*shape))
    constants = list(forecast.largest_step(order) * np.linspace(0.1, 0.95, 15))
    schedules = [forecast.best_schedule(order, epochs), *constants]
    truth = mean_errors(problem, order, schedules, epochs, seeds=30)
    found = [forecast.errors(order, schedule, epochs)[-1] for schedule in schedules[::3]]
    assert_within(3, found, truth[::3])
    assert truth[0] <= 1.2 * truth[1:].min()  # the least of many noisy means is flattered


def test_on_wide_data_the_epochs_reach_their_target_and_long_runs_are_refused():
    forecast = Forecast(problem := fitted_exactly(30, 300))
    epochs = forecast.epochs_for(1e-8, "reshuffle")
    errors = [
        measured(problem, "reshuffle", forecast.best_schedule("reshuffle", k), k)
        for k in (epochs, epochs - 2)
    ]
    assert errors[0] < 3e-8 and errors[1] > 1e-8
    with pytest.raises(ValueError, match="take too long: ask for at most"):
        forecast.errors("reshuffle", 1e-3, 10**7)
    with pytest.raises(ValueError, match="too large for a forecast"):
        forecast.errors("reshuffle", 10 / problem.L, 20)


def test_a_forecast_that_has_measured_an_order_can_go_to_another_process():
    forecast = Forecast(quadratic(20, 2))
    errors = forecast.errors(Window(4), 0.01, 3)
    assert pickle.loads(pickle.dumps(forecast)).errors(Window(4), 0.01, 3) == approx(errors)


@pytest.mark.parametrize("order", ["once", "replacement", "flipflop"])
@pytest.mark.parametrize(("seed", "noise"), [(0, 0.0), (0, 0.01), (1, 0.01)])
def test_a_tiny_problem_near_the_largest_step_is_forecast_rightly_or_refused(order, seed, noise):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(30, 4))
    problem = rs.Linear(X, X @ rng.normal(size=4) + noise * rng.normal(size=30), intercept=False)
    forecast = Forecast(problem)
    step = 0.9 * forecast.largest_step(order)
    if noise == 0 and order == "once":
        with pytest.raises(ValueError, match="unlucky runs outweigh"):
            forecast.errors(order, step, 4)
        return
    values = rs.sweep(problem, step, seeds=600, order=order, epochs=3).values[0, :, 1:]
    truth = values.mean(axis=0) - rs.theory.solution(problem).value
    assert_within(4, forecast.errors(order, step, 3), truth)
