"""The loop over epochs and chunks. It alone stops, records, reports and saves."""

import math
import time
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from reshuffle import _checks, _threads, orders
from reshuffle._engine.balance import PairBalance
from reshuffle._types import Floats, Indices
from reshuffle.errors import DivergenceWarning
from reshuffle.methods.base import SGD, Finding, Method, Run
from reshuffle.orders import Order, Visit
from reshuffle.schedules import Schedule
from reshuffle.solver import snapshot, stopping
from reshuffle.solver.checkpoint import Checkpoint
from reshuffle.solver.history import History
from reshuffle.solver.progress import Progress
from reshuffle.solver.result import Result, State

_CHUNK_SECONDS = 0.05
_LARGEST_CHUNK = 2**17


@dataclass
class Driver:
    run: Run
    method: Method
    order: Order
    schedule: Schedule | None
    seed: int
    history: History
    #: None records each epoch at which the method evaluates F.
    record_after: Callable[[int], float] | None
    callback: Callable[[State], object] | None = None
    checkpoint: Checkpoint | None = None
    progress: Progress | None = None

    seconds: float = 0.0
    next_record: float = 0
    first_step: float = math.nan
    finite_w: Floats = field(init=False)
    finite_epoch: int = 0
    _clock: float = 0.0
    _timed_chunk: int = 8
    _shown: Finding = field(default_factory=lambda: Finding(None))

    def solve(self) -> Result:
        run, checkpoint = self.run, self.checkpoint
        if saved := checkpoint and checkpoint.load():
            snapshot.restore(self, saved)
        else:
            self._start()
        with checkpoint.deferring_signals() if checkpoint else nullcontext():
            while not (run.finding and run.finding.status) and run.epoch < run.epochs:
                self._train()
                self._review()
                if self._callback_stops():
                    break
                self._pause()
            if checkpoint:
                checkpoint.save(snapshot.take(self))
        return self._result()

    def _start(self) -> None:
        run = self.run
        self.finite_w, self.finite_epoch = run.w.copy(), run.epoch
        value = run.problem.unchecked_value(run.w)
        if value is not None and not math.isfinite(value):
            raise ValueError(f"F is {value} at the starting point: are the data or w0 too large?")
        if value is None and run.tol is not None:
            raise ValueError("tol is judged by the values of F: give the problem a value function")
        run.first_value = value or 0.0
        began = time.perf_counter()
        with np.errstate(all="ignore"):
            (self.method._resume if run.state else self.method.start)(run)
        spent = time.perf_counter() - began
        self.first_step = self._steps(range(run.epoch, run.epoch + 1), range(1)).item()
        self._record(self.finite_w, Finding(value))
        self.seconds = spent
        if run.finding:
            run.finding = stopping.judge(run, run.finding, self.method.autonomous)
        self._pause()

    @np.errstate(all="ignore")  # overflow is reported as divergence
    def _train(self) -> None:
        run, method = self.run, self.method
        run.finding, self._clock = None, time.perf_counter()
        if not self._share_a_call():
            if run.position == 0:
                method.begin_epoch(run)
            if method.visits_rows(run):
                self._pass()
            else:
                self.first_step = math.nan
            run.epoch, run.position = run.epoch + 1, 0
            method.end_epoch(run)
        self._tick()

    def _share_a_call(self) -> bool:
        """Run many short epochs of plain SGD in one compiled call, unless they are watched."""
        run, n = self.run, self.run.problem.n
        plain = type(self.method) is SGD and self.method.observer is None
        watched = self.callback or run.tol is not None or self.order.needs_gradients
        count = int(min(self._chunk() // n, self.next_record - run.epoch, run.epochs - run.epoch))
        if not plain or watched or run.position or count < 2:
            return False
        epochs = range(run.epoch, run.epoch + count)
        indices = orders.checked_stack(self.order, n, self.seed, epochs)
        steps = self._steps(epochs, range(-(-n // run.batch_size)))
        self._advance(indices, steps)
        if not _checks.all_finite(run.w):  # replay, to find the last finite epoch
            run.w[:] = self.finite_w
            for count in range(1, len(epochs) + 1):
                self.finite_w[:], self.finite_epoch = run.w, epochs[count - 1]
                self._advance(indices[count - 1], steps[count - 1])
                if not _checks.all_finite(run.w):
                    break
        run.epoch, self.first_step = run.epoch + count, float(steps[count - 1, 0])
        return True

    def _pass(self) -> None:
        run, n, batch = self.run, self.run.problem.n, self.run.batch_size
        visit = self._visit()
        while run.position < n:
            start = run.position
            stop = min(start + max(self._chunk() // batch, 1) * batch, n)
            updates = range(start // batch, -(-stop // batch))
            steps = self._steps(range(run.epoch, run.epoch + 1), updates)[0]
            if start == 0:
                self.first_step = float(steps[0])
            self._advance(visit[start:stop], steps)
            run.position = stop
            if stop < n:
                self._tick()
                self._pause()

    def _visit(self) -> Visit:
        """The epoch's order. Under GraB, this also sets up the balancing of the next one."""
        run, state = self.run, self.run.state
        if not self.order.needs_gradients:
            return orders.checked(self.order, run.problem.n, self.seed, run.epoch)
        if run.position == 0:
            if len(state.get("grab.upcoming", ())) != run.problem.n:
                state["grab.upcoming"] = orders.checked(self.order, run.problem.n, self.seed, 0)[:]
            state["grab.current"] = state["grab.upcoming"].copy()
            state["grab.seen"] = np.zeros(1, dtype=np.int64)
            state["grab.total"], state["grab.held"] = np.zeros_like(run.w), np.zeros_like(run.w)
        run.observer = PairBalance(*(state[f"grab.{name}"] for name in PairBalance._fields))
        current: Indices = state["grab.current"]
        return current

    def _steps(self, epochs: range, updates: range) -> Floats:
        run = self.run
        if self.schedule is None:
            return np.full((len(epochs), len(updates)), run.step)
        steps = self.schedule.grid(epochs, updates, -(-run.problem.n // run.batch_size))
        if steps.shape != (len(epochs), len(updates)):
            raise ValueError(f"the schedule {self.schedule!r} must give one step for each update")
        if not (steps.min() >= 0 and steps.max() < math.inf):
            row, column = np.argwhere(~((steps >= 0) & (steps < math.inf)))[0]
            raise ValueError(
                f"the schedule gives the step {steps[row, column]} in epoch {epochs[row]}: "
                "steps must be finite, and positive or zero"
            )
        return steps

    def _chunk(self) -> int:
        return self.run.problem.chunk or self._timed_chunk

    def _advance(self, indices: Indices, steps: Floats) -> None:
        """Compiled code does not see Ctrl-C, so calls are kept short."""
        began = time.perf_counter()
        self.method.advance(self.run, indices, steps)
        in_time = indices.size * _CHUNK_SECONDS / max(time.perf_counter() - began, 1e-9)
        self._timed_chunk = int(min(max(in_time, 1), _LARGEST_CHUNK))

    def _tick(self) -> None:
        now = time.perf_counter()
        self.seconds, self._clock = self.seconds + now - self._clock, now

    def _pause(self) -> None:
        """The run is consistent here, so it may be saved. The clock stands still meanwhile."""
        run = self.run
        if self.progress:
            self.progress.show(run.epoch + run.position / run.problem.n, *self._shown[:2])
        if self.checkpoint:
            self.checkpoint.offer(lambda: snapshot.take(self))
        try:
            _threads.stop_if_cancelled()
        except _threads.Cancelled:  # how Ctrl-C and SIGTERM reach a run on a thread
            if self.checkpoint:
                self.checkpoint.save(snapshot.take(self))
            raise
        self._clock = time.perf_counter()

    def _review(self) -> None:
        """After an epoch: evaluate what is due, and set a status if the run is over."""
        run, method = self.run, self.method
        w, due = method.iterate(run), run.epoch >= self.next_record
        if not _checks.all_finite(w):
            run.finding = stopping.DIVERGED
            return
        if run.finding is None and run.tol is not None and not method.autonomous:
            run.finding = method.assess(run)
        if run.finding:
            run.finding = stopping.judge(run, run.finding, method.autonomous)
        found = run.finding
        if run.epoch < run.epochs and not (found and found.status):  # the last is recorded apart
            if found is None and due:
                found = Finding(run.problem.unchecked_value(w))
            if found and not stopping.is_finite(found):
                run.finding = stopping.DIVERGED
                return
            if found and (due or self.record_after is None):
                self._record(w, found)
        if run.epoch < run.epochs:
            self.finite_w[:], self.finite_epoch = w, run.epoch

    def _record(self, w: Floats, found: Finding) -> None:
        epoch, self._shown = self.run.epoch, found
        self.history.add(w, *found[:2], epoch=epoch, step=self.first_step, seconds=self.seconds)
        self.next_record = self.record_after(epoch) if self.record_after else math.inf

    def _callback_stops(self) -> bool:
        run = self.run
        if self.callback is None or run.finding is stopping.DIVERGED:
            return False
        answer: Any = self.callback(State(run.epoch, self.method.iterate(run).copy()))
        # Only True stops: a lambda that logs returns a tuple or a count without meaning to.
        return (answer.item() if getattr(answer, "shape", None) == () else answer) is True

    def _result(self) -> Result:
        run, history = self.run, self.history
        found, w = run.finding or Finding(None), self.method.iterate(run).copy()
        if found.status != "diverged" and found.gap is None:
            found = Finding(*self.method.assess(run)[:2], *found[2:])
        if found.status == "diverged" or not stopping.is_finite(found):
            w, found = self._last_finite()
        elif stopping.blew_up(found, run.first_value, history.best_value):
            found = stopping.DIVERGED._replace(value=found.value)
        found = stopping.conclude(run, found, tuned=self.schedule is None)
        if history.last_epoch < run.epoch:
            self._record(w, found)
        if self.progress:
            self.progress.show(run.epoch, found.value, found.gap, last=True)
        if found.status == "diverged" and not _threads.in_job():
            warnings.warn(found.message, DivergenceWarning, stacklevel=4)
        return Result(
            w=w,
            value=found.value,
            best_w=history.best_w,
            gap=found.gap,
            status=found.status or "stopped",
            message=found.message,
            epochs=run.epoch,
            method=self.method.route(run),
            history=history.arrays(),
        )

    def _last_finite(self) -> tuple[Floats, Finding]:
        run = self.run
        found = stopping.DIVERGED._replace(value=run.problem.unchecked_value(self.finite_w))
        if stopping.is_finite(found):
            run.epoch = self.finite_epoch
            return self.finite_w, found
        run.epoch = self.history.last_epoch
        return self.history.last_w, found._replace(value=self.history.columns["value"][-1])
