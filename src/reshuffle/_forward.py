"""The forward pass behind every network's predictions. It needs nothing but NumPy."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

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


def layers_of(w: Floats, widths: Sequence[int]) -> list[tuple[Floats, Floats]]:
    """Views of a flat array that holds each layer in turn: weights row by row, then its bias."""
    layers, start = [], 0
    for m, n in pairwise(widths):
        block = w[start : start + (m + 1) * n].reshape(m + 1, n)
        layers.append((block[:-1], block[-1]))
        start += block.size
    return layers


def outputs(
    layers: Layers, X: MatrixLike, activation: str = "relu", dtype: DTypeLike = np.float64
) -> Floats:
    """The last layer's values, of shape (rows, outputs). The rows are first cast to `dtype`."""
    activate = ACTIVATIONS[activation]

    def through_layers(rows: MatrixLike) -> Floats:
        units: Floats = rows.astype(dtype, copy=False)
        for k, (W, b) in enumerate(layers):
            units = (activate(units) if k else units) @ W
            units += b
        return units

    count = max(_UNITS_AT_ONCE // max(len(b) for _, b in layers), 1)
    if X.shape[0] <= count:
        return through_layers(X)
    return np.concatenate([through_layers(X[i : i + count]) for i in range(0, X.shape[0], count)])
