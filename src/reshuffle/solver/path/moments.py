"""How large each column is."""

from typing import NamedTuple

import numpy as np

from reshuffle._engine import products
from reshuffle._types import Floats
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.linear.objective import Objective


class ColumnMoments(NamedTuple):
    """Weighted moments of the columns. Without an intercept, all means count as zero."""

    means: Floats
    #: Standard deviations, rounded up so that bounds which rest on them hold.
    deviations: Floats
    #: Root mean squares.
    rms: Floats
    #: The deviation that a column would have if none of its entries were zero. Zero if constant.
    units: Floats

    @classmethod
    def of(cls, objective: Objective) -> "ColumnMoments":
        def moments(block: RowBlock) -> Floats:
            out = np.zeros((3, block.features))
            weights = block.weighted(block.ones()).ravel() / n
            products.column_moments(block.centred_rows(), weights, out)
            return out

        n = objective.blocks.n
        means, squares, densities = objective.reduce(moments)
        means *= objective.intercept
        variances = np.maximum(squares - means**2, 0.0)
        rounding = objective.resolution * squares
        units = np.sqrt(variances * (variances > rounding) / np.where(densities, densities, 1.0))
        return cls(means, np.sqrt(variances + rounding), np.sqrt(squares), units)
