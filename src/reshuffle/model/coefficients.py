"""This module ranks a linear model's coefficients, by how much each moves its output."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from reshuffle._types import Floats, MatrixLike
from reshuffle.data.encode import cycles
from reshuffle.data.encode.columns import Column, Number
from reshuffle.data.encode.encoder import Encoder
from reshuffle.data.encode.hashed import Text
from reshuffle.data.read.spellings import DURATIONS

_MOST_HASHED = 10_000
SORTED_BY = "the size of the coefficient times the standard deviation of its feature"


class Coefficient(NamedTuple):
    feature: str
    value: float
    label: str | None


def as_factor(value: float) -> float:
    """Return what one unit of a feature multiplies the prediction by, under a log link."""
    return math.exp(min(value, 700.0))


def spreads(X: MatrixLike) -> Floats:
    """Return the standard deviation of each feature, over some of the rows."""
    X = X[:: max(X.shape[0] // 20_000, 1)]
    squares = X.power(2) if sparse.issparse(X) else X * X
    return np.asarray(np.sqrt(np.maximum(squares.mean(axis=0) - X.mean(axis=0) ** 2, 0)))


def ranked(
    encoder: Encoder, W: Floats, spreads: Floats | None
) -> Iterator[tuple[Coefficient, str]]:
    """Yield each feature for each class, in the target's units, with the unit of the feature.

    LIBSVM text omits its zeros. So do hashed columns, of whose coefficients only the strongest ten
    thousand are listed. A column with bins is listed once, with the slope of the straight line
    nearest to its curve.
    """
    hashed = encoder.hashed
    shown = W != 0 if encoder.indices else (W != 0) | ~hashed[:, None]
    sizes = np.abs(W) * (1 if spreads is None else spreads[:, None])
    W = W.copy()
    for start, column in encoder.numbers.items():
        W[start + column.bins.stop : start + column.width] *= cycles.HEIGHT
        if column.bins:
            bins = np.add(start, column.bins)
            W[start], sizes[start] = _slope_and_spread(column, W[start], W[bins])
            shown[bins] = False
    features, outputs = np.nonzero(shown)
    values = W[features, outputs]
    effects = sizes[features, outputs]
    unit = encoder.target.scale if isinstance(encoder.target, Number) else 1.0
    labels = encoder.classes[-W.shape[1] :]
    order = np.argsort(-effects, kind="stable")
    for at in np.delete(order, np.flatnonzero(hashed[features[order]])[_MOST_HASHED:]):
        feature = int(features[at])
        label = labels[outputs[at]] if labels else None
        item = Coefficient(encoder.name_of(feature), float(values[at] * unit), label)
        yield item, "per 1" if encoder.indices else _unit(*encoder.column_of(feature))


def _unit(column: Column, feature: int) -> str:
    if isinstance(column, Text):
        return "per 1 of the term's weight in the text"
    if not isinstance(column, Number) or feature:
        return "when true"
    unit = "days" if column.dated else "s" if column.form.name in DURATIONS else column.form.unit
    return f"per {column.scale:.4g} {unit}".rstrip() + " (one standard deviation)"


def _slope_and_spread(column: Number, slope: Floats, rises: Floats) -> tuple[Floats, Floats]:
    """The curve of a column with bins, for each output, is judged at its inner quantiles."""
    x = column.standardised(np.array(column.edges))
    curve = np.outer(x, slope) + np.vstack([np.zeros_like(slope), rises.cumsum(axis=0)])
    inner = slice(1, -1) if len(x) > 4 else slice(None)
    x = x[inner] - x[inner].mean()
    return x @ curve[inner] / (x @ x), curve[inner].std(axis=0)
