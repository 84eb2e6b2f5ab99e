"""The only code that reads the inputs of a network, dense or sparse."""

from typing import NamedTuple, Protocol

from reshuffle._engine.jit import generic, helper
from reshuffle._engine.networks.blas import PLAIN, TRANSPOSED, multiply
from reshuffle._engine.networks.layers import Layer
from reshuffle._types import Array, Floats, Indices


class Inputs(Protocol):
    def scatter(self, i: int, units: Floats, live: Array) -> int:
        """Put the non-zeros of row `i` into `units`, list their columns in `live`; count them."""

    def feed(self, rows: Indices, layer: Layer, w: Floats, units: Floats) -> None:
        """Add the product of these rows with the first layer's weights to its outputs."""

    def blame(
        self, rows: Indices, layer: Layer, units: Floats, errors: Floats, keep: bool, out: Floats
    ) -> None:
        """After `feed`, put the gradient of those weights in `out`, or add it if `keep`."""


@generic
def scatter(inputs: Inputs, i: int, units: Floats, live: Array) -> int:
    return inputs.scatter(i, units, live)


@generic
def feed(inputs: Inputs, rows: Indices, layer: Layer, w: Floats, units: Floats) -> None:
    inputs.feed(rows, layer, w, units)


@generic
def blame(
    inputs: Inputs,
    rows: Indices,
    layer: Layer,
    units: Floats,
    errors: Floats,
    keep: bool,
    out: Floats,
) -> None:
    inputs.blame(rows, layer, units, errors, keep, out)


@helper
def feed_layer(count: int, layer: Layer, w: Floats, units: Floats) -> None:
    """Add to a layer's outputs the product of its `count` rows of inputs with its weights."""
    m, n = layer.inputs, layer.outputs
    source, weights = (units, layer.source, m, PLAIN), (w, layer.weights, n, PLAIN)
    multiply((count, m, n), source, weights, 1, (units, layer.target, n))


@helper
def blame_layer(
    count: int, layer: Layer, units: Floats, errors: Floats, keep: bool, out: Floats
) -> None:
    """Put the gradient of a layer's weights in `out`, or add it if `keep`."""
    m, n = layer.inputs, layer.outputs
    source, target = (units, layer.source, m, TRANSPOSED), (errors, layer.target, n, PLAIN)
    multiply((m, count, n), source, target, keep, (out, layer.weights, n))


class DenseInputs(NamedTuple):
    X: Floats

    def scatter(self, i: int, units: Floats, live: Array) -> int:
        count = 0
        for j in range(self.X.shape[1]):
            units[j], live[count] = self.X[i, j], j
            count += self.X[i, j] != 0
        return count

    def feed(self, rows: Indices, layer: Layer, w: Floats, units: Floats) -> None:
        for row in range(len(rows)):
            x, copy = self.X[rows[row]], units[row * layer.inputs :]
            for j in range(len(x)):
                copy[j] = x[j]
        feed_layer(len(rows), layer, w, units)

    def blame(
        self, rows: Indices, layer: Layer, units: Floats, errors: Floats, keep: bool, out: Floats
    ) -> None:
        blame_layer(len(rows), layer, units, errors, keep, out)


class SparseInputs(NamedTuple):
    """A CSR matrix without duplicates."""

    data: Floats
    indices: Array
    indptr: Array

    def scatter(self, i: int, units: Floats, live: Array) -> int:
        count = 0
        for entry in range(self.indptr[i], self.indptr[i + 1]):
            units[self.indices[entry]], live[count] = self.data[entry], self.indices[entry]
            count += 1
        return count

    def feed(self, rows: Indices, layer: Layer, w: Floats, units: Floats) -> None:
        n = layer.outputs
        for row in range(len(rows)):
            for entry in range(self.indptr[rows[row]], self.indptr[rows[row] + 1]):
                weights = int(self.indices[entry]) * n
                add(self.data[entry], w, weights, units, layer.target + row * n, n)

    def blame(
        self, rows: Indices, layer: Layer, units: Floats, errors: Floats, keep: bool, out: Floats
    ) -> None:
        n = layer.outputs
        for j in range(0 if keep else layer.bias):
            out[j] = 0
        for row in range(len(rows)):
            for entry in range(self.indptr[rows[row]], self.indptr[rows[row] + 1]):
                weights = int(self.indices[entry]) * n
                add(self.data[entry], errors, layer.target + row * n, out, weights, n)


@helper
def add(factor: float, x: Floats, x_start: int, y: Floats, y_start: int, length: int) -> None:
    """`y += factor * x` on stretches of two flat arrays."""
    x, y, factor = x[x_start:], y[y_start:], y.dtype.type(factor)
    for j in range(length):
        y[j] += factor * x[j]
