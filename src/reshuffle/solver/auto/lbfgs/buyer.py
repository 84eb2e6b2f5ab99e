"""This module decides when to pay for a preconditioner, and for which.

The first is cheap. A better one is bought once the passes so far have cost about as much, and only
if the rate of progress says that it would save more than its price. That is the rule of renting
skis until the rent would have bought them, with a forecast of the season.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from reshuffle._types import Floats
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.linear.objective import Objective, Point
from reshuffle.problems.moments import Moments
from reshuffle.solver.auto import constants, prices
from reshuffle.solver.auto.lbfgs import preconditioners
from reshuffle.solver.auto.lbfgs.preconditioners import Curvature, Preconditioner, WeakPivot
from reshuffle.solver.auto.prices import Offer
from reshuffle.solver.newton import ridge
from reshuffle.solver.newton.proximal import moments_of

#: A rate is the logarithm of what a step divides the error by. None counts as lower than this.
_SLOWEST_RATE = 0.01
#: An offer at under this share of the last one's price is a worse matrix.
_WORSE = 0.7
#: A smaller matrix is no faster to make in float32.
_SMALL_MATRIX = 32
#: Columns count as correlated if their rows' products vary this many times more than by chance.
_CORRELATED = 1.3
#: That is judged on about so many entries, in at least so many rows.
_PROBED_ENTRIES = 2**15
_PROBED_ROWS = 24


@dataclass
class Purchase:
    """This is all that is needed to make a preconditioner again, with the same bits."""

    offer: Offer
    #: Where it was made, and whether the margins there were found in float32.
    theta: Floats
    rough: bool
    damping: float
    #: The passes that the descent had made before.
    passes: int


class Buyer:
    """It chooses and makes the preconditioners for some rows, under any L2 term."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self.pass_price = prices.of_pass(objective)

    def first_offer(self) -> Offer:
        offer = self._best_offer(constants.BARGAIN)
        if not (offer and offer.form == "whole" and offer.share >= 1):
            offer = self._best_offer(constants.FIRST_BUDGET)
            offer = offer if offer and self._may_be_correlated else None
        return offer or Offer("diagonal", math.inf, self.pass_price, 0.0)

    def better_offer(
        self, held: Purchase, passes: int, decrements: list[float], distance: float
    ) -> Offer | None:
        """Return an offer that pays, if the error must still fall by `exp(distance)`."""
        since = passes - held.passes
        form = held.offer.form
        price = self._renewal_price(held.offer)
        recent = decrements[-5:]
        if since * self.pass_price < price or len(recent) < 3 or not min(recent) > 0:
            return None
        rate = max(math.log(recent[0] / recent[-1]) / (len(recent) - 1), _SLOWEST_RATE)
        steps = distance / rate
        budget = min(constants.BUDGET_GROWTH * (passes + constants.FIRST_BUDGET), steps / 2)
        offer = self._best_offer(budget, has_products=form == "through_rows")
        if offer is None or offer.price < _WORSE * price:
            return None
        if offer.price / self.pass_price + 1 > steps * (1 - rate / offer.rate):
            return None
        if offer.form in ("low_rank", "shared") and not self._may_be_correlated:
            return None
        # A new matrix discards the pairs, which make up for what a partial form leaves out.
        is_partial = offer.form == "low_rank" or self.objective.outputs > 1
        is_too_soon = offer.form == form != "whole" and since < held.passes
        return None if is_partial and is_too_soon else offer

    def make(self, purchase: Purchase, point: Point) -> Preconditioner:
        """Make the preconditioner from the pass at the purchase's point."""
        objective = self.objective
        offer = purchase.offer
        diagonal = np.full((objective.features, 1), objective.penalty.ridge)
        if purchase.damping > 0 and offer.form not in ("diagonal", "low_rank", "through_rows"):
            # A rare column's few rows soon leave their curved part. So each column gets one more
            # row, as large as its entries get, which bounds how far a step moves a margin.
            diagonal += purchase.damping * self._ranges**2 / objective.blocks.n
        is_large = offer.price > constants.WORTH_FLOAT32 and objective.features > _SMALL_MATRIX
        precision = np.float32 if is_large and objective.blocks.dense else np.float64
        of_rows = objective.curvatures(point.margins)
        curvature = Curvature(objective, of_rows, diagonal, offer.share, precision)
        try:
            return self._from_curvature(offer.form, curvature)
        except WeakPivot:
            return self._from_curvature(offer.form, replace(curvature, precision=np.float64))

    def _from_curvature(self, form: str, curvature: Curvature) -> Preconditioner:
        if form == "diagonal":
            return preconditioners.diagonal(curvature, self._moments)
        if form == "low_rank":
            rank = round(curvature.share * self.objective.blocks.n)
            return preconditioners.low_rank(curvature, self._moments, rank)
        if form == "through_rows":
            return preconditioners.through_rows(curvature, self._row_products)
        make: Callable[[Curvature], Preconditioner] = getattr(preconditioners, form)
        return make(curvature.in_few_slabs(1 if form == "shared" else self.objective.outputs))

    def _best_offer(self, passes: float, has_products: bool = False) -> Offer | None:
        return prices.best_offer(self.objective, passes * self.pass_price, has_products)

    def _renewal_price(self, offer: Offer) -> float:
        """The products of the rows are paid for only once."""
        if offer.form != "through_rows":
            return offer.price
        return cast(Offer, self._best_offer(math.inf, has_products=True)).price

    @cached_property
    def _may_be_correlated(self) -> bool:
        return not self.objective.blocks.dense or _are_correlated(self.objective)

    @cached_property
    def _moments(self) -> Moments:
        return moments_of(self.objective)

    @cached_property
    def _ranges(self) -> Floats:
        return self.objective.reduce(RowBlock.column_ranges, lambda a, b: np.maximum(a, b))[:, None]

    @cached_property
    def _row_products(self) -> Floats:
        return cast(RowBlock, ridge.row_products(self.objective).blocks.whole).array()


def _are_correlated(objective: Objective) -> bool:
    """Standardised rows of independent columns have products whose variance is their length."""
    X = objective.sample.part(0, max(_PROBED_ENTRIES // objective.features, _PROBED_ROWS)).array()
    X = X - X.mean(axis=0) * objective.intercept
    squares = np.einsum("ij,ij->j", X, X) / len(X)
    products = (X / np.where(squares > 0, squares, 1)) @ X.T
    np.fill_diagonal(products, -products.trace() / len(X) ** 2 * objective.intercept)
    return bool(products.var() > _CORRELATED * np.count_nonzero(squares))
