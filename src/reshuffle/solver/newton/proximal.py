"""This is the proximal Newton method (Lee, Sun and Saunders, 2014), for linear models.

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
from typing import ClassVar, cast

import numpy as np

from reshuffle import _threads
from reshuffle._engine import lasso
from reshuffle._types import EPSILON, Floats
from reshuffle.methods.base import Finding
from reshuffle.methods.state import Saved
from reshuffle.penalties import Regulariser
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.linear import certificate
from reshuffle.problems.linear.objective import Objective, PerRow
from reshuffle.problems.moments import Moments

#: A step's model is solved until violations have fallen to this share.
_FORCING = 0.03
#: Each step that leaves too large a gap tightens the next model's tolerance by this factor.
_TIGHTENING = 0.7
#: In one step, an entry moves a margin under a logit or a logarithm by about this much at most.
_TRUSTED_MOVE = 3.0
#: After so many halvings of one step, the solver gives up.
_MOST_HALVINGS = 10
#: So it does after so many steps in a row that neither halve the gap nor lower F, or in all.
_IDLE_STEPS = 3
_MOST_STEPS = 50


def whole_of(objective: Objective) -> RowBlock:
    """Return all rows of an objective in memory, less any centres."""
    return replace(cast(RowBlock, objective.blocks.whole), centres=objective.centres)


def moments_of(objective: Objective) -> Moments:
    """Return the moments of the columns. Without an intercept, all means count as zero."""
    moments = objective.reduce(Moments.of_block, Moments.merge)
    return moments if objective.intercept else moments.about_zero()


def extrapolated(w: Floats, previous: Floats, multiple: float, penalty: Regulariser) -> Floats:
    """Go on along the line through two points, but stop at any constraint, or kink at zero."""
    line: Floats = w + multiple * (w - previous)
    if penalty.grip:
        line *= line * w > 0
    return penalty.nearest(line)


def damping(penalty: Regulariser, w: Floats, gradient: Floats, sizes: Floats) -> Floats:
    """Return a curvature that bounds each entry's move, if its column's entries have this size.

    Where the loss's curvature dies away, the model is flat though F is not. Like Levenberg and
    Marquardt's, this damping vanishes at the optimum.
    """
    added: Floats = np.maximum(penalty.violation(w, gradient), 0) * sizes / _TRUSTED_MOVE
    return added


@dataclass
class Iterate:
    """This is a point, with the means over rows that its gap is made of."""

    theta: Floats
    #: Some entries, among them all penalised ones that are not zero, and their factors.
    w: Floats
    factors: Floats
    loss: float
    squared_slope: float
    #: By this share the slopes of the heavier sign must shrink, to add up to zero.
    imbalance: float = 0.0
    #: These are None if the sums were not read from the rows, but found from the Hessian.
    margins: PerRow | None = None
    slopes: PerRow | None = None
    #: What else the gap must allow for.
    allowance: float = 0.0

    @property
    def size(self) -> float:
        return float(self.factors @ np.abs(self.w))

    @property
    def dual_shift(self) -> float:
        """This bounds the root mean square of what the imbalance takes from the slopes."""
        return self.imbalance * math.sqrt(self.squared_slope)

    def value(self, penalty: Regulariser) -> float:
        """Return F, taking it that the coefficients are within their bounds."""
        w, factors = self.w, self.factors
        if penalty.l1 is None:  # which may be infinite at a free entry
            total = float(factors @ penalty.term.value(w * (factors > 0)))
        else:
            total = penalty.l1 * self.size
        if penalty.l2:
            total += penalty.l2 / 2 * float((factors * w) @ w)
        return self.loss + total


class ProximalNewton(ABC):
    """Subclasses hold the data in some form, and minimise a quadratic model of the loss."""

    current: Iterate
    #: The solution at the penalty before.
    previous: Iterate
    #: These attributes and `current.theta` decide all further steps at one penalty.
    carried: ClassVar[tuple[str, ...]] = ("steps", "idle", "least_gap", "violation")

    def __init__(self, objective: Objective, means: Floats, squares: Floats) -> None:
        """It is given the columns' means, which are zero without an intercept, and mean squares."""
        self.objective = objective
        self.penalty = objective.penalty
        self.means = means
        #: These are rounded up, so that bounds which rest on them hold.
        self.deviations = np.sqrt(np.abs(squares - means**2) + objective.resolution * squares)
        self.factors: Floats = (np.ones((len(means), 1)) * self.penalty.factors)[:, 0]
        self._total_factor = float(self.factors.sum()) * objective.outputs
        #: If it is not, the quick bound only says when to ask `certificate` for a proof.
        self._bound_is_proof = (
            objective.outputs == 1 and self.factors.all() and not len(objective.left_out)
        )
        self.steps = self.idle = 0
        self.least_gap = math.inf
        #: By what share the gradient exceeds the L1 term: now, and after a penalty's first step.
        self.violation = self._first_violation = math.inf

    @staticmethod
    def applies(objective: Objective, value: float) -> bool:
        """Say whether there is a gap to go by, and a loss that is smooth where F has this value."""
        loss = objective.loss
        smooth = loss.least_value > -np.inf and not loss.is_kinked(value)
        return smooth and certificate.has_dual(objective)

    @abstractmethod
    def evaluate(self, theta: Floats) -> Iterate: ...

    @abstractmethod
    def propose(self, extrapolation: float, needed: float, loose: float) -> tuple[Floats, bool]:
        """Return a point near the model's minimum, and whether it is as near as was asked.

        The search starts `extrapolation` times the last move further on.
        Violations under `needed` would meet the gap. The model's own error dwarfs `loose` ones.
        """

    @abstractmethod
    def accept(self, iterate: Iterate) -> None:
        """Make `iterate` the current one."""

    @abstractmethod
    def gradient(self) -> tuple[Floats, Floats, Floats, Floats]:
        """Return the entries that may add to the gap, as `lasso.elastic_slacks` takes them."""

    def restart(self, theta: Floats) -> None:
        """Go on from a point that was found in another way."""
        self.accept(self.evaluate(theta))

    def to_saved(self) -> Saved:
        return {"theta": self.current.theta, **{name: vars(self)[name] for name in self.carried}}

    def resume(self, saved: Saved) -> None:
        self.restart(saved["theta"])
        vars(self).update({name: saved[name] for name in self.carried})

    @property
    def is_damped(self) -> bool:
        return self.objective.loss.lead is not None and not self.penalty.is_smooth

    @property
    def is_spent(self) -> bool:
        return self.idle >= _IDLE_STEPS or self.steps >= _MOST_STEPS

    def minimise(
        self, penalty: Regulariser, extrapolation: float, allowed_gap: Callable[[float], float]
    ) -> Finding:
        """Move to the optimum under a penalty with the objective's factors and bounds."""
        self.penalty = penalty
        self.steps = self.idle = 0
        self.least_gap = math.inf
        self.violation = self._first_violation
        start = self.current
        found = self.step(allowed_gap, extrapolation)
        self._first_violation = self.violation
        if not (extrapolation or self.objective.loss.is_quadratic):  # a first step then errs most
            found = self.step(allowed_gap)
        while not (self.is_spent or is_proved(found, allowed_gap)):
            _threads.stop_if_cancelled()
            found = self.step(allowed_gap)
        self.previous = start
        return found

    def step(self, allowed_gap: Callable[[float], float], extrapolation: float = 0.0) -> Finding:
        """Take one step. The finding has a gap only if that was cheap, or promised to be small."""
        penalty = self.penalty
        before = self.current.value(penalty)
        allowed = allowed_gap(before)
        needed = _TIGHTENING**self.steps * self._tolerance_for(allowed)
        loose = penalty.grip and penalty.grip * _FORCING * self.violation
        theta, solved = self.propose(extrapolation, needed, loose)
        self.steps += 1
        for _ in range(_MOST_HALVINGS):
            iterate = self.evaluate(theta)
            value = iterate.value(penalty)
            if value <= before + 1e-3 * allowed + 64 * EPSILON * abs(before):
                break
            theta = (theta + self.current.theta) / 2
        else:
            self.idle = 0 if extrapolation else _IDLE_STEPS
            return Finding(before)
        self.accept(iterate)
        allowed = allowed_gap(value)
        gap, is_proof = self._gap(allowed)
        gains = gap < self.least_gap / 2 or (solved and value < before - allowed)
        self.idle = 0 if gains else self.idle + 1
        self.least_gap = min(gap, self.least_gap)
        change = self._change_by_rounding(value)
        gap = certificate.bounded(self.objective, gap, value) + abs(change)
        return Finding(value + change, gap if is_proof else None)

    def _change_by_rounding(self, value: float) -> float:
        """If columns are centred, the intercepts in `w` have fewer digits than those in `theta`."""
        objective = self.objective
        if objective.centres is None:
            return 0.0
        rounded = objective.to_theta(objective.to_w(self.current.theta))
        return self.evaluate(rounded).value(self.penalty) - value

    def _tolerance_for(self, gap: float) -> float:
        """Return the violations that would leave about this gap."""
        penalty = self.penalty
        height = max(self.current.loss - self.objective.loss.least_value, gap, 1e-300)
        # From the null model, the L1 term can grow by no more than the loss can fall.
        under_l1 = gap / self.current.size if self.current.size else penalty.grip * gap / height
        if penalty.grip or penalty.l2:
            under_l1 = min(under_l1, penalty.grip * math.sqrt(gap / height) / 2)
        under_l2 = math.sqrt(penalty.l2 * gap / (self._total_factor or 1))
        return max(under_l1, under_l2)

    def _gap(self, allowed: float) -> tuple[float, bool]:
        """Return the gap, and whether it is proved."""
        current, l1 = self.current, self.penalty.l1
        if l1 is None:
            self.violation = 0.0
        else:
            gap = self._quick_bound(l1, allowed)
            if self._bound_is_proof or not gap <= allowed:
                return gap, self._bound_is_proof
        objective = self.objective.altered(penalty=self.penalty)
        margins = current.margins or objective.margins(current.theta)
        slopes = current.slopes or objective.slopes(margins)
        gap = certificate.duality_gap(objective, current.theta, margins, slopes)
        return gap + current.allowance, True

    def _quick_bound(self, l1: float, allowed: float) -> float:
        """Take the better of two dual points: the slopes as they are, or scaled to suit L1."""
        current = self.current
        slacks = lasso.elastic_slacks(*self.gradient(), l1, self.penalty.l2)
        l1_scale, scaled, unscaled, self.violation = slacks
        height = current.loss - self.objective.loss.least_value
        scale, gap = (1.0, unscaled)
        if scaled + (1 - l1_scale) ** 2 * height < unscaled:
            scale, gap = l1_scale, scaled
        scale *= 1 - current.imbalance
        gap += current.allowance
        # The loss's true slack is of second order, but it takes a pass to find.
        of_loss = (1 - scale) * height
        return gap + (self._slack(scale) if gap < allowed < gap + of_loss else of_loss)

    def _slack(self, scale: float) -> float:
        """Return the mean of the loss's slack at `scale` times its slopes."""
        margins, slopes, loss = self.current.margins, self.current.slopes, self.objective.loss
        if margins is None or slopes is None:
            return (1 - scale) ** 2 * self.current.loss
        return self.objective.mean(
            lambda block: loss.slack(margins(block), block.targets, scale * slopes(block))
        )

    def imbalance(self, net_slopes: Floats, absolute_slope: float) -> float:
        """Return `Iterate.imbalance`, from the mean slope of each output and the mean size."""
        net = float(np.abs(net_slopes).max()) if self.objective.intercept else 0.0
        return net and 2 * net / (absolute_slope + net)


def is_proved(found: Finding, allowed_gap: Callable[[float], float]) -> bool:
    return found.gap is not None and found.gap <= allowed_gap(cast(float, found.value)) < math.inf
