"""The best penalty, for as few fits as will find it."""

import math

import numpy as np

from reshuffle._types import Floats
from reshuffle.solver.path.call import DEEPEST, best_of, result, still_falls
from reshuffle.solver.path.result import Path
from reshuffle.solver.path.walk import Walk

#: The search ends once the held-out loss has risen by this share, and for this factor in alpha.
_CLEAR_RISE, _CLEAR_DISTANCE = 0.02, 3.0


def search(walk: Walk, per_decade: int, with_points: bool) -> Path:
    """Follow the folds alone, until their held-out loss has passed its least.

    The values, gaps and any points are those of the first fold.
    """
    span = walk.range()
    count = math.ceil(per_decade * math.log10(span.strongest / span.weakest * DEEPEST)) + 1
    alphas = span.strongest * 10 ** (-np.arange(count) / per_decade)

    def suffices(losses: Floats) -> bool:
        mean, best, seen = losses.mean(axis=0), best_of(losses), alphas[: losses.shape[1]]
        risen = not mean[-1] - mean[best] <= _CLEAR_RISE * abs(mean[best])
        if risen and seen[best] >= _CLEAR_DISTANCE * seen[-1]:
            return True
        return bool(seen[-1] <= span.weakest) and not still_falls(seen, losses)

    tracks = walk.follow(alphas, whole=False, keep=with_points, suffices=suffices)
    return result(walk.problem, alphas, tracks)
