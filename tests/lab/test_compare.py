import time
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import reshuffle as rs


def quadratic(n=40, d=3):
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(n, d, d))
    return rs.Quadratic(roots @ roots.mT / d + 0.1 * np.eye(d), rng.normal(size=(n, d)))


PROBLEM = quadratic()
MINIMUM = PROBLEM.value(np.linalg.solve(PROBLEM.A.mean(axis=0), PROBLEM.b.mean(axis=0)))


def by_name(found):
    return {standing.name: standing for standing in found.ranking}


def test_rows_are_the_runs_of_solve_and_the_ranking_follows_from_them():
    seeds, schedule = [3, 8, 1], rs.schedules.Polynomial(0.05)
    found = rs.compare(PROBLEM, ["once", "reshuffle"], schedule, ["sgd", "smg"], seeds, epochs=30)
    frame = pd.DataFrame(found)
    assert frame.equals(pd.DataFrame(found.rows))
    assert frame.groupby(["order", "method", "seed"]).ngroups == 12
    for (order, method, seed), rows in frame.groupby(["order", "method", "seed"]):
        run = rs.solve(PROBLEM, order=order, method=method, schedule=schedule, epochs=30, seed=seed)
        assert rows.value.tolist() == run.history["value"][rows.epoch].tolist()
    np.testing.assert_allclose(frame.error, frame.value - MINIMUM, atol=1e-15)

    assert [s.error for s in found.ranking] == sorted(s.error for s in found.ranking)
    for s in found.ranking:
        last = frame[(frame.order == s.order) & (frame.method == s.method) & (frame.epoch == 30)]
        interval = stats.ttest_1samp(np.log(last.error), 0).confidence_interval()
        assert (s.error, s.low, s.high) == pytest.approx(
            (stats.gmean(last.error), *np.exp(interval))
        )


def test_threads_change_nothing_but_the_seconds():
    one, four = (rs.compare(PROBLEM, epochs=12, seeds=3, threads=threads) for threads in (1, 4))
    assert (
        pd.DataFrame(one).drop(columns="seconds").equals(pd.DataFrame(four).drop(columns="seconds"))
    )


@pytest.mark.slow
def test_flipflop_and_grab_end_clearly_below_reshuffling_on_a_quadratic():
    orders = ["replacement", "reshuffle", "flipflop", "grab"]
    found = by_name(rs.compare(quadratic(200, 5), orders, seeds=8, epochs=100))
    assert found["reshuffle"].high < found["replacement"].low
    assert max(found["flipflop"].high, found["grab"].high) < found["reshuffle"].low / 2


def test_the_rate_is_that_of_a_known_power_law():
    # Each epoch multiplies w by (k + 1) / (k + 2), so F = 1 / (2 (1 + epochs)^2).
    problem, schedule = rs.Quadratic([[[1.0]]], [[0.0]]), rs.schedules.Polynomial(0.5, offset=2)
    (only,) = rs.compare(problem, "once", schedule, seeds=1, epochs=1000, w0=[1.0]).ranking
    assert only.rate == pytest.approx(-2, abs=0.01)
    assert only.low is only.high is None


def test_no_rate_is_fitted_to_rounding_errors():
    (only,) = rs.compare(PROBLEM, "reshuffle", 0.05, "svrg", seeds=2, epochs=400).ranking
    assert only.error < 1e-15 and only.rate is None


def test_the_search_comes_close_to_the_best_step_of_a_fine_grid():
    grid = rs.compare(PROBLEM, "incremental", list(np.geomspace(1e-4, 0.1, 25)), seeds=1)
    (tuned,) = rs.compare(PROBLEM, "incremental", seeds=1).ranking
    assert 0.5 < tuned.step / float(grid.ranking[0].schedule.split()[1]) < 2


def test_tuning_never_sees_a_ranked_seed():
    class Spy(rs.orders.Order):
        def indices(self, n, seed, epoch):
            used.append(seed)
            return np.arange(n)

    used = []
    rs.compare(PROBLEM, Spy(), seeds=[4, 2], epochs=1, threads=1, forecast=False)
    assert len(set(used[:-2])) == 7 and min(used[:-2]) > 4 and used[-2:] == [4, 2]


