"""How long a stream's steps are.

A column's step is `range / (4 slope spread^2 sqrt(count) entries^(1/4))`. Here `range` is how
widely margins vary, `slope` the usual size of the loss's slope, and `entries` a row's non-zeros.
`spread` and `count` are those of the column's non-zeros, so no unit of X or y matters.
"""

import math
from dataclasses import dataclass

import numpy as np

from reshuffle._types import Array, Floats

#: Nothing counts as more than so many times its usual size.
SURPRISE = 10.0
#: The natural range of margins for labels, and the share of it that a new stream starts with.
LOGIT_RANGE = 8.0
FIRST_LOGIT_SHARE = 0.5
#: The range follows this multiple of the margins' size, within these shares of the natural range.
#: Noisy targets give small margins, and so short steps. Clean ones give long steps.
_RANGE_PER_MARGIN = 0.8
_SHARES = 1 / 8, 2.0
#: The first range counts as much as the margins of so many rows.
_FIRST_RANGE_ROWS = 1000
#: Sparse columns are in one unit if the logarithms of their spreads deviate by less than this, as
#: in text (0.4). Those within these multiples of the usual spread then take that spread.
_ONE_UNIT = 1.0
_POOLED = 1 / 10, 4.0
_POOLING_SAMPLE = 8, 256


@dataclass
class Pace:
    #: The spread of the targets in units of the margin. Infinite before there is a starting point.
    natural_range: float = math.inf
    share: float = 1.0
    #: The mean square of the slopes that rows had on arrival, and those rows' weight.
    squared_slope: float = 0.0
    weight: float = 0.0

    @property
    def range(self) -> float:
        return self.share * self.natural_range

    def follow_slopes(self, square: float, weight: float) -> None:
        """Take in the mean squared slope of new rows. One wild slope can only double the mean."""
        if self.squared_slope:
            square = min(self.squared_slope * (SURPRISE**2 + self.weight / weight), square)
        self.weight += weight
        if math.isfinite(square):
            self.squared_slope += weight / self.weight * (square - self.squared_slope)

    def follow_margins(self, size: float, rows: int, seen: int) -> None:
        """Take in the size of the margins of the last `rows`. Recent ones count more."""
        least, most = _SHARES
        share = min(max(_RANGE_PER_MARGIN * size / self.natural_range, least), most)
        part = min(2 * rows / (seen + _FIRST_RANGE_ROWS), 1.0)
        self.share = math.sqrt(self.share**2 + part * (share**2 - self.share**2))

    def stiffness(self, scales: Array, rows: int, cells: float) -> tuple[Floats, float]:
        """The inverse steps, for rows of weight 1, of some columns and of the intercepts."""
        unit = 4 * (cells / rows + 1) ** 0.25 * (math.sqrt(self.squared_slope) or 1.0) / self.range
        stiffness = np.square(_pooled(scales["spread"], scales["position"] < 0))
        stiffness *= np.sqrt(scales["count"])
        stiffness *= unit
        return stiffness, unit * math.sqrt(rows)


def _pooled(spreads: Floats, sparse: Array) -> Floats:
    """Where columns share a unit, their sizes mean something, as tf-idf's do. Keep them."""
    fewest, most = _POOLING_SAMPLE
    stride = len(spreads) // most + 1
    logs = np.log(spreads[::stride][sparse[::stride]])
    if len(logs) < fewest:
        return spreads
    mean = float(logs.sum()) / len(logs)
    if logs @ logs / len(logs) - mean**2 > _ONE_UNIT**2:
        return spreads
    usual = math.exp(mean)
    low, high = _POOLED
    return np.where(sparse & (spreads > low * usual) & (spreads < high * usual), usual, spreads)
