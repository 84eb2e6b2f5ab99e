"""The errors of a comparison are measured from F*, or from something fair in its place."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from reshuffle.problems import Custom, Linear, Problem, Quadratic
from reshuffle.solver import quietly, solve
from reshuffle.solver.sweep import Trace
from reshuffle.theory.optimum import SharedSolution

_ORIGINS = {
    "given": ("F - F*", "F* = {:.12g} was given."),
    "beaten": ("F - F*", "F* = {:.12g} was given, but runs went below it, and cannot be ranked."),
    "solved": ("F - F*", "F* = {:.12g} was solved for."),
    "lowest": (
        "F - lowest F",
        "F* is not known. The lowest F, {:.12g}, stands in for it: a self-tuned run from the best "
        "end point levelled off there.",
    ),
    "zero": ("loss F", "The minimum is not known, so the error is the loss itself."),
    "below": (
        "F - baseline",
        "F* is not known. Errors are measured from {:.12g}, which is as far below the best run as "
        "the median run is above it. They rank the entries, but their ratios mean little.",
    ),
}
#: The self-tuned run gets at least so many epochs.
_POLISHING_EPOCHS = 200
#: It has levelled off if its second half gains less than this share of all that it gains.
_LEVELLED = 0.01


class Baseline(NamedTuple):
    """Errors are measured from `value`. An error below `resolution` is rounding."""

    value: float
    origin: str
    resolution: float

    @property
    def label(self) -> str:
        return _ORIGINS[self.origin][0]

    @property
    def explanation(self) -> str:
        return _ORIGINS[self.origin][1].format(self.value)


def find(
    problem: Problem,
    traces: Sequence[Trace],
    optimum: float | None,
    solution: SharedSolution,
    first_value: float,
) -> Baseline:
    """The lowest value of the runs never serves: its own run would have an error of zero."""
    rounding = float(np.finfo(problem.dtype).eps)

    def at(value: float, origin: str) -> Baseline:
        resolution = max(rounding * abs(value), rounding**2 * abs(first_value), 1e-300)
        return Baseline(value, origin, resolution)

    histories = [trace.history["value"] for trace in traces if trace.history]
    lowest = float(min((values.min() for values in histories), default=first_value))
    if optimum is not None:
        beaten = lowest < optimum - 100 * at(optimum, "given").resolution
        return at(optimum, "beaten" if beaten else "given")
    with suppress(ValueError):
        return at(solution().value, "solved")
    finished = [trace for trace in traces if trace.status not in ("diverged", "failed")]
    # A network goes on falling for as long as it is trained.
    if finished and isinstance(problem, Custom | Linear | Quadratic):
        polished = _polished(problem, min(finished, key=lambda trace: trace.history["value"][-1]))
        if polished <= lowest + 100 * at(lowest, "lowest").resolution:
            return at(min(polished, lowest), "lowest")
    if lowest >= 0:
        return at(0.0, "zero")
    median = np.median([trace.history["value"][-1] for trace in finished] or [lowest])
    return at(lowest - (float(median) - lowest or abs(lowest)), "below")


def _polished(problem: Problem, best: Trace) -> float:
    """Return F where a self-tuned run from this one's end levels off, or else infinity."""
    epochs = max(int(best.history["epoch"][-1]), _POLISHING_EPOCHS)
    with quietly():
        run = solve(problem, epochs=epochs, w0=best.w, tol=1e-13, record=[epochs // 2])
    values = run.history["value"]
    if run.status == "max_epochs" and values[1] - values[-1] > _LEVELLED * (values[0] - values[-1]):
        return math.inf
    return math.inf if run.status == "diverged" else float(values.min())
