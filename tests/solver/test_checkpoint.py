import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import reshuffle as rs
from reshuffle import _files
from reshuffle.solver import checkpoint
from tests import naive

STORED = Path(__file__).parents[1] / "stored"


class Crash(Exception):
    pass


def solve_through_crashes(monkeypatch, problem, path, **options):
    """Save at every chance, and crash after each save."""
    save = checkpoint.Checkpoint.save

    def save_and_crash(self, snapshot):
        save(self, snapshot)
        raise Crash

    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "_SECONDS_BETWEEN_SAVES", 0)
        patch.setattr(checkpoint.Checkpoint, "save", save_and_crash)
        for _ in range(25):
            with pytest.raises(Crash):
                rs.solve(problem, checkpoint=path, **options)
    return rs.solve(problem, checkpoint=path, **options)


def assert_same(resumed, unbroken):
    assert_array_equal(resumed.w, unbroken.w)
    assert_array_equal(resumed.best_w, unbroken.best_w)
    for name in ("value", "gap", "status", "message", "epochs", "method"):
        assert getattr(resumed, name) == getattr(unbroken, name)
    for name in unbroken.history.keys() - {"seconds"}:
        assert_array_equal(resumed.history[name], unbroken.history[name], strict=True)


@pytest.mark.parametrize(
    "options",
    [
        *(
            {"method": name, "schedule": None if method().autonomous else 0.02}
            for name, method in rs.methods.NAMED.items()
        ),
        {"method": "momentum"},
        {"order": "grab", "schedule": 0.02},
    ],
    ids=str,
)
def test_every_method_resumes_within_an_epoch(monkeypatch, tmp_path, rng, options):
    problem = rs.Linear(*naive.data(rng, "logistic"), "logistic", l2=0.01)
    problem.chunk = 15
    options = {"epochs": 12, "metrics": {"positive": lambda w: int(np.sum(w > 0))}, **options}
    resumed = solve_through_crashes(monkeypatch, problem, tmp_path / "run", **options)
    assert_same(resumed, rs.solve(problem, **options))


@pytest.mark.parametrize(
    ("loss", "l1", "shape"),
    [("logistic", 0, (300, 6)), ("hinge", 0.01, (60, 6)), ("squared", 0, (60, 700))],
)
def test_auto_resumes_in_every_stage(monkeypatch, tmp_path, rng, loss, l1, shape):
    X, y = naive.data(rng, loss, *shape)
    problem = rs.Linear(X * np.geomspace(1, 100, shape[1]) + 5, y, loss, l2=1e-3, l1=l1)
    resumed = solve_through_crashes(monkeypatch, problem, tmp_path / "run", tol=1e-12)
    assert_same(resumed, rs.solve(problem, tol=1e-12))


def test_another_run_is_refused_and_the_file_left_alone(tmp_path, rng):
    X, y = naive.data(rng, "squared")
    path, call = tmp_path / "run", {"problem": rs.Linear(X, y), "schedule": 0.01, "epochs": 5}
    rs.solve(**call, checkpoint=path)
    saved, other = path.read_bytes(), X.copy()
    other[-1, -1] += 1e-9
    for change, cause in [
        ({"problem": rs.Linear(other, y)}, "data"),
        ({"problem": rs.Linear(X, y, l2=0.1)}, "problem"),
        ({"schedule": 0.02}, "schedule"),
        ({"order": "once"}, "order"),
        ({"method": "smg"}, "method"),
        ({"seed": 1}, "seed"),
    ]:
        with pytest.raises(ValueError, match=f"different: .*{cause}"):
            rs.solve(**{**call, **change}, checkpoint=path)
    assert path.read_bytes() == saved


def stored_problem(**options):
    X = (np.arange(360).reshape(120, 3) ** 2 % 17 - 8) / 4
    return rs.Linear(X, np.arange(120) % 5 + X[:, 0] > 2, "logistic", 0.01, **options)


