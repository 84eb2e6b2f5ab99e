"""Proximal Newton steps that carry what they learn from one penalty to the next.

The gap is that of `certificate`, from the loss's slopes `u`, but bounded so that it takes no
further product with X. For `u` to add up to zero, those of one sign must shrink by a share `e`. By
Cauchy-Schwarz that moves a centred column's pull by at most `e rms(u)` times the column's
deviation. The loss's slack is convex in `u` and zero at the slopes, so shrinking all rows by as
much as any is shrunk bounds it.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from reshuffle._engine import lasso
from reshuffle._types import EPSILON, Floats
from reshuffle.methods.base import Finding
from reshuffle.penalties import L1
from reshuffle.problems.linear import certificate
from reshuffle.problems.linear.objective import Objective
from reshuffle.solver.path.spreads import Spreads

#: After so many steps at one penalty, or halvings of one step, `solve` takes over.
_MOST_STEPS, _MOST_HALVINGS = 30, 10
#: A step's model is solved until violations are this share of those that it is likely to leave.
_FORCING = 0.03
#: A step that multiplies the size of the coefficients by this much began at about the null model.
_OFF_NULL = 4


@dataclass(frozen=True)
class Net:
    """The strengths of an elastic net."""

    l1: float
    l2: float

    def on(self, objective: Objective) -> Objective:
        """The objective with this penalty, and its own factors."""
        return objective.altered(penalty=replace(objective.penalty, l2=self.l2, term=L1(self.l1)))


@dataclass
class Trial:
    """A point, and the means over rows that its gap is made of."""

    theta: Floats
    #: The sums of each factor times the size of its coefficient, and times its square.
    norms: tuple[float, float]
    loss: float
    #: Of the slopes: their mean, the mean of their sizes, and that of their squares.
    excess: float
    size: float
    square: float

    def value(self, net: Net) -> float:
        return self.loss + net.l1 * self.norms[0] + net.l2 / 2 * self.norms[1]

    @property
    def imbalance(self) -> float:
        """The share by which the slopes of the heavier sign must shrink to add up to zero."""
        return 2 * self.excess / (self.size + self.excess) if self.excess else 0.0


def norms_of(w: Floats, factors: Floats) -> tuple[float, float]:
    return float(factors @ np.abs(w)), float((factors * w) @ w)


def extrapolated(theta: Floats, before: Floats, onward: float, features: int) -> Floats:
    """On the line through two points, with the first `features` rows stopped at zero."""
    line: Floats = theta + onward * (theta - before)
    line[:features] *= line[:features] * theta[:features] > 0
    return line


T = TypeVar("T", bound=Trial)


class Follower(ABC, Generic[T]):
    """Subclasses hold the data in some form, and a quadratic model of the loss."""

    #: Where it is, and where it was at the penalty before.
    at: T
    before: T

    def __init__(self, objective: Objective, spreads: Spreads) -> None:
        self.objective, self.spreads = objective, spreads
        shape = objective.features, objective.outputs
        self.factors = np.broadcast_to(objective.penalty.factors, shape).flatten()
        self.total_factor = float(self.factors.sum())
        #: The worst pull beyond the L1 term, as a share of it: now, and after the last first step.
        self.violation = self.first_violation = 0.0
        #: Whether the quick gap is a proof. If not, it only says when to look for one.
        self.proves = objective.outputs == 1 and self.factors.all() and not len(objective.left_out)

    @staticmethod
    def applies(objective: Objective, value: float) -> bool:
        loss = objective.loss
        return loss.slack is not None and loss.least_value > -np.inf and not loss.is_kinked(value)

    @abstractmethod
    def measure(self, theta: Floats) -> T: ...

    @abstractmethod
    def propose(self, net: Net, onward: float | None, enough: float) -> Floats:
        """Where the model's violations are under `enough`.

        A penalty's first step starts `onward` times the last move further on; the others have None.
        """

    @abstractmethod
    def move(self, trial: T, net: Net) -> None:
        """Make `trial` the point that the follower is `at`."""

    @abstractmethod
    def pulls(self, net: Net) -> tuple[Floats, Floats, Floats, Floats]:
        """For entries that add to the gap: `w`, the centred gradient, its doubt, the factors."""

    @abstractmethod
    def slack(self, scale: float) -> float:
        """The mean of the loss's slack at `scale` times its slopes."""

    @np.errstate(all="ignore")
    def restart(self, theta: Floats, net: Net) -> None:
        """Go on from a point that was found in another way."""
        self.move(self.measure(theta), net)

    def unexplained(self) -> float:
        """Anything else that the gap must allow for."""
        return 0.0

    @np.errstate(all="ignore")
    def follow(self, net: Net, onward: float, allowed_gap: Callable[[float], float]) -> Finding:
        """Move to the optimum under the penalty `net`, or as near as steps get."""
        objective = self.objective
        start, value, gap, caution = self.at, self.at.value(net), math.inf, 1.0
        allowed = allowed_gap(value)
        for step in range(_MOST_STEPS):
            enough = max(caution * self._enough(net, allowed), self._forcing(net, step))
            trial = self.measure(self.propose(net, None if step else onward, enough))
            for _ in range(_MOST_HALVINGS):
                if trial.value(net) <= value + 1e-3 * allowed + 64 * EPSILON * abs(value):
                    break
                trial = self.measure((trial.theta + self.at.theta) / 2)
            else:
                if step:
                    break
                continue  # the start was to blame
            self.move(trial, net)
            value = trial.value(net)
            allowed = allowed_gap(value)
            gap = self._gap(net, value, allowed)
            if not step:
                self.first_violation = self.violation
            # The first step off the null model has no line to go by, and errs most.
            blind = not step and trial.norms[0] > _OFF_NULL * start.norms[0]
            if gap <= allowed and not (blind and not objective.loss.is_quadratic):
                break
            caution *= 0.7
        self.before = start
        if objective.centres is not None:  # the intercepts in `w` have fewer digits
            rounded = objective.to_theta(objective.to_w(self.at.theta))
            if (rounded != self.at.theta).any():
                change = self.measure(rounded).value(net) - value
                value, gap = value + change, gap + abs(change)
        return Finding(value, gap)

    def _enough(self, net: Net, allowed: float) -> float:
        """The violations that would leave about the allowed gap."""
        height = max(self.at.loss - self.objective.loss.least_value, allowed, 1e-300)
        norm = max(self.at.norms[0], 1e-300)
        of_l1 = min(allowed / norm, net.l1 * math.sqrt(allowed / height) / 2)
        return max(of_l1, math.sqrt(net.l2 * allowed / self.total_factor))

    def _forcing(self, net: Net, step: int) -> float:
        """There is no point in solving the model far past its own error."""
        if self.objective.loss.is_quadratic:
            return 0.0
        if step:
            return net.l1 * min(self.violation**2, _FORCING * self.violation, _FORCING)
        return net.l1 * _FORCING * min(self.first_violation, 1)

    def _gap(self, net: Net, value: float, allowed: float) -> float:
        objective = self.objective
        scale, scaled, plain = lasso.elastic_slacks(*self.pulls(net), net.l1, net.l2)
        self.violation = 1 / scale - 1 if scale else 0.0
        height, rest = self.at.loss - objective.loss.least_value, self.unexplained()
        options = [(scale, scaled + rest), (1.0, plain + rest)]
        kept = 1 - self.at.imbalance
        gap = min(part + (1 - share * kept) * height for share, part in options)
        if gap > allowed:
            share, part = min(options, key=lambda pair: pair[1] + (1 - pair[0]) ** 2 * height)
            if part < allowed:
                gap = part + self.slack(share * kept)
        if not self.proves:
            if not gap <= allowed:
                return math.inf
            margins = objective.margins(self.at.theta)
            slopes = objective.slopes(margins)
            gap = certificate.duality_gap(net.on(objective), self.at.theta, margins, slopes) + rest
        return certificate.bounded(objective, gap, value)
