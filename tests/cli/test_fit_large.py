import os
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest

import reshuffle as rs
from reshuffle.data.store import budget
from tests.data.sorted_files import table, write_libsvm


@pytest.fixture
def path(tmp_path):
    table(3000, classes=3).to_csv(tmp_path / "data.csv", index=False)
    return tmp_path / "data.csv"


def test_a_budget_gives_the_model_of_the_fit_in_memory(cli, path):
    arguments = "fit", path, "--weights", "weight", "--alpha", "1e-4", "--json"
    whole = cli(*arguments, "--out", "whole").json
    blocks = cli(*arguments, "--out", "blocks", "--memory", "1MB").json
    assert (blocks["rows"], blocks["status"]) == (3000, "converged")
    assert abs(blocks["objective"] - whole["objective"]) <= max(blocks["gap"], whole["gap"])
    assert blocks["held_out"]["accuracy"] == pytest.approx(whole["held_out"]["accuracy"], abs=0.1)
    chances = (rs.load(name).predict_proba(path) for name in ("whole", "blocks"))
    np.testing.assert_allclose(*chances, atol=5e-3)


def test_held_out_rows_are_not_among_those_trained_on(path):
    store = rs.data.open(path, weights="weight", memory="1MB")
    seen, unseen = store.hold_out(0.2, 0)
    unseen = np.vstack([piece.X for piece in unseen.pieces()])
    X, weights = map(
        np.concatenate,
        zip(*seen.reduce(lambda b: [(b.array().copy(), b.weights.copy())]), strict=True),
    )
    assert (
        len(np.unique(np.vstack([X, unseen]), axis=0))
        == seen.n + len(unseen)
        == store.class_sizes.sum()
    )
    assert weights.mean() == pytest.approx(1)


@pytest.mark.parametrize("sparse", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_file_that_would_not_fit_takes_the_store_by_itself(cli, path, monkeypatch, sparse):
    path = write_libsvm(path, 3000, 30) if sparse else path
    assert "from blocks" not in cli("fit", path).err
    monkeypatch.setattr(budget, "capacity", lambda: 10**6)
    outcome = cli("fit", path, "--json")
    assert "from blocks" in outcome.err
    assert outcome.json["status"] == "converged"


@pytest.mark.slow
def test_a_network_trains_from_a_store(cli, tmp_path):
    table(60).to_csv("small.csv", index=False)
    report = cli("fit", "small.csv", "--model", "mlp", "--memory", "10MB", "--json").json
    assert report["objective"] < 0.6  # a coin has 0.69


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--memory", "10KB"], "allow at least 1MB"),
        (["--memory", "much"], "such as 200MB"),
        (["--workers", "2", "--scheduler", ""], "not both"),
        (["--workers", "2", "--model", "mlp"], "leave out --model"),
    ],
)
def test_refusals(cli, path, options, cause):
    assert cause in cli("fit", path, *options).refusal


@pytest.mark.slow
def test_local_workers_stay_on_loopback_and_ctrl_c_leaves_only_a_checkpoint(path, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    arguments = "fit", path, "--workers", "1", "--checkpoint", tmp_path / "saved", "--json"
    # It waits after the second epoch, while its process group is signalled as by a terminal.
    script = """
import sys
from reshuffle.cli import main
from reshuffle.solver.driver import Driver

review = Driver._review
def pause(driver):
    review(driver)
    if driver.run.epoch == 2:
        print(flush=True)
        sys.stdin.readline()
Driver._review = pause
main()
"""
    command = [sys.executable, "-c", script, *map(str, arguments)]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    environment = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen(command, env=environment, start_new_session=True, **pipes) as run:
        run.stdout.readline()
        family = [parent := psutil.Process(run.pid), *parent.children(recursive=True)]
        addresses = {link.laddr.ip for member in family for link in member.net_connections()}
        os.killpg(run.pid, signal.SIGINT)
        errors = run.communicate(b"\n", timeout=120)[1].decode()
    assert addresses == {"127.0.0.1"}
    assert (run.returncode, "Traceback" in errors) == (130, False)
    assert not list(temporary.glob("*reshuffle*"))
    assert (tmp_path / "saved").exists()
