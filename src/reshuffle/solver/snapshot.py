"""A run between two chunks, as the flat dictionary that a checkpoint saves.

It is a bookmark, the history, and how far the call has come. These names are the stored format.
"""

import os

import numpy as np

from reshuffle._types import Floats
from reshuffle.methods.base import Finding
from reshuffle.methods.state import Saved, prefixed, under
from reshuffle.problems import Problem
from reshuffle.solver import recognition
from reshuffle.solver.bookmark import Bookmark
from reshuffle.solver.checkpoint import Checkpoint
from reshuffle.solver.driver import Driver
from reshuffle.solver.stopping import Verdict


class RunFile:
    """It saves a driver to a checkpoint, and restores it from one of the same call."""

    def __init__(
        self, path: str | os.PathLike[str], driver: Driver, given: Problem, w0: Floats
    ) -> None:
        self._driver = driver
        self._checkpoint = Checkpoint(path, recognition.settings(driver, given, w0))
        self.deferring_signals = self._checkpoint.deferring_signals

    def restore(self) -> bool:
        driver, checkpoint = self._driver, self._checkpoint
        if (saved := checkpoint.load()) is None:
            return False
        try:
            reached = _point(driver, saved, "finite_w")
            if "witness" in saved and not recognition.bears_out(saved["witness"], driver, reached):
                raise checkpoint.mismatch(["what the problem's functions compute"])
            _restore(driver, saved)
        except KeyError as error:
            raise checkpoint.damaged(error) from None
        return True

    def offer(self) -> None:
        self._checkpoint.offer(lambda: _take(self._driver))

    def save(self) -> None:
        self._checkpoint.save(_take(self._driver))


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
        "witness": recognition.witness(driver, driver.finite_w),
        **{name: w for name, w in points.items() if not np.array_equal(w, run.w)},
        **{f"column.{k}": got.tolist() if got.dtype == object else got for k, got in columns},
        **prefixed("state", Bookmark.of(run, driver.method).state),
    }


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


def _point(driver: Driver, saved: Saved, name: str) -> Floats:
    """A point that equals `w` is not stored twice. One of all columns may meet a narrowed run."""
    w: Floats = saved[name if name in saved else "w"]
    problem = driver.run.problem
    return w.copy() if len(w) == problem.dim else problem.restrict(w)
