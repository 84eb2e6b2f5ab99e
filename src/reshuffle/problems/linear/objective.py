"""A linear model's objective as sums over blocks, in coordinates that keep rounding small."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias, TypeVar

import numpy as np

from reshuffle._engine.heads import Multinomial
from reshuffle._engine.losses import Loss
from reshuffle._types import Floats
from reshuffle.problems.blocks import Block
from reshuffle.problems.storage import Blocks, add

T = TypeVar("T")
#: A (rows, outputs) array for any block: margins, curvatures, dual variables.
PerRow: TypeAlias = Callable[[Block], Floats]

#: A column is centred if its mean is this many times its spread: products would lose 4 digits.
_HUGE_OFFSET = 1e4


@dataclass(frozen=True)
class Point:
    """An iterate with what one pass found there. `gradient` leaves out the L1 term."""

    theta: Floats
    margins: PerRow
    value: float
    gradient: Floats


@dataclass(frozen=True)
class Objective:
    """F in terms of `theta`, a matrix with a row for each feature and a column for each output.

    If there are intercepts they are its last row, and belong to the centred columns.
    """

    blocks: Blocks
    loss: Loss
    l2: float
    l1: float
    intercept: bool
    #: The most rows and columns that a dense square matrix may have.
    largest_square: int

    @property
    def features(self) -> int:
        return self.blocks.features

    @property
    def outputs(self) -> int:
        return self.loss.classes if isinstance(self.loss, Multinomial) else 1

    @property
    def shape(self) -> tuple[int, int]:
        return self.features + self.intercept, self.outputs

    @property
    def fits_square(self) -> bool:
        """Whether the Hessian may be written out."""
        return self.shape[0] * self.outputs <= self.largest_square

    @cached_property
    def sample(self) -> Block:
        return self.blocks.sample(64)

    @cached_property
    def offsets(self) -> Floats | None:
        """What to subtract from columns whose offset dwarfs their spread, if there are any."""
        if not self.intercept:
            return None
        sample = self.sample
        if np.abs(sample.rows.values).max(initial=0) <= _HUGE_OFFSET * np.sqrt(self.l2):
            return None
        if len(sample.weights) and sample.weights.any():
            sample = sample.take(np.flatnonzero(sample.weights))
        first = sample.part(0, 1).array()[0]
        stored = np.flatnonzero(first)
        spread = np.abs(sample.columns(stored).array() - first[stored]).max(axis=0)
        huge = stored[np.abs(first[stored]) > _HUGE_OFFSET * (spread + np.sqrt(self.l2))]
        offsets = np.zeros_like(first)
        offsets[huge] = first[huge]
        return offsets if len(huge) else None

    def with_loss(self, loss: Loss) -> "Objective":
        twin = replace(self, loss=loss)
        vars(twin).update(offsets=self.offsets, sample=self.sample)
        return twin

    def arrange(self, w: Floats) -> Floats:
        """A copy of a vector in `w`'s layout, as a matrix in `theta`'s."""
        size = self.features * self.outputs
        coefficients = w[:size].reshape(self.outputs, -1).T
        return np.ascontiguousarray(np.vstack([coefficients, w[size:].reshape(-1, self.outputs)]))

    def flatten(self, theta: Floats) -> Floats:
        return np.concatenate([theta[: self.features].T.ravel(), theta[self.features :].ravel()])

    def to_theta(self, w: Floats) -> Floats:
        theta = self.arrange(w)
        if self.offsets is not None:
            theta[-1] += self.offsets @ theta[:-1]
        return theta

    def to_w(self, theta: Floats) -> Floats:
        w = self.flatten(theta)
        if self.offsets is not None:
            w[-self.outputs :] -= self.offsets @ theta[:-1]
        return w

    def reduce(self, task: Callable[[Block], T], combine: Callable[[T, T], T] = add) -> T:
        """`Blocks.reduce`, over centred blocks. Overflow shows in the result, not as a warning."""
        offsets = self.offsets

        def centred(block: Block) -> T:
            with np.errstate(all="ignore"):
                return task(block if offsets is None else replace(block, offsets=offsets))

        return self.blocks.reduce(centred, combine)

    def mean(self, values: PerRow) -> float:
        """The weighted mean over rows, summed over outputs."""
        return self.reduce(lambda block: block.total(values(block))) / self.blocks.n

    def gather(self, u: PerRow) -> Floats:
        """The weighted mean of each row times its `u`, in the shape of `theta`."""
        return self._trim(self.reduce(lambda block: block.gather(u(block))))

    def hessian_times(self, curvatures: PerRow, v: Floats) -> Floats:
        whole = v if self.intercept else np.vstack([v, np.zeros(self.outputs)])
        bent = self._trim(self.reduce(lambda block: block.hessian_times(curvatures(block), whole)))
        bent[: self.features] += self.l2 * v[: self.features]
        return bent

    def margins(self, theta: Floats) -> PerRow:
        if not theta[: self.features].any():
            level = theta[self.features :].sum(axis=0)
            return lambda block: np.tile(level, (len(block), 1))
        return self.blocks.remember(lambda block: block.times(theta))

    def slopes(self, margins: PerRow) -> PerRow:
        loss = self.loss
        return lambda block: loss.slope(margins(block), block.targets)

    def curvatures(self, margins: PerRow) -> PerRow:
        loss = self.loss
        return self.blocks.remember(lambda block: loss.curvature(margins(block), block.targets))

    def penalty(self, theta: Floats) -> float:
        coefficients = theta[: self.features].ravel()
        with np.errstate(all="ignore"):
            ridge = self.l2 / 2 * (coefficients @ coefficients) if self.l2 else 0.0
            return float(ridge + (self.l1 * np.abs(coefficients).sum() if self.l1 else 0.0))

    def value(self, theta: Floats, margins: PerRow | None = None) -> float:
        loss, z = self.loss, margins or self.margins(theta)
        return self.mean(lambda block: loss.value(z(block), block.targets)) + self.penalty(theta)

    def evaluate(self, theta: Floats) -> Point:
        loss, margins = self.loss, self.margins(theta)

        def task(block: Block) -> tuple[float, Floats]:
            z, y = margins(block), block.targets
            return block.total(loss.value(z, y)), block.gather(loss.slope(z, y))

        total, gathered = self.reduce(task)
        gradient = self._trim(gathered)
        with np.errstate(all="ignore"):
            gradient[: self.features] += self.l2 * theta[: self.features]
        return Point(theta, margins, total / self.blocks.n + self.penalty(theta), gradient)

    def _trim(self, gathered: Floats) -> Floats:
        gathered /= self.blocks.n
        return gathered[: self.shape[0]]
