"""The loop over penalties keeps all folds in step, shows progress and saves."""

import os
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from functools import partial
from typing import Any, cast

import numpy as np

from reshuffle import _threads
from reshuffle._migrations import paths
from reshuffle._progress import Progress
from reshuffle._types import Floats
from reshuffle.methods.state import prefixed, under
from reshuffle.penalties import L1
from reshuffle.problems import Linear
from reshuffle.solver.auto.linear import Auto
from reshuffle.solver.checkpoint import Checkpoint
from reshuffle.solver.path.alphas import Range, find_range
from reshuffle.solver.path.fits import Mixture, PathFit, Record, Shared, losses_of
from reshuffle.solver.path.folds import Fold
from reshuffle.solver.path.result import Path, Points, best_of
from reshuffle.solver.path.views import SharedReads

#: The most fits that hold their Hessians and residuals at once.
_MOST_AT_ONCE = 12
#: The folds advance by a batch of penalties, whose solutions hold at most this many numbers.
_BATCH_NUMBERS = 2**21
#: With fewer entries in X than this, threads would only take turns at the interpreter.
_ENTRIES_FOR_THREADS = 50_000


class PathDriver:
    """It fits one problem at each of a list of penalties, on all rows and on folds."""

    def __init__(
        self,
        problem: Linear,
        folds: list[Fold],
        l1_ratio: float,
        tol: float,
        seed: int,
        method: Auto | None = None,
        progress: bool = False,
    ) -> None:
        """`method` says where the rows are held: a cluster's moves them to its workers."""
        self.problem = problem
        self.folds = folds
        self.method = method or Auto()
        self.progress = progress
        self._checkpoint: Checkpoint | None = None
        self._saved: dict[str, Any] = {}
        self._fits: list[PathFit] = []
        self._reads: SharedReads | None = None

        penalty = problem.objective.penalty
        own_term = penalty.has_term
        penalty = penalty if own_term else replace(penalty, term=L1(1.0))
        penalised = problem.with_objective(replace(problem.objective, penalty=penalty))
        placed = cast(Linear, self.method.place(penalised, seed))
        objective = placed.objective.with_confirmed_centres()
        with self._blas_limit():
            mixture = Mixture(objective.penalty, l1_ratio, own_term)
            self.shared = Shared(problem.with_objective(objective), placed, mixture, tol, seed)
        self._fold_objective = objective
        if folds and problem.objective.blocks.whole is not None and objective.blocks.whole is None:
            # Shards of rows from memory lose their order, which folds go by.
            self._fold_objective = objective.altered(blocks=penalised.narrowed().objective.blocks)

    def range(self) -> Range:
        shared = self.shared
        return find_range(shared.problem.objective, shared.null, shared.mixture.l1_ratio)

    def resume(
        self, file: str | os.PathLike[str], alphas: object, kind: type[Checkpoint] = Checkpoint
    ) -> None:
        """Go on from `file` if it exists, and save to it from now on."""
        settings = {
            "data or problem": self.problem.identity(),
            "method": "path",
            "alphas": alphas,
            "folds or their rows": self.folds,
            "l1_ratio": self.shared.mixture.l1_ratio,
            "tol": self.shared.tol,
            "seed": self.shared.seed,
        }
        self._checkpoint = kind(file, settings)
        self._saved = paths.upgraded(self._checkpoint.load() or {}, len(self.folds))

    def start(self, on_all_rows: bool = True, keep: int = 1) -> list[PathFit]:
        """Return the fit to all rows, then the folds'. The first `keep` hold their solutions."""
        self._fits, self._reads = self._make_fits(on_all_rows, keep)
        self._restore(self._fits)
        return self._fits

    def run(self, alphas: Floats, fits: list[PathFit]) -> None:
        """Take fits that are in step on to the last of `alphas`, from wherever they are."""
        checkpoint = self._checkpoint
        bar = Progress(len(alphas) * len(fits), unit="fit") if self.progress else None
        large = self._fold_objective.blocks.entries >= _ENTRIES_FOR_THREADS
        threads = _threads.allowed() if large else 1
        batch = self._batch()
        snapshot = partial(_snapshot, self._fits)
        with self._blas_limit(), checkpoint.deferring_signals() if checkpoint else nullcontext():
            for first in range(0, len(fits), _MOST_AT_ONCE):
                group = fits[first : first + _MOST_AT_ONCE]
                while (done := len(group[0].record.values)) < len(alphas):
                    self._advance(group, alphas[done : done + batch], self._reads, threads)
                    if bar:
                        bar.show(sum(len(fit.record.values) for fit in fits), None, None)
                    if checkpoint:
                        checkpoint.offer(snapshot)
                for fit in group:
                    fit.release()
            if checkpoint:
                checkpoint.save(snapshot())
        if bar:
            bar.show(len(alphas) * len(fits), None, None, last=True)

    def result(self, alphas: Floats, fits: list[PathFit]) -> Path:
        """Return the path, with the solutions of the first fit."""
        record = fits[0].record
        losses = losses_of(fits) if self.folds else None
        return Path(
            alphas[: len(record.values)].copy(),
            np.array(record.values),
            np.array(record.gaps),
            tuple(record.statuses),
            losses,
            None if losses is None else best_of(losses),
            fits[0].points or Points(),
            self.problem.intercept * self.problem.objective.outputs,
            tuple(record.messages),
        )

    def _make_fits(self, on_all_rows: bool, keep: int) -> tuple[list[PathFit], SharedReads | None]:
        of_all_rows = self.shared.problem.objective
        of_folds = self._fold_objective
        reads = None
        if self.folds and of_folds.blocks.whole is None:
            threads = _threads.allowed() if type(self.method) is Auto else 1
            reads = SharedReads(of_folds.blocks, threads)
            of_all_rows = of_folds = of_folds.altered(blocks=reads)
        folds = [None, *self.folds] if on_all_rows else self.folds
        fits = [
            PathFit(self.shared, of_folds if fold else of_all_rows, fold, keep=number < keep)
            for number, fold in enumerate(folds)
        ]
        return fits, reads

    def _batch(self) -> int:
        """Return how many penalties share a pass over the held-out rows."""
        if (self._checkpoint or self.progress) and not self.shared.is_closed_form:
            return 1
        quarter_of_memory = self.problem.objective.blocks.memory / 8 / 4
        numbers = min(_BATCH_NUMBERS, quarter_of_memory / _MOST_AT_ONCE)
        return max(int(numbers / self.shared.problem.dim), 1)

    def _blas_limit(self) -> AbstractContextManager[None]:
        """On threads, folds get one BLAS thread each. Without that limit the bits would differ."""
        return _threads.single_blas_thread() if self.folds else nullcontext()

    def _advance(
        self, fits: list[PathFit], alphas: Floats, reads: SharedReads | None, threads: int
    ) -> None:
        def advance(fit: PathFit) -> None:
            with reads.reading() if reads else nullcontext():
                fit.advance(alphas)

        if reads:
            threads = len(fits)
            reads.expect(threads)
        if threads > 1 and len(fits) > 1:
            _threads.on_threads(advance, fits, threads)
        else:
            for fit in fits:
                advance(fit)

    def _restore(self, fits: list[PathFit]) -> None:
        saved = self._saved
        self._saved = {}
        if not saved or (fits[0].points is not None and "0.starts" not in saved):
            return  # a search that kept no solutions starts again if they are wanted now
        for number, fit in enumerate(fits):
            own = under(str(number), saved)
            try:
                fit.theta = own["theta"]
                fit.record = Record(**own["record"])
                if fit.points is not None:
                    fit.points = Points.from_saved(own)
            except KeyError as error:
                raise cast(Checkpoint, self._checkpoint).damaged(error) from None


def _snapshot(fits: list[PathFit]) -> dict[str, Any]:
    saved: dict[str, Any] = {"folds": sum(fit.fold is not None for fit in fits)}
    for number, fit in enumerate(fits):
        points = {} if fit.points is None else fit.points.to_saved()
        saved |= prefixed(str(number), {"theta": fit.theta, "record": asdict(fit.record), **points})
    return saved
