"""Forecasts, designed schedules and shuffle buffers.

Problems have an intercept and `l2=1e-3`; tables are standardised. Forecasts are set against the
mean of 30 runs of 40 epochs, for four orders and five schedules: the steps 0.3/L and 0.03/L, and
1/t, cosine and exponential decay from 1/L. The grid has the four families of `compare`, from first
steps of 16/L to 1/64L in halves; the wide grid adds two slower exponential decays. Three reshuffled
runs pick a grid's five best schedules, and 30 further runs the winner. Buffers get 10 epochs of
phishing, sorted by label.
"""

import copy
from functools import partial

import numpy as np
from scipy.stats import gmean
from sklearn import datasets
from sklearn.preprocessing import scale

import reshuffle as rs
from benchmarks import sets
from benchmarks.harness import Row, best_times, data_folder, duration
from reshuffle.schedules import Cosine, Exponential, Polynomial
from reshuffle.schedules.text import parse_open
from reshuffle.theory import Forecast

EPOCHS = 40
RUNS = 30
FAMILIES = ("constant", "polynomial", "cosine", "exponential")
ORDERS = ("reshuffle", "once", "replacement", "flipflop")


def table(X, y):
    return scale(X), y


def first_rows(name, count):
    X, y = sets.libsvm(name)
    return X[:count], y[:count]


def red_wine():
    rows = np.loadtxt(data_folder() / "winequality-red.csv", delimiter=";", skiprows=1)
    return table(rows[:, :-1], rows[:, -1])


def problems():
    data = {
        "Diabetes": (*table(*datasets.load_diabetes(return_X_y=True)), "squared"),
        "red wine": (*red_wine(), "squared"),
        "breast cancer": (*table(*datasets.load_breast_cancer(return_X_y=True)), "logistic"),
        "heart": (*sets.libsvm("heart_scale"), "logistic"),
        "three wines": (*table(*datasets.load_wine(return_X_y=True)), "multinomial"),
        "a9a, 4000 rows": (*first_rows("a9a.gz", 4000), "logistic"),
        "ijcnn1, 4000 rows": (*first_rows("ijcnn1.trn.bz2", 4000), "logistic"),
        "phishing, 4000 rows": (*first_rows("phishing.gz", 4000), "logistic"),
    }
    return {name: rs.Linear(*arguments, l2=1e-3) for name, arguments in data.items()}


def mean_errors(problem, least, order, schedules, seeds=RUNS, epochs=EPOCHS):
    runs = rs.sweep(problem, schedules, seeds=seeds, order=order, epochs=epochs, record=epochs)
    return runs.values[:, :, -1].mean(axis=1) - least


def mean_error(problem, least, order, schedule, epochs=EPOCHS):
    return mean_errors(problem, least, order, [schedule], epochs=epochs).item()


def factor(forecast, truth):
    return max(forecast / truth, truth / forecast)


def factors(problem, forecast, least):
    step = 1 / problem.L
    decaying = Polynomial(step), Cosine(step, EPOCHS), Exponential(step, 1e-2 ** (1 / EPOCHS))
    schedules = [0.3 * step, 0.03 * step, *decaying]
    for order in ORDERS:
        truths = mean_errors(problem, least, order, schedules)
        for schedule, truth in zip(schedules, truths, strict=True):
            yield factor(forecast.last_error(order, schedule, EPOCHS), truth)


def best_of_grids(problem, least):
    """The least mean error on the grid, and on the wide one."""
    errors = partial(mean_errors, problem, least, "reshuffle")
    steps = 2.0 ** np.arange(-6, 5) / problem.L
    grid = [parse_open(family, EPOCHS)(step) for family in FAMILIES for step in steps]
    slower = [Exponential(step, end ** (1 / EPOCHS)) for end in (0.1, 0.01) for step in steps]

    def best(schedules):
        ranked = errors(schedules, range(RUNS, RUNS + 3)).argsort()
        return errors([schedules[k] for k in ranked[:5]]).min()

    return best(grid), best(grid + slower)


def wide_least_squares():
    rng = np.random.default_rng(0)
    for columns, epochs in (200, 30), (1000, 10), (4000, 6):
        problem = rs.Linear(rng.normal(size=(100, columns)), rng.normal(size=100), intercept=False)
        forecast = Forecast(problem)
        constants = list(np.linspace(0.2, 1.9, 18) / problem.L)
        schedules = [forecast.best_schedule("reshuffle", epochs), *constants]
        truths = mean_errors(problem, 0.0, "reshuffle", schedules, epochs=epochs)
        found = [forecast.last_error("reshuffle", schedule, epochs) for schedule in schedules[::3]]
        worst = max(map(factor, found, truths[::3]))
        yield Row(
            f"Designed, Gaussian least squares of 100 x {columns:,}, {epochs} epochs",
            f"{truths[0]:.1e}",
            f"best constant: {truths[1:].min():.1e}",
            f"forecasts within {worst:.2f}x",
        )


def accuracy_and_designs():
    found, gains = [], []
    for name, problem in problems().items():
        forecast, least = Forecast(problem), rs.theory.solution(problem).value
        found += factors(problem, forecast, least)
        ours = mean_error(problem, least, "reshuffle", forecast.best_schedule("reshuffle", EPOCHS))
        grid, wide = best_of_grids(problem, least)
        gains.append((grid / ours, wide / ours))
        result = "{:.2f}x; wide {:.2f}x".format(*gains[-1])
        yield Row(f"Designed, {name}", f"{ours:.1e}", f"grid: {grid:.1e}", result)
    result = "{:.2f}x; wide {:.2f}x".format(*gmean(gains))
    yield Row("Geometric mean", "", "", result)
    within = np.mean(np.less_equal(found, 2))
    yield Row(
        f"Factor between forecast and runs, {len(found)} cases",
        f"median {np.median(found):.2f}, most {max(found):.2f}",
        result=f"{within:.0%} within 2",
    )


def times():
    problem = rs.Linear(*sets.libsvm("a9a.gz"), "logistic", l2=1e-4)
    schedule = Cosine(1 / problem.L, 100)
    study = Forecast(problem)
    copies = [copy.copy(study) for _ in range(8)]  # each with no tables or designs yet
    jobs = {
        "Set-up": lambda: Forecast(problem),
        "A first forecast of 100 epochs": lambda: copies.pop().errors("reshuffle", schedule, 100),
        "A design of 100 epochs": lambda: copies.pop().best_schedule("reshuffle", 100),
    }
    for work, seconds in zip(jobs, best_times(*jobs.values(), repeats=3), strict=True):
        yield Row(f"{work}, a9a", duration(seconds))


def buffers():
    X, y = sets.libsvm("phishing.gz")
    by_label = np.argsort(y, kind="stable")
    problem = rs.Linear(X[by_label], y[by_label], "logistic", l2=1e-3)
    forecast, least = Forecast(problem), rs.theory.solution(problem).value
    schedule = forecast.best_schedule("reshuffle", 10)
    sizes, errors, enough = forecast.buffers(schedule, 10)
    for size in sorted({1, 1024, 4096, enough}):
        truth = mean_error(problem, least, rs.orders.Window(size), schedule, epochs=10)
        error = errors[sizes.index(size)]
        work = f"Buffer of {size:,}"
        yield Row(work, f"{error:.1e}", f"runs: {truth:.1e}", f"within {factor(error, truth):.2f}x")


def measure():
    yield from accuracy_and_designs()
    yield from wide_least_squares()
    yield from times()
    yield from buffers()
