"""Dual ascent that spends its time on the rows that still move."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from reshuffle import orders
from reshuffle._engine.losses import Piecewise
from reshuffle._types import Indices
from reshuffle.methods.base import Run
from reshuffle.methods.linear import objective_of
from reshuffle.methods.sdca import SDCA

#: Further visits after an epoch, in multiples of n, and the most sweeps that they may make.
_VISITS, _SWEEPS = 8, 1000


@dataclass(frozen=True)
class RevisitingSDCA(SDCA):
    """Under a piecewise loss, most rows' dual variables soon settle at a bound.

    The few that moved in an epoch are then swept many more times, while they are in the cache.
    """

    name = "sdca"

    def end_epoch(self, run: Run) -> None:
        if isinstance(objective_of(run).loss, Piecewise):
            duals = run.state["duals"][:, 0]
            moved = np.flatnonzero(duals != run.state.get("earlier_duals", 0))
            if 0 < len(moved) <= len(duals) // 2:
                self._revisit(run, moved)
            run.state["earlier_duals"] = duals.copy()
        super().end_epoch(run)

    def _revisit(self, run: Run, rows: Indices) -> None:
        chunk, order = cast(int, run.problem.chunk), orders.Reshuffle()
        sweeps = range(min(_VISITS * run.problem.n // len(rows), _SWEEPS))
        together = max(chunk // len(rows), 1)
        for first in sweeps[::together]:
            places = orders.checked_stack(order, len(rows), run.epoch, sweeps[first:][:together])
            for start in range(0, places.size, chunk):
                self.advance(run, rows[places.ravel()[start : start + chunk]], np.empty(0))
