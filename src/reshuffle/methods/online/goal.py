"""This module says what a stream minimises."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from reshuffle._engine.streams import steps
from reshuffle._types import Array, Floats
from reshuffle.losses import CompleteLoss, Loss
from reshuffle.penalties import Regulariser
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.linear.objective import Objective

#: The squares of larger numbers could overflow in a sum.
_LARGEST = 1e100
_UNIFORM = np.empty(0)


class Units(NamedTuple):
    """Strengths that are multiples of these give the same model in any unit of the targets."""

    l2: float = 1.0
    l1: float = 1.0

    @classmethod
    def of(cls, loss: CompleteLoss, mean: float, spread: float) -> "Units":
        """L2 is measured in the loss's curvature, and L1 in its slope, at targets of this kind.

        Both are taken a spread away from the target. Under a link a margin has no unit, so there
        both are the curvature at the mean.
        """
        if loss.has_link:
            bend = float(loss.curvature(loss.best_constant(mean), mean)) if mean > 0 else 1.0
            return cls(bend, bend) if bend > 0 else cls()
        spread = spread if 0 < spread < math.inf else abs(mean) or 1.0
        if loss.is_quadratic:
            return cls(1.0, spread)
        slope = float(np.abs(loss.slope(np.array([-spread, spread]), np.zeros(2))).sum()) / 2
        return cls(slope / spread, slope) if slope > 0 else cls(1.0, spread)


class Goal:
    """A goal is a linear model's objective, without its rows.

    If `against_rest` is not zero, the targets number so many classes, and the loss sets each of
    them against the rest. If `is_relative`, the penalty's strengths are in the targets' own units.
    """

    def __init__(
        self,
        loss: Loss,
        penalty: Regulariser,
        intercept: bool,
        against_rest: int = 0,
        is_relative: bool = False,
    ) -> None:
        self.loss = CompleteLoss(loss)
        self.penalty = penalty
        self.intercept = intercept
        self.against_rest = against_rest
        self.is_relative = is_relative
        self.outputs = against_rest or self.loss.margins_per_row
        self.has_labels = bool(against_rest) or self.loss.takes_labels
        if not self.loss.has_dual_step or penalty.l1 is None:
            raise ValueError(
                "online, the method of partial_fit, needs a loss with a dual step, no bounds, and "
                "no other penalties than L1 and L2: give a schedule, or a method such as sgd"
            )

    @classmethod
    def of(cls, objective: Objective, against_rest: int = 0, is_relative: bool = False) -> "Goal":
        loss = objective.loss.original
        return cls(loss, objective.penalty, objective.intercept, against_rest, is_relative)

    def __reduce__(self) -> tuple[Any, ...]:
        loss = self.loss.original
        return Goal, (loss, self.penalty, self.intercept, self.against_rest, self.is_relative)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Goal)
            and repr(self.__reduce__()) == repr(other.__reduce__())
            and np.array_equal(self.penalty.factors, other.penalty.factors)  # which a repr abridges
        )

    @cached_property
    def head(self) -> Any:
        if self.against_rest:
            return steps.AgainstRest(self.loss.original, self.against_rest)
        return self.loss.compiled_head

    def strengths(self, columns: Array, slots: Array, units: Units) -> steps.Strengths:
        """Return the penalties on `columns[slots]`."""
        penalty: Any = self.penalty
        factors = _UNIFORM if penalty.is_uniform else penalty.factors[columns[slots], 0]
        l2, l1 = units if self.is_relative else Units()
        return steps.Strengths(float(penalty.l2 * l2), float(penalty.l1 * l1), factors)

    def means(self, z: Floats, y: Floats, weights: Floats) -> tuple[float, float]:
        """Return the mean loss at the margins `z`, and the mean of its squared slope."""
        y = y[:, None]
        if self.against_rest:
            y = np.where(y == np.arange(self.against_rest), 1.0, -1.0)
        shares = weights / weights.sum()
        value = shares @ self.loss.value(z, y)
        squared_slope = shares @ np.square(self.loss.slope(z, y))
        return sum(value.tolist()), sum(squared_slope.tolist())

    def check(self, block: RowBlock) -> None:
        """Refuse finite rows that cannot be learnt."""
        y = block.y
        parts = {"X": block.rows.values, "y": y, "weight": block.weights, "offset": block.offsets}
        for name, values in parts.items():
            if _may_be_large(values) and (size := float(np.abs(values).max())) > _LARGEST:
                raise ValueError(
                    f"{name} has a value of size {size:.3g}, but a stream takes none above "
                    f"{_LARGEST:g}"
                )
        classes = self.outputs if self.has_labels else 1
        if classes > 1 and not 0 <= y.min() <= y.max() < classes:
            raise ValueError(f"y has a class beyond the {classes} that this stream began with")
        if self.loss.allows is not None and not (allowed := self.loss.allows(y)).all():
            row = int(np.argmin(allowed))
            raise ValueError(
                f"y has the value {y[row]:g} in row {row}, but the targets of the loss "
                f"{self.loss.original!r} must be {self.loss.allowed_targets}"
            )


def _may_be_large(values: Floats) -> bool:
    """One product is quicker than finding both extremes. No float32 is too large."""
    if not values.size or values.dtype == np.float32:
        return False
    return bool(np.vdot(values, values) > _LARGEST**2)
