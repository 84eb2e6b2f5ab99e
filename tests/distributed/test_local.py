"""The cluster that `connect(N)` starts."""

import os
import signal

import numpy as np
import pytest
from distributed import Client

import reshuffle as rs
from reshuffle.distributed import Cluster, connect, shards
from tests import naive

pytestmark = pytest.mark.filterwarnings("ignore:.*unclosed:ResourceWarning")


@pytest.fixture(scope="module")
def local():
    with connect(1) as client:
        yield client


@pytest.fixture(scope="module")
def problem():
    rng = np.random.default_rng(0)
    X, y = naive.data(rng, "poisson", n=60)
    return rs.Linear(X, y, "poisson", l2=0.01, offset=rng.standard_normal(60))


def test_a_client_without_the_key_is_turned_away(local):
    address = local.scheduler.address
    assert address.startswith("tls://127.0.0.1:")
    with pytest.raises(OSError, match=r"closed|Timed out"):
        Client(address.replace("tls", "tcp"), timeout=0.5, set_as_default=False)


def test_counts_with_offsets_reach_the_optimum_with_the_same_bits_each_time(local, problem):
    fits = [rs.solve(problem, method=Cluster(local)) for _ in range(3)]
    assert len({fit.w.tobytes() for fit in fits}) == 1
    assert fits[0].value - rs.solve(problem, tol=1e-12).value <= fits[0].gap <= 1e-6


def test_a_paused_worker_is_an_error_not_a_hang(local, problem, monkeypatch):
    def set_status(dask_worker, name):
        dask_worker.status = type(dask_worker.status)[name]

    monkeypatch.setattr(shards, "_PATIENCE_SECONDS", 0.3)
    try:
        with pytest.raises(ConnectionError, match="paused"):
            rs.solve(
                problem,
                method=Cluster(local),
                callback=lambda _: local.run(set_status, name="paused"),
            )
    finally:
        local.run(set_status, name="running")


def test_a_fit_goes_on_when_its_only_worker_is_restarted(local, problem):
    expected, victims = rs.solve(problem, method=Cluster(local)), [*local.run(os.getpid).values()]
    fit = rs.solve(
        problem,
        method=Cluster(local),
        callback=lambda _: victims and os.kill(victims.pop(), signal.SIGKILL),
    )
    assert not victims
    assert fit.w.tobytes() == expected.w.tobytes()