@pytest.mark.parametrize("family", ["polynomial", "exponential", "cosine", rs.schedules.Polynomial])
def test_a_family_starts_at_the_chosen_step_and_decays(family):
    found = rs.compare(PROBLEM, "reshuffle", family, seeds=1, epochs=20)
    assert found[1]["step"] == found.ranking[0].step > 10 * found[-1]["step"]


def test_divergence_refusals_and_errors_are_data():
    def broken(epoch):
        return np.arange(40) if epoch < 3 else 1 / 0

    orders = ["reshuffle", "grab", broken]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        found = rs.compare(PROBLEM, orders, [0.01, 50.0], "saga", seeds=2, epochs=20)
    first, *rest = found.ranking
    assert (first.name, first.status) == ("reshuffle, step 0.01", "finished")
    assert all(standing.error is None for standing in rest)
    standings = by_name(found)
    assert standings["reshuffle, step 50"].status == "diverged"
    assert "no gradients to balance" in standings["grab, step 0.01"].message
    assert "ZeroDivisionError" in standings["broken, step 0.01"].message
    assert pd.DataFrame(found).groupby(["order", "schedule", "seed"]).ngroups == 12
    assert "broken, step 0.01: ZeroDivisionError" in repr(found)


def test_one_diverged_seed_keeps_an_entry_out_of_the_ranking():
    class Unlucky(rs.orders.Order):
        def indices(self, n, seed, epoch):
            return np.full(n, seed % 2)

    problem = rs.Quadratic([[[1.0]], [[100.0]]], [[1.0], [1.0]])
    (only,) = rs.compare(problem, Unlucky(), 0.5, seeds=3).ranking
    assert (only.status, only.error) == ("diverged", None) and "seed 1)" in only.message


def test_an_order_and_a_method_from_outside_run_in_solve_and_compare():
    class Backwards(rs.orders.Order):
        def indices(self, n, seed, epoch):
            return np.arange(n)[::-1]

    class Sign(NamedTuple):
        def update(self, w, g, step):
            for j in rs.methods.coordinates(w):
                w[j] -= step * np.sign(g[j])

    class SignSGD(rs.methods.Method):
        def rule(self, run):
            return Sign()

    w = np.zeros(3)
    for i in [*range(39, -1, -1)] * 2:
        w -= 0.01 * np.sign(PROBLEM.A[i] @ w - PROBLEM.b[i])
    run = rs.solve(PROBLEM, order=Backwards(), method=SignSGD(), schedule=0.01, epochs=2)
    np.testing.assert_allclose(run.w, w)
    last = rs.compare(PROBLEM, Backwards(), 0.01, SignSGD(), seeds=1, epochs=2)[-1]
    assert (last["order"], last["method"], last["value"]) == ("backwards", "signsgd", run.value)


def test_every_entry_has_a_label_of_its_own():
    orders = [np.arange(40), np.arange(40)[::-1], lambda epoch: np.arange(40)]
    methods = [rs.methods.SMG(0.1), rs.methods.SMG(0.9)]
    found = rs.compare(PROBLEM, orders, {"small": 0.01}, methods, seeds=1, epochs=1)
    assert found.settings["orders"] == ["given", "given #2", "lambda"]
    assert found.settings["methods"] == ["SMG(beta=0.1)", "SMG(beta=0.9)"]
    assert {row["schedule"] for row in found} == {"small"} and len(by_name(found)) == 6


@pytest.mark.slow
def test_a_method_with_no_step_meets_each_order_once(rng):
    problem = rs.Linear(rng.normal(size=(60, 3)), rng.normal(size=60), l2=1.0, intercept=False)
    found = rs.compare(problem, "reshuffle", [0.01, 0.02], ["sgd", "sdca", "auto"], 2, epochs=60)
    assert [s.schedule for s in found.ranking[:2]] == ["its own"] * 2 and len(found.ranking) == 4
    assert found.ranking[1].error < 1e-12 and found.plot().axes


def test_bounds_hold_and_appear_only_where_they_apply():
    orders, methods = ["reshuffle", "replacement"], ["sgd", "smg"]
    found = rs.compare(PROBLEM, orders, "ahn-sra", methods, seeds=3, epochs=20)
    (bounded,) = [s for s in found.ranking if s.bound]
    assert bounded.name == "reshuffle, sgd" and bounded.bound > bounded.high
    (line,) = [line for line in found.plot().axes[2].lines if "Ahn-Sra" in line.get_label()]
    assert line.get_ydata()[-1] == bounded.bound


