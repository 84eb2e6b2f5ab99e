"""This module defines what a loss is, and what stands in for the parts that it leaves out."""

import math
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from reshuffle import _checks
from reshuffle._engine.heads import Head, Scalar
from reshuffle._engine.jit import helper
from reshuffle._types import Floats

#: The least number whose logarithm is taken.
TINY = 1e-300


class Loss(Protocol):
    """A loss is convex in a margin `z` for a target `y`. It is a NamedTuple of its options.

    Build its methods from NumPy's ufuncs: one formula serves a compiled step, where `z` is a
    number, and a pass in NumPy, where `z` is a column. The five members below are required. These
    are optional:

    - `slack(z, y, u)`, the Fenchel-Young gap `loss(z) + loss*(u) - u z` or a bound on it, with
      `feasible(u, y)`, the nearest point of the conjugate's domain. They give a certified gap.
    - `ascend(z, y, u, q)`, the `v` that maximises `v z - loss*(v) - q (v - u)^2 / 2`. It gives SDCA
      and `partial_fit` without a step size.
    - `least_value`, a number that the loss never goes below, and `largest_slope`.
    - `inverse_link(z)`, the prediction that a margin stands for.
    - `best_constant(mean)`, a good margin to start from, given the mean target.
    - `allows(y)`, which targets are valid, with `allowed_targets` to say so in words.
    - `is_kinked(value)`, whether Newton's method would miss a sharp bend when the mean loss is
      `value`, with `smoothed(error)`, a smooth loss that is within about `error` of this one.
    - `lead(z, y)`, for a loss that falls for ever in some direction: how far `z` has gone there.
    - `check()`, which raises a ValueError if an option is out of range.

    Examples
    --------
    >>> from reshuffle.losses import Logistic
    >>> float(Logistic().slope(0.0, 1.0))
    -0.5
    """

    @property
    def binary(self) -> bool:
        """Say whether `y` is a label, passed as -1 or +1."""

    @property
    def smoothness(self) -> float | None:
        """This is the largest second derivative in `z`, or None if there is none."""

    def value(self, z: Any, y: Any) -> Any:
        """Return the loss."""

    def slope(self, z: Any, y: Any) -> Any:
        """Return its derivative in `z`."""

    def curvature(self, z: Any, y: Any) -> Any:
        """Return its second derivative in `z`."""


_REQUIRED = ("binary", "smoothness", "value", "slope", "curvature")
_PAIRS = (("slack", "feasible"), ("is_kinked", "smoothed"))


class CompleteLoss:
    """It has all that the solver asks of a loss. A member of `loss` replaces the default here."""

    binary: bool
    smoothness: float | None
    value: Any
    slope: Any
    curvature: Any
    slack: Any = None
    feasible: Any = None
    ascend: Any = None
    smoothed: Any = None
    lead: Any = None
    least_value = -math.inf
    largest_slope = math.inf
    is_quadratic = False
    allows: Any = None
    allowed_targets = "among those that it allows"
    margins_per_row = 1
    #: For a loss with a margin for each class: the same loss for so many classes.
    for_classes: Any = None

    def __init__(self, loss: Loss) -> None:
        _check_parts(loss)
        self.original = loss
        self.compiled_head: Head = Scalar(loss)
        for name in (*_REQUIRED, *vars(CompleteLoss), "compiled_head"):
            if not name.startswith("_") and hasattr(loss, name):
                setattr(self, name, getattr(loss, name))
        if not _checks.is_built_in(loss):  # a subclass inherits it, but may have another formula
            vars(self).pop("value_and_slope", None)

    @property
    def takes_labels(self) -> bool:
        return self.binary or self.for_classes is not None

    @property
    def has_link(self) -> bool:
        """Say whether a margin is not itself the prediction. Targets must then keep their units."""
        return hasattr(self.original, "inverse_link")

    @cached_property
    def is_steep(self) -> bool:
        """Say whether its curvature grows without bound, so that it may overflow."""
        if self.smoothness is not None:
            return False
        far = np.array([[-50.0], [50.0]])
        with np.errstate(all="ignore"):
            return bool(np.any(self.curvature(far, np.ones_like(far)) > 0))

    @cached_property
    def is_compiled_quickly(self) -> bool:
        """Say whether it has one margin, and kernels that are kept on disk."""
        return self.ascend is not None and _checks.is_built_in(self.original)

    @property
    def has_dual_step(self) -> bool:
        return self.ascend is not None or hasattr(self.original, "improve")

    def value_and_slope(self, z: Floats, y: Floats) -> tuple[Floats, Floats]:
        """Return both for a pass in NumPy. Some built-in losses share the work."""
        return self.value(z, y), self.slope(z, y)

    def inverse_link(self, z: Floats) -> Floats:
        return z

    def best_constant(self, mean: float) -> float:
        return 0.0 if self.takes_labels else mean

    def is_kinked(self, value: float) -> bool:
        return False

    def damped_curvature(self, z: Floats, y: Floats, damping: float) -> Floats:
        """Return the curvature, raised where the loss is a straight line that must bend further on.

        With a `damping` of 1 it is about that of iteratively reweighted least squares.
        """
        height = np.abs(self.value(z, y))
        secant = np.divide(self.slope(z, y) ** 2, height, np.zeros_like(height), where=height > 0)
        damped: Floats = np.maximum(self.curvature(z, y), damping / 2 * secant)
        return damped


def _check_parts(loss: object) -> None:
    if not (isinstance(loss, tuple) and hasattr(loss, "_fields")):
        raise ValueError(
            f"loss must be a name, or an instance of a NamedTuple, not {loss!r:.60}; "
            "see reshuffle.losses.Loss"
        )
    needed = [*_REQUIRED]
    for pair in _PAIRS:
        if any(hasattr(loss, name) for name in pair):
            needed += pair
    for name in needed:
        if not hasattr(loss, name):
            raise ValueError(f"the loss {loss!r} has no `{name}`; see reshuffle.losses.Loss")
    if hasattr(loss, "check"):
        loss.check()


@helper
def clip(value: Any, low: Any, high: Any) -> Any:
    return np.minimum(np.maximum(value, low), high)
