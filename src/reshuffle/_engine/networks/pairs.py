"""This is the pair balancing of GraB (Lu, Guo and De Sa, 2022), without forming the gradients.

With no L2 term, a layer's gradient is its inputs times its errors. So the workspaces of two samples
hold all there is to know of the pair, and only the rows of live units need a visit.
"""

from typing import Any

from reshuffle._engine.jit import helper
from reshuffle._engine.networks.samples import Scratch
from reshuffle._engine.vectors import lanes, load_wide, store, total, wide
from reshuffle._types import Floats


@helper
def observe(balance: Any, nets: tuple[Scratch, Scratch], i: int, opens: bool, closes: bool) -> None:
    """Do `PairBalance.observe` on padded arrays, for row i, which may open or close a call.

    Only a pair that two calls share needs its first gradient in `held`.
    """
    first, second = nets
    sums, held = balance.total, balance.held
    if not balance.seen[0] & 1:
        _place(balance, i, False)
        if closes:
            held[:] = 0
            _add(first, 1.0, held)
        return
    inner = -_inner(second, sums)
    if opens:
        for j in range(len(sums)):
            inner += sums[j] * held[j]
    else:
        inner += _inner(first, sums)
    _place(balance, i, inner > 0)
    sign = -1.0 if inner > 0 else 1.0
    _add(second, -sign, sums)
    if opens:
        for j in range(len(sums)):
            sums[j] += sign * held[j]
    else:
        _add(first, sign, sums)


@helper
def _place(balance: Any, i: int, swap: bool) -> None:
    upcoming, seen = balance.upcoming, balance.seen
    front, second = seen[0] >> 1, seen[0] & 1
    seen[0] += 1
    if second:
        first = upcoming[front]
        upcoming[front] = i if swap else first
        upcoming[len(upcoming) - 1 - front] = first if swap else i
    else:
        upcoming[front] = i


@helper
def _inner(net: Scratch, other: Floats) -> Any:
    """Return the inner product of the workspace's gradient with another array."""
    zeros = sums = wide(other)
    for k in range(len(net.layers)):
        layer = net.layers[k]
        inputs, errors = net.units[layer.source :], net.errors[layer.target :]
        if layer.stride == 1:
            for j in range(0, layer.inputs + 1, lanes(zeros)):
                g = load_wide(inputs, j) * errors[0]
                sums = sums + g * load_wide(other, layer.weights + j)
            continue
        for row in net.live[layer.source : layer.source + net.counts[k] + 1]:
            start, products = layer.weights + row * layer.stride, zeros
            for j in range(0, layer.stride, lanes(zeros)):
                products = products + load_wide(errors, j) * load_wide(other, start + j)
            sums = sums + inputs[row] * products
    return total(sums)


@helper
def _add(net: Scratch, factor: float, out: Floats) -> None:
    """Add a multiple of the workspace's gradient to an array."""
    for k in range(len(net.layers)):
        layer = net.layers[k]
        inputs, errors = net.units[layer.source :], net.errors[layer.target :]
        if layer.stride == 1:
            _add_vectors(factor * errors[0], inputs, layer.inputs + 1, out, layer.weights)
            continue
        first, stride = layer.weights, layer.stride
        for row in net.live[layer.source : layer.source + net.counts[k] + 1]:
            _add_vectors(factor * inputs[row], errors, stride, out, first + row * stride)


@helper
def _add_vectors(factor: float, source: Floats, count: int, out: Floats, at: int) -> None:
    zeros = wide(out)
    for j in range(0, count, lanes(zeros)):
        store(out, at + j, load_wide(out, at + j) + factor * load_wide(source, j))
