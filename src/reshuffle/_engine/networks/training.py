"""A problem calls these loops for updates under any rule, for whole gradients, and for outputs."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from reshuffle._engine import heads
from reshuffle._engine.denormals import flags_kept, flush_denormals, restore_flags
from reshuffle._engine.jit import helper, light_kernel
from reshuffle._engine.loop import Descent, Rule, coordinates
from reshuffle._engine.networks import batches, pairs, samples
from reshuffle._engine.networks.layers import Components, margin, padded
from reshuffle._engine.networks.windows import is_coordinatewise, map_arrays
from reshuffle._engine.rows import fetch
from reshuffle._engine.rules import AdaptiveMoments, FrozenMomentum, HeavyBall, for_step
from reshuffle._types import Array, Floats, Indices

#: Samples to pass at once for outputs alone: whole tiles, and few enough for the cache.
_FORWARD_SLAB = 96
#: Up to so many weights, single samples work on a padded copy. The cache sets their pace, and
#: vectors that straddle its lines cost half as much again.
_CACHED_WEIGHTS = 2**19
_BUILT_IN = Descent, HeavyBall, FrozenMomentum, AdaptiveMoments


def takes(rule: Rule, widths: Sequence[int], w: Floats, batch: int) -> bool:
    """Say whether `advance` can apply this rule, to batches of this size."""
    if batch > batches.largest_slab(widths):
        return False
    return isinstance(rule, _BUILT_IN) or is_coordinatewise(rule, w)


def advance(
    components: Components,
    widths: Sequence[int],
    rule: Rule,
    balance: Any,
    w: Floats,
    indices: Indices,
    steps: Floats,
    batch: int,
) -> None:
    """Do `loop.advance`, with the rule applied as the gradient comes.

    `balance` is None, or GraB's observer if the batches are single samples and have no L2 term.
    """
    with ExitStack() as stack:
        if not isinstance(rule, _BUILT_IN):
            stack.enter_context(flags_kept())
        if batch > 1:
            slabs = batches.workspace(components.rows, indices, widths, w.dtype, batch)
            _advance_in_batches(components, slabs, rule, w, indices, steps)
            return
        pad = len(w) <= _CACHED_WEIGHTS or balance is not None
        first = samples.workspace(widths, w.dtype, pad=pad)
        second = first if balance is None else samples.workspace(widths, w.dtype, pad=pad)

        def copy(array: Array) -> Array:
            is_like_w = (array.shape, array.dtype) == (w.shape, w.dtype)
            return stack.enter_context(padded(first.layers, array, 16)) if is_like_w else array

        if pad:
            rule, balance, w = map_arrays(copy, (rule, balance, w))
        _advance_by_samples(components, (first, second), rule, balance, w, indices, steps)


@light_kernel
def _advance_in_batches(
    components: Components,
    net: batches.Workspace,
    rule: Rule,
    w: Floats,
    indices: Indices,
    steps: Floats,
) -> None:
    flags, batch = flush_denormals(), net.slab
    for epoch in range(len(indices)):
        visit = indices[epoch]
        for turn in range(steps.shape[1]):
            start, step = turn * batch, steps[epoch, turn]
            stop = min(start + batch, len(visit))
            now = for_step(rule, step)
            batches.learn(components, net, now, w, visit, start, stop, 1 / batch, step)
    restore_flags(flags)


@light_kernel
def _advance_by_samples(
    components: Components,
    nets: tuple[samples.Scratch, samples.Scratch],
    rule: Rule,
    balance: Any,
    w: Floats,
    indices: Indices,
    steps: Floats,
) -> None:
    """Under GraB, the first and the second sample of a pair each have their workspace."""
    flags, last = flush_denormals(), indices.shape[1] - 1
    for epoch in range(len(indices)):
        visit = indices[epoch]
        for turn in range(len(visit)):
            fetch(components.rows, visit[min(turn + 1, last)], visit[min(turn + 2, last)], None)
            net = nets[0] if balance is None else nets[balance.seen[0] & 1]
            step = steps[epoch, turn]
            samples.learn(components, net, for_step(rule, step), w, visit[turn], step)
            if balance is not None:
                pairs.observe(balance, nets, visit[turn], turn == 0, turn == last)
    restore_flags(flags)


class _Collect(NamedTuple):
    """This rule only keeps the gradient."""

    out: Floats
    adds: bool

    def update(self, w: Floats, g: Floats, step: float) -> None:
        for j in coordinates(w):
            self.out[j] = self.out[j] + g[j] if self.adds else g[j]


class NetworkTerms(NamedTuple):
    """These terms of a network's loss serve whatever needs whole gradients."""

    components: Components
    one: samples.Scratch
    many: batches.Workspace

    def mean_gradient(
        self, indices: Indices, start: int, stop: int, w: Floats, out: Floats
    ) -> None:
        components, one, many = self
        flags, share = flush_denormals(), 1 / (stop - start)
        if stop - start == 1:
            samples.learn(components, one, _Collect(out, False), w, indices[start], 0.0)
        else:
            for first in range(start, stop, many.slab):
                last, rule = min(first + many.slab, stop), _Collect(out, first > start)
                batches.learn(components, many, rule, w, indices, first, last, share, 0.0)
        restore_flags(flags)

    def mean_value(self, indices: Indices, w: Floats) -> Any:
        components, _, many = self
        flags, total = flush_denormals(), 0.0
        for first in range(0, len(indices), many.slab):
            last = min(first + many.slab, len(indices))
            batches.forward(components, many, w, indices, first, last)
            for place in range(first, last):
                total += _weighted_loss(components, many, indices[place], place - first)
        restore_flags(flags)
        return total / len(indices) + _penalty(components, many.layers, w)

    def shrink(self, w: Floats, step: float) -> None:
        pass


