"""This module finds a ball about w* that no order can leave, which makes G finite."""

import math
from itertools import accumulate

import numpy as np

from reshuffle import schedules
from reshuffle._checks import non_negative, positive, whole
from reshuffle.theory import epoch_steps


def radius(
    schedule: float | schedules.Schedule,
    *,
    n: int,
    epochs: int,
    L: float,
    lo: float,
    G_star: float,
    r0: float,
) -> float:
    """Return the largest distance R from w* that a run can reach in any order. This is ours.

    From `r0`, an update can at worst give `r <- max(|1 - h lo|, |1 - h L|) r + h G_star`. Within
    the ball, `G = G_star + L R` bounds every component's gradient.

    Parameters
    ----------
    schedule : float or Schedule
        The steps, of at most `2 / L`, with all their constants given.
    n, epochs : int
        The number of components, and the length of the run.
    L, lo : float
        Bounds from above and below on every component's curvature; `lo` may be zero.
    G_star : float
        The largest norm of a component's gradient at w*.
    r0 : float
        The distance from the start to w*.

    Examples
    --------
    >>> from reshuffle.schedules import AhnSra
    >>> round(radius(AhnSra(mu=1, L=4), n=64, epochs=1024, L=4, lo=1, G_star=1, r0=1), 6)
    1.362637
    """
    if non_negative("lo", lo) > positive("L", L) * (1 + 1e-9):
        raise ValueError(f"lo = {lo:g} cannot exceed L: use at most lo = {L!r}")
    steps = epoch_steps.blocks(schedules.resolve(schedule), whole("n", n), whole("epochs", epochs))
    largest = r = non_negative("r0", r0)
    for h in steps:
        epoch_steps.check_cap("step", h.max(), "2 / L", 2 / L)
        # Over equal steps r moves one way, so only the end of such an epoch needs a look.
        loss = np.minimum(h * lo, 2 - h * L).clip(0, 1)
        factor, total = epoch_steps.geometric(loss, n // h.shape[1])
        push = total * h * non_negative("G_star", G_star)
        maps = zip(factor.ravel().tolist(), push.ravel().tolist(), strict=True)
        radii = list(accumulate(maps, lambda r, step: step[0] * r + step[1], initial=r))
        r = radii[-1]
        largest = max(largest, max(radii))
    return largest


def envelope(r: float, step: float, total: float, L: float, lo: float, G_star: float) -> float:
    """Bound `radius` from `r` on, in O(1), for steps up to `step` that add up to `total`."""
    rate = min(lo, 2 / step - L)
    return min(r + total * G_star, max(r, G_star / rate) if rate > 0 else math.inf)
