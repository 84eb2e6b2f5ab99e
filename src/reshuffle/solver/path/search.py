"""How far down a path to go: past the penalty with the least held-out loss."""

import math
from dataclasses import replace

import numpy as np

from reshuffle._types import Floats
from reshuffle.solver.path.alphas import RIDGE_MARGIN, Range
from reshuffle.solver.path.driver import PathDriver
from reshuffle.solver.path.fits import PathFit, losses_of
from reshuffle.solver.path.result import Path, best_of

#: The held-out loss still falls if it has lost this share over the last factor of ten in alpha.
_STILL_FALLING = 2e-3
#: The range is then widened by this factor, at most so many times.
_WIDENING = 100
_MOST_WIDENINGS = 3
#: A search ends once the held-out loss has risen by this share, and for this factor in alpha.
_CLEAR_RISE = 0.02
_CLEAR_DISTANCE = 3.0
#: Within this share of the least loss, and of the gain, the stronger penalty is the safer choice.
_TIE = 2e-3
#: Penalties that a search tries in each factor of ten.
_RIDGE_PER_DECADE = 2
_WITH_L1_PER_DECADE = 4


def fit_grid(
    drivers: list[PathDriver], alphas: int | Floats, keep: int = 1
) -> tuple[Floats, list[list[PathFit]]]:
    """The penalties, and each driver's fits. A range is widened if the best lies beyond it."""
    if not isinstance(alphas, int):
        return alphas, [driver.run(alphas, keep=keep) for driver in drivers]
    ranges = [driver.range() for driver in drivers]
    strongest = max(each.strongest for each in ranges)
    weakest = min(each.weakest for each in ranges)
    for widenings in range(_MOST_WIDENINGS + 1):
        grid = np.geomspace(strongest, weakest / _WIDENING**widenings, alphas)
        if widenings < _MOST_WIDENINGS and drivers[0].saved_a_wider_range(grid):
            continue
        found = [driver.run(grid, keep=keep) for driver in drivers]
        losses = losses_of([fit for fits in found for fit in fits])
        if not (len(losses) and _still_falls(grid, losses)):
            break
    return grid, found


def search(driver: PathDriver, with_points: bool) -> Path:
    """Fit the folds alone, and only until their held-out loss has passed its least.

    The values, gaps and any solutions are those of the first fold.
    """
    span = driver.range()
    per_decade = _WITH_L1_PER_DECADE
    if not driver.shared.l1_ratio:  # the held-out loss is all but flat at both ends of the range
        span = Range(span.strongest / RIDGE_MARGIN, span.weakest * RIDGE_MARGIN)
        per_decade = _RIDGE_PER_DECADE
    decades = max(math.log10(span.strongest / span.weakest), 0)
    decades += _MOST_WIDENINGS * math.log10(_WIDENING)
    count = math.ceil(per_decade * decades) + 1
    alphas = span.strongest * 10 ** (-np.arange(count) / per_decade)

    def should_stop(losses: Floats) -> bool:
        tried = alphas[: losses.shape[1]]
        mean = losses.mean(axis=0)
        best = best_of(losses)
        level = mean[-1] - mean[best] <= _CLEAR_RISE * abs(mean[best])
        if not level and tried[best] >= _CLEAR_DISTANCE * tried[-1]:
            return True
        return bool(tried[-1] <= span.weakest) and not _still_falls(tried, losses)

    fits = driver.run(alphas, on_all_rows=False, keep=with_points, should_stop=should_stop)
    found = driver.result(alphas, fits)
    mean = losses_of(fits).mean(axis=0)
    least = mean[found.best]
    noise = driver.problem.dim / driver.problem.n  # the share of the loss that chance may add
    tie = min(_TIE, noise) * min(abs(least), mean[0] - least)
    return replace(found, best=int(np.argmax(mean <= least + tie)))


def _still_falls(alphas: Floats, losses: Floats) -> bool:
    if best_of(losses) < len(alphas) - 1:
        return False
    mean = losses.mean(axis=0)
    before = np.interp(np.log(10 * alphas[-1]), np.log(alphas[::-1]), mean[::-1])
    return bool(before - mean[-1] > _STILL_FALLING * abs(mean[-1]))
