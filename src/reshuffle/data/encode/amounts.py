"""This module checks counts, costs and exposures, which a log link needs positive and unscaled."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from reshuffle._types import Array, Floats
from reshuffle.data.encode.columns import Number
from reshuffle.data.read.cells import Cells
from reshuffle.data.read.spellings import DURATIONS, NUMBERS

if TYPE_CHECKING:
    from reshuffle.losses import CompleteLoss


@dataclass(frozen=True)
class Exposure(Number):
    """An exposure says how long or how much a row was observed. Its logarithm is the offset.

    A Tweedie deviance of power p grows as the scale to the power 2 - p. So to weigh a row by
    `exposure ** (p - 1)` is to fit its rate, weighted by its exposure.
    """

    power: float = 1.0

    def weights(self, offsets: Floats) -> Floats:
        return np.exp((self.power - 1) * offsets)


@dataclass
class TargetCheck:
    """This finds the first target that a loss refuses, under each way to read its numbers."""

    name: str
    loss: "CompleteLoss"
    _refusals: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def for_loss(name: str | None) -> "TargetCheck | None":
        """Return None for a loss that takes any number."""
        if name is None:
            return None
        from reshuffle import losses  # which loads the compiler, as reading alone must not

        loss = losses.resolve(name)
        return TargetCheck(name, loss) if loss.has_link else None

    @property
    def power(self) -> float:
        return float(getattr(self.loss.original, "power", 1.0))

    def add(self, column: str, cells: Cells, above: int, used: Array) -> None:
        """Check the `used` cells. `above` rows came before them all."""
        for form in {*NUMBERS, *DURATIONS} - self._refusals.keys():
            values = cells.amounts(form)[0]
            for row in np.flatnonzero(used & ~np.isnan(values) & ~self.loss.allows(values))[:1]:
                self._refusals[form] = (
                    f"under the loss {self.name!r} the target {column!r} must be "
                    f"{self.loss.allowed_targets}, but {_place(cells, row, above)}"
                )

    def unscaled(self, target: Number) -> Number:
        if refusal := self._refusals.get(target.form.name):
            raise ValueError(refusal)
        if not target.mean:
            raise ValueError(
                f"the target {target.name!r} is 0 in every row, which no model fits under the "
                f"loss {self.name!r}"
            )
        return replace(target, mean=0.0, scale=1.0)


def check_exposures(name: str, cells: Cells, above: int, used: Array | bool = True) -> None:
    """Refuse a gap or a negative exposure among the `used` cells. `above` rows came before."""
    allowed = np.logical_or(*(cells.amounts(form)[0] >= 0 for form in NUMBERS))
    for row in np.flatnonzero(used & ~allowed)[:1]:
        raise ValueError(
            f"the exposure {name!r} must be a number, zero or more, but {_place(cells, row, above)}"
        )


def check_no_claims(name: str, claims: Cells, above: int, unexposed: Array) -> None:
    for row in np.flatnonzero(unexposed & ~are_zero(claims))[:1]:
        raise ValueError(
            f"where the exposure {name!r} is 0 the target must be 0 too, but "
            f"{_place(claims, row, above)}: mend or remove that row"
        )


def are_zero(cells: Cells) -> Array:
    zero: Array = np.logical_or(*(cells.amounts(form)[0] == 0 for form in NUMBERS))
    return zero


def _place(cells: Cells, row: int, above: int) -> str:
    return f"in row {above + row + 1:,} it is {cells[row : row + 1].text()[0] or 'missing'}"
