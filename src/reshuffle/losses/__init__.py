"""The losses of `Linear`, and the protocol for adding one.

Examples
--------
>>> import reshuffle as rs
>>> smooth_hinge = rs.losses.Piecewise(softness=0.5, limit=1.0, binary=True)
>>> rs.Linear([[1.0], [-1.0]], ["yes", "no"], loss=smooth_hinge).value([0.0, 0.0])
0.75
"""

from collections.abc import Callable

from reshuffle import _checks
from reshuffle.losses.base import CompleteLoss as CompleteLoss
from reshuffle.losses.base import Loss
from reshuffle.losses.logistic import Logistic
from reshuffle.losses.multinomial import Multinomial
from reshuffle.losses.piecewise import Piecewise
from reshuffle.losses.squared import Squared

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


def resolve(loss: str | Loss, epsilon: float = 0.1) -> CompleteLoss:
    """The loss that a name or an object stands for."""
    check = _checks.positive if loss == "huber" else _checks.non_negative
    epsilon = check("epsilon", epsilon)
    if isinstance(loss, str):
        loss = _checks.lookup("loss", loss, NAMED)(epsilon)
    return CompleteLoss(loss)


def classifies(loss: str | Loss) -> bool:
    """Whether the loss takes labels."""
    return resolve(loss).takes_labels
