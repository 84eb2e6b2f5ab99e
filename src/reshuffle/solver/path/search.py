"""How far down a path to go, on how many folds, and which penalty the held-out losses favour."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from reshuffle._types import Floats
from reshuffle.solver.path.alphas import RIDGE_MARGIN
from reshuffle.solver.path.driver import PathDriver
from reshuffle.solver.path.fits import PathFit, losses_of
from reshuffle.solver.path.result import Path

#: The held-out loss still falls if it has lost this share over the last factor of ten in alpha.
_STILL_FALLING = 2e-3
#: Under this share of its first value, the loss of classes falls for ever and gains nothing.
_SEPARATED = 1e-3
#: The range is then widened by this factor, at most so many times.
_WIDENING = 100
_MOST_WIDENINGS = 3
#: Within this share of the least loss, and of the gain, the stronger penalty is the safer choice.
_TIE = 2e-3
#: Two folds settle a search if they hold out so many rows, and their joint choice comes within this
#: share of each one's least loss.
_ENOUGH_HELD_OUT = 400
_AGREEING = 0.01
#: With fewer events, all folds are fitted, and each counts in full.
_FEW_EVENTS = 50
#: Peduzzi and others (1996) ask for so many. With fewer in all, only strong penalties are taken.
_EVENTS_FOR_A_COEFFICIENT = 10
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
        grid = np.geomspace(strongest, weakest, alphas)
        return _fit_widening(runs, grid, lambda losses: losses.mean(axis=0)), found
    for driver, fits in runs:
        driver.run(alphas, fits)
    return alphas, found


def _fit_widening(
    runs: list[tuple[PathDriver, list[PathFit]]], alphas: Floats, curve: Callable[[Floats], Floats]
) -> Floats:
    """Fit at `alphas`, and on at that spacing while the `curve` of the folds' losses falls.

    Returns all the penalties that were tried.
    """
    of_classes = runs[0][0].problem.classes is not None
    for widenings in range(_MOST_WIDENINGS + 1):
        if widenings:
            ratio = alphas[-1] / alphas[-2]
            more = min(math.ceil(math.log(_WIDENING, 1 / ratio)), len(alphas))
            alphas = np.append(alphas, alphas[-1] * ratio ** np.arange(1, more + 1))
        for driver, fits in runs:
            driver.run(alphas, fits)
        losses = losses_of([fit for _, fits in runs for fit in fits], len(alphas))
        if not (len(losses) and _still_falls(alphas, curve(losses), of_classes)):
            break
    return alphas


def _still_falls(alphas: Floats, curve: Floats, of_classes: bool) -> bool:
    if of_classes and curve[-1] < _SEPARATED * curve[0]:
        return False
    if not (curve[-1] <= np.fmin.reduce(curve) and alphas[-1] < alphas[0]):
        return False
    before = np.interp(np.log(10 * alphas[-1]), np.log(alphas[::-1]), curve[::-1])
    return bool(before - curve[-1] > _STILL_FALLING * abs(curve[-1]))


def search(driver: PathDriver, with_points: bool, events: float = math.inf) -> Path:
    """Find the best penalty over the whole range, from two folds if they agree, and else from all.

    The values, gaps and any solutions are those of the first fold. If nearly all rows have one
    class, or a count of zero, `events` is the number of the others.
    """
    problem = driver.problem
    curve = partial(guarded_mean, of_classes=problem.classes is not None)
    if events < _FEW_EVENTS:  # a fold that misses its one event is not odd, but a warning
        curve = partial(np.mean, axis=0)
    alphas = _grid(driver)
    fits = driver.start(on_all_rows=False, keep=with_points)
    used = fits[:2]
    held_out = sum(fold.test.counts().sum() for fold in driver.folds[:2])
    if held_out < _ENOUGH_HELD_OUT or events < _FEW_EVENTS:
        used = fits
    alphas = _fit_widening([(driver, used)], alphas, curve)
    if len(used) < len(fits) and not _agree(losses_of(used, len(alphas))):
        driver.run(alphas, fits[2:])
        used = fits
        alphas = _fit_widening([(driver, used)], alphas, curve)
    losses = curve(losses_of(used, len(alphas)))
    if events < _EVENTS_FOR_A_COEFFICIENT:  # so few may line up by chance, in every fold
        losses = losses[alphas >= alphas[0] / events]
    least = losses.min()
    noise = problem.dim / problem.n  # the share of the loss that chance may add
    tie = min(_TIE, noise) * min(abs(least), losses[0] - least)
    tie += abs(least) / events  # a gain that one event could bring is no evidence
    return replace(driver.result(alphas, used), best=int(np.argmax(losses <= least + tie)))


def _grid(driver: PathDriver) -> Floats:
    """Round penalties, which the last bits of the data cannot move."""
    strongest, weakest = driver.range()
    per_decade = _WITH_L1_PER_DECADE
    if not driver.shared.l1_ratio:
        per_decade = _RIDGE_PER_DECADE
        strongest /= RIDGE_MARGIN  # beyond which the model is all but constant
        problem = driver.problem
        if (
            problem.features >= problem.n and problem.classes is None
        ):  # whose weakest fits are alike
            weakest *= RIDGE_MARGIN
    first = math.ceil(per_decade * math.log10(strongest))
    last = min(round(per_decade * math.log10(weakest)), first - per_decade)
    return 10 ** (np.arange(first, last - 1, -1) / per_decade)


def _agree(losses: Floats) -> bool:
    least = losses.min(axis=1)
    return bool((losses[:, losses.sum(axis=0).argmin()] <= least + _AGREEING * abs(least)).all())


def guarded_mean(losses: Floats, of_classes: bool) -> Floats:
    """The mean over the folds at each penalty, with a limit on what one odd fold can add.

    A fold's regret is its loss above its own least. The largest regret may pass the next by no
    more than a usual fold's whole loss. For classes that is the loss at the strongest penalty,
    since a few confident mistakes in one fold are the first sign of overfitting.
    """
    losses = np.nan_to_num(losses, nan=np.inf, posinf=np.inf)
    least = losses.min(axis=1, keepdims=True)
    least[np.isinf(least)] = 0
    regrets = np.sort(losses - least, axis=0)
    if len(regrets) > 2:
        usual = np.abs(np.median(losses[:, :1] if of_classes else losses, axis=0))
        regrets[-1] = np.minimum(regrets[-1], regrets[-2] + usual)
    curve: Floats = regrets.mean(axis=0) + np.median(least)
    return curve
