"""The loop over penalties. It keeps all tracks abreast, shows progress and saves."""

import os
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from typing import Any, cast

import numpy as np

from reshuffle import _checks, _threads
from reshuffle._types import Floats
from reshuffle.methods.base import Method
from reshuffle.methods.state import prefixed, under
from reshuffle.penalties import L1
from reshuffle.problems import Linear, Problem
from reshuffle.solver.auto.linear import Auto
from reshuffle.solver.checkpoint import Checkpoint
from reshuffle.solver.path.alphas import Range, find_range
from reshuffle.solver.path.folds import Fold
from reshuffle.solver.path.result import Points
from reshuffle.solver.path.sharing import SharedReads
from reshuffle.solver.path.track import Course, Record, Track
from reshuffle.solver.progress import Progress

#: The most tracks that hold their Hessians and residuals at once.
_ABREAST = 12
#: Between two looks at the clock, tracks go on for about this long, and hold this many numbers.
_STRETCH_SECONDS, _STRETCH_NUMBERS = 0.5, 2**21
#: With fewer entries in X than this, threads would only take turns at the interpreter.
_ENTRIES_FOR_THREADS = 50_000


def check_problem(problem: Problem) -> Linear:
    if not isinstance(problem, Linear):
        raise ValueError(f"a path needs a Linear problem, not {problem!r:.60}")
    penalty = problem.objective.penalty
    if penalty.l2 or not penalty.is_smooth:
        raise ValueError(
            "the problem already has a penalty, but a path sets that itself: "
            "leave l2, l1 and penalty out of Linear, and give alphas and l1_ratio instead"
        )
    if not np.any(penalty.factors):
        raise ValueError("penalty_weights are all zero, which leaves a path nothing to vary")
    return problem


def check_l1_ratio(name: str, value: object) -> float:
    if (ratio := _checks.non_negative(name, value)) > 1:
        raise ValueError(f"{name} must be between 0 and 1, not {value!r}")
    return ratio


