"""This package holds the losses of `Linear`, and the protocol for adding one.

Examples
--------
>>> import reshuffle as rs
>>> smooth_hinge = rs.losses.Piecewise(softness=0.5, limit=1.0, binary=True)
>>> rs.Linear([[1.0], [-1.0]], ["yes", "no"], loss=smooth_hinge).value([0.0, 0.0])
0.75
"""

from collections.abc import Callable
from functools import lru_cache
from typing import cast

from reshuffle import _checks
from reshuffle.losses.base import CompleteLoss as CompleteLoss
from reshuffle.losses.base import Loss
from reshuffle.losses.logistic import Logistic
from reshuffle.losses.multinomial import Multinomial
from reshuffle.losses.piecewise import Piecewise
from reshuffle.losses.quantile import Quantile
from reshuffle.losses.squared import Squared
from reshuffle.losses.tweedie import Tweedie

__all__ = ["Logistic", "Loss", "Piecewise", "Quantile", "Squared", "Tweedie"]

#: Each name's loss, given `epsilon`. The problem fills in the number of classes.
NAMED: dict[str, Callable[[float], Loss]] = {
    "squared": lambda epsilon: Squared(),
    "huber": lambda epsilon: Piecewise(softness=1.0, limit=epsilon),
    "epsilon_insensitive": lambda epsilon: Piecewise(softness=0.0, limit=1.0, margin=epsilon),
    "squared_epsilon_insensitive": lambda epsilon: Piecewise(softness=0.5, margin=epsilon),
    "poisson": lambda epsilon: Tweedie(1.0),
    "gamma": lambda epsilon: Tweedie(2.0),
    "logistic": lambda epsilon: Logistic(),
    "hinge": lambda epsilon: Piecewise(softness=0.0, limit=1.0, binary=True),
    "squared_hinge": lambda epsilon: Piecewise(softness=0.5, binary=True),
    "modified_huber": lambda epsilon: Piecewise(softness=0.5, limit=4.0, binary=True),
    "multinomial": lambda epsilon: Multinomial(classes=0),
}
#: Losses whose name is followed by a colon and a number, as in "quantile:0.9".
FAMILIES: dict[str, Callable[[float], Loss]] = {"tweedie": Tweedie, "quantile": Quantile}


def resolve(loss: str | Loss, epsilon: float = 0.1) -> CompleteLoss:
    """Return the loss that a name or an object stands for."""
    check = _checks.positive if loss == "huber" else _checks.non_negative
    epsilon = check("epsilon", epsilon)
    return _complete(loss, epsilon) if isinstance(loss, str) else CompleteLoss(loss)


@lru_cache
def _complete(name: str, epsilon: float) -> CompleteLoss:
    return CompleteLoss(_named(name, epsilon))


def _named(name: str, epsilon: float) -> Loss:
    family, _, number = name.partition(":")
    if family not in FAMILIES:
        choices = [*NAMED, *(f"{family}:NUMBER" for family in FAMILIES)]
        return NAMED[_checks.one_of("loss", name, choices)](epsilon)
    try:
        return FAMILIES[family](float(number))
    except ValueError:
        raise ValueError(
            f"the loss {name!r} needs a number after a colon, as in 'tweedie:1.5' or 'quantile:0.9'"
        ) from None


def name_of(loss: str | Loss) -> str:
    """Return the name of a built-in loss, which reports and files can hold."""
    for family, kind in FAMILIES.items():
        if type(loss) is kind:
            (number,) = cast(tuple[float], loss)
            return f"{family}:{number}"
    if not isinstance(loss, str):
        raise ValueError(f"loss must be a name, a Tweedie or a Quantile here, not {loss!r:.60}")
    return loss


def classifies(loss: str | Loss) -> bool:
    """Say whether the loss takes labels."""
    return resolve(loss).takes_labels
