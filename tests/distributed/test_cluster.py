"""These share one cluster and run in order: the last ones take it apart."""

import itertools
import json
import os
import signal
import socket
from functools import partial

import cloudpickle
import numpy as np
import pytest

import reshuffle as rs
from reshuffle.cli import main
from reshuffle.data.read.source import Source
from reshuffle.distributed import Cluster, connect, connection, shards
from tests.data.sorted_files import assert_optimal, in_memory, table, write_libsvm

LOGISTIC = {"loss": "logistic", "l2": 1e-4}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A folder with one class in each file, and sorted LIBSVM text."""
    folder = tmp_path_factory.mktemp("classes")
    for label, part in table(4000).groupby("y"):
        part.to_csv(folder / f"{label}.csv", index=False)
    return {"dense": folder, "sparse": write_libsvm(tmp_path_factory.mktemp("a") / "b", 900, 400)}


@pytest.fixture(scope="module")
def problem(files):
    return rs.Linear(rs.data.open(files["dense"], memory="1MB", weights="weight"), **LOGISTIC)


@pytest.fixture(scope="module")
def reference(files):
    return in_memory(rs.data.read(files["dense"], weights="weight"), **LOGISTIC)


def test_files_of_one_class_each_take_the_steps_of_one_machine(client, problem, reference):
    fit = rs.solve(problem, method=Cluster(client))
    assert fit.method.startswith("lbfgs")
    alone = rs.solve(problem)
    assert fit.history["value"][:3] == pytest.approx(alone.history["value"][:3], rel=1e-6)
    assert_optimal(fit, reference)


@pytest.mark.parametrize(
    ("kind", "loss", "l2", "l1"),
    [
        ("dense", "hinge", 1e-2, 0),
        ("dense", "squared", 0, 0),
        ("dense", "multinomial", 0, 1e-3),
        ("sparse", "logistic", 1e-2, 0),
    ],
)
def test_other_losses_and_penalties(client, files, kind, loss, l2, l1):
    settings = {"loss": loss, "l2": l2, "l1": l1}
    problem = rs.Linear(rs.data.open(files[kind], memory="1MB"), **settings)
    fit = rs.solve(problem, method=Cluster(client))
    assert_optimal(fit, in_memory(rs.data.read(files[kind]), **settings))


def test_sums_over_many_shards_are_joined_on_the_workers(client, problem, monkeypatch):
    monkeypatch.setattr(shards, "_FAN_IN", 2)
    threads = dict.fromkeys(client.nthreads(), 3)
    monkeypatch.setattr(shards.Shards, "_workers", lambda _: threads)
    spread, w = Cluster(client).place(problem, 0), np.ones(problem.dim)
    np.testing.assert_allclose(spread.gradient(w), problem.gradient(w), atol=1e-14)


def test_no_message_of_a_round_grows_with_the_rows_of_arrays(client, monkeypatch):
    each, sizes = shards.Shards.each, {}

    def measured(shards, task, *combine):
        result = each(shards, task, *combine)
        sizes.setdefault(shards.n, []).append(len(cloudpickle.dumps((task, result))))
        return result

    monkeypatch.setattr(shards.Shards, "each", measured)
    for rows in 1000, 20_000:
        problem = in_memory(rs.data.read(table(rows), weights="weight"), **LOGISTIC)
        assert_optimal(rs.solve(problem, method=Cluster(client)), problem)
    assert max(sizes[20_000]) < 1.05 * max(sizes[1000]) < 20_000


def test_a_checkpoint_resumes_with_the_same_bits(client, problem, tmp_path):
    solve = partial(rs.solve, problem, method=Cluster(client), seed=4)
    assert solve(checkpoint=tmp_path / "saved", callback=lambda state: True).epochs == 1
    assert solve(checkpoint=tmp_path / "saved").w.tobytes() == solve().w.tobytes()


def test_fit_joins_a_scheduler(client, processes, files, reference, capsys):
    arguments = ["fit", str(files["dense"]), "--weights", "weight", "--alpha", "1e-4", "--json"]
    with pytest.raises(SystemExit, match="0"):
        main([*arguments, "--scheduler", processes.address])
    report = json.loads(capsys.readouterr().out)
    assert report["method"].startswith("lbfgs")
    assert report["objective"] == pytest.approx(rs.solve(reference).value, rel=1e-6)


def test_what_a_cluster_cannot_do_is_refused(client, problem):
    with pytest.raises(ValueError, match="Linear problems only"):
        rs.solve(rs.MLP([[1.0]], [1.0]), method=Cluster(client))
    with pytest.raises(ValueError, match="leave out the order once"):
        rs.solve(problem, method=Cluster(client), order="once")
    with pytest.raises(ValueError, match="leave the schedule out"):
        rs.solve(problem, method=Cluster(client), schedule=0.1)


def test_blocks_that_workers_cannot_see(client, files, monkeypatch):
    store = rs.data.open(files["dense"])
    monkeypatch.chdir(store.folder.parent)
    store._files.folder = store.folder.relative_to(store.folder.parent)  # seen from here alone
    with pytest.raises(ValueError, match="a worker cannot read the blocks"):
        rs.solve(rs.Linear(store), method=Cluster(client))


def test_fit_looks_for_such_workers_before_it_reads(client, processes, files, monkeypatch, capsys):
    monkeypatch.setattr(connection.Path, "resolve", lambda path: path.with_name("elsewhere"))
    monkeypatch.setattr(Source, "batches", None)
    with pytest.raises(SystemExit, match="2"):
        main(["fit", str(files["sparse"]), "--scheduler", processes.address])
    assert "cannot see" in capsys.readouterr().err.splitlines()[-1]


def test_an_unreachable_scheduler(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
    monkeypatch.setattr(connection, "_CONNECT_SECONDS", 0.5)
    with pytest.raises(ConnectionError, match="cannot reach a Dask scheduler"), connect(address):
        pass


@pytest.mark.parametrize("stored", [False, True])
def test_a_path_with_folds_equals_the_local_one(client, rng, tmp_path, stored):
    X = rng.standard_normal((600, 4)).round(3)
    y = X.sum(axis=1) + rng.logistic(size=600) > 0
    np.savetxt(tmp_path / "t.csv", np.c_[X, y], "%g", ",")
    with rs.data.open(tmp_path / "t.csv", cache=tmp_path / "blocks") as store:
        problem = rs.Linear(*([store, None] if stored else [X, y]), "logistic")
        methods = "auto", rs.distributed.Cluster(client)
        local, spread = (rs.path(problem, 3, folds=2, method=method) for method in methods)
    assert set(spread.statuses) == {"converged"}
    np.testing.assert_allclose(spread.values, local.values, rtol=2e-6)
    np.testing.assert_allclose(spread.losses, local.losses, rtol=1e-4)


def test_a_worker_killed_in_the_middle_of_a_pass(client, processes, problem, monkeypatch):
    expected = rs.solve(problem, method=Cluster(client))
    victim, each, rounds = processes.started[1], shards.Shards.each, itertools.count()
    doomed = victim.pid

    def fatal_in_the_third_round(self, task, combine):
        is_third = next(rounds) == 2

        def fatal(shard):
            result = task(shard)
            if is_third and os.getpid() == doomed:
                os.kill(doomed, signal.SIGKILL)
            return result

        return each(self, fatal, combine)

    monkeypatch.setattr(shards.Shards, "each", fatal_in_the_third_round)
    fit = rs.solve(problem, method=Cluster(client))
    assert victim.wait(10) == -signal.SIGKILL
    assert fit.w.tobytes() == expected.w.tobytes()


@pytest.mark.parametrize(("victim", "cause"), [(2, "no workers"), (0, "scheduler was lost")])
def test_losing_the_cluster_is_an_error_not_a_hang(
    client, processes, problem, monkeypatch, victim, cause
):
    if victim == 0:
        processes.add_worker()
        client.wait_for_workers(1, timeout=120)
    monkeypatch.setattr(shards, "_PATIENCE_SECONDS", 0.5)
    with pytest.raises(ConnectionError, match=cause):
        rs.solve(
            problem, method=Cluster(client), callback=lambda _: processes.started[victim].kill()
        )
