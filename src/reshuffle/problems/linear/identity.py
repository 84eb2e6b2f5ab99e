"""This module lists what tells one linear model from another, for checkpoints."""

from collections.abc import Iterator

import numpy as np

from reshuffle import _checks
from reshuffle._types import Array
from reshuffle.problems.linear.objective import Objective


def of(objective: Objective) -> Iterator[object]:
    """Yield the settings and the data and, for users' own parts, some of what they compute."""
    loss = objective.loss.original
    penalty = objective.penalty
    l1 = getattr(penalty.term, "soft_threshold", 0.0)
    yield from (repr(loss), penalty.l2, l1, objective.intercept)
    yield from objective.blocks.identity()
    yield from (repr(penalty.term), penalty.factors, *(penalty.bounds or ()))
    if not (_checks.is_built_in(loss) and _checks.is_built_in(penalty.term)):
        yield _on_a_grid(objective)


@np.errstate(all="ignore")
def _on_a_grid(objective: Objective) -> Array:
    """Return F at zero, and the loss and the penalty on a grid of the sizes that a fit may meet.

    They are rounded, so that another machine's last bits do not count.
    """
    loss = objective.loss
    term = objective.penalty.term
    sizes = np.geomspace(1e-4, 1e6, 41)
    grid = np.append(-sizes, sizes)[:, None]
    found = [[[objective.value(np.zeros(objective.shape))]], term.value(grid), term.prox(grid, 0.5)]
    if objective.outputs == 1:
        for target in objective.sample.y[:4]:
            y = np.full_like(grid, target)
            found += [part(z, y) for part in (loss.value, loss.slope) for z in (grid, y + grid)]
    rounded: Array = np.concatenate(found).astype(np.float32)
    return rounded