def test_without_a_known_minimum_the_lowest_value_stands_in():
    problem = rs.Custom(4, 1, lambda w, i: w - i, lambda w, i: (w[0] - i) ** 2 / 2 - 7)
    found = rs.compare(problem, "once", 0.1, seeds=2, epochs=40)
    assert found.optimum == pytest.approx(1.25 / 2 - 7) and "lowest" in repr(found)
    assert found.settings["threads"] == 1
    assert rs.compare(problem, "once", 0.1, seeds=1, epochs=1, optimum=-7)[0]["error"] == 1.75


def test_the_clock_stops_while_f_is_evaluated(monkeypatch):
    now = [0.0]

    def spend(seconds, result):
        now[0] += seconds
        return result

    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    problem = rs.Custom(2, 1, lambda w, i: spend(1, w), lambda w, i: spend(1000, 1.0))
    found = rs.compare(problem, "once", 0.1, seeds=1, epochs=3, optimum=0)
    assert [row["seconds"] for row in found] == [0, 2, 4, 6]


def test_a_schedule_with_a_length_sets_the_epochs():
    found = rs.compare(PROBLEM, "once", rs.schedules.Cosine(0.01, 37), seeds=1)
    assert found[-1]["epoch"] == 37


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"orders": ["reshuffle", "random"]}, "unknown order 'random'; choose from .*grab"),
        ({"methods": "sag"}, "unknown method 'sag'; choose from .*saga"),
        ({"schedules": "linear"}, "unknown schedule 'linear'; choose from .*cosine"),
        ({"schedules": [0.1, -1]}, "step must be a positive"),
        ({"orders": []}, "orders is empty"),
        ({"seeds": 0}, "seeds must be a whole number"),
        ({"seeds": [1, 1]}, "different numbers"),
        ({"epochs": 0}, "epochs must be"),
        ({"threads": 0}, "threads must be"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"w0": [0.0]}, "w0 must have shape"),
        ({"epochs": [3, 3]}, "epochs must be one or more different"),
        ({"batch_size": [1, 2.5]}, "batch_size must be a whole number"),
        ({"steps": []}, "steps must be one or more"),
        ({"steps": [0.1, 0]}, "steps must be a positive"),
        ({"steps": 0.1, "schedules": "ahn-sra"}, "has steps of its own"),
        ({"metrics": "accuracy"}, "unknown metric 'accuracy'; choose from distance"),
        ({"metrics": {"error": np.sum}}, "a column 'error' already"),
        ({"metrics": {"point": np.copy}}, "must return one number"),
        ({"metrics": {"three": 3}}, "must be a name or a function"),
        ({"forecast": "yes"}, "forecast must be True or False"),
        ({"optimum": np.nan}, "optimum contains NaN"),
        ({"problem": rs.Custom(1, 1, lambda w, i: w)}, "value function"),
        ({"problem": np.eye(2)}, "problem must be"),
    ],
)
def test_bad_input_is_refused_before_any_run(options, cause):
    with pytest.raises(ValueError, match=cause):
        rs.compare(**{"problem": PROBLEM, **options})


def test_one_permutation_is_one_order():
    backwards = np.arange(PROBLEM.n)[::-1]
    found = rs.compare(PROBLEM, backwards, 0.01, seeds=1, epochs=2)
    run = rs.solve(PROBLEM, order=backwards, schedule=0.01, epochs=2)
    assert pd.DataFrame(found).value.iloc[-1] == run.value


@pytest.mark.filterwarnings("ignore:Attempting to set identical")
def test_a_bound_of_zero_can_be_drawn():
    found = rs.compare(rs.Quadratic([[[1.0]]], [[0.0]]), "reshuffle", 0.01, seeds=1, epochs=2)
    assert found.ranking[0].bound == 0
    assert all(0 < axes.get_ylim()[0] < 1 for axes in found.plot().axes)


