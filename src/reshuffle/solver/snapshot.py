"""A run between two chunks, as the flat dictionary that a checkpoint saves.

It is a bookmark, the history, and how far the call has come. These names are the stored format.
"""

from typing import TYPE_CHECKING

import numpy as np

from reshuffle._types import Floats
from reshuffle.methods.base import Finding
from reshuffle.methods.state import Saved, prefixed, under
from reshuffle.solver.bookmark import Bookmark
from reshuffle.solver.stopping import Verdict

if TYPE_CHECKING:
    from reshuffle.solver.driver import Driver


def take(driver: "Driver") -> Saved:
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
        "witness": _witness(driver, driver.finite_w),
        **{name: w for name, w in points.items() if not np.array_equal(w, run.w)},
        **{f"column.{k}": got.tolist() if got.dtype == object else got for k, got in columns},
        **prefixed("state", Bookmark.of(run, driver.method).state),
    }


def is_of_other_functions(driver: "Driver", saved: Saved) -> bool:
    """Whether users' functions have been edited, judged where the run went."""
    if "witness" not in saved:
        return False
    then = saved["witness"]
    now = _witness(driver, _point(driver, saved, "finite_w"))
    return then.shape != now.shape or not np.allclose(then, now, rtol=1e-12, atol=0, equal_nan=True)


def restore(driver: "Driver", saved: Saved) -> None:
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


def _point(driver: "Driver", saved: Saved, name: str) -> Floats:
    """A point that equals `w` is not stored twice. One of all columns may meet a narrowed run."""
    w: Floats = saved[name if name in saved else "w"]
    problem = driver.run.problem
    return w.copy() if len(w) == problem.dim else problem.restrict(w)


def _witness(driver: "Driver", w: Floats) -> Floats:
    points = driver.first_w, (driver.first_w + w) / 2, w
    return np.concatenate([driver.run.problem.witness(point) for point in points])
