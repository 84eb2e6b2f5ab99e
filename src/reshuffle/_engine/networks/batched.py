"""Gradients of mini-batches through BLAS, in the public layout of `w`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from reshuffle._engine.jit import helper
from reshuffle._engine.networks.blas import PLAIN, TRANSPOSED, multiply
from reshuffle._engine.networks.layers import (
    Components,
    activate,
    chain,
    compare,
    lay_out,
    round_up,
)
from reshuffle._engine.rows import Dense, entry, length
from reshuffle._engine.vectors import BYTES, aligned_zeros
from reshuffle._types import Array, Floats, Indices

_SLAB_ROWS, _SLAB_UNITS = 256, 2**20


class NetworkTerms(NamedTuple):
    """The components of a network's loss. A batch passes through `slab` rows at a time."""

    components: Components
    dense: bool  # if not, the first layer works on each stored entry instead of through BLAS
    layers: Array
    slab: int
    units: Floats  # a (rows, width) matrix for each level
    errors: Floats  # likewise

    def mean_gradient(
        self, indices: Indices, start: int, stop: int, w: Floats, out: Floats
    ) -> None:
        for first in range(start, stop, self.slab):
            chosen = indices[first : min(first + self.slab, stop)]
            _forward(self, chosen, w)
            _backward(self, chosen, 1 / (stop - start), w, first > start, out)
        if self.components.l2:
            for layer in self.layers:
                size = layer.bias - layer.weights
                _add(self.components.l2, w, layer.weights, out, layer.weights, size)

    def shrink(self, w: Floats, step: float) -> None:
        pass


def terms(components: Components, widths: Sequence[int], dtype: np.dtype[Any]) -> NetworkTerms:
    """Terms with scratch space of their own."""
    dense = isinstance(components.rows, Dense)
    held = [widths[0] * dense, *widths[1:]]
    slab = max(min(_SLAB_UNITS // sum(held), _SLAB_ROWS), 1)
    rooms = [round_up(slab * width, BYTES) for width in held]
    units, errors = aligned_zeros(sum(rooms), dtype), aligned_zeros(sum(rooms), dtype)
    return NetworkTerms(components, dense, lay_out(widths, widths[1:], rooms), slab, units, errors)


@helper
def _forward(terms: NetworkTerms, chosen: Indices, w: Floats) -> None:
    rows, units, count = terms.components.rows, terms.units, len(chosen)
    for k in range(len(terms.layers)):
        layer = terms.layers[k]
        m, n = layer.inputs, layer.outputs
        for row in range(count):
            at = layer.target + row * n
            bias, outputs, inputs = w[layer.bias :], units[at:], units[row * m * terms.dense :]
            for j in range(n):
                outputs[j] = bias[j]
            for place in range(length(rows, chosen[row]) if k == 0 else 0):
                column, x = entry(rows, chosen[row], place)
                if terms.dense:
                    inputs[column] = x
                else:
                    _add(x, w, np.int64(column) * n, units, at, n)
        if k > 0:
            activate(terms.components.activation, units, layer.source, count * m)
        if k > 0 or terms.dense:
            source, weights = (units, layer.source, m, PLAIN), (w, layer.weights, n, PLAIN)
            multiply((count, m, n), source, weights, 1, (units, layer.target, n))


@helper
def _backward(
    terms: NetworkTerms, chosen: Indices, share: float, w: Floats, keep: bool, out: Floats
) -> None:
    """Put `share` times the sum of the rows' gradients in `out`, or add it if `keep`."""
    rows, units, errors, count = terms.components.rows, terms.units, terms.errors, len(chosen)
    top = terms.layers[-1]
    for row in range(count):
        at = top.target + row * top.outputs
        compare(terms.components, chosen[row], share, units, errors, at, top.outputs)
    for k in range(len(terms.layers) - 1, -1, -1):
        layer, by_blas = terms.layers[k], k > 0 or terms.dense
        m, n = layer.inputs, layer.outputs
        summed = out[layer.bias if by_blas else 0 : layer.bias + n]
        for j in range(0 if keep else len(summed)):
            summed[j] = 0
        for row in range(count):
            at = layer.target + row * n
            _add(1.0, errors, at, out, layer.bias, n)
            for place in range(0 if by_blas else length(rows, chosen[row])):
                column, x = entry(rows, chosen[row], place)
                _add(x, errors, at, out, np.int64(column) * n, n)
        target = errors, layer.target, n, PLAIN
        if by_blas:
            source = units, layer.source, m, TRANSPOSED
            multiply((m, count, n), source, target, keep, (out, layer.weights, n))
        if k > 0:
            weights = w, layer.weights, n, TRANSPOSED
            multiply((count, n, m), target, weights, 0, (errors, layer.source, m))
            chain(terms.components.activation, 1.0, units, errors, layer.source, count * m)


@helper
def _add(factor: float, x: Floats, x_start: Any, y: Floats, y_start: Any, size: int) -> None:
    """`y += factor * x` on stretches of two flat arrays, in their precision."""
    x, y, rounded = x[x_start:], y[y_start:], y.dtype.type(factor)
    for j in range(size):
        y[j] += rounded * x[j]
