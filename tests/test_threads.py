import signal
import threading

import pytest

import reshuffle as rs
from reshuffle._threads import Cancelled, on_threads
from reshuffle.errors import DivergenceWarning


def test_jobs_overlap_and_results_keep_their_order():
    both = threading.Barrier(2, timeout=60)
    assert on_threads(lambda x: both.wait() * 0 + x, [3, 1, 4, 5], 2) == [3, 1, 4, 5]
    assert on_threads(abs, [], 2) == []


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
