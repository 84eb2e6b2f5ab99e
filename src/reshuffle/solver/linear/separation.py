"""With no penalty, logistic losses have no optimum on data that a hyperplane separates."""

import numpy as np

from reshuffle._engine.heads import Multinomial
from reshuffle._engine.losses import Logistic
from reshuffle._types import Floats
from reshuffle.methods.base import Finding
from reshuffle.problems.blocks import Block
from reshuffle.problems.linear.objective import Objective, PerRow, Point

_ADVICE = "Add a penalty, such as l2=1e-4."


def review(objective: Objective, point: Point, step: PerRow, found: Finding) -> Finding:
    """The finding, unless the margins of the iterate or of Newton's step show F has no minimum."""
    if objective.l2 or objective.l1 or not isinstance(objective.loss, Logistic | Multinomial):
        return found
    if _extremes(objective, point.margins)[0] > 0:
        message = f"The classes are separable, so with no penalty no optimum exists. {_ADVICE}"
        return Finding(found.value, None, "stopped", message)
    if found.status == "converged" and _extremes(objective, step)[1] > 0.5:
        message = (
            "F is near its infimum by Newton's estimate, but some rows seem separable from the "
            f"rest: then no optimum exists, and some coefficients grow without bound. {_ADVICE}"
        )
        return found._replace(message=message)
    return found


def _extremes(objective: Objective, margins: PerRow) -> tuple[float, float]:
    """The least and greatest lead of a row's own class over another, among rows that count."""

    def task(block: Block) -> tuple[float, float]:
        z = margins(block)
        if objective.outputs == 1:
            leads: Floats = z * block.targets
        else:
            own = block.targets == np.arange(objective.outputs)
            leads = (z[own][:, None] - z)[~own].reshape(len(z), -1)
        leads = leads[block.weights > 0] if len(block.weights) else leads
        return leads.min(initial=np.inf), leads.max(initial=-np.inf)

    return objective.reduce(task, lambda a, b: (min(a[0], b[0]), max(a[1], b[1])))
