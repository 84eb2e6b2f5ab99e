"""Gradients of mini-batches through BLAS, in the public layout of `w`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reshuffle._engine.jit import helper
from reshuffle._engine.networks.blas import PLAIN, TRANSPOSED, multiply
from reshuffle._engine.networks.inputs import (
    DenseInputs,
    Inputs,
    add,
    blame,
    blame_layer,
    feed,
    feed_layer,
)
from reshuffle._engine.networks.layers import Objective, activate, chain, compare, lay_out, round_up
from reshuffle._engine.vectors import BYTES, aligned_zeros
from reshuffle._types import Array, Floats, Indices

_SLAB_ROWS, _SLAB_UNITS = 256, 2**20


class NetworkTerms(NamedTuple):
    """The components of a network's loss. A batch passes through `slab` rows at a time."""

    inputs: Inputs
    objective: Objective
    layers: Array
    slab: int
    units: Floats  # a (rows, width) matrix for each level
    errors: Floats  # likewise

    def mean_gradient(
        self, indices: Indices, start: int, stop: int, w: Floats, out: Floats
    ) -> None:
        for first in range(start, stop, self.slab):
            rows = indices[first : min(first + self.slab, stop)]
            _forward(self, rows, w)
            _backward(self, rows, 1 / (stop - start), w, first > start, out)
        if self.objective.l2:
            for layer in self.layers:
                size = layer.bias - layer.weights
                add(self.objective.l2, w, layer.weights, out, layer.weights, size)

    def shrink(self, w: Floats, step: float) -> None:
        pass


def terms(inputs: Inputs, objective: Objective, widths: Sequence[int]) -> NetworkTerms:
    """Terms with scratch space of their own."""
    held = [widths[0] if isinstance(inputs, DenseInputs) else 0, *widths[1:]]
    slab = int(np.clip(_SLAB_UNITS // sum(held), 1, _SLAB_ROWS))
    rooms = [round_up(slab * width, BYTES) for width in held]
    units, errors = (aligned_zeros(sum(rooms), objective.targets.dtype) for _ in range(2))
    return NetworkTerms(inputs, objective, lay_out(widths, widths[1:], rooms), slab, units, errors)


@helper
def _forward(terms: NetworkTerms, rows: Indices, w: Floats) -> None:
    units = terms.units
    for k, layer in enumerate(terms.layers):
        for row in range(len(rows)):
            bias, outputs = w[layer.bias :], units[layer.target + row * layer.outputs :]
            for j in range(layer.outputs):
                outputs[j] = bias[j]
        if k == 0:
            feed(terms.inputs, rows, layer, w, units)
        else:
            activate(terms.objective.activation, units, layer.source, len(rows) * layer.inputs)
            feed_layer(len(rows), layer, w, units)


@helper
def _backward(
    terms: NetworkTerms, rows: Indices, share: float, w: Floats, keep: bool, out: Floats
) -> None:
    """Put `share` times the sum of the rows' gradients in `out`, or add it if `keep`."""
    units, errors, count, last = terms.units, terms.errors, len(rows), terms.layers[-1]
    for row in range(count):
        at = last.target + row * last.outputs
        compare(terms.objective, rows[row], share, units, errors, at, last.outputs)
    for k in range(len(terms.layers) - 1, -1, -1):
        layer = terms.layers[k]
        m, n = layer.inputs, layer.outputs
        for j in range(0 if keep else n):
            out[layer.bias + j] = 0
        for row in range(count):
            add(1.0, errors, layer.target + row * n, out, layer.bias, n)
        if k == 0:
            blame(terms.inputs, rows, layer, units, errors, keep, out)
        else:
            blame_layer(count, layer, units, errors, keep, out)
            target, weights = (errors, layer.target, n, PLAIN), (w, layer.weights, n, TRANSPOSED)
            multiply((count, n, m), target, weights, 0, (errors, layer.source, m))
            chain(terms.objective.activation, 1.0, units, errors, layer.source, count * m)