@dataclass
class Walk:
    """The path of one problem, ready to be followed on all rows and on folds."""

    problem: Linear
    folds: list[Fold]
    l1_ratio: float
    tol: float
    seed: int
    #: It says where the rows are held: a cluster's moves them to its workers.
    method: Method = Auto()  # noqa: RUF009
    progress: bool = False

    def __post_init__(self) -> None:
        objective = self.problem.objective
        stand_in = replace(objective, penalty=replace(objective.penalty, term=L1(1.0)))
        placed: Any = self.method.place(self.problem.with_objective(stand_in), self.seed)
        problem = self.problem.with_objective(placed.objective.with_confirmed_centres())
        with _threads.single_blas_thread() if self.folds else nullcontext():
            self.course = Course(problem, placed, self.l1_ratio, self.tol, self.seed)
        self._of_folds = problem.objective
        if (
            self.folds
            and objective.blocks.whole is not None
            and placed.objective.blocks.whole is None
        ):
            # Shards of rows from memory lose their order, which folds go by.
            local = self.problem.with_objective(stand_in).narrowed().objective
            self._of_folds = problem.objective.altered(blocks=local.blocks)
        self._checkpoint: Checkpoint | None = None
        self._saved: dict[str, Any] = {}

    def range(self) -> Range:
        course = self.course
        return find_range(course.problem.objective, course.null, course.spreads, self.l1_ratio)

    def resume(
        self, file: str | os.PathLike[str], alphas: object, kind: type[Checkpoint] = Checkpoint
    ) -> None:
        """Go on from `file` if it exists, and save to it from now on."""
        settings = {
            "data or problem": (*self.problem.identity(), *self.problem.fuller_identity()),
            "method": "path",
            "alphas": alphas,
            "folds": self.folds,
            "l1_ratio": self.l1_ratio,
            "tol": self.tol,
            "seed": self.seed,
        }
        self._checkpoint = kind(file, settings)
        self._saved = self._checkpoint.load() or {}

    def has_passed(self, alphas: Floats) -> bool:
        """Whether the checkpoint has moved on from these penalties to a wider range."""
        return "alphas" in self._saved and bool(self._saved["alphas"][-1] < alphas[-1] / 2)

    def follow(
        self,
        alphas: Floats,
        whole: bool = True,
        keep: int = 1,
        suffices: Callable[[Floats], bool] | None = None,
    ) -> list[Track]:
        """The track of all rows, if `whole`, then the folds'. The first `keep` hold their points.

        They end early if the held-out losses so far, a row for each fold, are one that `suffices`.
        """
        course, shared = self.course, None
        rows = [course.problem.objective] * whole + [self._of_folds] * len(self.folds)
        if self.folds and self._of_folds.blocks.whole is None:
            local = type(self.method) is Auto
            shared = SharedReads(self._of_folds.blocks, _threads.allowed() if local else 1)
            rows = [self._of_folds.altered(blocks=shared)] * len(rows)
        parts = zip(rows, [None] * whole + self.folds, strict=True)
        tracks = [Track(course, *part, keep=k < keep) for k, part in enumerate(parts)]
        self._restore(tracks)
        checkpoint = self._checkpoint
        bar = Progress(len(alphas) * len(tracks), unit="fit") if self.progress else None

        def snapshot() -> dict[str, Any]:
            return {"alphas": alphas, **_snapshot(tracks)}

        with checkpoint.deferring_signals() if checkpoint else nullcontext():
            for first in range(0, len(tracks), _ABREAST):
                group, length = tracks[first : first + _ABREAST], 1
                while (done := len(group[0].record.values)) < len(alphas):
                    if suffices and done and suffices(losses_of(group)):
                        break
                    began = time.perf_counter()
                    self._advance(group, alphas[done : done + length], shared)
                    if not suffices:
                        length = self._next_length(length, time.perf_counter() - began)
                    if bar:
                        bar.show(sum(len(track.record.values) for track in tracks), None, None)
                    if checkpoint:
                        checkpoint.offer(snapshot)
                for track in group:
                    track.finish()
            if checkpoint:
                checkpoint.save(snapshot())
        if bar:
            bar.show(len(alphas) * len(tracks), None, None, last=True)
        return tracks

    def _next_length(self, length: int, seconds: float) -> int:
        fitting = length * min(_STRETCH_SECONDS / seconds, 8)
        numbers = min(_STRETCH_NUMBERS, self.problem.objective.blocks.memory / 8 / _ABREAST / 4)
        return max(int(min(fitting, numbers / self.course.problem.dim)), 1)

    def _advance(self, tracks: list[Track], alphas: Floats, shared: SharedReads | None) -> None:
        if not self.folds:
            return tracks[0].advance(alphas)

        def advance(track: Track) -> None:
            with shared.reading() if shared else nullcontext():
                track.advance(alphas)

        threads = _threads.allowed() if self._of_folds.blocks.entries >= _ENTRIES_FOR_THREADS else 1
        if shared:
            shared.expect(threads := len(tracks))
        if threads > 1:
            _threads.on_threads(advance, tracks, threads)
            return
        with _threads.single_blas_thread():  # as on threads, or the bits would differ
            for track in tracks:
                advance(track)

    def _restore(self, tracks: list[Track]) -> None:
        saved, self._saved = self._saved, {}
        if not saved or (tracks[0].points is not None and "0.starts" not in saved):
            return
        for number, track in enumerate(tracks):
            own = under(str(number), saved)
            try:
                track.theta, track.record = own["theta"], Record(**own["record"])
                if track.points is not None:
                    track.points = Points.from_saved(own)
            except KeyError as error:
                raise cast(Checkpoint, self._checkpoint).damaged(error) from None


def losses_of(tracks: list[Track]) -> Floats:
    """The held-out losses, a row for each fold."""
    return np.array([track.record.losses for track in tracks if track.fold is not None])


def _snapshot(tracks: list[Track]) -> dict[str, Any]:
    saved: dict[str, Any] = {}
    for number, track in enumerate(tracks):
        points = {} if track.points is None else track.points.to_saved()
        own = {"theta": track.theta, "record": asdict(track.record), **points}
        saved |= prefixed(str(number), own)
    return saved
