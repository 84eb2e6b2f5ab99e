"""An update rule applied as if a network's inputs and targets were standardised."""

from typing import NamedTuple

from reshuffle._engine.jit import helper
from reshuffle._engine.loop import Rule, update
from reshuffle._types import Floats


class Scaled(NamedTuple):
    """`rule` moves `v`, where `w = scale * v`, less `shift @ W` in the first layer's bias."""

    rule: Rule
    scale: Floats
    gradient_scale: Floats  # `scale` over the unit of F
    shift: Floats
    width: int  # of the first layer
    move: Floats

    def update(self, w: Floats, g: Floats, step: float) -> None:
        shift, width, move = self.shift, self.width, self.move
        bias = len(shift) * width
        for i in range(len(shift)):
            _subtract(shift, i, g[bias : bias + width], g[i * width :])
        for j in range(len(w)):
            g[j], move[j] = g[j] * self.gradient_scale[j], 0
        update(self.rule, move, g, step)
        for j in range(len(w)):
            move[j] *= self.scale[j]
        for i in range(len(shift)):
            _subtract(shift, i, move[i * width : (i + 1) * width], move[bias:])
        for j in range(len(w)):
            w[j] += move[j]


@helper
def _subtract(shift: Floats, i: int, source: Floats, target: Floats) -> None:
    factor = shift[i]
    for j in range(len(source) if factor else 0):
        target[j] -= factor * source[j]
