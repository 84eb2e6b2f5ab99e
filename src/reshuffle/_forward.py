"""This forward pass makes every network's predictions. Nothing in it is compiled."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from reshuffle._types import Floats, MatrixLike

Layers: TypeAlias = Sequence[tuple[Floats, Floats]]
"""Each layer's weights, of shape (inputs, outputs), and its bias."""

ACTIVATIONS: dict[str, Callable[[Floats], Floats]] = {
    "relu": lambda z: z.clip(0, np.inf, out=z),
    "tanh": np.tanh,
    "sigmoid": lambda z: np.exp(-np.logaddexp(0, -z)),
    "identity": lambda z: z,
}
_UNITS_AT_ONCE = 2**19
#: How far beyond its span a column may go, in widths of that span.
_REACH = 2


class Span(NamedTuple):
    """A span is the least and the greatest value that each column had in training.

    Far beyond them a network's output is arbitrary, and one mistyped number would swamp a score.
    """

    low: Floats
    high: Floats

    @classmethod
    def of(cls, X: MatrixLike) -> "Span":
        ends = X.min(axis=0), X.max(axis=0)
        return cls(
            *(np.ravel(e.toarray() if sparse.issparse(e) else e).astype(float) for e in ends)
        )

    def merge(self, other: "Span") -> "Span":
        return Span(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def clip(self, X: MatrixLike) -> MatrixLike:
        """Return a copy of an array or a CSR matrix, with far values brought within reach."""
        columns = X.indices if sparse.issparse(X) else slice(None)
        low, high = self.low[columns], self.high[columns]
        reach = _REACH * (high - low)
        values = np.clip(X.data if sparse.issparse(X) else X, low - reach, high + reach)
        return type(X)((values, X.indices, X.indptr), X.shape) if sparse.issparse(X) else values


def layers_of(w: Floats, widths: Sequence[int]) -> list[tuple[Floats, Floats]]:
    """Return views of a flat array that holds each layer: weights row by row, then its bias."""
    layers, start = [], 0
    for m, n in pairwise(widths):
        block = w[start : start + (m + 1) * n].reshape(m + 1, n)
        layers.append((block[:-1], block[-1]))
        start += block.size
    return layers


def outputs(
    layers: Layers,
    X: MatrixLike,
    activation: str = "relu",
    dtype: DTypeLike = np.float64,
    span: Span | None = None,
) -> Floats:
    """Return the last layer's values, (rows, outputs). The rows are first cast to `dtype`.

    Given a `span`, far values are clipped, unless the network is linear and so can extrapolate.
    """
    activate = ACTIVATIONS[activation]

    def through_layers(rows: MatrixLike) -> Floats:
        units: Floats = rows.astype(dtype, copy=False)
        if span and len(layers) > 1 and activation != "identity":
            units = span.clip(units)
        for k, (W, b) in enumerate(layers):
            units = (activate(units) if k else units) @ W
            units += b
        return units

    count = max(_UNITS_AT_ONCE // max(len(b) for _, b in layers), 1)
    if X.shape[0] <= count:
        return through_layers(X)
    return np.concatenate([through_layers(X[i : i + count]) for i in range(0, X.shape[0], count)])


def softmax(scores: Floats, log: bool = False) -> Floats:
    """Return the probabilities of the classes, or their logarithms. One column holds log-odds."""
    # NumPy is slow along a short last axis, so here each class has a row.
    z = np.zeros((max(scores.shape[1], 2), len(scores)))
    z[-scores.shape[1] :] = scores.T
    z -= z.max(axis=0)
    if log:
        z -= np.log(np.exp(z).sum(axis=0))
    else:
        np.exp(z, out=z)
        z /= z.sum(axis=0)
    return z.T
