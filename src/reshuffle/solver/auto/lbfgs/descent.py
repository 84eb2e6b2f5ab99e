"""This module runs preconditioned L-BFGS (Liu and Nocedal, 1989), at one pass for each step.

Dense products are formed in float32 until its rounding shows. The gap is always proved in float64.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from reshuffle import _threads
from reshuffle._types import EPSILON, Floats
from reshuffle.losses.base import TINY
from reshuffle.methods.base import Finding
from reshuffle.problems.linear import certificate
from reshuffle.problems.linear.objective import Objective, Point
from reshuffle.solver.auto import constants
from reshuffle.solver.auto.lbfgs.buyer import Buyer, Purchase
from reshuffle.solver.auto.lbfgs.copies import RowCopies
from reshuffle.solver.auto.lbfgs.pairs import inverse_times, with_pair
from reshuffle.solver.auto.prices import Offer

#: The rounding of F, relative to its size, after products in float32 and in float64.
_ROUGH_NOISE = 1e-6
_NOISE = 1e-13
#: Below these relative decrements, float32 is mere rounding, or is to blame for a failed step.
_FLOAT32_FLOOR = 1e-12
_FLOAT32_DOUBT = 1e-5
_MOST_TRIALS = 20
#: The share of a memory budget that the pairs may take. A path has a descent for each fold.
_SHARE_FOR_PAIRS = 0.04


@dataclass
class DescentState:
    """This is all that a descent needs to go on with the same bits."""

    theta: Floats
    #: Whether products are formed in float32.
    rough: bool
    purchase: Purchase
    pairs: list[Floats] = field(default_factory=list)
    #: Half the squared gradient in the metric of L-BFGS, at each point since the purchase.
    decrements: list[float] = field(default_factory=list)
    passes: int = 0
    #: Whether a whole step has ever failed, and whether no step can gain anything now.
    has_overshot: bool = False
    is_stalled: bool = False
    #: How many times larger than its estimate the gap has turned out to be.
    surprise: float = 1.0


class SmoothDescent:
    """It moves a state towards the optimum. Its caller must silence NumPy's warnings."""

    #: The pass at the state's point, and the preconditioner times its gradient.
    point: Point
    _preconditioned: Floats

    def __init__(self, buyer: Buyer, copies: RowCopies, state: DescentState) -> None:
        self.objective = buyer.objective
        self.state = state
        self._buyer = buyer
        self._copies = copies
        self._began_rough = state.rough
        room = self.objective.blocks.memory * _SHARE_FOR_PAIRS / (3 * state.theta.nbytes)
        self._most_pairs = int(min(max(room, 2), constants.PAIRS))
        self._go_to(state.theta)
        purchase = state.purchase
        if state.decrements:  # it was saved
            then = copies.evaluate(self.objective, purchase.theta, purchase.rough)
            self._times = buyer.make(purchase, then)
            self._aim()
        else:
            self._buy(purchase.offer)

    @classmethod
    def starting_at(
        cls, objective: Objective, theta: Floats, copies: RowCopies | None = None
    ) -> Self:
        buyer = Buyer(objective)
        copies = copies or RowCopies(objective)
        offer = buyer.first_offer()
        is_large = objective.blocks.dense and buyer.pass_price > constants.WORTH_FLOAT32
        rough = is_large and copies.favour_float32(objective)
        purchase = Purchase(offer, theta, rough, damping=0.0, passes=0)
        return cls(buyer, copies, DescentState(_unshifted(theta), rough, purchase))

    @property
    def decrement(self) -> float:
        """This estimates `F - F*`, and proves nothing."""
        return self.state.decrements[-1]

    @property
    def relative_decrement(self) -> float:
        return self.decrement / max(abs(self.point.value), TINY)

    @property
    def is_spent(self) -> bool:
        return self.state.is_stalled or self.state.passes > constants.MOST_EPOCHS_OF_A_STAGE

    def turn_to(self, objective: Objective, theta: Floats) -> None:
        """Go on from `theta` under another L2 term, with the same preconditioner for now."""
        state = self.state
        self.objective = self._buyer.objective = objective
        state.is_stalled = False
        state.rough = self._began_rough
        state.passes = min(state.passes - state.purchase.passes, constants.CRAWLING_STEPS)
        state.purchase.passes = 0
        self._go_to(_unshifted(theta))
        if state.purchase.offer.form == "diagonal":
            self._times = self._buyer.make(state.purchase, self.point)
        self._restart()

    def minimise(self, allowed_gap: Callable[[float], float]) -> Finding | None:
        """Step until the gap is allowed. Return None if another method must finish."""
        while not self.is_spent:
            found = self.finding(allowed_gap)
            if found and found.gap is not None and found.gap <= allowed_gap(self.point.value):
                return found
            _threads.stop_if_cancelled()
            self.step_towards(allowed_gap)
        return None

    def step_towards(self, allowed_gap: Callable[[float], float]) -> None:
        self.step(self.estimated_gap() / max(allowed_gap(self.point.value), TINY))

    def step(self, excess: float) -> None:
        """Take one step towards an error that is `excess` times lower."""
        state = self.state
        distance = math.log(excess) if excess > 1 else 0.0
        offer = self._buyer.better_offer(state.purchase, state.passes, state.decrements, distance)
        if offer:
            self._buy(offer)
        reached, is_whole = self._line_search()
        if reached is not None:
            self._learn_from(reached)
        if not state.rough:
            at_rounding = not self.relative_decrement > EPSILON**2
            state.is_stalled = reached is None or at_rounding or self._crawls()
            return
        floor = _FLOAT32_FLOOR if is_whole else _FLOAT32_DOUBT
        if reached is None or self._crawls() or not self.relative_decrement > floor:
            state.rough = False
            self._go_to(state.theta)
            self._aim()
            state.decrements = [self._promise()]

    def estimated_gap(self) -> float:
        """Return about what `finding` would prove, at no cost."""
        objective = self.objective
        if not objective.is_strongly_convex:
            return self.decrement
        gradient = self.point.gradient[: objective.features]
        gap = float(np.vdot(gradient / objective.penalty.ridge, gradient)) / 2
        return self.state.surprise * max(gap, self.decrement)

    def finding(self, allowed_gap: Callable[[float], float]) -> Finding | None:
        """Return F, with its gap if that is likely to do. Return None if F is only a rough one."""
        objective, state, point = self.objective, self.state, self.point
        estimate = self.estimated_gap()
        if not (estimate <= allowed_gap(point.value) and certificate.has_dual(objective)):
            return None if state.rough else Finding(point.value)
        margins = objective.margins(point.theta) if state.rough else point.margins
        gap = certificate.duality_gap(objective, point.theta, margins, objective.slopes(margins))
        value = objective.value(point.theta, margins) if state.rough else point.value
        if gap > allowed_gap(value):
            state.surprise *= min(2 * gap / max(estimate, TINY), 1e3)
        return Finding(value, certificate.bounded(objective, gap, value))

    def _line_search(self) -> tuple[Point | None, bool]:
        """Backtrack until Armijo's condition holds. Also say whether the whole step met it."""
        state, base, direction = self.state, self.point, self._direction
        noise = (_ROUGH_NOISE if state.rough else _NOISE) * abs(base.value)
        slope = -2 * self.decrement
        size = 1.0
        for trial in range(_MOST_TRIALS if -math.inf < slope < 0 else 0):
            theta = base.theta + size * direction
            reached = self._copies.evaluate(self.objective, theta, state.rough)
            state.passes += 1
            change = reached.value - base.value
            if abs(change) <= noise:  # the slopes at both ends have more digits
                change = size * (slope + float(np.vdot(reached.gradient, direction))) / 2
            if change <= constants.WOLFE_DECREASE * size * slope:
                return reached, not trial
            state.has_overshot = True
            vertex = slope * size / (2 * (slope * size - change))
            size *= min(max(vertex, 0.05), 0.6) if math.isfinite(change) else 0.1
        return None, False

    def _learn_from(self, reached: Point) -> None:
        base, earlier = self.point, self._preconditioned
        self.point = reached
        self.state.theta = reached.theta
        preconditioned = _unshifted(self._times(reached.gradient))
        move = reached.theta - base.theta
        change = reached.gradient - base.gradient
        pairs = with_pair(self.state.pairs, move, change, preconditioned - earlier)
        self.state.pairs = pairs[-self._most_pairs :]
        self._aim(preconditioned)
        self.state.decrements.append(self._promise())

    def _aim(self, preconditioned: Floats | None = None) -> None:
        gradient = self.point.gradient
        if preconditioned is None:
            preconditioned = _unshifted(self._times(gradient))
        self._preconditioned = preconditioned
        self._direction = -inverse_times(self.state.pairs, gradient, preconditioned)

    def _promise(self) -> float:
        return -float(np.vdot(self._direction, self.point.gradient)) / 2

    def _buy(self, offer: Offer) -> None:
        state = self.state
        damping = min(constants.DAMPING * self.relative_decrement, 1) if state.has_overshot else 0
        state.purchase = Purchase(offer, state.theta, state.rough, damping, state.passes)
        self._times = self._buyer.make(state.purchase, self.point)
        self._restart()

    def _restart(self) -> None:
        self.state.pairs.clear()
        self._aim()
        self.state.decrements = [self._promise()]

    def _go_to(self, theta: Floats) -> None:
        state = self.state
        self.point = self._copies.evaluate(self.objective, theta, state.rough)
        if state.rough and not np.isfinite(self.point.gradient).all():
            state.rough = False
            self.point = self._copies.evaluate(self.objective, theta, rough=False)
        state.theta = self.point.theta

    def _crawls(self) -> bool:
        earlier = self.state.decrements[: -constants.CRAWLING_STEPS]
        return bool(earlier) and 2 * min(self.state.decrements) > min(earlier)


def _unshifted(theta: Floats) -> Floats:
    """Shifting all classes alike changes no probability, and the L2 term is least at no shift."""
    if theta.shape[1] == 1:
        return theta
    unshifted: Floats = theta - theta @ np.full((theta.shape[1], 1), 1 / theta.shape[1])
    return unshifted
