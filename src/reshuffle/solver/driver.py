"""The driver loops over the epochs. It alone stops a run, records it and reports on it."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from reshuffle import _checks, _threads, orders
from reshuffle._progress import Progress
from reshuffle._types import Floats
from reshuffle.methods.base import SGD, Finding, Method, Run
from reshuffle.orders import Adaptive, Order, Visit
from reshuffle.orders.base import valid
from reshuffle.problems import Problem
from reshuffle.solver import stopping
from reshuffle.solver.bookmark import Bookmark
from reshuffle.solver.epoch import Stepper
from reshuffle.solver.history import History, updates_until
from reshuffle.solver.result import Result, State
from reshuffle.solver.stopping import DIVERGED, Judge, Verdict


def first_value(problem: Problem, w: Floats) -> float | None:
    """Return F at a starting point, where it must be finite."""
    value = problem.unchecked_value(w)
    if value is not None and not math.isfinite(value):
        raise ValueError(f"F is {value} at the starting point: are the data or w0 too large?")
    return value


@dataclass
class Driver:
    """A driver takes one run from its `start`, through `finish`, to its `result`."""

    stepper: Stepper
    judge: Judge
    order: Order
    seed: int
    history: History
    #: None records each epoch at which the method evaluates F.
    record_after: Callable[[float], float] | None
    callback: Callable[[State], object] | None = None
    progress: Progress | None = None
    #: Where an earlier call ended, if this one goes on from there.
    bookmark: Bookmark | None = None
    #: It is called wherever the run is consistent, and so may be saved or stopped.
    on_pause: Callable[[], None] = _threads.stop_if_cancelled

    verdict: Verdict | None = None
    seconds: float = 0.0
    next_record: float = 0
    finite_w: Floats = field(init=False)
    finite_epoch: int = 0
    _clock: float = 0.0
    _before_halt: Floats | None = None
    _shown: Finding = field(default_factory=lambda: Finding(None))

    @property
    def run(self) -> Run:
        return self.stepper.run

    @property
    def method(self) -> Method:
        return self.stepper.method

    @property
    def _seeks_best(self) -> bool:
        return self.stepper.schedule is not None and self.stepper.schedule.covers_best

    def start(self) -> None:
        run = self.run
        method = self.method
        bookmark = self.bookmark
        self.finite_w = run.w.copy()
        self.finite_epoch = run.epoch
        value = first_value(run.problem, run.w)
        if value is None and run.tol is not None:
            raise ValueError("tol is judged by the values of F: give the problem a value function")
        run.first_value = value or 0.0
        began = time.perf_counter()
        with np.errstate(all="ignore"):
            has_state = bookmark and bookmark.state and method.carries_state
            if bookmark and has_state and bookmark.method == repr(method):
                bookmark.restore(run, method, self.order)
                method.carry_over(run)
            else:
                method.start(run)
        spent = time.perf_counter() - began
        first_steps = self.stepper.steps(range(run.epoch, run.epoch + 1), range(1))
        self.stepper.first_step = first_steps.item()
        self._record(self.finite_w, Finding(value))
        self.seconds = spent
        if run.finding:
            self.verdict = self.judge.verdict(run.finding)
        self._pause()

    def finish(self) -> None:
        while self.verdict is None and self.run.epoch < self.run.epochs:
            self._train()
            self._review()
            if self._callback_stops():
                break
            self._pause()

    @np.errstate(all="ignore")  # overflow is reported as divergence
    def _train(self) -> None:
        run = self.run
        run.finding = None
        self._clock = time.perf_counter()
        if not self._share_a_call():
            self._plan_halt()
            self.stepper.epoch(self._visit, self._between_chunks)
        self._tick()

    def _visit(self) -> Visit:
        """Return the indices of the epoch under way, checked for compiled code."""
        run = self.run
        order = self.order
        n = run.problem.n
        if not isinstance(order, Adaptive):
            return orders.checked(order, n, self.seed, run.epoch)
        if run.visit is None:
            run.observer = order.start(n, run.w)
            run.visit = orders.checked(order, n, self.seed, 0)[:]
        elif run.position == 0:
            upcoming = np.array(order.reorder(run.observer, run.visit))
            run.visit = valid(f"the order {order.name!r} in epoch {run.epoch}", upcoming, (n,), n)
        return run.visit

    def _share_a_call(self) -> bool:
        """Run many short epochs of plain SGD in one compiled call, unless they are watched."""
        run = self.run
        stepper = self.stepper
        n = self.run.problem.n
        plain = type(self.method) is SGD and self.method.observer is None
        watched = self.callback or run.tol is not None or self.order.needs_gradients
        count = int(min(stepper.chunk // n, self.next_record - run.epoch, run.epochs - run.epoch))
        if not plain or watched or self._seeks_best or run.position or count < 2:
            return False
        epochs = range(run.epoch, run.epoch + count)
        indices = orders.checked_stack(self.order, n, self.seed, epochs)
        steps = stepper.steps(epochs, range(-(-n // run.batch_size)))
        stepper.advance(indices, steps)
        if not _checks.all_finite(run.w):  # replay, to find the last finite epoch
            run.w[:] = self.finite_w
            for count in range(1, len(epochs) + 1):
                self.finite_w[:] = run.w
                self.finite_epoch = epochs[count - 1]
                stepper.advance(indices[count - 1], steps[count - 1])
                if not _checks.all_finite(run.w):
                    break
        run.epoch += count
        stepper.first_step = float(steps[count - 1, 0])
        return True

    def _between_chunks(self) -> None:
        run = self.run
        self._tick()
        if run.position == self.stepper.halt:
            self._record_inside()
        self._pause()

    def _plan_halt(self) -> None:
        """Have a chunk end at the next record, if that lies inside this epoch."""
        run = self.run
        share = min(self.next_record - run.epoch, 1)
        self.stepper.halt = run.batch_size * updates_until(share, run.problem.n, run.batch_size)
        if share < 1 and self.method.autonomous:
            self._before_halt = self.method.iterate(run).copy()

    def _record_inside(self) -> None:
        """Some methods that set their own steps, such as SDCA, report only at an epoch's end."""
        w = self.method.iterate(self.run)
        if self._before_halt is not None and np.array_equal(w, self._before_halt):
            return
        found = Finding(self.run.problem.unchecked_value(w))
        if stopping.is_finite(found) and _checks.all_finite(w):
            self._record(w, found)
            self._plan_halt()

    def _tick(self) -> None:
        now = time.perf_counter()
        self.seconds += now - self._clock
        self._clock = now

    def _pause(self) -> None:
        """The clock stands still meanwhile."""
        run = self.run
        shown = self._shown
        if self.progress:
            self.progress.show(run.epoch + run.position / run.problem.n, shown.value, shown.gap)
        self.on_pause()
        self._clock = time.perf_counter()

    def _review(self) -> None:
        """Evaluate what is due after an epoch, and reach a verdict if the run is over."""
        run = self.run
        method = self.method
        w = method.iterate(run)
        due = run.epoch >= self.next_record
        if not _checks.all_finite(w):
            self.verdict = DIVERGED
            return
        if run.finding is None and run.tol is not None and not method.autonomous:
            run.finding = method.assess(run)
        if found := run.finding:
            self.verdict = self.judge.verdict(found)
        if run.epoch == run.epochs or self.verdict:  # the last epoch is recorded apart
            return
        if found is None and (due or self._seeks_best):
            found = Finding(run.problem.unchecked_value(w))
            if not stopping.is_finite(found):
                self.verdict = DIVERGED
                return
        if found and (due or self.record_after is None):
            self._record(w, found)
        elif found and self._seeks_best:
            self.history.keep_if_best(w, found.value)
        self.finite_w[:] = w
        self.finite_epoch = run.epoch

    def _record(self, w: Floats, found: Finding) -> None:
        run = self.run
        epoch = run.epoch + run.position / run.problem.n if run.position else run.epoch
        step = self.stepper.first_step
        self._shown = found
        self.history.add(w, found.value, found.gap, epoch=epoch, step=step, seconds=self.seconds)
        self.next_record = self.record_after(epoch) if self.record_after else math.inf

    def _callback_stops(self) -> bool:
        run = self.run
        if self.callback is None or self.verdict == DIVERGED:
            return False
        answer: Any = self.callback(State(run.epoch, run.problem.expand(self.method.iterate(run))))
        # Only True stops: a lambda that logs returns a tuple or a count without meaning to.
        return (answer.item() if getattr(answer, "shape", None) == () else answer) is True

    def result(self) -> Result:
        run = self.run
        history = self.history
        verdict = self.verdict
        found = run.finding or Finding(None)
        w = self.method.iterate(run)
        diverged = verdict is not None and verdict.status == "diverged"
        if not diverged and found.gap is None:
            found = self.method.assess(run)
        if diverged or not stopping.is_finite(found):
            w, found = self._last_finite()
            verdict = verdict if diverged else DIVERGED
        elif self.judge.blew_up(found, history.best_value):
            found = Finding(found.value)
            verdict = DIVERGED
        verdict = self.judge.conclude(verdict, found, tuned=self.stepper.schedule is None)
        if history.last_epoch < run.epoch:
            self._record(w, found)
        if self.progress:
            self.progress.show(run.epoch, found.value, found.gap, last=True)
        return Result(
            w=run.problem.expand(w),
            value=found.value,
            best_w=run.problem.expand(history.best_w),
            gap=found.gap,
            status=verdict.status,
            message=f"{verdict.message} {run.problem.caveat}".rstrip(),
            epochs=run.epoch,
            method=self.method.route(run),
            history=history.arrays(),
            bookmark=self._next_bookmark(verdict),
        )

    def _next_bookmark(self, verdict: Verdict) -> Bookmark | None:
        if self.bookmark is None or verdict.status == "diverged":
            return self.bookmark
        run = self.run
        w = run.problem.expand(run.w)
        if not self.method.carries_state:
            return Bookmark(w, run.epoch)
        return replace(Bookmark.of(run, self.method), w=w)

    def _last_finite(self) -> tuple[Floats, Finding]:
        run = self.run
        history = self.history
        found = Finding(run.problem.unchecked_value(self.finite_w))
        if stopping.is_finite(found):
            run.epoch = self.finite_epoch
            return self.finite_w, found
        run.epoch = int(history.last_epoch)
        return history.last_w, Finding(history.columns["value"][-1])
