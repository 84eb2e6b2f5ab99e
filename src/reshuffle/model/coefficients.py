"""A linear model's coefficients, by how much each moves its output."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from reshuffle._types import Floats, MatrixLike
from reshuffle.data.encode.columns import Number
from reshuffle.data.encode.encoder import Encoder

_MOST_HASHED = 10_000


class Coefficient(NamedTuple):
    feature: str
    value: float
    label: str | None


def as_factor(value: float) -> float:
    """Under a log link, what one unit of a feature multiplies the prediction by."""
    return math.exp(min(value, 700.0))


def spreads(X: MatrixLike) -> Floats:
    """The standard deviation of each feature, over some of the rows."""
    X = X[:: max(X.shape[0] // 20_000, 1)]
    squares = X.power(2) if sparse.issparse(X) else X * X
    return np.asarray(np.sqrt(np.maximum(squares.mean(axis=0) - X.mean(axis=0) ** 2, 0)))


def ranked(encoder: Encoder, W: Floats, spreads: Floats | None) -> Iterator[Coefficient]:
    """Each feature for each class, in the target's units. LIBSVM text omits its zeros.

    So do hashed columns, of whose coefficients only the strongest ten thousand are listed.
    """
    hashed = encoder.hashed
    features, outputs = np.nonzero(W if encoder.indices else (W != 0) | ~hashed[:, None])
    values = W[features, outputs]
    effects = np.abs(values) * (1 if spreads is None else spreads[features])
    unit = encoder.target.scale if isinstance(encoder.target, Number) else 1.0
    labels = encoder.classes[-W.shape[1] :]
    order = np.argsort(-effects, kind="stable")
    for at in np.delete(order, np.flatnonzero(hashed[features[order]])[_MOST_HASHED:]):
        name = encoder.name_of(int(features[at]))
        yield Coefficient(name, float(values[at] * unit), labels[outputs[at]] if labels else None)
