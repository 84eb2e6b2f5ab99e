"""This module tells wild cells, such as a mistyped number, from a tail that carries signal.

One wild cell holds most of its column's variance, so that standardising leaves nothing of the
others. Both lie beyond a wide gap, but only a real tail is borne out by the target.
"""

import math
from itertools import product

import numpy as np

from reshuffle._types import Floats

#: A cell is wild if it lies so many widths of the usual cells beyond them, and nothing says no.
WILD_WIDTHS = 10
#: At each end, at most one of so many cells is wild.
_ONE_IN = 20
#: Fewer cells than this, beside those at the median, do not show what is usual.
_FEWEST = 10
#: The log-likelihood that overturns what the width of a gap suggests.
_EVIDENCE = 5


def may_have_wild_cells(farthest: float, count: int) -> bool:
    """Say whether so many standard deviations are well beyond the extreme of a normal sample."""
    return farthest > math.sqrt(2 * math.log(count)) + 0.5


def usual_ends(values: Floats, targets: Floats, weights: Floats) -> tuple[float, float]:
    """Return the least and greatest values that are not wild. The `targets` are (rows, outputs).

    Of the gaps wider than all the values before them, the cut goes where a straight line through
    the clipped values fits the targets best. Those of rows that weigh nothing have no say.
    """
    ends = possible_ends(values)
    return max(ends, key=lambda cut: ends[cut] + _likelihood(values.clip(*cut), targets, weights))


def possible_ends(values: Floats) -> dict[tuple[float, float], float]:
    """Return each pair of ends that the usual values may have, with its prior log-odds."""
    ordered = np.sort(values)
    varied = int(np.count_nonzero(ordered != ordered[len(ordered) // 2]))
    most = 0 if varied < _FEWEST else max(varied // _ONE_IN, 1)
    cuts = product(_cuts(-ordered[::-1], most), _cuts(ordered, most))
    return {(-low, high): low_odds + high_odds for (low, low_odds), (high, high_odds) in cuts}


def _cuts(rising: Floats, most: int) -> list[tuple[float, float]]:
    """Return the last value and those at which the top may be cut, each with its prior log-odds."""
    tail = rising[-most - 1 :]
    widths = tail[:-1] - rising[most]
    gaps = np.diff(tail) / np.where(widths > 0, widths, np.inf)
    cuts = [
        (float(end), _EVIDENCE if gap > WILD_WIDTHS else -_EVIDENCE)
        for end, gap in zip(tail[:-1][gaps > 1], gaps[gaps > 1], strict=True)
    ]
    return [(float(tail[-1]), 0), *cuts]


def _likelihood(values: Floats, targets: Floats, weights: Floats) -> float:
    """Return the Gaussian log-likelihood of a line through the targets, less a constant."""
    if not (rows := np.count_nonzero(weights)):
        return 0.0
    shares = weights / weights.sum()
    values = values - shares @ values
    targets = targets - shares @ targets
    values /= np.abs(values).max() or 1
    explained = np.sum(((shares * values) @ targets) ** 2)
    possible = (shares @ values**2) * np.sum(shares @ targets**2)
    return -int(rows) / 2 * math.log(max(1 - explained / (possible or 1), 1e-12))