@helper
def _weighted_loss(components: Components, net: batches.Workspace, i: int, lane: int) -> Any:
    """Return the loss of row `i`, whose outputs are in this lane."""
    top = net.layers[-1]
    outputs = net.units[top.target + lane : top.target + top.outputs * net.pitch : net.pitch]
    loss = 0.0
    if not components.softmax:
        for j in range(len(outputs)):
            z = margin(components, i, j, outputs[j])
            loss += _value(components.loss, z, components.targets[i, j])
    else:
        largest = outputs.max()
        for logit in outputs:
            loss += math.exp(logit - largest)
        loss = math.log(loss) + largest - outputs[int(components.targets[i, 0])]
    return loss * components.weights[i] if len(components.weights) else loss


@helper
def _value(loss: Any, z: float, y: float) -> Any:
    return (z - y) ** 2 / 2 if loss is None else heads.value(loss, z, y)


@helper
def _penalty(components: Components, layers: Array, w: Floats) -> Any:
    total = 0.0
    for k in range(len(layers) if len(components.penalties) else 0):
        squares = 0.0
        for at in range(layers[k].weights, layers[k].bias):
            squares += w[at] * w[at]
        total += components.penalties[layers[k].first_row] * squares / 2
    return total


def terms(
    components: Components, widths: Sequence[int], dtype: np.dtype[Any], indices: Indices
) -> NetworkTerms:
    """Return the terms of these rows, with scratch space of their own."""
    slab = min(batches.largest_slab(widths), indices.size)
    many = batches.workspace(components.rows, indices, widths, dtype, slab)
    return NetworkTerms(components, samples.workspace(widths, dtype, pad=False), many)


def outputs(components: Components, widths: Sequence[int], w: Floats) -> Floats:
    """Return the outputs for all the rows, as an (outputs, rows) matrix of float64."""
    indices = np.arange(len(components.targets))
    slab = min(batches.largest_slab(widths), len(indices), _FORWARD_SLAB)
    net = batches.workspace(components.rows, indices, widths, w.dtype, slab)
    out = np.empty((widths[-1], len(indices)))
    _predict(components, net, w, indices, out)
    return out


@light_kernel
def _predict(
    components: Components, net: batches.Workspace, w: Floats, indices: Indices, out: Floats
) -> None:
    flags = flush_denormals()
    for start in range(0, len(indices), net.slab):
        batches.predict(components, net, w, indices, start, out)
    restore_flags(flags)
