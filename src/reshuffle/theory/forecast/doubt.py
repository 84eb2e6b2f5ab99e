"""This module says which of the recursion's errors cannot be trusted.

An update turns part of the distance that it removes into noise, which slows the decay. The
recursion follows that only roughly, and a mistake in a rate compounds: on data that the model fits
exactly, to many powers of ten. So an error is trusted only if the whole slowing would add little to
it. The recursion also takes each direction to be shared by many rows. Where leverages are high that
is false, and it matters at steps near the limit.
"""

import numpy as np

from reshuffle._types import Array, Floats, Indices
from reshuffle.theory.forecast.epoch import Parts
from reshuffle.theory.forecast.flow import Flow
from reshuffle.theory.forecast.moments import FLAT

#: The slowing may add at most this share to an error.
_MOST_ADDED = 0.3
#: The mean leverage, times the step's share of the unstable one, may be at most this.
_MOST_LEVERAGE = 0.3
_CHUNK = 256


class Doubt:
    """`share` is a batch's variance over a row's, and the step `unstable` makes the noise grow."""

    def __init__(self, flow: Flow, parts: Parts, share: float, unstable: float) -> None:
        local = flow.local
        curved = local.curvatures > FLAT * len(local.curvatures) * local.curvatures[-1]
        self._curvatures = curvatures = local.curvatures[curved]
        self._updates = parts.n / parts.batch
        self._first_errors = curvatures * flow(np.zeros(1))[0, curved] ** 2 / 2
        scatter = share * local.multiplicative[np.ix_(curved, curved)]
        # Noise that passes to a steeper direction dies sooner, and counts for that much less.
        returned = (scatter / np.maximum.outer(curvatures, curvatures)).sum(axis=1)
        # A row's own direction may lie across the Hessian's, and the unstable step shows that.
        hidden = max(2 / unstable / (returned + curvatures).max(), 1.0)
        #: A step s gives back the share `s^2 * returned` of each direction's squared distance.
        self._returned = curvatures * (hidden * (returned + curvatures) - curvatures)
        leverages = scatter @ (1 / curvatures) / curvatures / self._updates
        self._leverage_per_step = float(leverages.mean()) / unstable

    def __call__(self, errors: Floats, steps: Floats, counts: Indices) -> Array:
        """Judge the errors after the last few of these steps, each taken for so many epochs."""
        plain = self._left(steps, counts, 0.0)[-len(errors) :]
        slowed = self._left(steps, counts, self._returned)[-len(errors) :]
        leveraged = steps[-len(errors) :] * self._leverage_per_step > _MOST_LEVERAGE
        return np.asarray(leveraged | (slowed - plain > _MOST_ADDED * np.maximum(errors, plain)))

    def _left(self, steps: Floats, counts: Indices, returned: Floats | float) -> Floats:
        """Return what is left of the first error after each step, in F's quadratic model."""
        left = np.empty(len(steps))
        errors = self._first_errors[None]
        for start in range(0, len(steps), _CHUNK):
            some = np.s_[start : start + _CHUNK, None]
            kept = (1 - steps[some] * self._curvatures) ** 2 + steps[some] ** 2 * returned
            factors = np.minimum(kept, 1) ** (self._updates * counts[some])
            errors = errors[-1] * factors.cumprod(axis=0)
            left[some] = errors.sum(axis=1, keepdims=True)
        return left
