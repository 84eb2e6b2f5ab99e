"""The proximal Newton method (Lee, Sun and Saunders, 2014), as glmnet applies it to linear models.

Each step minimises a quadratic model of the loss plus the penalty itself. A solver carries what it
learns from one penalty to the next.

The gap is that of `certificate`, with the loss's slopes `u` as the dual point. Under an elastic net
it is bounded so that it takes no further product with X:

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
from typing import Generic, NamedTuple, TypeVar, cast

import numpy as np

from reshuffle import _threads
from reshuffle._engine import lasso
from reshuffle._types import EPSILON, Floats
from reshuffle.methods.base import Finding
from reshuffle.penalties import Regulariser
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.linear import certificate
from reshuffle.problems.linear.objective import Objective, PerRow
from reshuffle.problems.moments import Moments

#: After so many halvings of one step, the solver gives up.
_MOST_HALVINGS = 10
#: A step's model is solved until violations are this share of those that it is likely to leave.
_FORCING = 0.03
#: Each step that leaves too large a gap tightens the next model's tolerance by this factor.
_TIGHTENING = 0.7
#: A step that multiplies the size of the coefficients by this much began at about the null model.
_GROWTH_FROM_NULL = 4


def whole_of(objective: Objective) -> RowBlock:
    """Return all rows of an objective in memory, less any centres."""
    return replace(cast(RowBlock, objective.blocks.whole), centres=objective.centres)


def moments_of(objective: Objective) -> Moments:
    """Return the moments of the columns. Without an intercept, all means count as zero."""
    moments = objective.reduce(Moments.of_block, Moments.merge)
    return moments if objective.intercept else moments.about_zero()


class Penalised(NamedTuple):
    """Penalised coefficients, among them all that are not zero, with their factors."""

    w: Floats
    factors: Floats

    @property
    def size(self) -> float:
        return float(self.factors @ np.abs(self.w))

    def value(self, penalty: Regulariser) -> float:
        """Return the penalty, taking it that the coefficients are within their bounds."""
        total = float(self.factors @ penalty.term.value(self.w))
        if penalty.l2:
            total += penalty.l2 / 2 * float((self.factors * self.w) @ self.w)
        return total


@dataclass
class Iterate:
    """A point, and the means over rows that its gap is made of."""

    theta: Floats
    coefficients: Penalised
    loss: float
    #: The size of the mean slope; zero without an intercept.
    net_slope: float
    absolute_slope: float
    squared_slope: float

    def value(self, penalty: Regulariser) -> float:
        return self.loss + self.coefficients.value(penalty)

    @property
    def imbalance(self) -> float:
        """By this share the slopes of the heavier sign must shrink, to add up to zero."""
        if not self.net_slope:
            return 0.0
        return 2 * self.net_slope / (self.absolute_slope + self.net_slope)

    @property
    def dual_shift(self) -> float:
        """This bounds the root mean square of what that takes from the slopes."""
        return self.imbalance * math.sqrt(self.squared_slope)


class Gradient(NamedTuple):
    """The loss's gradient in the centred columns that may add to the gap."""

    w: Floats
    values: Floats
    #: How far each value may be from that at a feasible dual point.
    errors: Floats
    factors: Floats


def extrapolated(w: Floats, previous: Floats, multiple: float, penalty: Regulariser) -> Floats:
    """Go on along the line through two points, but stop at any constraint, or kink at zero."""
    line: Floats = w + multiple * (w - previous)
    if penalty.grip:
        line *= line * w > 0
    return penalty.nearest(line)


T = TypeVar("T", bound=Iterate)