def with_factor(factor):
    return {"problem": stored_problem(penalty_weights=[1, 2, factor])}


def with_wall(wall):
    problem = rs.Custom(4, 1, lambda w, i: w - 9 + 5 * np.maximum(w - wall, 0), lambda w, i: w[0])
    return {"problem": problem, "w0": [0.3]}


@pytest.mark.parametrize(("name", "call"), [("factors", with_factor), ("wall", with_wall)])
def test_a_released_checkpoint_serves_only_its_own_problem(tmp_path, name, call):
    """Release 0.2 left it after 60 epochs, with the setting 3."""
    path = shutil.copy(STORED / f"{name}-2.checkpoint", tmp_path)
    options = {"schedule": 0.02, "epochs": 100, "checkpoint": path}
    with pytest.raises(ValueError, match="other settings or data"):
        rs.solve(**call(5), **options)
    seen = []
    rs.solve(**call(3), **options, callback=seen.append)
    assert seen[0].epoch == 61


@pytest.mark.parametrize(
    "change", [{"offset": np.ones(120)}, {"penalty_weights": [1, 2, 3]}, {"bounds": (-1, 1)}]
)
def test_a_checkpoint_of_version_1_serves_no_problem_with_newer_options(tmp_path, change):
    path = shutil.copy(STORED / "sgd.checkpoint", tmp_path)
    with pytest.raises(ValueError, match="different: data or problem"):
        rs.solve(stored_problem(**change), schedule=0.125, order="grab", epochs=4, checkpoint=path)


def test_damaged_newer_and_unwritable_files(tmp_path, rng):
    problem, path = rs.Linear(*naive.data(rng, "squared")), tmp_path / "run"
    with pytest.raises(ValueError, match="cannot write"):
        rs.solve(problem, checkpoint=tmp_path / "missing" / "run")
    rs.solve(problem, checkpoint=path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(ValueError, match="damaged"):
        rs.solve(problem, checkpoint=path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("header.json", '{"format": "reshuffle checkpoint", "version": 99}')
    with pytest.raises(ValueError, match="newer"):
        rs.solve(problem, checkpoint=path)


@pytest.mark.parametrize("name", ["state.tuning.step", "state.method.velocity"])
def test_a_whole_archive_with_a_part_missing_or_cut(tmp_path, name):
    problem = rs.Custom(4, 2, lambda w, i: w - i, lambda w, i: (w - i) @ (w - i) / 2)
    path = tmp_path / "run"
    rs.solve(problem, method="momentum", epochs=3, checkpoint=path, callback=lambda state: True)
    header, arrays = _files.read_archive(path, "checkpoint", 3)
    if name in arrays:
        arrays[name] = arrays[name][:1]
    else:
        del header["values"][name]
    _files.write_archive(path, "checkpoint", 3, header, arrays)
    with pytest.raises(ValueError, match=f"damaged: '{name}'"):
        rs.solve(problem, method="momentum", epochs=3, checkpoint=path)


SCRIPT = """
import os, sys, reshuffle as rs

def gradient(w, i):
    if w[0] > 0.5 and len(sys.argv) > 2:
        os.kill(os.getpid(), int(sys.argv.pop()))
    calls.append(i)
    return w - 1 - i / 50

calls, problem = [], rs.Custom(50, 1, gradient)
problem.identity = tuple
print(rs.solve(problem, schedule=0.005, epochs=10, checkpoint=sys.argv[1]).w[0].hex(), len(calls))
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_then_takes_effect(tmp_path, number):
    command = [sys.executable, "-c", SCRIPT, tmp_path / "run"]
    assert subprocess.run([*command, str(number.value)], capture_output=True).returncode == -number
    final, calls = subprocess.check_output(command, text=True).split()
    unbroken = rs.solve(rs.Custom(50, 1, lambda w, i: w - 1 - i / 50), schedule=0.005, epochs=10)
    assert float.fromhex(final) == unbroken.w[0]
    assert 0 < int(calls) <= 450
