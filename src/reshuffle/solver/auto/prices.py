"""This module prices a pass and each form of the Hessian, and finds the best within a budget.

Prices are nanoseconds on a typical core. They come from the sizes alone and never from a clock, so
that a fit repeats its bits. `python -m benchmarks routes` shows what the rules that use them gain.
"""

import math
from typing import NamedTuple

from reshuffle.problems.linear.objective import Objective

#: Rows to draw for each row of a matrix. With fewer, its noise costs more steps than it saves.
_LEAST_ROWS_EACH = 4
#: Beside small data, a preconditioner may hold this many numbers.
_SMALL_MATRICES = 2**22
#: Even the exact Hessian changes from step to step, and so gains only about this much in one.
_NEWTON_RATE = 8.0
#: With several outputs, a pass of Newton's method costs up to this many of L-BFGS.
_MOST_SLOWING = 4
#: Its inverse of a Hessian, in float64, costs this many of the factorisations that L-BFGS makes.
_EXACT_INVERSE = 3
#: The numbers of strong directions that a preconditioner of low rank may keep.
_RANKS = 256, 192, 128, 96, 64, 48, 32, 16


class Offer(NamedTuple):
    """This is a preconditioner at a price."""

    #: The name of its function in `preconditioners`.
    form: str
    #: The share of the rows that it is made from, or that is its rank. Infinity means all.
    share: float
    price: float
    #: At best, the logarithm of what each step then divides the error by.
    rate: float


def of_pass(objective: Objective) -> float:
    """Return the price of a step: the products, the loss, and the interpreter's share."""
    blocks = objective.blocks
    outputs = objective.outputs
    entry = max(0.2, outputs / 37) if blocks.dense else 1 + outputs / 4
    model = objective.shape[0] * outputs
    return 70_000 + blocks.n * (3 + 1.5 * outputs) + blocks.entries * entry + 10 * model


def hessian_passes(objective: Objective) -> float:
    """Return the cost of forming and factorising all of it, or infinity if it is too large."""
    if not objective.fits_square:
        return math.inf
    size, outputs = objective.shape
    n = objective.blocks.n
    grams = _pairs_of_classes(outputs) * (_of_draw(n) + n * _of_row(objective))
    exact_pass = of_pass(objective) * min(outputs, _MOST_SLOWING)
    return (grams + _EXACT_INVERSE * _of_factorising(size * outputs)) / exact_pass


def row_product_passes(objective: Objective) -> float:
    """Return the cost of a first exact step through the products of the rows."""
    return _of_step_through_rows(objective, has_products=False) / of_pass(objective)


def best_offer(objective: Objective, budget: float, has_products: bool) -> Offer | None:
    """Return the closest form to the Hessian within the budget, from as many rows as that buys."""
    n = objective.blocks.n
    size, outputs = objective.shape
    if goes_through_rows(objective):
        price = _of_step_through_rows(objective, has_products)
        # Classes would share the matrix, whose use then costs more than a pass.
        if price <= budget and (outputs == 1 or not _low_rank_offer(objective, math.inf)):
            return Offer("through_rows", math.inf, price, _NEWTON_RATE)
        return _low_rank_offer(objective, min(budget, price / 2))

    row = _of_row(objective)
    # For each form: its matrices, their size, and the draws from the rows that go into each.
    forms = {"whole": (1, size * outputs, _pairs_of_classes(outputs))}
    if outputs > 1:
        forms |= {"by_class": (outputs, size, outputs), "shared": (1, size, 1)}
    cheapest = math.inf
    for form, (count, side, draws) in forms.items():
        fixed = count * _of_factorising(side) + draws * _of_draw(n)
        # A row takes part in the matrices of several classes, and mostly in those of two.
        most = n * min(2 * draws - 1, 2 * outputs)
        least = min(_LEAST_ROWS_EACH * count * side, n * draws)
        rows = min((budget - fixed) / row, most)
        if count * side**2 > _room(objective):
            continue
        cheapest = min(cheapest, fixed + row * least)
        if rows >= least:
            if draws == 1 and 2 * rows >= n:
                return Offer(form, math.inf, fixed + row * n, _NEWTON_RATE)
            # The squared error of a sampled matrix is about its size over its rows.
            rate = math.log(max(rows / (count * side), _LEAST_ROWS_EACH))
            return Offer(form, rows / n, fixed + row * rows, rate)
    return _low_rank_offer(objective, min(budget, cheapest / 4))


def _low_rank_offer(objective: Objective, budget: float) -> Offer | None:
    """Each step then takes two products with that many rows, so they must be few beside all."""
    blocks = objective.blocks
    features = objective.features
    most = min(blocks.n / 4, features / 4, _room(objective) / features) if blocks.dense else 0
    for rank in _RANKS:
        price = 200_000 + blocks.entries * (1 + rank / 60) + rank * features * (12 + rank / 15)
        if rank <= most and price <= budget:
            return Offer("low_rank", rank / blocks.n, price, math.log(_LEAST_ROWS_EACH))
    return None


def goes_through_rows(objective: Objective) -> bool:
    """Say whether the products of the rows can be held, and make the smaller system."""
    blocks = objective.blocks
    few = blocks.n < min(objective.features, objective.largest_square)
    return few and blocks.whole is not None and objective.is_strongly_convex


def _of_step_through_rows(objective: Objective, has_products: bool) -> float:
    blocks = objective.blocks
    each = blocks.entries / 90 if blocks.dense else blocks.entries / 5 + 8 * blocks.n
    products = 0 if has_products else blocks.n * each
    return 2 * _of_factorising(blocks.n) + products + of_pass(objective)


def _pairs_of_classes(outputs: int) -> int:
    return max(outputs * (outputs - 1) // 2, 1)


def _of_draw(n: int) -> float:
    """Return the price of weighing all rows for one Gram matrix."""
    return 20_000 + 3 * n


def _of_row(objective: Objective) -> float:
    """Return the price of adding a row to a Gram matrix."""
    blocks = objective.blocks
    size = objective.shape[0]
    return size**2 / 130 + size / 3 if blocks.dense else (blocks.entries / blocks.n) ** 2 / 2 + 5


def _of_factorising(size: int) -> float:
    return 30_000 + size**3 / 250 + 4 * size**2


def _room(objective: Objective) -> float:
    """Return how many numbers a preconditioner may hold. Making it takes a few copies."""
    if objective.blocks.memory < math.inf:
        return objective.largest_square**2
    return max(objective.blocks.entries / 2, _SMALL_MATRICES)