class ProximalNewton(ABC, Generic[T]):
    """Subclasses hold the data in some form, and a quadratic model of the loss."""

    current: T
    #: The solution at the penalty before.
    previous: T
    #: After so many steps at one penalty, it gives up.
    most_steps = 30

    def __init__(self, objective: Objective, moments: Moments) -> None:
        """Of the objective's penalty only the factors and bounds count: `minimise` has the rest."""
        self.objective = objective
        self.means = moments.mean
        squares = moments.mean_square
        self.rms = np.sqrt(squares)
        #: These are rounded up, so that bounds which rest on them hold.
        self.deviations = np.sqrt(moments.variance + objective.resolution * squares)
        factors = np.empty((objective.features, objective.outputs))
        factors[:] = objective.penalty.factors
        self.factors: Floats = factors.ravel()
        self._total_factor = float(self.factors.sum())
        self._all_penalised = bool(self.factors.all())
        #: By what share the gradient exceeds the L1 term: now, and after a penalty's first step.
        self._violation = self._first_violation = 0.0
        #: If it is not, the quick bound only says when to ask `certificate` for a proof.
        self._bound_is_proof = (
            objective.outputs == 1 and self._all_penalised and not len(objective.left_out)
        )

    @staticmethod
    def applies(objective: Objective, value: float) -> bool:
        """Say whether there is a gap to go by, and a loss that is smooth where F has this value."""
        loss = objective.loss
        smooth = loss.least_value > -np.inf and not loss.is_kinked(value)
        return smooth and certificate.has_dual(objective)

    def coefficients(self, w: Floats, factors: Floats) -> Penalised:
        if self._all_penalised:
            return Penalised(w, factors)
        return Penalised(w[factors > 0], factors[factors > 0])

    @abstractmethod
    def evaluate(self, theta: Floats) -> T: ...

    @abstractmethod
    def propose(
        self, penalty: Regulariser, extrapolation: float | None, tolerance: float
    ) -> Floats:
        """Return a point at which the model's violations are under `tolerance`.

        A penalty's first step starts `extrapolation` times the last move on. The others have None.
        """

    @abstractmethod
    def accept(self, iterate: T, penalty: Regulariser) -> None:
        """Make `iterate` the current one."""

    @abstractmethod
    def gradient(self) -> Gradient: ...

    @abstractmethod
    def slack(self, scale: float) -> float:
        """Return the mean of the loss's slack at `scale` times its slopes."""

    def margins(self) -> PerRow:
        return self.objective.margins(self.current.theta)

    def slopes(self, margins: PerRow) -> PerRow:
        return self.objective.slopes(margins)

    def extra_gap(self) -> float:
        """Return anything else that the gap must allow for."""
        return 0.0

    @np.errstate(all="ignore")
    def restart(self, theta: Floats, penalty: Regulariser) -> None:
        """Go on from a point that was found in another way."""
        self.accept(self.evaluate(theta), penalty)

    @np.errstate(all="ignore")
    def minimise(
        self, penalty: Regulariser, extrapolation: float, allowed_gap: Callable[[float], float]
    ) -> Finding:
        """Move to the optimum under `penalty`, or as near as steps get."""
        start = self.current
        value = start.value(penalty)
        allowed = allowed_gap(value)
        gap = math.inf
        tightening = 1.0
        for step in range(self.most_steps):
            _threads.stop_if_cancelled()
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
            if gap <= allowed and (step or not self._has_left_null(start)):
                break
            tightening *= _TIGHTENING
        self.previous = start
        change = self._change_by_rounding(penalty)
        return Finding(value + change, gap + abs(change))

    def _has_left_null(self, start: T) -> bool:
        """The first step off the null model has no line to go by, and errs most."""
        if self.objective.loss.is_quadratic:
            return False
        return self.current.coefficients.size > _GROWTH_FROM_NULL * start.coefficients.size

    def _backtrack(self, theta: Floats, penalty: Regulariser, ceiling: float) -> T | None:
        for _ in range(_MOST_HALVINGS):
            iterate = self.evaluate(theta)
            if iterate.value(penalty) <= ceiling:
                return iterate
            theta = (theta + self.current.theta) / 2
        return None

    def _change_by_rounding(self, penalty: Regulariser) -> float:
        """If columns are centred, the intercepts in `w` have fewer digits than those in `theta`."""
        objective, current = self.objective, self.current
        if objective.centres is None:
            return 0.0
        rounded = objective.to_theta(objective.to_w(current.theta))
        if (rounded == current.theta).all():
            return 0.0
        return self.evaluate(rounded).value(penalty) - current.value(penalty)

    def _tolerance_for(self, gap: float, penalty: Regulariser) -> float:
        """Return the violations that would leave about this gap."""
        height = max(self.current.loss - self.objective.loss.least_value, gap, 1e-300)
        under_l1 = gap / max(self.current.coefficients.size, 1e-300)
        if penalty.grip or penalty.l2:
            under_l1 = min(under_l1, penalty.grip * math.sqrt(gap / height) / 2)
        under_l2 = math.sqrt(penalty.l2 * gap / (self._total_factor or 1))
        return max(under_l1, under_l2)

    def _forcing_term(self, penalty: Regulariser, step: int) -> float:
        """There is no point in solving the model far past its own error."""
        if self.objective.loss.is_quadratic:
            return 0.0
        if step:
            return penalty.grip * min(self._violation**2, _FORCING * self._violation, _FORCING)
        # With an L2 term the gap is of second order in the violations, so a loose step may do.
        return penalty.grip * _FORCING * (1 if penalty.l2 else min(self._first_violation, 1))

    def _gap(self, penalty: Regulariser, value: float, allowed: float) -> float:
        l1 = penalty.l1
        gap = 0.0 if l1 is None else self._quick_bound(l1, penalty.l2, allowed)
        if l1 is None or not self._bound_is_proof:
            if not gap <= allowed:
                return math.inf
            objective = self.objective.altered(penalty=penalty)
            margins = self.margins()
            slopes = self.slopes(margins)
            gap = certificate.duality_gap(objective, self.current.theta, margins, slopes)
            gap += self.extra_gap()
        return certificate.bounded(self.objective, gap, value)

    def _quick_bound(self, l1: float, l2: float, allowed: float) -> float:
        """Take the better of two dual points: the slopes as they are, or scaled to suit L1."""
        l1_scale, scaled, unscaled, self._violation = lasso.elastic_slacks(*self.gradient(), l1, l2)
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
