"""This module leaves out the columns of a linear model that cannot matter, and puts them back."""

import operator
from dataclasses import dataclass, replace

import numpy as np

from reshuffle._types import Floats, Indices
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.linear.objective import Objective

#: Empty columns are left out if fewer than this share of all are in use.
_WORTH_NARROWING = 0.75


@dataclass(frozen=True)
class ColumnsInUse:
    """The others are empty, or constant but for rounding. Their coefficients are zero."""

    kept: Indices
    features: int
    outputs: int
    #: The constant columns that are left out, and their values.
    constant: Indices
    levels: Floats

    @property
    def caveat(self) -> str:
        """This tells a user of the constant columns, of which a fit's F knows nothing."""
        if not len(self.constant):
            return ""
        numbers = ", ".join(map(str, self.constant[:5])) + ", ..." * (len(self.constant) > 5)
        return (
            f"Columns that are constant but for rounding were left out, with coefficients of zero: "
            f"{numbers}. If their last digits matter, subtract their means, in float64."
        )

    def expand(self, w: Floats) -> Floats:
        size = len(self.kept) * self.outputs
        wide = np.zeros(self.features * self.outputs + len(w) - size)
        coefficients = self._coefficients(wide)
        coefficients[:, self.kept] = w[:size].reshape(self.outputs, -1)
        wide[coefficients.size :] = w[size:]
        return wide

    def restrict(self, w: Floats) -> Floats:
        coefficients = self._coefficients(w)
        intercepts = w[coefficients.size :]
        if len(self.constant):
            intercepts = intercepts + coefficients[:, self.constant] @ self.levels
        return np.append(coefficients[:, self.kept], intercepts)

    def _coefficients(self, w: Floats) -> Floats:
        return w[: self.features * self.outputs].reshape(self.outputs, -1)


def narrow(objective: Objective) -> tuple[Objective, ColumnsInUse] | None:
    """Return the objective on the columns in use, or None if nothing is worth leaving out."""
    blocks = objective.blocks
    penalty = objective.penalty
    if blocks.dense and objective.centres is None:
        return None
    used = np.ones(objective.features, dtype=bool)
    # It takes a look at all rows to find empty columns, which only matter if the model outweighs X.
    if not blocks.dense and 8 * objective.features * objective.outputs > blocks.entries:
        stored = blocks.reduce(RowBlock.used_columns, operator.or_)
        if stored.mean() < _WORTH_NARROWING:
            used = stored
    may_vanish = penalty.start((objective.features, 1))[:, 0] == 0
    used |= ~may_vanish
    constant, deviations = objective.constant_columns
    # Centring alone takes out an exactly constant column.
    noisy = (deviations > 0) & may_vanish[constant]
    constant = constant[noisy]
    deviations = deviations[noisy]
    used[constant] = False
    if not used.any():  # a model needs a column
        used[0] = True
        deviations = deviations[constant > 0]
        constant = constant[constant > 0]
    if used.all():
        return None
    kept = np.flatnonzero(used)
    factors = np.broadcast_to(penalty.factors, (objective.features, 1))[constant, 0]
    penalised = (factors > 0) & bool(penalty.has_term or penalty.l2)
    narrowed = replace(
        objective,
        blocks=blocks.narrowed(kept),
        penalty=penalty.on_columns(kept),
        left_out=deviations[penalised] / np.minimum(factors[penalised], 1),
    )
    levels = np.empty(0) if objective.centres is None else objective.centres[constant]
    return narrowed, ColumnsInUse(kept, objective.features, objective.outputs, constant, levels)
