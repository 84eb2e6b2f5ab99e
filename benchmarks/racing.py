"""A race from arrays to a given error in F: `solve` against the fastest peer at its best."""

import math
import multiprocessing.connection
import signal
import time
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

import reshuffle as rs
from benchmarks.harness import Row, best_times, duration, speedup
from benchmarks.linear_peers import peers_for

DEFAULT_TOL = 1e-6
#: Peers get this many times our time and a little more. If none finishes, they get `PATIENCE`.
HEAD_START, PATIENCE = 8, 5.0
LONGEST_WAIT = 20.0


class Outcome(NamedTuple):
    ours: float
    #: The fastest peer and its time. If none finished, no name, and how long they were given.
    peer: str
    theirs: float

    @property
    def ratio(self):
        return self.theirs / self.ours

    def row(self, name):
        if self.peer:
            return speedup(name, self.ours, self.peer, self.theirs)
        result = f"over {self.ratio:.3g}x"
        return Row(name, duration(self.ours), f"none within {duration(self.theirs)}", result)


def race(X, y, settings, error=DEFAULT_TOL, hand_columns=False):
    """Each side runs at the loosest power of ten that reaches `error`, but we never past 1e-6.

    With `hand_columns`, peers that work on columns are spared the copy that makes them contiguous.
    """
    is_close = judges(X, y, settings, error)
    is_close(False)

    def ours(tol):
        return rs.solve(rs.Linear(X, y, **settings), tol=tol).w

    tol = error
    while error != DEFAULT_TOL and tol < 0.1 and is_close(False)(ours(10 * tol)):
        tol *= 10
    start = time.perf_counter()
    w = ours(tol)  # which is warm, since the judge has solved the problem
    our_time = time.perf_counter() - start
    assert is_close(False)(w)
    fits = peer_fits(X, y, settings, hand_columns)
    first = min(HEAD_START * our_time + 0.2, LONGEST_WAIT)
    for patience in sorted({first, max(first, PATIENCE)}):
        if tols := finishers(fits, is_close, patience):
            break
    else:
        return Outcome(our_time, "", patience)
    runs = [partial(fits[name][0], peer_tol) for name, peer_tol in tols.items()]
    repeats = int(np.clip(0.2 / our_time, 1, 7))
    our_time, *times = best_times(partial(ours, tol), *runs, repeats=repeats)
    best, name = min(zip(times, tols, strict=True))
    return Outcome(our_time, name, best)


def judges(X, y, settings, error):
    """For whether the intercept is penalised, a test that a point is within `error` of the best."""

    @cache
    def judge(penalises_intercept):
        problem = rs.Linear(X, y, **settings)
        if penalises_intercept:
            stack = partial(sparse.hstack, format="csr") if sparse.issparse(X) else np.hstack
            wider = stack([X, np.ones((len(y), 1), X.dtype)])
            problem = rs.Linear(wider, y, **settings, intercept=False)
        fit = rs.solve(problem, tol=error / 100)
        assert fit.gap <= error / 10 * fit.value, fit.message
        return lambda w: problem.value(w) - (fit.value - fit.gap) <= error * fit.value

    return judge


def peer_fits(X, y, settings, hand_columns=False):
    """For each peer, its `w` as a function of `tol`, and whether it penalises the intercept."""
    columns = X
    if hand_columns:
        columns = X.tocsc() if sparse.issparse(X) else np.asfortranarray(X)

    def fit(peer, tol, rows=None):
        data = columns if peer.works_on_columns else X
        model = peer.make(tol=tol).fit(*((data, y) if rows is None else (data[rows], y[rows])))
        coef = np.asarray(model.coef_, float)
        intercept = model.intercept_ if settings.get("intercept", True) else []
        return np.append(coef.T if "cyanure" in type(model).__module__ else coef, intercept)

    peers = peers_for(X, y, **settings)
    if "skglm" in peers:  # which must compile all of its loops before it is timed
        some = np.arange(0, len(y), max(len(y) // 200, 1))
        if _fails(partial(fit, peers["skglm"], 1e-4, some)):
            del peers["skglm"]
    return {name: (partial(fit, peer), peer.penalises_intercept) for name, peer in peers.items()}


def _fails(work):
    try:
        work()
    except Exception:  # a peer that cannot take these arrays is out of the race
        return True
    return False


def finishers(fits, is_close, patience):
    """The loosest `tol` that gets there, for the two fastest peers and any nearly as fast.

    A randomised solver may be lucky in this trial, so the runner-up is always timed too.
    """
    found = {}
    best = math.inf
    for name, (fit, penalises_intercept) in fits.items():
        for tol in 10.0 ** -np.arange(1, 15):
            outcome = within(min(patience, 1.5 * best + 0.02), partial(fit, tol))
            if outcome is None:
                break
            w, seconds = outcome
            if np.isfinite(w).all() and is_close(penalises_intercept)(w):
                found[name] = tol, seconds
                best = min(best, seconds)
                break
    slowest = max([1.5 * best + 0.02, *sorted(seconds for _, seconds in found.values())[:2]])
    return {name: tol for name, (tol, seconds) in found.items() if seconds <= slowest}


def within(seconds, work):
    """`work()` and its CPU time, from a child process. None if it fails or takes longer."""
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def timed():
        signal.setitimer(signal.ITIMER_PROF, seconds)
        start = time.thread_time()
        with suppress(Exception):
            result = work(), time.thread_time() - start
            signal.setitimer(signal.ITIMER_PROF, 0)
            sender.send(result)

    child = multiprocessing.get_context("fork").Process(target=timed)
    child.start()
    multiprocessing.connection.wait([receiver, child.sentinel], 20 * seconds + 5)
    outcome = receiver.recv() if receiver.poll() else None
    child.kill()
    child.join()
    return outcome
