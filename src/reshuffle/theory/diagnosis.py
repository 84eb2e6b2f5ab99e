"""This module tests Nguyen and Tran's assumptions along a real run."""

import math
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reshuffle import _checks, orders, schedules
from reshuffle._types import Floats
from reshuffle.errors import DivergenceWarning
from reshuffle.problems import Problem
from reshuffle.problems.base import check_problem
from reshuffle.solver import solve
from reshuffle.theory.findings import Diagnosis, judge
from reshuffle.theory.optimum import solution
from reshuffle.theory.replay import EpochStatistics, replay
from reshuffle.theory.structure import proven_pl, structure


def diagnose(
    problem: Problem,
    *,
    order: orders.OrderLike = "reshuffle",
    schedule: float | schedules.Schedule | None = None,
    epochs: int | None = None,
    w0: ArrayLike | None = None,
    seed: int = 0,
    w_star: ArrayLike | None = None,
    M: float | None = None,
    watch: int | None = None,
) -> Diagnosis:
    """Run plain SGD, and test Nguyen and Tran's assumptions along the way.

    In each watched epoch, every gradient is compared with the same component's at w*. No gradient
    is stored, so the memory is a few copies of `w`.

    Parameters
    ----------
    problem, order, schedule, epochs, w0, seed
        As in `solve`. Without a schedule, a constant step is found that does not diverge.
    w_star : array, optional
        The minimiser. By default it is computed for a convex problem; for any other, the run's
        best iterate stands in.
    M : float, optional
        The M at which to report N. By default the least that needs no N or, failing that, L.
    watch : int, optional
        How many epochs to watch, the early ones most closely; by default up to 40, and fewer on
        large problems. A watched epoch costs O(n dim).

    Examples
    --------
    >>> import reshuffle as rs
    >>> problem = rs.Quadratic([[[-1.0]], [[3.0]]], [[0.0], [0.0]])
    >>> seen = diagnose(problem, order="incremental", schedule=0.05, epochs=1, w0=[1.0], M=3)
    >>> round(seen.N, 3), seen.step, seen.findings[-1].verdict
    (569.142, 0.05, 'refuted')
    """
    check_problem(problem)
    M = _checks.optional(_checks.positive)("M", M)
    watch = _checks.optional(_checks.whole)("watch", watch)
    order = orders.resolve(order)
    if order.needs_gradients:
        raise ValueError(f"the order {order.name} cannot be replayed, so it cannot be diagnosed")
    if problem.composite:
        raise ValueError(
            "the assumptions are about smooth components: set l1 = 0, and give no bounds or penalty"
        )
    start = problem.initial(seed) if w0 is None else problem.checked_point(w0, "w0")
    w_star = None if w_star is None else problem.checked_point(w_star, "w_star")
    run: dict[str, Any] = {"order": order, "w0": start, "seed": seed}
    for steps in _candidates(problem, schedule, run):
        epochs = _checks.whole("epochs", (steps.length or 100) if epochs is None else epochs)
        run |= {"schedule": steps.bind(problem, epochs), "epochs": epochs}
        with warnings.catch_warnings(action="ignore", category=DivergenceWarning):
            trial = solve(problem, **run)
        if trial.status != "diverged":
            break
    else:
        raise ValueError("the run diverged, so there is nothing to diagnose: use a smaller step")
    if w_star is None:
        with suppress(ValueError):  # the run's best iterate then stands in
            w_star = solution(problem).w
    tracker = _Tracker(problem, trial.best_w if w_star is None else w_star, start)
    cost = problem.n * max(problem.dim, problem.work)
    watched = _spread(watch or min(40, max(2, 10**9 // cost)), trial.epochs)

    def look(epoch: int, w: Floats) -> bool:
        if epoch in watched:
            visit = orders.checked(problem.arrange(order), problem.n, seed, epoch)
            tracker.add(w, visit, run["schedule"], epoch)
        return epoch >= max(watched)

    if not look(0, start):
        solve(problem, record=epochs, callback=lambda state: look(state.epoch, state.w), **run)
    seen = tracker.diagnosis(M, stand_in=w_star is None)
    seen.findings.extend(judge(problem, seen, tracker.scale))
    return seen


def _candidates(
    problem: Problem, schedule: float | schedules.Schedule | None, run: dict[str, Any]
) -> list[schedules.Schedule]:
    """Return the given schedule, or else `solve`'s first step and ever smaller ones."""
    if schedule is not None:
        return [schedules.resolve(schedule)]
    step = float(solve(problem, method="sgd", epochs=1, **run).history["step"][-1])
    return [schedules.Constant(step / 3**cuts) for cuts in range(10)]


def _spread(count: int, epochs: int) -> set[int]:
    """Return so many epochs from first to last, ever further apart."""
    count = min(count, epochs)
    skipped = (epochs - count) * np.linspace(0, 1, count) ** 3
    return {place + int(extra) for place, extra in enumerate(skipped)}


class _Tracker:
    def __init__(self, problem: Problem, star: Floats, start: Floats) -> None:
        self._problem = problem
        self._star = star
        self._form = structure(problem)
        self._r0 = float(np.linalg.norm(start - star))
        self._least = problem.unchecked_value(star)
        #: The mean of the components' infima, if it is known.
        self._floor = 0.0 if proven_pl(problem) else None
        if self._form:
            self._floor = self._form.floor()
        at_start = self._squared_gradients(start)
        at_star = self._squared_gradients(star)
        typical, largest = np.sqrt(np.maximum(at_start, at_star)).tolist()
        self._s2 = at_star[0]
        #: The size of a gradient, against which one counts as zero.
        self.scale = typical + (problem.L or 0) * float(np.linalg.norm(star))
        self._epsilon = float(np.finfo(problem.dtype).eps)
        self._rounding = 16 * self._epsilon * (self.scale + largest)
        self._epochs: list[EpochStatistics] = []
        self._rows: list[tuple[float, ...]] = []

    def add(self, w: Floats, visit: orders.Visit, schedule: schedules.Schedule, epoch: int) -> None:
        problem = self._problem
        self._epochs.append(replay(problem, self._star, w, visit, schedule, epoch, self._rounding))
        value = problem.unchecked_value(w)
        step = schedule.grid(range(epoch, epoch + 1), range(1), problem.n)
        # Where the components' minima are unknown, F* is above their mean: the ratio only grows.
        floor = self._least if self._floor is None else self._floor
        average = self._ratio(self._squared_gradients(w)[0], value, floor)
        own = self._ratio(float(np.sum(problem.unchecked_gradient(w) ** 2)), value, self._least)
        self._rows.append((epoch, step.item(), math.nan if value is None else value, average, own))

    def diagnosis(self, M: float | None, stand_in: bool) -> Diagnosis:
        epochs = self._epochs
        names = ("epoch", "step", "value", "average_pl", "pl")
        history = dict(zip(names, np.array(self._rows).T, strict=True))
        history["epoch"] = history["epoch"].astype(int)
        history["M"] = np.array([epoch.least_M for epoch in epochs])
        L = max(epoch.largest_secant for epoch in epochs)
        without_N = float(history["M"].max())
        if M is None:
            M = without_N if math.isfinite(without_N) else (self._problem.L or L)
        history["N"] = np.array([epoch.least_N(M) for epoch in epochs])
        history["negative"] = np.array([epoch.negative_share for epoch in epochs])
        known = self._least is not None and self._floor is not None and math.isfinite(self._floor)
        return Diagnosis(
            mu_pl=_least(history["average_pl"]),
            pl=_least(history["pl"]),
            M=M or None,
            N=float(history["N"].max()) if np.isfinite(history["N"]).all() else None,
            step=float(history["step"][history["N"].argmax()]),
            negative=float(history["negative"].mean()),
            L=L or None,
            G=max(epoch.largest_gradient for epoch in epochs),
            r0=self._r0,
            s2=self._s2,
            excess=max((self._least or 0) - (self._floor or 0), 0.0) if known else None,
            stand_in=stand_in,
            history=history,
        )

    def _squared_gradients(self, w: Floats) -> tuple[float, float]:
        if self._form is not None:
            return self._form.squared_gradients(w)
        still = replay(self._problem, w, w, orders.Incremental().indices(self._problem.n, 0, 0))
        return still.mean_squared_gradient, still.largest_gradient**2

    def _ratio(self, squared: float, value: float | None, least: float | None) -> float:
        """Return `squared / (2 (value - least))`, or NaN where either is lost in rounding."""
        if value is None or least is None or math.isinf(least):
            return math.nan
        noise = 1e3 * max(self._epsilon * abs(least), self._rounding**2 / (self._problem.L or 1))
        return squared / (2 * (value - least)) if value - least > noise else math.nan


def _least(ratios: Floats) -> float | None:
    return None if np.isnan(ratios).all() else float(np.nanmin(ratios))
