"""The best penalty, for as few fits as will find it."""

import math
from dataclasses import replace

import numpy as np

from reshuffle._types import Floats
from reshuffle.solver.path.alphas import RIDGE_MARGIN, Range
from reshuffle.solver.path.call import DEEPEST, best_of, result, still_falls
from reshuffle.solver.path.result import Path
from reshuffle.solver.path.walk import Walk, losses_of

#: The search ends once the held-out loss has risen by this share, and for this factor in alpha.
_CLEAR_RISE, _CLEAR_DISTANCE = 0.02, 3.0
#: Within this share of the least loss, and of the gain, the stronger penalty is the safer choice.
_TIE = 2e-3
#: Penalties to try in each factor of ten.
_RIDGE_PER_DECADE, _WITH_L1_PER_DECADE = 2, 4


def search(walk: Walk, with_points: bool) -> Path:
    """Follow the folds alone, until their held-out loss has passed its least.

    The values, gaps and any points are those of the first fold.
    """
    span = walk.range()
    if not walk.l1_ratio:  # the held-out loss is all but flat in the margins
        span = Range(span.strongest / RIDGE_MARGIN, span.weakest * RIDGE_MARGIN)
    per_decade = _WITH_L1_PER_DECADE if walk.l1_ratio else _RIDGE_PER_DECADE
    decades = max(math.log10(span.strongest / span.weakest), 0) + math.log10(DEEPEST)
    count = math.ceil(per_decade * decades) + 1
    alphas = span.strongest * 10 ** (-np.arange(count) / per_decade)

    def suffices(losses: Floats) -> bool:
        mean, best, seen = losses.mean(axis=0), best_of(losses), alphas[: losses.shape[1]]
        risen = not mean[-1] - mean[best] <= _CLEAR_RISE * abs(mean[best])
        if risen and seen[best] >= _CLEAR_DISTANCE * seen[-1]:
            return True
        return bool(seen[-1] <= span.weakest) and not still_falls(seen, losses)

    tracks = walk.follow(alphas, whole=False, keep=with_points, suffices=suffices)
    found, mean = result(walk.problem, alphas, tracks), losses_of(tracks).mean(axis=0)
    least = mean[found.best]
    tie = _TIE * min(abs(least), mean[0] - least)
    return replace(found, best=int(np.argmax(mean <= least + tie)))
