"""This module walks through a schedule without listing the equal steps of an epoch."""

from collections.abc import Iterator

import numpy as np

from reshuffle._types import Floats
from reshuffle.schedules import Schedule

_BLOCK = 1 << 18


def check_cap(name: str, value: float, formula: str, cap: float, advice: str = "") -> None:
    """Refuse a step over a theorem's cap by more than rounding."""
    if value > cap * (1 + 1e-12):
        raise ValueError(
            f"{name} = {value:.6g} is over the cap {formula} = {cap:.6g}: "
            f"use {advice or f'at most {cap!r}'}"
        )


def blocks(schedule: Schedule, n: int, epochs: int) -> Iterator[Floats]:
    """Yield the steps, an epoch to a row. A row has one column if they ignore the update."""
    start = 0
    while start < epochs:
        # The first epoch goes alone: it is the only one that varies in the two-phase schedule.
        span = range(start, min(start + _BLOCK, epochs) if start else 1)
        probe = schedule.size(np.array(span, dtype=float)[:, None], np.zeros((1, 2)), n)
        width = n if np.shape(probe)[-1:] == (2,) else 1
        span = span[: max(1, _BLOCK // width)]
        steps = schedule.grid(span, range(width), n)
        if not (steps >= 0).all():
            raise ValueError(f"{schedule!r} has a step that is negative or not a number")
        yield steps
        start = span.stop


def geometric(x: Floats, n: int) -> tuple[Floats, Floats]:
    """Return `(1 - x)**n` and the sum of `(1 - x)**j` over j < n, accurately, for x in [0, 1]."""
    with np.errstate(divide="ignore", invalid="ignore"):
        exponent = n * np.log1p(-x)
        return np.exp(exponent), np.where(x > 0, -np.expm1(exponent) / x, n)
