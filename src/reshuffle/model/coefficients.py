"""Which features a linear model leans on most."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from reshuffle._types import MatrixLike
from reshuffle.data.encode.encoder import Number
from reshuffle.model.model import Model

_STRONGEST = 10


class Coefficient(NamedTuple):
    feature: str
    value: float
    label: str | None


def strongest(model: Model, X: MatrixLike) -> list[Coefficient]:
    """A linear model's coefficients that move its output most over the rows of `X`."""
    if len(model.layers) > 1:
        return []
    encoder, (W, _) = model.encoder, model.layers[0]
    X = X[:: max(X.shape[0] // 20_000, 1)]
    squares = X.power(2) if sparse.issparse(X) else X * X
    spread = np.sqrt(np.maximum(squares.mean(axis=0) - X.mean(axis=0) ** 2, 0))
    effects = np.abs(W).max(axis=1) * spread
    unit = encoder.target.scale if isinstance(encoder.target, Number) else 1.0
    labels = encoder.classes[-W.shape[1] :]
    found = []
    for j in np.argsort(-effects, kind="stable")[:_STRONGEST]:
        k = np.abs(W[j]).argmax()
        label = labels[k] if labels else None
        found.append(Coefficient(str(encoder.feature_names[j]), float(W[j, k] * unit), label))
    return found
