"""This module holds the schedules that need no constants of the problem."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from reshuffle import _checks
from reshuffle._checks import non_negative, positive, whole
from reshuffle._types import Floats
from reshuffle.schedules.base import Schedule


def resolve(schedule: float | Schedule) -> Schedule:
    """Return the schedule that a number stands for."""
    if isinstance(schedule, Schedule):
        return schedule
    if isinstance(schedule, bool) or not isinstance(schedule, Real):
        raise ValueError(
            f"schedule must be a step size or an object from reshuffle.schedules, not {schedule!r}"
        )
    return Constant(float(schedule))


@dataclass(frozen=True)
class Constant(Schedule):
    """Every update takes the same step.

    Parameters
    ----------
    step : float
        The size of every update.

    Examples
    --------
    >>> Constant(0.1).steps(epoch=9, n=2)
    array([0.1, 0.1])
    """

    step: float

    def __post_init__(self) -> None:
        _checks.fields(self, step=positive)

    def size(self, epoch: Floats, update: Floats, n: int) -> float:
        return self.step


@dataclass(frozen=True)
class Polynomial(Schedule):
    """The step decays as a power of the epoch: `step * (offset / (offset + epoch)) ** power`.

    Parameters
    ----------
    step : float
        The step of the first epoch.
    power : float
        Higher decays faster; 1 suits strongly convex problems.
    offset : float
        About how many epochs pass before the decay sets in.

    Examples
    --------
    >>> Polynomial(1.0, power=2).steps(epoch=1, n=2)
    array([0.25, 0.25])
    """

    step: float
    power: float = 1.0
    offset: float = 1.0

    def __post_init__(self) -> None:
        _checks.fields(self, step=positive, power=non_negative, offset=positive)

    def size(self, epoch: Floats, update: Floats, n: int) -> Floats:
        return self.step * (self.offset / (self.offset + epoch)) ** self.power


@dataclass(frozen=True)
class Exponential(Schedule):
    """The step changes by a fixed factor from each epoch to the next: `step * rate ** epoch`.

    Parameters
    ----------
    step : float
        The step of the first epoch.
    rate : float
        The factor; below 1 for decay.

    Examples
    --------
    >>> Exponential(1.0, rate=0.5).steps(epoch=3, n=2)
    array([0.125, 0.125])
    """

    step: float
    rate: float

    def __post_init__(self) -> None:
        _checks.fields(self, step=positive, rate=positive)

    def size(self, epoch: Floats, update: Floats, n: int) -> Floats:
        with np.errstate(over="ignore", under="ignore"):  # a growing step ends as a divergence
            steps: Floats = np.minimum(self.step * self.rate**epoch, np.finfo(float).max)
        return steps


@dataclass(frozen=True)
class Cosine(Schedule):
    """The step follows half a cosine wave.

    It is `final + (step - final) * (1 + cos(pi * epoch / epochs)) / 2`.

    Parameters
    ----------
    step : float
        The step of the first epoch.
    epochs : int
        The length of the descent, and of the run unless that is given its own.
    final : float
        The step from epoch number `epochs` on, which is just after the descent's last.

    Examples
    --------
    >>> Cosine(1.0, epochs=10).steps(epoch=5, n=2)
    array([0.5, 0.5])

    References
    ----------
    Loshchilov and Hutter, "SGDR: Stochastic Gradient Descent with Warm Restarts", ICLR 2017.
    """

    step: float
    epochs: int
    final: float = 0.0

    def __post_init__(self) -> None:
        _checks.fields(self, step=positive, epochs=whole, final=non_negative)

    def size(self, epoch: Floats, update: Floats, n: int) -> Floats:
        share = (1 + np.cos(np.pi * np.minimum(epoch / self.epochs, 1))) / 2
        steps: Floats = share * self.step + (1 - share) * self.final
        return steps


@dataclass(frozen=True)
class Trapezoid(Schedule):
    """The step rises, holds, and then falls linearly to zero. It changes with every update.

    It is also known as warm-up, stable, decay. The first and the last update both take a step, and
    after a decay the step stays at zero.

    Parameters
    ----------
    step : float
        The step that is held.
    epochs : int
        The length of the schedule, and of the run unless that is given its own.
    warm_up, decay : float
        The shares of that length over which the step rises and falls. Together they are at most 1,
        and `decay=1` is linear decay.

    Examples
    --------
    >>> Trapezoid(1.0, epochs=1, warm_up=0.25, decay=0.5).steps(epoch=0, n=8)
    array([0.5 , 1.  , 1.  , 1.  , 1.  , 0.75, 0.5 , 0.25])

    References
    ----------
    Xing, Arpit, Tsirigotis and Bengio, "A Walk with SGD", arXiv:1802.08770.
    """

    step: float
    epochs: int
    warm_up: float = 0.0
    decay: float = 0.2

    def __post_init__(self) -> None:
        _checks.fields(self, step=positive, epochs=whole, warm_up=non_negative, decay=non_negative)
        if self.warm_up + self.decay > 1 + 1e-12:
            raise ValueError(
                "warm_up and decay are shares of the run, so together they are at most 1, "
                f"not {self.warm_up:g} and {self.decay:g}"
            )

    def size(self, epoch: Floats, update: Floats, n: int) -> Floats:
        done = epoch * n + update
        total = self.epochs * n
        rise = (done + 1) / (self.warm_up * total) if self.warm_up else 1.0
        fall = (total - done) / (self.decay * total) if self.decay else 1.0
        steps: Floats = self.step * np.clip(np.minimum(rise, fall), 0.0, 1.0)
        return steps
