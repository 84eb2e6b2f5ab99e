"""L-BFGS (Liu and Nocedal, 1989) on a smooth linear model, with one pass for each step.

The preconditioner starts cheap. A better one is bought once the passes so far have cost about as
much, and only if the rate of progress says that many more are to come. Dense products are formed in
float32 until its rounding shows, and the gap is always proved in float64.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import cast

import numpy as np

from reshuffle import _threads
from reshuffle._types import EPSILON, Floats
from reshuffle.losses.base import TINY
from reshuffle.methods.base import Finding
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.linear import certificate
from reshuffle.problems.linear.objective import Objective, Point
from reshuffle.problems.moments import Moments
from reshuffle.solver.auto import constants
from reshuffle.solver.auto.lbfgs import preconditioners, prices
from reshuffle.solver.auto.lbfgs.copies import Copies
from reshuffle.solver.auto.lbfgs.pairs import Pairs
from reshuffle.solver.auto.lbfgs.preconditioners import Curvature, Preconditioner, WeakPivot
from reshuffle.solver.auto.lbfgs.prices import Offer
from reshuffle.solver.newton import ridge
from reshuffle.solver.newton.proximal import moments_of

#: The rounding of F, relative to its size, after products in float32 and in float64.
_NOISE = {True: 1e-6, False: 1e-13}
#: A relative decrement below which float32 gradients are mere rounding.
_FLOAT32_FLOOR = 1e-12
#: Below this one, a step that fails is blamed on float32.
_NEAR = 1e-5
_MOST_TRIALS = 20
#: Rates are the logarithm of what a step divides the error by. None counts as lower than this.
_SLOWEST_RATE = 0.01
#: An offer at under this share of the last one's price is a worse matrix.
_WORSE = 0.7


@dataclass
class DescentState:
    """All that a descent needs to go on with the same bits."""

    theta: Floats
    pairs: Pairs
    #: Whether products are formed in float32.
    rough: bool = False
    #: The preconditioner: the offer, and the point, precision and damping that it was made with.
    offer: Offer | None = None
    made_at: Floats | None = None
    made_rough: bool = False
    damping: float = 0.0
    #: Half the squared gradient in the metric of L-BFGS, at each point since it was made.
    decrements: list[float] = field(default_factory=list)
    #: The passes so far, and those before the preconditioner was made.
    passes: int = 0
    passes_before: int = 0
    #: Whether a whole step has ever failed, and whether no step can gain anything now.
    has_overshot: bool = False
    is_stalled: bool = False
    #: The last gap that missed, over its estimate.
    surprise: float = 1.0


class Descent:
    """It moves `state` towards the optimum of `objective`."""

    point: Point
    _precondition: Preconditioner
    _preconditioned: Floats
    _direction: Floats
    #: How many fits, this one among them, would gain from a better preconditioner.
    _fits_to_come = 1

    def __init__(self, objective: Objective, state: DescentState, copies: Copies) -> None:
        self.objective = objective
        self.state = state
        self._copies = copies
        self._pass_price = prices.of_pass(objective)
        if state.offer is None:
            offer = self._first_offer()
            is_large = objective.blocks.dense and self._pass_price > constants.WORTH_FLOAT32
            state.rough = is_large and copies.favour_float32(objective, is_long=offer is None)
            self._go_to(state.theta)
            self._buy(offer or Offer("diagonal", math.inf, self._pass_price, 0.0))
            return
        self._make(self._evaluate(cast(Floats, state.made_at), state.made_rough))
        self._go_to(state.theta)
        self._aim()

    @classmethod
    def starting_at(
        cls, objective: Objective, theta: Floats, copies: Copies | None = None
    ) -> "Descent":
        room = objective.blocks.memory / (64 * theta.size)
        pairs = Pairs.empty(theta.size, int(min(max(room, 2), constants.PAIRS)))
        return cls(objective, DescentState(_balanced(theta), pairs), copies or Copies(objective))

    @property
    def decrement(self) -> float:
        """This estimates `F - F*`, and proves nothing."""
        return self.state.decrements[-1]

    @property
    def is_spent(self) -> bool:
        return self.state.is_stalled or self.state.passes > constants.MOST_EPOCHS_OF_A_STAGE

    def turn_to(self, objective: Objective, theta: Floats) -> None:
        """Go on from `theta` under another L2 term, with the same preconditioner for now."""
        state = self.state
        self.objective = objective
        self._fits_to_come = constants.FITS_TO_COME
        state.is_stalled = False
        state.passes = min(state.passes - state.passes_before, constants.CRAWLING_STEPS)
        state.passes_before = 0
        self._go_to(_balanced(theta))
        if cast(Offer, state.offer).form == "diagonal":
            self._make(self.point)
        self._restart()

    def minimise(self, allowed_gap: Callable[[float], float]) -> Finding | None:
        """Step until the gap is allowed. Return None if another method must finish."""
        while not self.is_spent:
            found = self.finding(allowed_gap)
            if found and found.gap is not None and found.gap <= allowed_gap(self.point.value):
                return found
            _threads.stop_if_cancelled()
            self.step(allowed_gap(self.point.value))
        return None

    def step(self, allowed_gap: float) -> None:
        """Take one step, or else find that the precision must rise or that the descent is over."""
        state = self.state
        if offer := self._worthwhile_offer(allowed_gap):
            self._buy(offer)
        reached, is_whole = self._line_search()
        if reached is not None:
            self._learn_from(reached)
        error = self.decrement / abs(self.point.value)
        if state.rough and (reached is None or error < (_FLOAT32_FLOOR if is_whole else _NEAR)):
            if self.estimated_gap() > allowed_gap:
                self._leave_float32()
        elif reached is None or not error > EPSILON**2 or self._crawls():
            state.is_stalled = True

    def estimated_gap(self) -> float:
        """Return about what `finding` would prove, at no cost."""
        objective = self.objective
        if not objective.is_strongly_convex:
            return self.decrement
        gradient = self.point.gradient[: objective.features]
        gap = float(np.vdot(gradient / objective.penalty.ridge, gradient)) / 2
        return self.state.surprise * max(gap, self.decrement)

    def finding(self, allowed_gap: Callable[[float], float]) -> Finding | None:
        """Return F, with its gap if that is likely to do. None if only a rough F is at hand."""
        objective, state, point = self.objective, self.state, self.point
        estimate = self.estimated_gap()
        if not (estimate <= allowed_gap(point.value) and certificate.has_dual(objective)):
            return None if state.rough else Finding(point.value)
        margins = objective.margins(point.theta) if state.rough else point.margins
        gap = certificate.duality_gap(objective, point.theta, margins, objective.slopes(margins))
        value = objective.value(point.theta, margins) if state.rough else point.value
        if not gap <= allowed_gap(value):
            state.surprise *= min(2 * gap / max(estimate, EPSILON * gap), 1e3)
        return Finding(value, certificate.bounded(objective, gap, value))

    def _line_search(self) -> tuple[Point | None, bool]:
        """Backtrack until Armijo's condition holds. Also say whether the whole step did."""
        state, base = self.state, self.point
        slope = -2 * self.decrement
        size = 1.0
        for trial in range(_MOST_TRIALS if slope < 0 else 0):
            reached = self._evaluate(base.theta + size * self._direction, state.rough)
            state.passes += 1
            change = reached.value - base.value
            if abs(change) < _NOISE[state.rough] * abs(base.value):  # the slopes have more digits
                change = size * (slope + float(np.vdot(reached.gradient, self._direction))) / 2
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
        self._preconditioned = self._precondition(reached.gradient)
        move = reached.theta - base.theta
        change = reached.gradient - base.gradient
        self.state.pairs.add(move, change, self._preconditioned - earlier)
        self._direction = -self.state.pairs.inverse_times(reached.gradient, self._preconditioned)
        self.state.decrements.append(self._promise())

    def _aim(self) -> None:
        gradient = self.point.gradient
        self._preconditioned = self._precondition(gradient)
        self._direction = -self.state.pairs.inverse_times(gradient, self._preconditioned)

    def _promise(self) -> float:
        return -float(np.vdot(self._direction, self.point.gradient)) / 2

    def _restart(self) -> None:
        self.state.pairs.clear()
        self._aim()
        self.state.decrements = [self._promise()]

    def _leave_float32(self) -> None:
        self.state.rough = False
        self._go_to(self.state.theta)
        self._aim()
        self.state.decrements[-1] = self._promise()

    def _go_to(self, theta: Floats) -> None:
        self.point = self._evaluate(theta, self.state.rough)
        if self.state.rough and not np.isfinite(self.point.gradient).all():
            self.state.rough = False
            self.point = self._evaluate(theta, False)
        self.state.theta = self.point.theta

    def _evaluate(self, theta: Floats, rough: bool) -> Point:
        return self._copies.evaluate(self.objective, theta, rough)

    def _crawls(self) -> bool:
        decrements = self.state.decrements
        window = constants.CRAWLING_STEPS
        return len(decrements) > window and 2 * min(decrements[-window:]) > min(
            decrements[:-window]
        )

    def _first_offer(self) -> Offer | None:
        """Return None if the diagonal will do for now."""
        objective = self.objective
        cheap = prices.best_offer(objective, constants.BARGAIN * self._pass_price, False)
        if cheap and cheap.form == "whole" and cheap.share >= 1:
            return cheap
        if objective.blocks.dense and not _are_correlated(objective):
            return None
        return prices.best_offer(objective, constants.FIRST_BUDGET * self._pass_price, False)

    def _worthwhile_offer(self, allowed_gap: float) -> Offer | None:
        """Return a preconditioner that costs less than the passes so far, and than it may save."""
        state = self.state
        held = cast(Offer, state.offer)
        since = state.passes - state.passes_before
        recent = state.decrements[-5:]
        if since * self._pass_price < held.price or len(recent) < 2 or not min(recent) > 0:
            return None
        rate = max(math.log(recent[0] / recent[-1]) / (len(recent) - 1), _SLOWEST_RATE)
        distance = math.log(max(self.estimated_gap() / max(allowed_gap, TINY), 1))
        to_come = distance / rate * self._fits_to_come
        budget = min(constants.BUDGET_GROWTH * (state.passes + constants.FIRST_BUDGET), to_come / 2)
        has_products = held.form == "through_rows"
        offer = prices.best_offer(self.objective, budget * self._pass_price, has_products)
        if offer is None or offer.price < _WORSE * held.price:
            return None
        if offer.price / self._pass_price + 1 > to_come * (1 - rate / offer.rate):
            return None
        # A new matrix discards the pairs, which make up for what a partial form leaves out.
        is_newton = self.objective.outputs == 1 or offer.form == "whole"
        return (
            offer if is_newton or offer.form != held.form or since >= state.passes_before else None
        )

    def _buy(self, offer: Offer) -> None:
        state = self.state
        if state.has_overshot:
            state.damping = min(constants.DAMPING * self.decrement / abs(self.point.value), 1.0)
        if offer.form == "through_rows":  # whose products are paid for only once
            offer = prices.best_offer(self.objective, math.inf, has_products=True) or offer
        state.offer = offer
        state.made_at = self.point.theta
        state.made_rough = state.rough
        state.passes_before = state.passes
        self._make(self.point)
        self._restart()

    def _make(self, point: Point) -> None:
        objective, state = self.objective, self.state
        offer = cast(Offer, state.offer)
        ridge = np.full((objective.features, 1), objective.penalty.ridge)
        if state.damping > 0 and offer.form not in ("diagonal", "through_rows"):
            # A rare column's few rows soon leave their curved part. So each column gets one more
            # row, as large as its entries get, which bounds how far a step moves a margin.
            ridge += state.damping * self._ranges**2 / objective.blocks.n
        is_large = objective.blocks.dense and offer.price > constants.WORTH_FLOAT32
        precision = np.float32 if is_large and objective.features > 32 else np.float64
        curvatures = objective.curvatures(point.margins)
        curvature = Curvature(objective, curvatures, ridge, offer.share, precision)
        try:
            times = self._preconditioner(offer, curvature)
        except WeakPivot:
            times = self._preconditioner(offer, replace(curvature, precision=np.float64))
        self._precondition = times if objective.outputs == 1 else lambda g: _balanced(times(g))

    def _preconditioner(self, offer: Offer, curvature: Curvature) -> Preconditioner:
        if offer.form == "diagonal":
            return preconditioners.diagonal(curvature, self._moments)
        if offer.form == "through_rows":
            return preconditioners.through_rows(curvature, self._row_products)
        objective = self.objective
        drawn = min(offer.share, 1) * objective.blocks.n
        matrices = 1 if offer.form == "shared" else objective.outputs
        slabs = max(int(drawn / (8 * matrices * objective.features)), 2)
        make: Callable[[Curvature], Preconditioner] = getattr(preconditioners, offer.form)
        return make(curvature.in_few_slabs(slabs))

    @cached_property
    def _moments(self) -> Moments:
        return moments_of(self.objective)

    @cached_property
    def _ranges(self) -> Floats:
        return self.objective.reduce(RowBlock.column_ranges, np.maximum)[:, None]

    @cached_property
    def _row_products(self) -> Floats:
        return cast(RowBlock, ridge.row_products(self.objective).blocks.whole).array()


def _are_correlated(objective: Objective) -> bool:
    """Judge by the products of a few standardised rows, whose variance is then above the width."""
    X = objective.sample.array()
    X = X - X.mean(axis=0) * objective.intercept
    squares = np.einsum("ij,ij->j", X, X) / len(X)
    products = (X / np.where(squares > 0, squares, 1)) @ X.T
    return bool(products[np.triu_indices(len(X), 1)].var() > 1.3 * np.count_nonzero(squares))


def _balanced(theta: Floats) -> Floats:
    """Shifting all classes alike changes no probability, and the L2 term is least at no shift."""
    return theta - theta.mean(axis=1, keepdims=True) if theta.shape[1] > 1 else theta
