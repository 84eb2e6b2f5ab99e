"""This module replays one epoch of a run, to test Nguyen and Tran's Assumption 5 on each update.

An update is at the point w, on a component whose gradient is g there and g* at the optimum w*. Call
`w - w*` its *offset*, and `g - g*` its *change*. The assumption says that in every update

    |change|^2 <= M <change, offset> + N drift,

where the *drift* is the epoch's mean squared distance from its own start. A compiled loop logs
these lengths and products for a chunk of updates at a time, so no gradient is ever stored. Each
chunk's log is added to the `EpochStatistics`, which then give the least M and N that fit.
"""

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
    """These sum up the updates of one epoch."""

    mean_squared_gradient: float = 0.0
    largest_gradient: float = 0.0
    drift: float = 0.0
    #: The largest `|change| / |offset|`, which no smoothness constant can be under.
    largest_secant: float = 0.0
    #: The share of the updates that no M can satisfy alone, as `<change, offset>` is not positive.
    negative_share: float = 0.0
    #: `<change, offset>` and `|change|^2` of the hardest updates, which alone decide M and N.
    products: Floats = field(default_factory=lambda: np.empty(0))
    squared_changes: Floats = field(default_factory=lambda: np.empty(0))

    @property
    def least_M(self) -> float:
        """The assumption holds with N = 0 from this M on. It is infinite if no M will do."""
        if self.negative_share:
            return np.inf
        return float((self.squared_changes / self.products).max(initial=0))

    def least_N(self, M: float) -> float:
        """Return the least N with which the assumption holds at this M."""
        shortfall = float((self.squared_changes - M * self.products).max(initial=0))
        if self.least_M <= M or not shortfall:
            return 0.0
        return shortfall / self.drift if self.drift else np.inf

    def add(self, log: Floats, n: int, rounding: float) -> None:
        """Take in the log of some of the epoch's n updates."""
        squared_gradients, squared_changes, products, squared_offsets, squared_moves = log.T
        self.mean_squared_gradient += float(squared_gradients.sum()) / n
        self.largest_gradient = max(self.largest_gradient, float(np.sqrt(squared_gradients.max())))
        self.drift += float(squared_moves.sum()) / n

        # Rounding must refute nothing, so each update is moved by it in the assumption's favour.
        offsets = np.sqrt(squared_offsets)
        changes = np.sqrt(squared_changes) - rounding
        products = products + rounding * offsets
        telling = (changes > 0) & (offsets > 0)  # any M satisfies the other updates
        secants = changes[telling] / offsets[telling]
        self.largest_secant = max(self.largest_secant, float(secants.max(initial=0)))
        self.negative_share += int(np.count_nonzero(products[telling] <= 0)) / n
        self._keep_hardest(products[telling], changes[telling] ** 2)

    def _keep_hardest(self, products: Floats, squared_changes: Floats) -> None:
        """Drop each update for which another has both a smaller product and a larger change.

        Whatever M and N satisfy that other update then satisfy this one too.
        """
        products = np.append(self.products, products)
        by_product = np.argsort(products)
        squared_changes = np.append(self.squared_changes, squared_changes)[by_product]
        is_hardest = squared_changes >= np.maximum.accumulate(squared_changes)
        self.products = products[by_product][is_hardest]
        self.squared_changes = squared_changes[is_hardest]


def replay(
    problem: Problem,
    w_star: Floats,
    start: Floats,
    visit: Visit,
    schedule: Schedule | None = None,
    epoch: int = 0,
    rounding: float = 0.0,
) -> EpochStatistics:
    """Replay an epoch from `start` or, with no schedule, stand still there.

    `rounding` is the error that a computed gradient may have.
    """
    n = problem.n
    # The loop moves the first of these points, and measures it against w* and the start.
    points = np.array([start, w_star, start], problem.dtype)
    iterate = points[0]
    scratch = np.empty_like(points)
    seen = EpochStatistics()
    chunk = min(problem.chunk or _CHUNK, _CHUNK)
    for first in range(0, n, chunk):
        updates = range(first, min(first + chunk, n))
        terms, (indices,) = problem.terms(visit[first : updates.stop][None])
        if schedule is None:
            steps = np.zeros(len(updates))
        else:
            (steps,) = schedule.grid(range(epoch, epoch + 1), updates, n)
        log = np.empty((len(updates), star.COLUMNS))
        problem.run_kernel(star.descend, terms, points, scratch, indices, steps, log)
        seen.add(log, n, rounding)
    # The log has the points before each update, but the drift is of those after.
    seen.drift += float(np.sum((iterate - start) ** 2, dtype=np.float64)) / n
    return seen
