"""This module finds the bound that a given run is sure to meet, to draw beside its curve."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from reshuffle import _checks, orders, schedules
from reshuffle._types import Floats
from reshuffle.problems import Problem
from reshuffle.problems.base import check_problem
from reshuffle.theory import epoch_steps
from reshuffle.theory.ball import radius
from reshuffle.theory.problem_constants import Facts

EXPECTED = "the expected F - F*"
BEST = "the best F - F* so far"
_PERMUTATIONS = (
    orders.Incremental,
    orders.Once,
    orders.Reshuffle,
    orders.Given,
    orders.Block,
    orders.Window,
)


class Guarantee(NamedTuple):
    """`values[k]` bounds what it `covers` once epoch k, counted from 0, has ended."""

    label: str
    covers: str
    values: Floats


def guarantee(
    problem: Problem,
    order: orders.OrderLike,
    schedule: float | schedules.Schedule,
    epochs: int,
    w0: ArrayLike | None = None,
    batch_size: int = 1,
) -> Guarantee | None:
    """Return a proven bound on `F - F*` after each epoch of plain SGD, or None if there is none.

    Of several, this is the one that ends lowest. Observed constants are never used. The arguments
    are those of `solve`.

    Examples
    --------
    >>> import reshuffle as rs
    >>> problem = rs.Quadratic([[[1.0]], [[1.0]]], [[0.0], [0.0]])
    >>> label, covers, values = guarantee(problem, "incremental", 0.05, epochs=250, w0=[1.0])
    >>> label, covers, values[-1].round(6)
    ('Nguyen-Tran bound', 'the best F - F* so far', np.float64(0.126705))
    >>> guarantee(problem, "once", 0.05, epochs=250).label
    'Mishchenko bound'
    >>> guarantee(problem, "replacement", 0.05, epochs=250) is None
    True
    """
    check_problem(problem)
    order = orders.resolve(order)
    epochs = _checks.whole("epochs", epochs)
    if not in_scope(problem, order, _checks.whole("batch_size", batch_size)):
        return None
    return guarantee_for(Facts(problem, w0), order, schedule, epochs)


def in_scope(problem: Problem, order: orders.Order, batch_size: int) -> bool:
    """Say whether a run may have a guarantee, as far as can be told without solving for w*."""
    return batch_size == 1 and permutes(order) and problem.convex and bool(problem.L)


def guarantee_for(
    facts: Facts, order: orders.Order, schedule: float | schedules.Schedule, epochs: int
) -> Guarantee | None:
    """Return the `guarantee` of a run that is `in_scope`."""
    problem = facts.problem
    n = facts.problem.n
    found = []
    schedule = schedules.resolve(schedule).bind(problem, epochs)
    arranged = problem.arrange(order)  # rows on disk are shuffled by blocks
    if is_uniform(arranged):
        with suppress(ValueError):
            gaps = facts.mishchenko().unrolled(schedule, epochs)
            found.append(Guarantee("Mishchenko bound", EXPECTED, gaps))
    if reshuffles(arranged):
        with suppress(ValueError):
            bounds = facts.ahn_sra(radius(schedule, n=n, epochs=epochs, **facts.ball()))
            xi = bounds.unrolled(schedule, epochs, facts.quadratic)
            found.append(Guarantee("Ahn-Sra bound", EXPECTED, bounds.L / 2 * xi))
    with suppress(ValueError):
        sure, r0, guaranteed = facts.nguyen_tran()
        if guaranteed:
            values = sure.capped(_epoch_steps(schedule, n, epochs), r0)
            found.append(Guarantee("Nguyen-Tran bound", BEST, values))
    return min(found, key=lambda bound: bound.values[-1], default=None)


def reshuffles(order: orders.Order) -> bool:
    """Say whether every epoch is a new, uniform permutation."""
    return type(order) is orders.Reshuffle


def is_uniform(order: orders.Order) -> bool:
    """Say whether each epoch, taken alone, is a uniform permutation."""
    if type(order) is orders.FlipFlop:
        return is_uniform(order.base)
    return type(order) in (orders.Reshuffle, orders.Once)


def permutes(order: orders.Order) -> bool:
    """Say whether every epoch is known to visit each component once."""
    if type(order) in (orders.FlipFlop, orders.GraB):
        return permutes(order.base)  # type: ignore[attr-defined]
    return type(order) in _PERMUTATIONS


def _epoch_steps(schedule: schedules.Schedule, n: int, epochs: int) -> Floats:
    etas = []
    for steps in epoch_steps.blocks(schedule, n, epochs):
        if np.ptp(steps, axis=1).any():
            raise ValueError("the steps vary within an epoch")
        etas.append(n * steps[:, 0])
    return np.concatenate(etas)
