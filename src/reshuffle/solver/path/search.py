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
#: Within this share of the least loss, and of the gain, the stronger penalty is the safer choice.
_TIE = 2e-3
#: Penalties that a search tries in each factor of ten.
_RIDGE_PER_DECADE = 2
_WITH_L1_PER_DECADE = 4


def fit_grid(
    drivers: list[PathDriver], alphas: int | Floats, keep: int = 1
) -> tuple[Floats, list[list[PathFit]]]:
    """The penalties, and each driver's fits. A range goes on if the best lies beyond it."""
    found = [driver.start(keep=keep) for driver in drivers]
    runs = list(zip(drivers, found, strict=True))
    if isinstance(alphas, int):
        ranges = [driver.range() for driver in drivers]
        strongest = max(each.strongest for each in ranges)
        weakest = min(each.weakest for each in ranges)
        return _fit_widening(runs, np.geomspace(strongest, weakest, alphas)), found
    for driver, fits in runs:
        driver.run(alphas, fits)
    return alphas, found


def _fit_widening(runs: list[tuple[PathDriver, list[PathFit]]], alphas: Floats) -> Floats:
    """Fit at `alphas`, and on at the same spacing while the held-out loss falls. Returns all."""
    for widenings in range(_MOST_WIDENINGS + 1):
        if widenings:
            ratio = alphas[-1] / alphas[-2]
            more = min(math.ceil(math.log(_WIDENING, 1 / ratio)), len(alphas))
            alphas = np.append(alphas, alphas[-1] * ratio ** np.arange(1, more + 1))
        for driver, fits in runs:
            driver.run(alphas, fits)
        losses = losses_of([fit for _, fits in runs for fit in fits])
        # A run that was resumed may have gone further already.
        if not (len(losses) and _still_falls(alphas, losses[:, : len(alphas)])):
            break
    return alphas


def search(driver: PathDriver, with_points: bool) -> Path:
    """Fit the folds alone. The values, gaps and any solutions are those of the first fold."""
    span = driver.range()
    per_decade = _WITH_L1_PER_DECADE
    if not driver.shared.l1_ratio:  # the held-out loss is all but flat at both ends of the range
        span = Range(span.strongest / RIDGE_MARGIN, span.weakest * RIDGE_MARGIN)
        per_decade = _RIDGE_PER_DECADE
    count = math.ceil(per_decade * max(math.log10(span.strongest / span.weakest), 1)) + 1
    alphas = span.strongest * 10 ** (-np.arange(count) / per_decade)
    fits = driver.start(on_all_rows=False, keep=with_points)
    alphas = _fit_widening([(driver, fits)], alphas)
    found = driver.result(alphas, fits)
    mean = losses_of(fits).mean(axis=0)
    least = mean[found.best]
    noise = driver.problem.dim / driver.problem.n  # the share of the loss that chance may add
    tie = min(_TIE, noise) * min(abs(least), mean[0] - least)
    return replace(found, best=int(np.argmax(mean <= least + tie)))


def _still_falls(alphas: Floats, losses: Floats) -> bool:
    if best_of(losses) < len(alphas) - 1 or not alphas[-1] < alphas[0]:
        return False
    mean = losses.mean(axis=0)
    before = np.interp(np.log(10 * alphas[-1]), np.log(alphas[::-1]), mean[::-1])
    return bool(before - mean[-1] > _STILL_FALLING * abs(mean[-1]))
