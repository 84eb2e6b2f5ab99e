"""The losses of `Linear`, and the protocol for adding one.

Examples
--------
>>> import reshuffle as rs
>>> smooth_hinge = rs.losses.Piecewise(softness=0.5, limit=1.0, binary=True)
>>> rs.Linear([[1.0], [-1.0]], ["yes", "no"], loss=smooth_hinge).value([0.0, 0.0])
0.75
"""

from collections.abc import Callable

from reshuffle._engine.heads import Multinomial
from reshuffle._engine.losses import Logistic, Loss, Piecewise, Squared

__all__ = ["Logistic", "Loss", "Piecewise", "Squared"]

#: Each name's loss, given `epsilon`. The problem fills in the number of classes.
NAMED: dict[str, Callable[[float], Loss]] = {
    "squared": lambda epsilon: Squared(),
    "huber": lambda epsilon: Piecewise(softness=1.0, limit=epsilon),
    "epsilon_insensitive": lambda epsilon: Piecewise(softness=0.0, limit=1.0, margin=epsilon),
    "squared_epsilon_insensitive": lambda epsilon: Piecewise(softness=0.5, margin=epsilon),
    "logistic": lambda epsilon: Logistic(),
    "hinge": lambda epsilon: Piecewise(softness=0.0, limit=1.0, binary=True),
    "squared_hinge": lambda epsilon: Piecewise(softness=0.5, binary=True),
    "modified_huber": lambda epsilon: Piecewise(softness=0.5, limit=4.0, binary=True),
    "multinomial": lambda epsilon: Multinomial(classes=0),
}


def classifies(name: str) -> bool:
    """Whether the loss of this name takes labels."""
    return name == "multinomial" or NAMED[name](1.0).binary
