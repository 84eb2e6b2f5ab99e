"""This module saves a run of `solve` to a checkpoint, and resumes it from one of the same call.

A call is known by all that decides its bits, with users' code known by what it computes. The names
of the settings and of the saved entries are the stored format: add to them, and never change one.
"""

import os
from collections.abc import Iterable

import numpy as np

from reshuffle import _checks, _threads, orders
from reshuffle._types import Floats
from reshuffle.methods.base import Finding
from reshuffle.methods.state import Saved, prefixed, under
from reshuffle.problems import Problem
from reshuffle.solver.bookmark import Bookmark
from reshuffle.solver.checkpoint import Checkpoint
from reshuffle.solver.driver import Driver
from reshuffle.solver.epoch import trial
from reshuffle.solver.stopping import Verdict
from reshuffle.solver.tuning import Tuned


def finish_with_checkpoint(
    driver: Driver, path: str | os.PathLike[str], given: Problem, w0: Floats
) -> None:
    """Start or resume the run, and finish it. `given` and `w0` are the caller's, not narrowed."""
    identity = [type(given).__name__, *given.identity()]
    data = [entry for entry in identity if not callable(entry)]
    functions = [entry for entry in identity if callable(entry)]
    checkpoint = Checkpoint(path, {"data or problem": data, "w0": w0, **_options(driver)})

    def witness(w: Floats) -> Floats:
        found = (function(point) for point in (w0, (w0 + w) / 2, w) for function in functions)
        return np.concatenate([np.empty(0), *found])

    def snapshot() -> Saved:
        return {"witness": witness(driver.finite_w), **_take(driver)}

    def save_if_due() -> None:
        checkpoint.offer(snapshot)
        try:
            _threads.stop_if_cancelled()
        except _threads.Cancelled:  # how Ctrl-C and SIGTERM reach a run on a thread
            checkpoint.save(snapshot())
            raise

    driver.on_pause = save_if_due
    if (saved := checkpoint.load()) is None:
        driver.start()
    else:
        try:
            now = witness(_point(driver, saved, "finite_w"))
            then = saved.get("witness", now)
            if then.shape != now.shape or not np.allclose(then, now, 1e-12, 0, equal_nan=True):
                raise checkpoint.mismatch(["what the problem's functions compute"])
            _restore(driver, saved)
        except KeyError as error:
            raise checkpoint.damaged(error) from None
    with checkpoint.deferring_signals():
        driver.finish()
        checkpoint.save(snapshot())


@np.errstate(all="ignore")
def _options(driver: Driver) -> dict[str, object]:
    """Return the settings of a call but for its problem and its start."""
    run = driver.run
    order = driver.order
    schedule = driver.stepper.schedule
    method = driver.method.method if isinstance(driver.method, Tuned) else driver.method
    n = run.problem.n
    last = max(run.epochs - 1, 0)
    few = sorted({0, min(1, run.epochs), run.epochs // 2, last})
    updates = -(-n // run.batch_size)

    def visits(epochs: Iterable[int]) -> list[Floats]:
        return [orders.checked(order, n, driver.seed, k)[:4096] for k in epochs]

    def steps(epochs: Iterable[int]) -> list[Floats] | None:
        if schedule is None:
            return None
        some = range(0, updates, updates // 64 + 1)
        return [schedule.grid(range(k, k + 1), some, updates) for k in epochs]

    def spread(count: int) -> range:
        return range(0, last + 1, last // count + 1)

    first_steps = later_visits = None
    if not _checks.is_built_in(method):
        first_steps = trial(run, method, np.arange(min(4 * run.batch_size, n)), 1e-3, epochs=2)
    if isinstance(order, orders.Function) or not _checks.is_built_in(order):
        later_visits = visits(spread(64))
    return {
        "method": driver.method.identity(),
        "method's steps": first_steps,
        "order": (order.name, visits([0, 1])),
        "order's later epochs": later_visits,
        "schedule": steps(few),
        "schedule's other epochs": steps(spread(1024)),
        "epochs": run.epochs,
        "batch_size": run.batch_size,
        "seed": driver.seed,
        "tol": run.tol,
        "record": driver.record_after and [driver.record_after(k) for k in few],
        "metrics": list(driver.history.columns),
    }


def _take(driver: Driver) -> Saved:
    run = driver.run
    history = driver.history
    found = run.finding or Finding(None)
    points = {"finite_w": driver.finite_w, "best_w": history.best_w, "recorded_w": history.last_w}
    columns = enumerate(history.arrays().values())
    return {
        "w": run.w,
        "epoch": run.epoch,
        "position": run.position,
        "step": run.step,
        "batch_size": run.batch_size,
        "first_value": run.first_value,
        "value": found.value,
        "gap": found.gap,
        "verdict": driver.verdict,
        "recent_values": driver.judge.recent_values,
        "reachable": driver.judge.reachable,
        "finite_epoch": driver.finite_epoch,
        "seconds": driver.seconds,
        "next_record": driver.next_record,
        "first_step": driver.stepper.first_step,
        "best_value": history.best_value,
        **{name: w for name, w in points.items() if not np.array_equal(w, run.w)},
        **{f"column.{k}": got.tolist() if got.dtype == object else got for k, got in columns},
        **prefixed("state", Bookmark.of(run, driver.method).state),
    }


@np.errstate(all="ignore")
def _restore(driver: Driver, saved: Saved) -> None:
    run = driver.run
    history = driver.history
    run.w = _point(driver, saved, "w")
    run.epoch = saved["epoch"]
    run.position = saved["position"]
    run.step = saved["step"]
    run.batch_size = saved["batch_size"]
    run.first_value = saved["first_value"]
    run.finding = None if saved["value"] is None else Finding(saved["value"], saved["gap"])
    driver.verdict = Verdict(*saved["verdict"]) if saved["verdict"] else None
    driver.judge.recent_values = saved.get("recent_values", [])
    driver.judge.reachable = saved["reachable"]
    driver.finite_w = _point(driver, saved, "finite_w")
    driver.finite_epoch = saved["finite_epoch"]
    driver.seconds = saved["seconds"]
    driver.next_record = saved["next_record"]
    driver.stepper.first_step = saved["first_step"]
    history.best_w = _point(driver, saved, "best_w")
    history.last_w = _point(driver, saved, "recorded_w")
    history.best_value = saved["best_value"]
    for place, name in enumerate(history.columns):
        history.columns[name] = list(saved[f"column.{place}"])
    Bookmark(run.w, state=under("state", saved)).restore(run, driver.method, driver.order)
    if driver.verdict is None and run.finding and driver.method.autonomous:
        driver.verdict = driver.judge.verdict(run.finding)


def _point(driver: Driver, saved: Saved, name: str) -> Floats:
    """A point that equals `w` is not stored twice. One of all columns may meet a narrowed run."""
    w: Floats = saved[name if name in saved else "w"]
    problem = driver.run.problem
    return w.copy() if len(w) == problem.dim else problem.restrict(w)
