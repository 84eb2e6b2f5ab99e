"""This module decides how far down a path to go, on how many folds, and which penalty is best."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from reshuffle._types import Floats
from reshuffle.solver.path.alphas import RIDGE_MARGIN, Range
from reshuffle.solver.path.driver import PathDriver
from reshuffle.solver.path.fits import PathFit, losses_of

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
    """Return the penalties, and each driver's fits. A range goes on if the best lies beyond it."""
    found = [driver.start(keep=keep) for driver in drivers]
    runs = list(zip(drivers, found, strict=True))
    if isinstance(alphas, int):
        ranges = [driver.range() for driver in drivers]
        strongest = max(each.strongest for each in ranges)
        weakest = min(each.weakest for each in ranges)
        grid = np.geomspace(strongest, weakest, alphas)

        def curve_at(alphas: Floats) -> Floats:
            for driver, fits in runs:
                driver.run(alphas, fits)
            losses = losses_of([fit for fits in found for fit in fits], len(alphas))
            return losses.mean(axis=0) if len(losses) else np.empty(0)

        return _widened(grid, curve_at, drivers[0].problem.classes is not None)[0], found
    for driver, fits in runs:
        driver.run(alphas, fits)
    return alphas, found


def _widened(
    alphas: Floats, curve_at: Callable[[Floats], Floats], of_classes: bool
) -> tuple[Floats, Floats]:
    """Return `alphas`, and more at that spacing while the held-out loss falls, with that loss."""
    curve = curve_at(alphas)
    for _ in range(_MOST_WIDENINGS):
        if not (len(curve) and _still_falls(alphas, curve, of_classes)):
            break
        ratio = alphas[-1] / alphas[-2]
        more = min(math.ceil(math.log(_WIDENING, 1 / ratio)), len(alphas))
        alphas = np.append(alphas, alphas[-1] * ratio ** np.arange(1, more + 1))
        curve = curve_at(alphas)
    return alphas, curve


def _still_falls(alphas: Floats, curve: Floats, of_classes: bool) -> bool:
    if of_classes and curve[-1] < _SEPARATED * curve[0]:
        return False
    if not (curve[-1] <= np.fmin.reduce(curve) and alphas[-1] < alphas[0]):
        return False
    before = np.interp(np.log(10 * alphas[-1]), np.log(alphas[::-1]), curve[::-1])
    return bool(before - curve[-1] > _STILL_FALLING * abs(curve[-1]))


class Choice(NamedTuple):
    """A search has found these `losses`, of (folds, alphas), and favours the penalty at `best`."""

    alphas: Floats
    losses: Floats
    best: int


def search(
    alphas: Floats,
    losses_at: Callable[[Floats, int], Floats],
    held_out: list[int],
    of_classes: bool,
    events: float,
    noise: float,
) -> Choice:
    """Find the best penalty over the whole range, from two folds if they agree, and else from all.

    `losses_at` gives the losses of so many folds, which hold out these numbers of rows. If nearly
    all rows have one class, or a count of zero, `events` is the number of the others. Chance may
    add the share `noise` to a loss.
    """
    is_sparing = sum(held_out[:2]) >= _ENOUGH_HELD_OUT and events >= _FEW_EVENTS
    count = 2 if is_sparing else len(held_out)
    losses = np.empty(0)

    def curve_at(alphas: Floats) -> Floats:
        nonlocal losses
        losses = losses_at(alphas, count)
        # Among few events, a fold that misses its own is not odd, but a warning.
        return losses.mean(axis=0) if events < _FEW_EVENTS else guarded_mean(losses, of_classes)

    alphas, curve = _widened(alphas, curve_at, of_classes)
    if count < len(held_out) and not _agree(losses):
        count = len(held_out)
        alphas, curve = _widened(alphas, curve_at, of_classes)
    if events < _EVENTS_FOR_A_COEFFICIENT:  # so few may line up by chance, in every fold
        curve = curve[alphas >= alphas[0] / events]
    least = np.nanmin(curve)
    tie = min(_TIE, noise) * min(abs(least), curve[0] - least)
    tie += abs(least) / events  # a gain that one event could bring is no evidence
    return Choice(alphas, losses, int(np.argmax(curve <= least + tie)))


def round_grid(span: Range, l1_ratio: float, is_wide: bool) -> Floats:
    """Return round penalties, which the last bits of the data cannot move."""
    strongest, weakest = span
    per_decade = _WITH_L1_PER_DECADE
    if not l1_ratio:
        per_decade = _RIDGE_PER_DECADE
        strongest /= RIDGE_MARGIN  # beyond which the model is all but constant
        weakest *= RIDGE_MARGIN if is_wide else 1  # whose weakest fits are alike
    first = math.ceil(per_decade * math.log10(strongest))
    last = min(round(per_decade * math.log10(weakest)), first - per_decade)
    return 10 ** (np.arange(first, last - 1, -1) / per_decade)


def _agree(losses: Floats) -> bool:
    least = losses.min(axis=1)
    return bool((losses[:, losses.sum(axis=0).argmin()] <= least + _AGREEING * abs(least)).all())


def guarded_mean(losses: Floats, of_classes: bool) -> Floats:
    """Return the mean over the folds at each penalty, with a limit on what one odd fold can add.

    A fold's regret is its loss above its own least. The largest regret may pass the next by no
    more than a usual fold's whole loss. For classes that is the loss at the strongest penalty,
    since a few confident mistakes in one fold are the first sign of overfitting.
    """
    losses = np.fmin(losses, np.inf)
    least = losses.min(axis=1, keepdims=True)
    least[np.isinf(least)] = 0
    regrets = np.sort(losses - least, axis=0)
    if len(regrets) > 2:
        usual = np.abs(np.median(losses[:, :1] if of_classes else losses, axis=0))
        regrets[-1] = np.minimum(regrets[-1], regrets[-2] + usual)
    curve: Floats = regrets.mean(axis=0) + np.median(least)
    return curve
