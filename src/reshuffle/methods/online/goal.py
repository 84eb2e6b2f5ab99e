"""What a stream minimises."""

from functools import cached_property
from typing import Any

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


class Goal:
    """A linear model's objective, without its rows.

    If `against_rest` is not zero, the targets number so many classes, and the loss sets each of
    them against the rest.
    """

    def __init__(
        self, loss: Loss, penalty: Regulariser, intercept: bool, against_rest: int = 0
    ) -> None:
        self.loss = CompleteLoss(loss)
        self.penalty = penalty
        self.intercept = intercept
        self.against_rest = against_rest
        self.outputs = against_rest or self.loss.margins_per_row
        self.has_labels = bool(against_rest) or self.loss.takes_labels
        if not (self.loss.has_dual_step and hasattr(penalty.term, "soft_threshold")):
            raise ValueError(
                "online, the method of partial_fit, needs a loss with a dual step and no other "
                "penalties than L1 and L2: give a schedule, or a method such as sgd"
            )

    @classmethod
    def of(cls, objective: Objective, against_rest: int = 0) -> "Goal":
        return cls(objective.loss.original, objective.penalty, objective.intercept, against_rest)

    def __reduce__(self) -> tuple[Any, ...]:
        return Goal, (self.loss.original, self.penalty, self.intercept, self.against_rest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Goal) and repr(self.__reduce__()) == repr(other.__reduce__())

    @cached_property
    def head(self) -> Any:
        if self.against_rest:
            return steps.AgainstRest(self.loss.original, self.against_rest)
        return self.loss.compiled_head

    def strengths(self, columns: Array, slots: Array) -> steps.Strengths:
        """The penalties on `columns[slots]`."""
        penalty: Any = self.penalty
        factors = _UNIFORM if penalty.is_uniform else penalty.factors[columns[slots], 0]
        return steps.Strengths(float(penalty.l2), float(penalty.term.soft_threshold), factors)

    def means(self, z: Floats, y: Floats, weights: Floats) -> tuple[float, float]:
        """Of the loss at the margins `z`, and of its squared slope."""
        y = y[:, None]
        if self.against_rest:
            y = np.where(y == np.arange(self.against_rest), 1.0, -1.0)
        shares = weights / weights.sum()
        value = shares @ self.loss.value(z, y)
        squared_slope = shares @ np.square(self.loss.slope(z, y))
        return float(value.sum()), float(squared_slope.sum())

    def check(self, block: RowBlock) -> None:
        """Refuse finite rows that cannot be learnt."""
        y = block.y
        parts = {"X": block.rows.values, "y": y, "weight": block.weights, "offset": block.offsets}
        for name, values in parts.items():
            if values.size and (size := max(values.max(), -values.min()).item()) > _LARGEST:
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
