"""Replaying one epoch of a run, gradient by gradient, in O(dim) memory."""

from dataclasses import dataclass, field

import numpy as np

from reshuffle._engine import star
from reshuffle._types import Floats
from reshuffle.orders import Visit
from reshuffle.problems import Problem
from reshuffle.schedules import Schedule

_CHUNK = 2**14


@dataclass
class EpochStatistics:
    """What an epoch showed. `d` is a gradient less the same component's at w*; `e` is w - w*."""

    #: The means of `|g|^2` and of `|w - start|^2`.
    gradients: float = 0.0
    V: float = 0.0
    #: The largest `|g|`, and `|d| / |e|`.
    G: float = 0.0
    L: float = 0.0
    #: The share of updates with `<d, e> <= 0` and `d` not zero.
    negative: float = 0.0
    #: The pairs `(<d, e>, |d|^2)` that no other outdoes in both: they alone decide M and N.
    front: Floats = field(default_factory=lambda: np.empty((0, 2)))

    @property
    def M(self) -> float:
        """The least M of Assumption 5 with N = 0; infinite if there is none."""
        inner, squares = self.front.T
        return np.inf if self.negative else float((squares / inner).max(initial=0))

    def N(self, M: float) -> float:
        """The least N of Assumption 5, given M."""
        excess = float((self.front @ [-M, 1]).max(initial=0))
        if M >= self.M or not excess:
            return 0.0
        return excess / self.V if self.V else np.inf


def replay(
    problem: Problem,
    w_star: Floats,
    start: Floats,
    visit: Visit,
    schedule: Schedule | None = None,
    epoch: int = 0,
    rounding: float = 0.0,
) -> EpochStatistics:
    """Replay an epoch from `start`; with no schedule, stand still there.

    `rounding` is the error that a gradient may have. Assumptions get the benefit of that doubt.
    """
    n = problem.n
    points = np.array([start, w_star, start], problem.dtype)
    scratch = np.empty_like(points)
    seen = EpochStatistics()
    chunk = min(problem.chunk or _CHUNK, _CHUNK)
    for first in range(0, n, chunk):
        updates = range(first, min(first + chunk, n))
        terms, local = problem.terms(visit[first : updates.stop][None])
        steps = np.zeros((1, len(updates)))
        if schedule is not None:
            steps = schedule.grid(range(epoch, epoch + 1), updates, n)
        log = np.empty((len(updates), star.COLUMNS))
        problem.run_kernel(star.descend, terms, points, scratch, local[0], steps[0], log)
        _absorb(seen, log, n, rounding)
    seen.V += float(np.sum((points[0] - start) ** 2, dtype=np.float64)) / n
    return seen


def _absorb(seen: EpochStatistics, log: Floats, n: int, rounding: float) -> None:
    gradients, change, inner, distance, drift = log.T
    seen.gradients += float(gradients.sum()) / n
    seen.V += float(drift.sum()) / n
    seen.G = max(seen.G, float(np.sqrt(gradients.max())))
    size = np.sqrt(change) - rounding
    distance = np.sqrt(distance)
    real = (size > 0) & (distance > 0)
    size = size[real]
    inner = (inner + rounding * distance)[real]
    distance = distance[real]
    seen.L = max(seen.L, float((size / distance).max(initial=0)))
    seen.negative += int(np.count_nonzero(inner <= 0)) / n
    pairs = np.vstack([seen.front, np.column_stack([inner, size**2])])
    pairs = pairs[np.argsort(pairs[:, 0])]
    seen.front = pairs[pairs[:, 1] >= np.maximum.accumulate(pairs[:, 1])]
