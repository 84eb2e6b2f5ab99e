"""This module says how much each update counts at its epoch's end, in each direction.

An update of size s multiplies a direction of curvature c by `1 - s c`. So an update's own noise
reaches the end with the weight s times the factors of all later updates. An epoch is cut into
parts with one step each, within which these weights are geometric and have sums in closed form.
"""

from typing import NamedTuple

import numpy as np

from reshuffle._types import Floats, Indices
from reshuffle.schedules import Schedule
from reshuffle.theory import epoch_steps


class Parts:
    """This cuts an epoch's updates into parts, which are mirrored and shortest at both ends.

    The last update is a part of its own, as its batch may be short.
    """

    def __init__(self, n: int, batch: int, count: int) -> None:
        self.n = n
        self.batch = batch
        self.total = -(-n // batch)
        if self.total <= count:
            self.edges: Indices = np.arange(self.total + 1)
        else:
            shares = np.sin(np.linspace(0, np.pi / 4, count // 2 + 1)) ** 2
            half = np.append(np.minimum(np.rint(self.total * shares), self.total // 2), 1)
            self.edges = np.union1d(half, self.total - half).astype(np.int64)
        #: The number of updates in each part, and of rows in each of them.
        self.updates = np.diff(self.edges)
        self.rows = np.full(len(self.updates), batch)
        self.rows[-1] = n - (self.total - 1) * batch

    def steps(self, schedule: Schedule, epochs: int) -> Floats:
        """Return the mean step of each part (rows) in each epoch (columns)."""
        means = [
            np.add.reduceat(block, self.edges[:-1], axis=1) / self.updates
            if block.shape[1] > 1
            else np.repeat(block, len(self.updates), axis=1)
            for block in epoch_steps.blocks(schedule, self.total, epochs)
        ]
        return np.concatenate(means).T

    def level(self, steps: Floats) -> Floats:
        """Return the parts' steps for epochs that have one step each."""
        return np.broadcast_to(steps, (len(self.updates), len(steps)))


class Weights(NamedTuple):
    """These arrays are over (part, epoch, direction). Sums are over a part's rows, at its end."""

    parts: Parts
    #: The sum of each epoch's steps. A short batch counts by its share of a full one.
    time: Floats
    #: Step times curvature.
    rate: Floats
    #: What a part leaves of a distance, and what all later parts together leave.
    decay: Floats
    later: Floats
    #: The sum of the rows' weights, and of their squares.
    sums: Floats
    squares: Floats

    @property
    def whole_decay(self) -> Floats:
        return np.asarray(self.decay[0] * self.later[0])

    @property
    def uncancelled(self) -> Floats:
        """A permutation leaves this share of independent draws' variance: near 0 if slow."""
        total = (self.later * self.sums).sum(axis=0)
        squares = (self.later**2 * self.squares).sum(axis=0)
        cancelled = np.divide(total**2, squares, out=np.zeros_like(total), where=squares > 0)
        return np.asarray(1 - cancelled / self.parts.n).clip(0)


def weigh(parts: Parts, steps: Floats, curvatures: Floats) -> Weights:
    """`steps` has a row for each part and a column for each epoch. All are under 2 / curvature."""
    updates = parts.updates[:, None, None]
    rows = parts.rows[:, None, None]
    sizes = steps[:, :, None] * (rows / parts.batch)
    rate = np.maximum(sizes * curvatures, 1e-150)
    lost = rate * (2 - rate)  # of a squared distance, in one update
    with np.errstate(divide="ignore"):
        exponent = updates * np.log1p(-lost)
    decay = np.exp(exponent / 2)
    all_lost = -np.expm1(exponent)
    sums = all_lost / (1 + decay)  # that is `1 - decay`, without the cancellation
    if (overshoots := (rate > 1) & (updates % 2 == 1)).any():
        decay[overshoots] *= -1
        sums[overshoots] = 1 - decay[overshoots]
    later = np.ones_like(decay)
    for part in range(len(decay) - 1, 0, -1):
        later[part - 1] = later[part] * decay[part]
    time = (updates * sizes).sum(axis=0)[:, 0]
    squares = sizes**2 / rows * all_lost / lost
    return Weights(parts, time, rate, decay, later, sizes * sums / rate, squares)
