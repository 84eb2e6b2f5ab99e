from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import reshuffle as rs
from reshuffle._engine import lanes as engine
from reshuffle._engine.jit import kernel
from reshuffle.schedules import Cosine, Trapezoid
from reshuffle.solver import lanes
from tests import naive

slow = pytest.mark.slow
SCHEDULES = [0.02, Cosine(0.05, 4), Trapezoid(0.04, 4, warm_up=0.3)]


def quadratic(n=23, d=3):
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(n, d, d))
    return rs.Quadratic(roots @ roots.mT / d + 0.1 * np.eye(d), rng.normal(size=(n, d)))


def assert_equals_solve(problem, schedules=SCHEDULES, seeds=(5, 2), **options):
    found = rs.sweep(problem, schedules, seeds=seeds, **options)
    for row, column in np.ndindex(found.statuses.shape):
        call = {"method": "sgd", "epochs": int(found.epochs[-1]), **options}
        run = rs.solve(problem, schedule=schedules[row], seed=seeds[column], **call)
        assert_array_equal(found.epochs, run.history["epoch"])
        assert_allclose(found.values[row, column], run.history["value"], rtol=1e-11, atol=1e-14)
        assert_allclose(found.w[row, column], run.w, rtol=1e-10, atol=1e-13)
        assert found.statuses[row, column] == run.status


@pytest.fixture
def only_lanes(monkeypatch):
    monkeypatch.delattr("reshuffle.solver.sweep.solve")


@pytest.mark.parametrize(
    ("loss", "form", "l1", "options"),
    [
        ("logistic", np.asarray, 0, {"record": 0.3}),
        ("logistic", np.asarray, 0, {"batch_size": 9, "order": "flipflop", "record": [0.5, 3]}),
        ("logistic", sparse.csr_array, 0, {"batch_size": 3, "order": "replacement"}),
        *(
            pytest.param(*case, marks=slow)
            for case in [
                ("multinomial", np.asarray, 0, {"batch_size": 6}),
                ("multinomial", sparse.csr_array, 0.01, {"method": "nasg"}),
                ("squared", np.float32, 0, {"method": "momentum", "batch_size": 1000}),
                ("logistic", np.asarray, 0.02, {"method": "svrg", "batch_size": 6}),
                ("multinomial", np.asarray, 0, {"record": 0.07}),
                ("hinge", np.asarray, 0, {}),
                ("huber", np.asarray, 0, {}),
                ("quantile:0.8", np.asarray, 0, {}),
                ("poisson", np.asarray, 0, {}),
                ("gamma", np.asarray, 0, {}),
                ("tweedie:1.5", np.asarray, 0, {}),
            ]
        ),
    ],
)
def test_lanes_of_a_linear_model_equal_solve(only_lanes, rng, loss, form, l1, options):
    X, y = naive.data(rng, loss)
    extras = {"weights": rng.integers(0, 3, len(y))}
    if loss != "multinomial":
        extras["offset"] = rng.normal(size=len(y)) / 5
    assert_equals_solve(rs.Linear(form(X / 3), y, loss, l2=0.1, l1=l1, **extras), **options)


@pytest.mark.parametrize(
    "method", ["sgd", "nasg", "adam", *(pytest.param(m, marks=slow) for m in ("smg", "momentum"))]
)
def test_lanes_of_a_quadratic_equal_solve(only_lanes, method):
    assert_equals_solve(quadratic(), method=method, batch_size=2, record=0.5, w0=[1.0, 2.0, 3.0])


@slow
def test_bounds_and_penalty_weights_have_lanes(only_lanes, rng):
    options = {"l2": 0.1, "l1": 0.02, "bounds": (-0.05, 0.2), "penalty_weights": np.arange(6)}
    assert_equals_solve(rs.Linear(*naive.data(rng, "squared"), **options), method="svrg")


@pytest.mark.parametrize("runs", [1, 17, 40])
def test_any_number_of_runs_in_any_chunks_and_parts(only_lanes, monkeypatch, rng, runs):
    problem = rs.Linear(*naive.data(rng, "logistic"), "logistic", l2=0.5, intercept=False)
    steps = np.geomspace(2, 1e-3, runs).tolist()  # the first shrinks w to exactly zero
    assert_equals_solve(problem, steps, epochs=7, record=2)
    problem.chunk = 15
    monkeypatch.setattr(lanes, "_LIVE_BYTES", 10_000)
    monkeypatch.setattr(lanes, "_TRAIL_BYTES", 1)
    assert_equals_solve(problem, steps, epochs=2, record=0.1)


class PseudoHuber(NamedTuple):
    binary: bool = False
    smoothness: float = 1.0

    def value(self, z, y):
        return np.hypot(1, z - y) - 1

    def slope(self, z, y):
        return np.sin(np.arctan(z - y))

    def curvature(self, z, y):
        return np.hypot(1, z - y) ** -3


@slow
def test_a_users_loss_has_lanes_whatever_functions_it_calls(only_lanes, rng):
    assert_equals_solve(rs.Linear(*naive.data(rng, "squared"), PseudoHuber()))


def test_what_has_no_lanes_runs_behind_the_same_call():
    class Halved(rs.methods.SGD):
        def advance(self, run, indices, steps):
            super().advance(run, indices, steps / 2)

    assert_equals_solve(quadratic(), order="grab", record=0.5)
    assert_equals_solve(quadratic(), method=Halved())
    assert_equals_solve(quadratic(), epochs=0)
    assert_equals_solve(rs.Custom(3, 1, lambda w, i: w - i, lambda w, i: (w[0] - i) ** 2 / 2))


