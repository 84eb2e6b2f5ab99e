"""This module sets how long a stream's steps are.

A column's step is `range / (4 slope spread^2 sqrt(count) entries^(1/4))`. Here `range` is how
widely margins vary, `slope` the usual size of the loss's slope, and `entries` a row's non-zeros.
`spread` and `count` are those of the column's non-zeros, so no unit of X or y matters.
"""

import math
from dataclasses import dataclass

import numpy as np

from reshuffle._engine.streams.moments import BatchScales
from reshuffle._types import Floats

#: Nothing counts as more than so many times its usual size.
SURPRISE = 10.0
_LARGEST_SQUARE = 1e250
#: The natural range of margins for labels.
LOGIT_RANGE = 8.0
#: The range follows this multiple of the margins' size, within these shares of the natural range.
#: Noisy targets give small margins, and so short steps. Clean ones give long steps.
_RANGE_PER_MARGIN = 0.8
_LEAST_SHARE = 1 / 8
_MOST_SHARE = 2.0
_LEAST_FIRST_SHARE = 1 / 4
#: The first range counts as much as the margins of so many rows.
_FIRST_RANGE_ROWS = 1000
#: Sparse columns are in one unit if the logarithms of their spreads deviate by less than this, as
#: in text (0.4). Below the second figure there is nothing to gain.
_ONE_UNIT = 1.0
_ALIKE = 0.05
#: A column is rare if at most this share of the rows has it.
_RARE = 0.1
#: The numbers of columns from which that deviation is judged.
_FEWEST_SAMPLED = 8
_MOST_SAMPLED = 256


@dataclass
class Pace:
    """The pace holds the parts of that formula that all columns share."""

    #: The spread of the targets in units of the margin. Infinite until a target is not zero.
    natural_range: float = math.inf
    #: The range that sets the steps, as a share of the natural one.
    share: float = 1.0
    #: The best constant margin, which the intercept follows at first. None if the stream was
    #: given a starting point.
    level: float | None = 0.0
    #: The mean square of the slopes that rows had on arrival, and those rows' weight.
    squared_slope: float = 0.0
    weight: float = 0.0

    @property
    def full_range(self) -> float:
        """Return the natural range, or 1 while the targets have shown none."""
        return self.natural_range if 0 < self.natural_range < math.inf else 1.0

    def start(self, density: float) -> None:
        """Until margins tell more, go by the share of cells that are filled.

        Where it is small, most steps are the first and longest of a rare column, and mostly noise.
        """
        self.share = max(math.sqrt(density), _LEAST_FIRST_SHARE)

    def follow_slopes(self, square: float, weight: float) -> float:
        """Take in the mean squared slope of new rows, and return the usual slope for their steps.

        A wild slope shortens its own step, but for later rows it can only double the mean square.
        """
        earlier = self.squared_slope
        part = weight / (self.weight + weight)
        plausible = earlier * (SURPRISE**2 + self.weight / weight) or _LARGEST_SQUARE
        square = min(plausible * SURPRISE**4, square)  # also in place of NaN
        self.squared_slope += part * (min(plausible, square) - earlier)
        self.weight += weight
        return math.sqrt(earlier + part * (square - earlier)) or 1.0

    def follow_margins(self, size: float, rows: int, seen: int) -> None:
        """Take in the size of the margins of the last `rows`. Recent ones count more."""
        share = min(max(_RANGE_PER_MARGIN * size / self.full_range, _LEAST_SHARE), _MOST_SHARE)
        part = min(2 * rows / (seen + _FIRST_RANGE_ROWS), 1.0)
        self.share = math.sqrt(self.share**2 + part * (share**2 - self.share**2))

    def inverse_steps(
        self, scales: BatchScales, slope: float, rows: int, cells: float
    ) -> tuple[Floats, float]:
        """Return those of some columns and of the intercepts. `slope` includes the mean weight."""
        unit = 4 * (cells / rows + 1) ** 0.25 * slope / (self.share * self.full_range)
        of_columns = np.square(_pooled(scales, rows))
        of_columns *= np.sqrt(scales.counts)
        of_columns *= unit
        return of_columns, unit * math.sqrt(rows)


def _pooled(scales: BatchScales, rows: int) -> Floats:
    """Where columns share a unit, their sizes mean something, as tf-idf's do. Keep them.

    Such columns all take the usual spread. One that is far from it, or common and larger, is more
    likely an amount in a unit of its own.
    """
    spreads = scales.spread
    stride = len(spreads) // _MOST_SAMPLED + 1
    logs = np.log(spreads[::stride][scales.position[::stride] < 0])
    if len(logs) < _FEWEST_SAMPLED:
        return spreads
    mean = float(logs.sum()) / len(logs)
    variance = logs @ logs / len(logs) - mean**2
    if not _ALIKE**2 < variance < _ONE_UNIT**2:
        return spreads
    usual = math.exp(mean)
    largest = np.where(scales.counts > max(_RARE * rows, SURPRISE), usual, usual * SURPRISE)
    is_near = (spreads > usual / SURPRISE) & (spreads < largest)
    return np.where(is_near & (scales.position < 0), usual, spreads)
