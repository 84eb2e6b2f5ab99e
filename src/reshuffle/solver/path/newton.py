"""Proximal Newton steps that carry what they learn from one penalty to the next.

The gap is that of `certificate`, with the loss's slopes `u` as the dual point, but bounded so that
it takes no further product with X:

- With an intercept, `u` must add up to zero, so those of one sign shrink by a share `e`.
- By Cauchy-Schwarz, that moves the gradient in a centred column by at most `e rms(u)` times the
  column's deviation.
- The loss's slack (its Fenchel-Young gap) is convex in `u` and zero at the slopes. Shrinking all
  rows by as much as any is shrunk therefore bounds it.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from reshuffle._engine import lasso
from reshuffle._types import EPSILON, Floats
from reshuffle.methods.base import Finding
from reshuffle.penalties import L1
from reshuffle.problems.linear import certificate
from reshuffle.problems.linear.objective import Objective
from reshuffle.solver.path.moments import ColumnMoments

#: After so many steps at one penalty, or halvings of one step, `solve` takes over.
_MOST_STEPS = 30
_MOST_HALVINGS = 10
#: A step's model is solved until violations are this share of those that it is likely to leave.
_FORCING = 0.03
#: Each step that leaves too large a gap tightens the next model's tolerance by this factor.
_TIGHTENING = 0.7
#: A step that multiplies the size of the coefficients by this much began at about the null model.
_GROWTH_FROM_NULL = 4


@dataclass(frozen=True)
class ElasticNet:
    l1: float
    l2: float

    def applied_to(self, objective: Objective) -> Objective:
        """The objective with these strengths, and its own factors."""
        return objective.altered(penalty=replace(objective.penalty, l2=self.l2, term=L1(self.l1)))


class Norms(NamedTuple):
    """The sums of each factor times the size of its coefficient, and times its square."""

    l1: float
    squared_l2: float

    @classmethod
    def of(cls, w: Floats, factors: Floats) -> "Norms":
        return cls(float(factors @ np.abs(w)), float((factors * w) @ w))


@dataclass
class Iterate:
    """A point, and the means over rows that its gap is made of."""

    theta: Floats
    norms: Norms
    loss: float
    #: The size of the mean slope; zero without an intercept.
    net_slope: float
    absolute_slope: float
    squared_slope: float

    def value(self, penalty: ElasticNet) -> float:
        return self.loss + penalty.l1 * self.norms.l1 + penalty.l2 / 2 * self.norms.squared_l2

    @property
    def imbalance(self) -> float:
        """The share by which the slopes of the heavier sign must shrink to add up to zero."""
        if not self.net_slope:
            return 0.0
        return 2 * self.net_slope / (self.absolute_slope + self.net_slope)

    @property
    def dual_shift(self) -> float:
        """A bound on the root mean square of what that takes from the slopes."""
        return self.imbalance * math.sqrt(self.squared_slope)


class Gradient(NamedTuple):
    """The loss's gradient in the centred columns that may add to the gap."""

    w: Floats
    values: Floats
    #: How far each value may be from that at a feasible dual point.
    errors: Floats
    factors: Floats


def extrapolated(theta: Floats, previous: Floats, multiple: float, kinked: int) -> Floats:
    """On the line through two points. The first `kinked` rows stop at zero, and do not cross it."""
    line: Floats = theta + multiple * (theta - previous)
    line[:kinked] *= line[:kinked] * theta[:kinked] > 0
    return line


T = TypeVar("T", bound=Iterate)