@pytest.mark.parametrize("order", ["reshuffle", "grab"])
def test_a_run_that_diverges_is_infinite_from_then_on_and_harms_no_other(order):
    steps = [0.01, 1e3, 3.0, 0.02]  # overflow, and growth that has not yet overflowed
    found = rs.sweep(quadratic(), steps, order=order, epochs=12, batch_size=2)
    assert found.statuses[:, 0].tolist() == ["max_epochs", "diverged", "diverged", "max_epochs"]
    finite = np.isfinite(found.values[1:3, 0])
    assert finite[:, 0].all() and (np.diff(finite.astype(int)) <= 0).all()
    assert (found.values[1:3, 0, -1] == np.inf).all() and (found.w[1:3] == np.inf).all()
    calm = rs.sweep(quadratic(), steps[::3], order=order, epochs=12, batch_size=2)
    assert_array_equal(found.values[::3], calm.values)


@slow
def test_one_read_of_a_store_serves_all_runs(only_lanes, monkeypatch, tmp_path, rng):
    table = np.column_stack([rng.normal(size=(30_000, 8)), rng.normal(size=30_000)])
    np.savetxt(tmp_path / "rows.csv", table, delimiter=",", header="a,b,c,d,e,f,g,h,y", comments="")
    store = rs.data.open(tmp_path / "rows.csv", memory="1MB")
    problem, loaded, load = rs.Linear(store), [], type(store)._load
    assert_equals_solve(problem, [0.001, 0.002, 0.003], epochs=2, batch_size=3)
    monkeypatch.setattr(
        type(store), "_load", lambda *given: loaded.append(len(given[1])) or load(*given)
    )
    rs.sweep(rs.Linear(store), np.linspace(0.001, 0.002, 40), epochs=2, record=2)
    assert sum(loaded) <= 5 * store.n  # two epochs, F at both ends, and reading ahead


def test_records_inside_an_epoch_follow_the_first_update_that_reaches_them():
    problem = quadratic(n=10)
    run = rs.solve(problem, order="incremental", schedule=0.1, epochs=2, batch_size=2, record=0.25)
    assert_allclose(run.history["epoch"], [0, 0.4, 0.6, 0.8, 1, 1.4, 1.6, 1.8, 2])
    w, values = np.zeros(3), {0: 0.0}
    for turn in range(10):
        rows = np.array([0, 1]) + 2 * turn % 10
        w = w - 0.1 * (problem.A[rows] @ w - problem.b[rows]).mean(axis=0)
        values[turn + 1] = problem.value(w)
    assert_allclose(run.history["value"], [values[k] for k in (0, 2, 3, 4, 5, 7, 8, 9, 10)])
    tenths = rs.solve(problem, schedule=0.1, epochs=40, record=0.1).history["epoch"]
    assert_allclose(tenths, np.arange(401) / 10)


def test_a_method_is_recorded_only_where_it_has_a_new_iterate(rng):
    problem = rs.Linear(*naive.data(rng, "logistic"), "logistic", l2=0.1)
    run = rs.solve(problem, method="sdca", epochs=2, record=0.5)
    assert run.history["epoch"].tolist() == [0, 1, 2]
    run = rs.solve(problem, method="sgd", epochs=2, record=0.5)
    assert run.history["epoch"].tolist() == [0, 0.5, 1, 1.5, 2]


@kernel
def _elementary(x, out):
    for k in range(len(x)):
        out[0, k], out[1, k], out[2, k] = np.exp(x[k]), np.expm1(x[k]), np.log1p(abs(x[k]))


def test_elementary_functions_of_vectors_are_numpys_to_rounding():
    sizes = np.geomspace(1e-300, 700, 99 * engine.width()), np.linspace(0, 40, 99 * engine.width())
    x = np.concatenate([*sizes, -np.concatenate(sizes)]).reshape(-1, engine.width())
    x[0, :3] = np.nan, 800, -800
    out = engine.zeros(3, len(x))
    _elementary(engine.as_vectors(x), engine.as_vectors(out))
    with np.errstate(over="ignore"):
        assert_allclose(out, [np.exp(x), np.expm1(x), np.log1p(abs(x))], rtol=2e-15, atol=1e-305)


@pytest.mark.parametrize(
    ("schedules", "options", "cause"),
    [
        ([], {}, "schedules is empty"),
        ([0.1, -0.1], {}, "step must be a positive"),
        ({1: 0.1}, {}, "schedule must be a step size"),
        ([0.1, None], {}, "schedule must be a step size"),
        ([Cosine(0.1, 3), Cosine(0.1, 4)], {}, "different lengths, from 3 to 4"),
        ([0.1], {"seeds": []}, "seeds is empty"),
        ([0.1], {"record": -0.5}, "record must be a positive"),
        ([0.1], {"method": "sdca"}, "no step to set"),
        ([0.1], {"order": lambda epoch: np.arange(23) + 1}, "out of range"),
        ([0.1], {"problem": rs.Custom(1, 1, lambda w, i: w)}, "value function"),
    ],
)
def test_bad_input_is_refused(schedules, options, cause):
    with pytest.raises(ValueError, match=cause):
        rs.sweep(**{"problem": quadratic(), "schedules": schedules, **options})


def test_a_step_that_wipes_out_wide_weights_runs_apart_from_the_pack(monkeypatch, rng):
    X = sparse.random_array((40, 4000), density=1e-3, random_state=rng, format="csr")
    problem = rs.Linear(X, rng.normal(size=40), l2=10.0)
    steps = [1e-4, 0.1, 2e-4, 0.1 * (1 + 1e-15), 3e-4]
    assert_equals_solve(problem, steps, epochs=2)
    packed, packs = [], lanes.Packs
    monkeypatch.setattr(lanes, "Packs", lambda *given: packed.extend(given[2]) or packs(*given))
    rs.sweep(problem, steps, epochs=2)
    assert [schedule.step for schedule in packed] == steps[::2]
