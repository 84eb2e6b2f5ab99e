"""What tells one linear model's loss and penalty from another's, for checkpoints."""

from collections.abc import Iterable

import numpy as np

from reshuffle import _checks
from reshuffle._types import Array
from reshuffle.problems.linear.objective import Objective


def of_parts(objective: Objective) -> Iterable[object]:
    """Return the penalty's settings and, for users' own parts, some of what they compute."""
    penalty = objective.penalty
    settings = [repr(penalty.term), penalty.factors, *(penalty.bounds or ())]
    if _checks.is_built_in(objective.loss.original) and _checks.is_built_in(penalty.term):
        return tuple(settings)
    return *settings, _probe(objective)


@np.errstate(all="ignore")
def _probe(objective: Objective) -> Array:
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