def test_w_star_is_solved_for_once(monkeypatch):
    kind, calls = rs.theory.structure._QuadraticStructure, []
    minimiser = kind.minimiser
    monkeypatch.setattr(kind, "minimiser", lambda form: calls.append(form) or minimiser(form))
    problem = rs.Quadratic([[[1.0]], [[3.0]]], [[1.0], [7.0]])
    found = rs.compare(problem, ["once", "reshuffle"], 0.01, seeds=1, epochs=2)
    assert (len(calls), found.optimum) == (1, -4)
    for standing in found.ranking:
        assert standing.bound == rs.theory.guarantee(problem, standing.order, 0.01, 2).values[-1]


@pytest.mark.parametrize(("optimum", "beaten"), [(-0.5, False), (0.0, True)])
def test_a_given_optimum_that_is_none_is_pointed_out(optimum, beaten):
    found = rs.compare(rs.Quadratic([[[1.0]]], [[1.0]]), "once", 0.5, seeds=1, optimum=optimum)
    assert ("went below" in repr(found)) == beaten


def test_a_schedules_label_leaves_its_defaults_out():
    schedules = [rs.schedules.AhnSra(), rs.schedules.Polynomial(0.01, offset=1.05)]
    found = rs.compare(PROBLEM, "once", schedules, seeds=1, epochs=1)
    assert found.settings["schedules"] == ["AhnSra()", "Polynomial(step=0.01, offset=1.05)"]


def test_metrics_are_those_of_the_runs_iterates():
    star = np.linalg.solve(PROBLEM.A.mean(axis=0), PROBLEM.b.mean(axis=0))
    metrics = {"far": "distance", "steep": "gradient", "first": lambda w: w[0]}
    metrics["lost"] = lambda w: np.nan
    found = rs.compare(PROBLEM, "once", [0.01, 90.0], seeds=2, epochs=6, metrics=metrics)
    ends = [rs.solve(PROBLEM, order="once", schedule=0.01, epochs=6, seed=k).w for k in range(2)]
    truth = [[np.linalg.norm(w - star), np.linalg.norm(PROBLEM.gradient(w)), w[0]] for w in ends]
    last = pd.DataFrame(found).query("epoch == 6 and status != 'diverged'")
    np.testing.assert_allclose(last[["far", "steep", "first"]], truth)
    *means, lost = found.ranking[0].metrics.values()
    assert means == pytest.approx(np.mean(truth, axis=0)) and lost is None
    assert [axes.get_ylabel() for axes in found.plot().axes[2:6]] == list(metrics)


def test_forecasts_are_the_theorys_and_are_drawn_over_the_curves():
    orders = ["reshuffle", "incremental", "grab"]
    found = rs.compare(PROBLEM, orders, "designed", seeds=20, epochs=12, batch_size=2)
    forecast = rs.theory.Forecast(PROBLEM)
    for standing in found.ranking[:2]:
        design = forecast.best_schedule(standing.order, 12, 2)
        assert standing.forecast == forecast.errors(standing.order, design, 12, 2)[-1]
        assert 0.5 < standing.forecast / standing.error < 2
    assert found.ranking[2].name == "grab" and "no forecast" in found.ranking[2].message
    axes = found.plot().axes[0]
    drawn = {line.get_ydata()[-1] for line in axes.lines if line.get_gid() == "forecast"}
    assert drawn == {standing.forecast for standing in found.ranking[:2]}
    assert "forecast (an estimate)" in axes.get_legend_handles_labels()[1]
    assert "estimate" in repr(found)


def test_a_comparison_goes_on_without_the_forecasts_that_it_cannot_have(rng):
    lasso = rs.Linear(rng.normal(size=(20, 3)), rng.normal(size=20), l1=0.1)
    found = rs.compare(lasso, "once", [0.01, "designed"], seeds=1, epochs=2, forecast=True)
    assert [(s.status, s.forecast) for s in found.ranking] == [("finished", None), ("failed", None)]
    assert "L1 term" in found.ranking[1].message and "L1 term" in found.notes[0]
    found = rs.compare(PROBLEM, "grab", [0.01, 0.02], seeds=1, epochs=2)
    assert len(found.notes) == 1 and "and 1 more: the order 'grab' follows" in repr(found)


def test_slow_forecasts_are_made_only_if_asked_for(monkeypatch):
    monkeypatch.setattr("reshuffle.lab.forecasts._CHEAP_STUDY", 10)
    for asked in None, True:
        found = rs.compare(PROBLEM, "once", 0.01, seeds=1, epochs=2, forecast=asked)
        assert (found.ranking[0].forecast is None, bool(found.notes)) == (not asked,) * 2


