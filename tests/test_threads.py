import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import reshuffle as rs
from reshuffle import _threads
from reshuffle._threads import Cancelled, allowed, on_threads, ordered_map
from reshuffle.errors import DivergenceWarning


def test_jobs_overlap_and_results_keep_their_order():
    both = threading.Barrier(2, timeout=60)
    assert on_threads(lambda x: both.wait() * 0 + x, [3, 1, 4, 5], 2) == [3, 1, 4, 5]
    assert on_threads(abs, [], 2) == []


@pytest.fixture
def two_threads(monkeypatch):
    monkeypatch.setattr(_threads, "thread_limit", lambda: 2)
    with threadpool_limits(2):
        yield
        assert set(_threads._blas_limits()) == {2}


def overlapping_map():
    both = threading.Barrier(2, timeout=20)
    return ordered_map(lambda x: both.wait() * 0 + x, [3, 1, 4, 5])


def test_a_map_overlaps_its_jobs_but_not_theirs(two_threads):
    def inner(_):
        me = threading.get_ident()
        others = ordered_map(lambda _: threading.get_ident() != me, range(50))
        return any(others), allowed(), max(_threads._blas_limits()), np.geterr()["over"]

    assert overlapping_map() == [3, 1, 4, 5]
    with np.errstate(over="ignore"):
        assert ordered_map(inner, range(4)) == [(False, 1, 1, "ignore")] * 4
    with _threads.single_blas_thread():
        assert allowed() == 2


def test_a_map_raises_what_a_job_raised(two_threads):
    with pytest.raises(ZeroDivisionError):
        ordered_map(lambda x: 1 / x, [1, 0, 2])
    assert overlapping_map() == [3, 1, 4, 5]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_helpers_of_its_own(two_threads):
    overlapping_map()
    if not (child := os.fork()):
        try:
            os._exit(overlapping_map() != [3, 1, 4, 5])
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def test_threads_need_no_semaphore_and_fix_no_start_method():
    script = """
import multiprocessing, sys
sys.modules["multiprocessing.synchronize"] = None
from reshuffle._threads import on_threads, ordered_map
assert on_threads(abs, [-1, -2], 2) == ordered_map(abs, [-1, -2]) == [1, 2]
multiprocessing.set_start_method("spawn")
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_job_does_not_warn_of_divergence_but_other_runs_still_do():
    def diverge(step):
        return rs.solve(rs.Custom(1, 1, lambda w, i: w - 1), schedule=step).status

    assert on_threads(diverge, [1e9], 2) == ["diverged"]
    with pytest.warns(DivergenceWarning):
        diverge(1e9)


def test_ctrl_c_stops_a_run_inside_its_epoch_and_starts_no_other():
    started, cancelled = [], threading.Event()

    def gradient(w, i):
        if i == 100:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return w

    def endless(number):
        started.append(number)
        try:
            rs.solve(rs.Custom(10**12, 1, gradient), order="incremental", schedule=0.1)
        except Cancelled:
            cancelled.set()

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            on_threads(endless, [0, 1], 1)
    finally:
        signal.signal(signal.SIGINT, before)
    assert cancelled.wait(60) and started == [0]


def test_a_job_that_raises_is_heard_while_an_earlier_one_still_runs():
    def job(n):
        return rs.solve(rs.Custom(n, 1, lambda w, i: w), order="incremental", schedule=0.1)

    with pytest.raises(ValueError, match="n must be"):
        on_threads(job, [10**12, 0], 2)
