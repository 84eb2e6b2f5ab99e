"""Dual ascent that spends its time on the rows that still move."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from reshuffle import orders
from reshuffle._types import Floats, Indices
from reshuffle.methods.base import Run
from reshuffle.methods.sdca import SDCA, SDCAState
from reshuffle.solver.auto import constants


@dataclass
class RevisitingState(SDCAState):
    #: The dual variables after the last epoch. None if a row has several.
    earlier_duals: Floats | None = None


@dataclass(frozen=True)
class RevisitingSDCA(SDCA):
    """Under a loss with straight pieces, most rows' dual variables soon settle at a bound.

    The few that moved in an epoch are then swept many more times, while they are in the cache.
    """

    name = "sdca"
    state_type = RevisitingState

    def start(self, run: Run) -> None:
        super().start(run)
        if run.state.duals.shape[1] == 1:
            run.state.earlier_duals = np.zeros(run.problem.n)

    def end_epoch(self, run: Run) -> None:
        state: RevisitingState = run.state
        if state.earlier_duals is not None:
            duals = state.duals[:, 0]
            moved = np.flatnonzero(duals != state.earlier_duals)
            if 0 < len(moved) <= len(duals) // 2:
                self._revisit(run, moved)
            state.earlier_duals[:] = duals
        super().end_epoch(run)

    def error(self, run: Run) -> float:
        state: RevisitingState = run.state
        return state.gain

    def _revisit(self, run: Run, rows: Indices) -> None:
        chunk, order = cast(int, run.problem.chunk), orders.Reshuffle()
        sweeps = range(
            min(constants.REVISITS * run.problem.n // len(rows), constants.REVISIT_SWEEPS)
        )
        together = max(chunk // len(rows), 1)
        for first in sweeps[::together]:
            places = orders.checked_stack(order, len(rows), run.epoch, sweeps[first:][:together])
            for start in range(0, places.size, chunk):
                self.advance(run, rows[places.ravel()[start : start + chunk]], np.empty(0))
