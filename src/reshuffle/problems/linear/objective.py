"""This module sums a linear model's objective over blocks, in ways that keep rounding small."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from reshuffle import _rounding
from reshuffle._types import EPSILON, Floats, Indices
from reshuffle.losses import CompleteLoss
from reshuffle.penalties import Regulariser
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.moments import Moments
from reshuffle.problems.storage import Blocks, InMemory, Remembered, add

T = TypeVar("T")
#: A (rows, outputs) array for any block: margins, curvatures, dual variables.
PerRow: TypeAlias = Callable[[RowBlock], Floats]

#: A column is centred if its mean is this many times its spread: products would lose 4 digits.
_HUGE_OFFSET = 1e4


@dataclass(frozen=True)
class Point:
    """It holds an iterate and what one pass found there. Of the penalties, `gradient` has L2."""

    theta: Floats
    margins: PerRow
    value: float
    gradient: Floats


@dataclass(frozen=True)
class Objective:
    """This is F in terms of `theta`, with a row for each feature and a column for each output.

    If there are intercepts they are its last row, and belong to the centred columns.
    """

    blocks: Blocks
    loss: CompleteLoss
    penalty: Regulariser
    intercept: bool
    #: The most rows and columns that a dense square matrix may have.
    largest_square: int
    #: The standard deviations of penalised columns that were left out for being all but constant.
    left_out: Floats = field(default_factory=lambda: np.empty(0))

    @cached_property
    def features(self) -> int:
        return self.blocks.features

    @cached_property
    def outputs(self) -> int:
        return self.loss.margins_per_row

    @cached_property
    def shape(self) -> tuple[int, int]:
        return self.features + self.intercept, self.outputs

    @property
    def fits_square(self) -> bool:
        """Say whether the Hessian may be written out."""
        return self.shape[0] * self.outputs <= self.largest_square

    @property
    def is_least_squares(self) -> bool:
        """Say whether F is a quadratic with no penalty."""
        return self.loss.is_quadratic and self.penalty.is_zero

    @cached_property
    def is_strongly_convex(self) -> bool:
        """Say whether an L2 term covers every column."""
        return bool(np.all(self.penalty.ridge > 0))

    @property
    def resolution(self) -> float:
        """This is the least change, relative to a column, that rounding in a sum does not hide."""
        return EPSILON * 8 * (1 + math.sqrt(max(self.blocks.n, self.shape[0])))

    @property
    def free_columns(self) -> Indices:
        """These are the columns that a penalty on the others leaves out."""
        if self.penalty.is_uniform or self.penalty.is_zero:
            return np.empty(0, np.int64)
        return np.flatnonzero(self.penalty.factors[:, 0] == 0)

    @cached_property
    def sample(self) -> RowBlock:
        return self.blocks.sample(64)

    @cached_property
    def centres(self) -> Floats | None:
        """These are subtracted from the columns whose offset dwarfs their spread, if any do."""
        if not self.intercept:
            return None
        sample = self.sample
        if len(sample.weights) and sample.weights.any():
            sample = sample.take(np.flatnonzero(sample.weights))
        negligible = math.sqrt(np.min(self.penalty.ridge))
        leading = sample.rows.values.ravel()[: self.features]  # which cover a row
        if np.abs(leading).max(initial=0) <= _HUGE_OFFSET * negligible:
            return None
        pair = sample.part(0, 2).array()  # which rules out most columns at little cost
        first = pair[0]
        sizes = np.abs(first) / _HUGE_OFFSET - negligible
        if not len(huge := np.flatnonzero(sizes > np.abs(pair[-1] - first))):
            return None
        huge = huge[sizes[huge] > np.abs(sample.columns(huge).array() - first[huge]).max(axis=0)]
        centres = np.zeros_like(first)
        centres[huge] = first[huge]
        return centres if len(huge) else None

    @cached_property
    def constant_columns(self) -> tuple[Indices, Floats]:
        """These columns repeat the intercept but for rounding, and have these deviations."""
        if self.centres is None:
            return np.empty(0, np.int64), np.empty(0)
        centred = np.flatnonzero(self.centres)

        def moments(block: RowBlock) -> Moments:
            return Moments.of_block(replace(block.columns(centred), weights=np.sign(block.weights)))

        deviations = np.sqrt(self.reduce(moments, Moments.merge).variance)
        level = _rounding.noise_level(self.sample.rows.values.dtype)
        constant = _rounding.is_constant(self.centres[centred], deviations, level)
        return centred[constant], deviations[constant]

    def with_loss(self, loss: CompleteLoss) -> "Objective":
        return self.altered(loss=loss)

    def with_confirmed_centres(self) -> "Objective":
        """Return it centred only where all rows bear out the sample. That pass may speed many."""
        if self.centres is None:
            return self
        squares = self.column_squares(RowBlock.ones)[:-1, 0]
        centres = self.centres * (np.abs(self.centres) > _HUGE_OFFSET * np.sqrt(squares))
        twin = self.altered()
        vars(twin)["centres"] = centres if centres.any() else None
        return twin

    def altered(self, **parts: Any) -> "Objective":
        """Return it with other parts but the same centres, so that `theta` means the same."""
        twin = replace(self, **parts)
        vars(twin).update(centres=self.centres, sample=self.sample)
        return twin

    def with_matrix(self, X: Floats) -> "Objective":
        """Return the same objective on another form of the rows, which are in memory."""
        whole = cast(RowBlock, self.blocks.whole)
        return self.altered(blocks=InMemory(X, whole.y, whole.weights, self.outputs, whole.offsets))

    def in_float64(self) -> "Objective":
        """Return the same with dense rows in memory converted, once for all of their products."""
        X = cast(RowBlock, self.blocks.whole).rows.values
        is_single = self.blocks.dense and X.dtype == np.float32
        return self.with_matrix(X.astype(np.float64)) if is_single else self

    def arrange(self, w: Floats) -> Floats:
        """Return a copy of a vector in `w`'s layout, as a matrix in `theta`'s."""
        size = self.features * self.outputs
        theta = np.empty(self.shape, w.dtype)
        theta[: self.features] = w[:size].reshape(self.outputs, -1).T
        theta[self.features :] = w[size:].reshape(-1, self.outputs)
        return theta

    def flatten(self, theta: Floats) -> Floats:
        return np.concatenate([theta[: self.features].T.ravel(), theta[self.features :].ravel()])

    def to_theta(self, w: Floats) -> Floats:
        theta = self.arrange(w)
        if self.centres is not None:
            theta[-1] += self.centres @ theta[:-1]
        return theta

    def to_w(self, theta: Floats) -> Floats:
        w = self.flatten(theta)
        if self.centres is not None:
            w[-self.outputs :] -= self.centres @ theta[:-1]
        return w

    def reduce(self, task: Callable[[RowBlock], T], combine: Callable[[T, T], T] = add) -> T:
        """Run `Blocks.reduce` on centred blocks. Overflow shows in the result, with no warning."""
        centres = self.centres

        def centred(block: RowBlock) -> T:
            with np.errstate(all="ignore"):
                return task(block if centres is None else replace(block, centres=centres))

        return self.blocks.reduce(centred, combine)

    def mean(self, values: PerRow) -> float:
        """Return the weighted mean over rows, summed over outputs."""
        return self.reduce(lambda block: block.total(values(block))) / self.blocks.n

    def stacked(self, values: PerRow) -> Floats:
        """Return the values of all rows, as one array."""
        return np.vstack(self.reduce(lambda block: [values(block)]))

    def gather(self, u: PerRow) -> Floats:
        """Return the weighted mean of each row times its `u`, in the shape of `theta`."""
        return self._trim(self.reduce(lambda block: block.gather(u(block))))

    def hessian_times(self, curvatures: PerRow, v: Floats) -> Floats:
        whole = v if self.intercept else np.vstack([v, np.zeros(self.outputs)])
        bent = self._trim(self.reduce(lambda block: block.hessian_times(curvatures(block), whole)))
        bent[: self.features] += self.penalty.ridge * v[: self.features]
        return bent

    def margins(self, theta: Floats) -> Remembered[Floats]:
        products = self._products(theta)
        return self.blocks.remember(lambda block: block.with_offsets(products(block)))

    def changes(self, direction: Floats) -> PerRow:
        """Return what a step along `direction` adds to the margins."""
        return self.blocks.remember(self._products(direction))

    def _products(self, theta: Floats) -> PerRow:
        if theta[0, 0] or theta[: self.features].any():
            return lambda block: block.times(theta)
        level = theta[self.features :].sum(axis=0)
        return lambda block: np.full((len(level), len(block)), level[:, None]).T

    @cached_property
    def _label_shares(self) -> Floats:
        """This is the share of the weight that each class has."""
        classes = max(self.outputs, 2)
        return self.reduce(lambda block: block.class_weights(classes)) / self.blocks.n

    def constant_model(self) -> Floats:
        """Return the `theta` with no coefficients, and the loss's choice of intercept."""
        loss = self.loss
        theta = np.zeros(self.shape)
        if not self.intercept:
            return theta
        if self.outputs > 1:
            counts = self._label_shares
            theta[-1] = np.log(np.where(counts > 0, counts, counts[counts > 0].min() / 2))
            theta[-1] -= theta[-1].mean()
            return theta
        theta[-1] = loss.best_constant(self.mean(lambda block: block.targets))
        if len(self.sample.offsets):
            predicted = self.mean(lambda block: loss.inverse_link(block.offsets[:, None]))
            theta[-1] -= predicted if loss.takes_labels else loss.best_constant(predicted)
        return theta

    def slopes(self, margins: PerRow) -> PerRow:
        loss = self.loss
        return lambda block: loss.slope(margins(block), block.targets)

    def curvatures(self, margins: PerRow, damping: float = 0.0) -> PerRow:
        loss = self.loss
        curvature = partial(loss.damped_curvature, damping=damping) if damping else loss.curvature
        return self.blocks.remember(lambda block: curvature(margins(block), block.targets))

    def column_squares(self, c: PerRow) -> Floats:
        """Return the mean of `c` times each column's square, in the shape of `theta`."""
        return self._trim(self.reduce(lambda block: block.gram_diagonal(c(block))))

    def value(self, theta: Floats, margins: PerRow | None = None) -> float:
        loss = self.loss
        w = theta[: self.features]
        if margins is None and loss.takes_labels and not (w.any() or len(self.sample.offsets)):
            return self._loss_of_levels(theta[self.features :].sum(axis=0)) + self.penalty.value(w)
        z = margins or self.margins(theta)
        return self.mean(lambda block: loss.value(z(block), block.targets)) + self.penalty.value(w)

    @np.errstate(all="ignore")
    def _loss_of_levels(self, levels: Floats) -> float:
        """Where all rows have the same margins, one of each class stands for them."""
        shares = self._label_shares
        present = np.flatnonzero(shares > 0)[:, None]
        labels = 2.0 * present - 1 if self.outputs == 1 else 1.0 * present
        losses = self.loss.value(np.repeat(levels[None], len(labels), axis=0), labels)
        return float(np.vdot(shares[present], losses))

    def evaluate(
        self,
        theta: Floats,
        precision: DTypeLike = np.float64,
        copies: Callable[[RowBlock], RowBlock] | None = None,
    ) -> Point:
        """Make one pass, with products in `precision`. Any `copies` stand in for the blocks."""
        loss = self.loss
        margins = self.margins(theta.astype(precision, copy=False))
        is_fused = precision == np.float64 and loss.is_compiled_quickly

        def task(block: RowBlock) -> tuple[float, Floats]:
            if is_fused and block.suits_dense_pass:
                z, total, gathered = block.dense_pass(loss.original, theta)
                margins.keep(block, z)
                return total, gathered
            block = copies(block) if copies else block.converted(precision)
            values, slopes = loss.value_and_slope(margins(block), block.targets)
            return block.total(values), block.gather(slopes.astype(precision, copy=False))

        total, gathered = self.reduce(task)
        gradient = self._trim(gathered)
        w = theta[: self.features]
        with np.errstate(all="ignore"):
            gradient[: self.features] += self.penalty.ridge * w
        return Point(theta, margins, total / self.blocks.n + self.penalty.value(w), gradient)

    def _trim(self, gathered: Floats) -> Floats:
        gathered /= self.blocks.n
        return gathered[: self.shape[0]]
