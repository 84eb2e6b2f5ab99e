"""This module holds a schedule of any shape, which is given by its steps at a few epochs."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from reshuffle import _checks
from reshuffle._types import Floats
from reshuffle.schedules.base import Schedule


@dataclass(frozen=True)
class Interpolated(Schedule):
    """The step is given at a few epochs, and grows or decays geometrically between them.

    `Forecast.best_schedule` returns one. It lasts through its last knot, and then holds that step.

    Parameters
    ----------
    knots : sequence of (int, float)
        Pairs of an epoch and its step, by increasing epoch.

    Examples
    --------
    >>> schedule = Interpolated([(0, 1.0), (2, 0.01)])
    >>> schedule.length, schedule.steps(epoch=1, n=2)
    (3, array([0.1, 0.1]))
    """

    knots: Sequence[tuple[int, float]]

    def __post_init__(self) -> None:
        _checks.fields(self, knots=_checked_knots)

    @property
    def epochs(self) -> int:
        """The schedule lasts for so many epochs, through its last knot."""
        return self.knots[-1][0] + 1

    def size(self, epoch: Floats, update: Floats, n: int) -> Floats:
        epochs, steps = np.transpose(self.knots)
        return np.exp(np.interp(epoch, epochs, np.log(steps)))


def _checked_knots(name: str, given: Any) -> tuple[tuple[int, float], ...]:
    try:
        pairs = [(epoch, step) for epoch, step in given]
    except (TypeError, ValueError):
        pairs = []
    knots = tuple(
        (_checks.whole("a knot's epoch", epoch, 0), _checks.positive("a knot's step", step))
        for epoch, step in pairs
    )
    if not knots or any(left[0] >= right[0] for left, right in pairwise(knots)):
        raise ValueError(f"{name} must be (epoch, step) pairs, by increasing epoch, not {given!r}")
    return knots