class ProximalNewton(ABC, Generic[T]):
    """Subclasses hold the data in some form, and a quadratic model of the loss."""

    current: T
    #: The solution at the penalty before.
    previous: T

    def __init__(self, objective: Objective, moments: ColumnMoments) -> None:
        self.objective = objective
        self.moments = moments
        shape = objective.features, objective.outputs
        self.factors = np.broadcast_to(objective.penalty.factors, shape).flatten()
        self._total_factor = float(self.factors.sum())
        #: By what share the gradient exceeds the L1 term: now, and after a penalty's first step.
        self._violation = self._first_violation = 0.0
        #: If it is not, the quick bound only says when to ask `certificate` for a proof.
        self._bound_is_proof = (
            objective.outputs == 1 and self.factors.all() and not len(objective.left_out)
        )

    @staticmethod
    def applies(objective: Objective, value: float) -> bool:
        loss = objective.loss
        return loss.slack is not None and loss.least_value > -np.inf and not loss.is_kinked(value)

    @abstractmethod
    def evaluate(self, theta: Floats) -> T: ...

    @abstractmethod
    def propose(self, penalty: ElasticNet, extrapolation: float | None, tolerance: float) -> Floats:
        """A point at which the model's violations are under `tolerance`.

        A penalty's first step starts `extrapolation` times the last move on. The others have None.
        """

    @abstractmethod
    def accept(self, iterate: T, penalty: ElasticNet) -> None:
        """Make `iterate` the current one."""

    @abstractmethod
    def gradient(self) -> Gradient: ...

    @abstractmethod
    def slack(self, scale: float) -> float:
        """The mean of the loss's slack at `scale` times its slopes."""

    def extra_gap(self) -> float:
        """Anything else that the gap must allow for."""
        return 0.0

    @np.errstate(all="ignore")
    def restart(self, theta: Floats, penalty: ElasticNet) -> None:
        """Go on from a point that was found in another way."""
        self.accept(self.evaluate(theta), penalty)

    @np.errstate(all="ignore")
    def minimise(
        self, penalty: ElasticNet, extrapolation: float, allowed_gap: Callable[[float], float]
    ) -> Finding:
        """Move to the optimum under `penalty`, or as near as steps get."""
        start = self.current
        value = start.value(penalty)
        allowed = allowed_gap(value)
        gap = math.inf
        tightening = 1.0
        for step in range(_MOST_STEPS):
            tolerance = tightening * self._tolerance_for(allowed, penalty)
            tolerance = max(tolerance, self._forcing_term(penalty, step))
            proposal = self.propose(penalty, None if step else extrapolation, tolerance)
            ceiling = value + 1e-3 * allowed + 64 * EPSILON * abs(value)
            iterate = self._backtrack(proposal, penalty, ceiling)
            if iterate is None:
                if step:
                    break
                continue  # the extrapolated start was to blame
            self.accept(iterate, penalty)
            value = iterate.value(penalty)
            allowed = allowed_gap(value)
            gap = self._gap(penalty, value, allowed)
            if not step:
                self._first_violation = self._violation
            # The first step off the null model has no line to go by, and errs most.
            left_null = not step and iterate.norms.l1 > _GROWTH_FROM_NULL * start.norms.l1
            if gap <= allowed and (self.objective.loss.is_quadratic or not left_null):
                break
            tightening *= _TIGHTENING
        self.previous = start
        change = self._change_by_rounding(penalty)
        return Finding(value + change, gap + abs(change))

    def _backtrack(self, theta: Floats, penalty: ElasticNet, ceiling: float) -> T | None:
        for _ in range(_MOST_HALVINGS):
            iterate = self.evaluate(theta)
            if iterate.value(penalty) <= ceiling:
                return iterate
            theta = (theta + self.current.theta) / 2
        return None

    def _change_by_rounding(self, penalty: ElasticNet) -> float:
        """If columns are centred, the intercepts in `w` have fewer digits than those in `theta`."""
        objective, current = self.objective, self.current
        if objective.centres is None:
            return 0.0
        rounded = objective.to_theta(objective.to_w(current.theta))
        if (rounded == current.theta).all():
            return 0.0
        return self.evaluate(rounded).value(penalty) - current.value(penalty)

    def _tolerance_for(self, gap: float, penalty: ElasticNet) -> float:
        """The violations that would leave about this gap."""
        height = max(self.current.loss - self.objective.loss.least_value, gap, 1e-300)
        norm = max(self.current.norms.l1, 1e-300)
        under_l1 = min(gap / norm, penalty.l1 * math.sqrt(gap / height) / 2)
        under_l2 = math.sqrt(penalty.l2 * gap / self._total_factor)
        return max(under_l1, under_l2)

    def _forcing_term(self, penalty: ElasticNet, step: int) -> float:
        """There is no point in solving the model far past its own error."""
        if self.objective.loss.is_quadratic:
            return 0.0
        if step:
            return penalty.l1 * min(self._violation**2, _FORCING * self._violation, _FORCING)
        return penalty.l1 * _FORCING * min(self._first_violation, 1)

    def _gap(self, penalty: ElasticNet, value: float, allowed: float) -> float:
        gap = self._quick_bound(penalty, allowed)
        if not self._bound_is_proof:
            if not gap <= allowed:
                return math.inf
            objective = penalty.applied_to(self.objective)
            theta = self.current.theta
            margins = objective.margins(theta)
            gap = certificate.duality_gap(objective, theta, margins, objective.slopes(margins))
            gap += self.extra_gap()
        return certificate.bounded(self.objective, gap, value)

    def _quick_bound(self, penalty: ElasticNet, allowed: float) -> float:
        """From the better of two dual points: the slopes as they are, or scaled to suit L1."""
        l1_scale, scaled, unscaled = lasso.elastic_slacks(*self.gradient(), penalty.l1, penalty.l2)
        self._violation = 1 / l1_scale - 1 if l1_scale else 0.0
        extra = self.extra_gap()
        duals = [(l1_scale, scaled + extra), (1.0, unscaled + extra)]
        height = self.current.loss - self.objective.loss.least_value
        kept = 1 - self.current.imbalance
        gap = min(of_penalty + (1 - scale * kept) * height for scale, of_penalty in duals)
        if gap > allowed:  # the loss's part is in truth of second order, but takes a pass to find
            estimates = [of_penalty + (1 - scale) ** 2 * height for scale, of_penalty in duals]
            scale, of_penalty = duals[estimates[1] < estimates[0]]
            if of_penalty < allowed:
                gap = of_penalty + self.slack(scale * kept)
        return gap