def test_a_grid_of_steps_in_lanes_gives_the_rows_of_solve_and_one_failure_spoils_no_other():
    class Late(rs.schedules.Schedule):
        def size(self, epoch, update, n):
            return 0.01 - 0.004 * epoch

    schedules = [0.01, rs.schedules.Cosine(0.05, 6), "polynomial:0.1,power=0.5"]
    found = rs.compare(PROBLEM, "reshuffle", schedules, seeds=2, epochs=6, record=0.5)
    run = rs.solve(PROBLEM, schedule=schedules[1], seed=1, record=0.5)
    rows = pd.DataFrame(found).query("seed == 1 and schedule.str.startswith('Cosine')")
    for name in "epoch", "step", "value":
        np.testing.assert_allclose(rows[name], run.history[name], rtol=1e-12)
    assert found.plot().axes[0].lines[0].get_xdata()[0] == 0.5
    found = rs.compare(PROBLEM, "reshuffle", [*schedules, Late()], seeds=2, epochs=6)
    assert [s.status for s in found.ranking] == ["finished"] * 3 + ["failed"]


def test_svrg_pays_for_its_gradients():
    found = rs.compare(PROBLEM, "reshuffle", 0.01, ["sgd", "svrg"], seeds=1, epochs=4)
    last = {row["method"]: row["gradients"] for row in found}
    assert last == {"sgd": 4 * 40, "svrg": 3 * 4 * 40}
    (axes,) = [axes for axes in found.plot().axes if axes.get_xlabel() == "gradient evaluations"]
    assert [line.get_xdata()[-1] for line in axes.lines] == list(last.values())


@pytest.mark.parametrize("schedule", [1e-3, 0.05, rs.schedules.Cosine(0.05, 60)])
def test_an_exponential_fall_a_floor_and_a_cosine_have_no_rate(schedule):
    problem = rs.Quadratic(np.ones((40, 1, 1)), np.linspace(99, 101, 40)[:, None])
    (only,) = rs.compare(problem, "replacement", schedule, seeds=20, epochs=60).ranking
    assert only.error > 1e-8 and only.rate is None


@pytest.mark.parametrize(("shift", "origin"), [(0, "loss itself"), (-9, "median")])
def test_no_runs_own_luck_is_the_baseline(shift, origin):
    class Unknown(rs.Problem):
        n, dim, terms, identity = PROBLEM.n, PROBLEM.dim, PROBLEM.terms, PROBLEM.identity

        def unchecked_value(self, w):
            return PROBLEM.value(w) - MINIMUM + shift

    found = rs.compare(Unknown(), "replacement", 0.05, seeds=5, epochs=5)
    assert origin in repr(found) and min(row["error"] for row in found) > 1e-4


def test_an_iterable_of_indices_is_refused_rather_than_frozen():
    class Sampler:
        def __iter__(self):
            return iter(np.random.default_rng().permutation(PROBLEM.n).tolist())

    for orders in Sampler(), [Sampler()], iter(Sampler()):
        with pytest.raises(ValueError, match=r"Sampler|iterator"):
            rs.compare(PROBLEM, orders, 0.01)


def test_the_report_says_what_is_minimised(rng):
    problem = rs.Linear(rng.normal(size=(9, 2)), rng.normal(size=9), l2=0.5, intercept=False)
    said = "squared loss of a linear model with no intercept, and an L2 penalty of 0.5."
    assert said in repr(rs.compare(problem, "once", 0.01, seeds=1, epochs=1))


def test_a_run_too_short_to_show_a_bend_has_no_rate(rng):
    problem = rs.Linear(rng.normal(size=(53, 7)), rng.normal(size=53), l2=0.1)
    found = rs.compare(problem, schedules=rs.schedules.Cosine(0.03, 12), forecast=False)
    assert {standing.rate for standing in found.ranking} == {None}


def test_the_figure_of_a_sweep_says_that_points_are_missing():
    problem = rs.Quadratic([[[1.0]]], [[1.0]])
    found = rs.compare(problem, "once", steps=[0.01, 0.1, 1e3], seeds=1, epochs=9, forecast=False)
    assert found.plot().axes[0].lines[-1].get_label() == "once (1 did not finish)"
