import dataclasses
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import reshuffle as rs
from reshuffle._engine.jit import kernel
from tests import naive


@pytest.fixture
def ridge(rng):
    return rs.Linear(*naive.data(rng, "squared"), l2=0.1)


def test_the_bits_depend_on_the_seed_and_on_nothing_that_watches(ridge):
    def final(**options):
        return rs.solve(ridge, schedule=rs.schedules.Polynomial(0.05), epochs=30, **options).w

    plain = final(record=30)
    for options in ({}, {"record": 7}, {"callback": lambda state: state.w.fill(0)}, {"tol": 0}):
        assert_array_equal(final(**options), plain)
    with ThreadPoolExecutor(3) as pool:
        threaded = list(pool.map(lambda seed: final(seed=seed), [0, 1, 0]))
    assert_array_equal(threaded[0], plain)
    assert_array_equal(threaded[2], plain)
    assert not np.array_equal(threaded[1], plain)


def test_history_metrics_and_the_best_iterate(ridge):
    seen = {}
    run = rs.solve(
        ridge,
        schedule=0.1,
        epochs=25,
        record=10,
        metrics={"first": lambda w: w[0]},
        callback=lambda state: seen.update({state.epoch: state.w}),
    )
    frame, seen[0] = pd.DataFrame(run.history), ridge.initial()
    assert list(frame) == ["epoch", "value", "step", "seconds", "first"]
    assert frame["epoch"].tolist() == [0, 10, 20, 25]
    assert frame["value"].tolist() == pytest.approx([ridge.value(seen[k]) for k in frame["epoch"]])
    assert frame["first"].tolist() == [seen[k][0] for k in frame["epoch"]]
    assert frame["seconds"].is_monotonic_increasing
    assert_array_equal(run.best_w, seen[frame["epoch"][frame["value"].idxmin()]])
    assert (run.status, run.epochs, run.method) == ("max_epochs", 25, "sgd")
    with pytest.raises(dataclasses.FrozenInstanceError):
        run.value = 0


def test_records_thin_out_or_follow_a_list(ridge):
    epochs = rs.solve(ridge, schedule=1e-3, epochs=20_000).history["epoch"]
    assert epochs[:3].tolist() == [0, 1, 2]
    assert epochs[-1] == 20_000
    assert len(epochs) < 500
    assert rs.solve(ridge, schedule=0.01, record=[5, 2]).history["epoch"].tolist() == [0, 2, 5, 100]


def test_the_length_of_a_run(ridge):
    assert rs.solve(ridge, schedule=rs.schedules.Cosine(0.01, 7)).epochs == 7
    assert rs.solve(ridge, schedule=rs.schedules.AhnSra()).epochs == 100
    assert rs.solve(ridge, schedule=0.1, epochs=0).history["epoch"].tolist() == [0]
    stopped = rs.solve(ridge, schedule=0.01, callback=lambda state: state.epoch == 3)
    assert (stopped.status, stopped.epochs) == ("stopped", 3)
    early = rs.solve(ridge, method="svrg", schedule=0.02, tol=1e-8)
    assert early.status == "converged"
    assert early.history["gap"][-1] <= 1e-8 * early.value < early.history["gap"][-2]


@pytest.mark.parametrize("record", [None, 1000])
def test_divergence_is_a_status_and_keeps_a_finite_iterate(record):
    doubling = rs.Quadratic([[[1.0]]], [[0.0]])
    with pytest.warns(rs.errors.DivergenceWarning, match="smaller step"):
        run = rs.solve(doubling, schedule=3.0, w0=[1.0], epochs=5000, record=record)
    assert run.status == "diverged"
    assert run.w == [(-2.0) ** run.epochs]
    assert run.value == doubling.value(run.w) < np.inf
    assert run.history["epoch"][-1] == run.epochs
    assert run.best_w == [1.0]


def test_a_run_that_ends_on_its_way_to_overflow_has_diverged():
    with pytest.warns(rs.errors.DivergenceWarning):
        run = rs.solve(rs.Quadratic([[[1.0]]], [[0.0]]), schedule=3.0, w0=[1.0], epochs=60)
    assert (run.status, run.w) == ("diverged", [2.0**60])


@pytest.mark.parametrize("kind", ["linear", "quadratic"])
def test_a_far_start_does_not_loosen_the_tolerance(ridge, kind):
    problem = ridge if kind == "linear" else rs.Quadratic([[[1.0]]], [[1.0]])
    run = rs.solve(problem, method="svrg", schedule=0.02, tol=1e-6, w0=np.full(problem.dim, 1e30))
    assert run.status == "max_epochs" or run.gap <= 1e-6 * abs(run.value)


def test_without_a_gap_steps_that_are_too_short_are_no_convergence():
    def run(step, value=lambda w, i: (w[0] - i) ** 2 / 2):
        problem = rs.Custom(3, 1, lambda w, i: w - i, value)
        return rs.solve(problem, schedule=step, tol=1e-6, w0=[50.0], batch_size=3)

    assert run(1e-9).status == "max_epochs"
    assert (run(0.5).status, run(0.5).value) == ("converged", pytest.approx(1 / 3))
    with pytest.raises(ValueError, match="value function"):
        run(0.5, value=None)


def test_progress_goes_to_standard_error(ridge, capsys):
    rs.solve(ridge, schedule=0.01, epochs=5, progress=True)
    captured = capsys.readouterr()
    assert (captured.out, "5/5" in captured.err) == ("", True)


class Negative(rs.schedules.Schedule):
    def size(self, epoch, update, n):
        return 0.01 - epoch


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"schedule": 0}, "positive"),
        ({"schedule": np.nan}, "positive"),
        ({"schedule": Negative()}, "epoch 1"),
        ({"method": "newton"}, "choose from auto, sgd"),
        ({"order": "sorted"}, "choose from incremental"),
        ({"order": lambda epoch: np.arange(1, 41)}, "out of range"),
        ({"w0": [0.0]}, "w0 must have shape"),
        ({"w0": [np.nan] * 7}, "w0 contains NaN"),
        ({"epochs": 2.5}, "epochs"),
        ({"batch_size": 0}, "batch_size"),
        ({"tol": -1}, "tol"),
        ({"record": 0}, "record"),
        ({"metrics": {"value": sum}}, "metric"),
        ({"metrics": [sum]}, "metrics must be a dict"),
    ],
)
def test_bad_input_names_its_cause(ridge, options, cause):
    with pytest.raises(ValueError, match=cause):
        rs.solve(ridge, **{"schedule": 0.01, **options})


def test_it_runs_where_no_cache_can_be_written():
    script = (
        "import sys, reshuffle as rs; assert 'numba' not in sys.modules\n"
        "print(rs.solve(rs.Quadratic([[[1.0]]], [[1.0]]), schedule=0.5, epochs=2).w)"
    )
    only_a_missing_folder = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator"}
    environment = {**os.environ, **only_a_missing_folder, "NUMBA_CACHE_DIR": ""}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"[0.75]\n"


def test_the_switch_that_disables_compiling_is_refused_by_name(monkeypatch):
    monkeypatch.setattr("numba.config.DISABLE_JIT", True)
    with pytest.raises(RuntimeError, match="NUMBA_DISABLE_JIT"):
        kernel(lambda: None)()


@pytest.mark.parametrize(("answer", "epochs"), [((None, None), 3), (12, 3), (np.True_, 1)])
def test_only_true_from_a_callback_stops(ridge, answer, epochs):
    assert rs.solve(ridge, schedule=0.01, epochs=3, callback=lambda _: answer).epochs == epochs
