"""Which rows each fold trains on, and which it is scored on. A fold is a set of weights."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from reshuffle import _checks
from reshuffle._types import Array, Floats
from reshuffle.problems import Linear
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.inputs import frozen
from reshuffle.problems.linear.hessian import hessian
from reshuffle.problems.linear.objective import Objective
from reshuffle.problems.storage import Blocks, InMemory
from reshuffle.solver.path.sharing import Altered

FoldsLike: TypeAlias = int | Iterable[tuple[Any, Any]]

#: Rows are dealt to folds this many at a time, which bounds the memory that it takes.
_DEALT_AT_ONCE = 2**18


@dataclass(frozen=True)
class Selection:
    """Some rows: those whose code is `code`, or the others. With no `code`, codes are counts."""

    codes: Array
    code: int | None = None
    others: bool = False
    #: The number that the first row's block starts at.
    first: int = 0

    def counts(self, start: int = 0, stop: int | None = None) -> Array:
        codes = self.codes[start:stop]
        return codes if self.code is None else np.not_equal(codes == self.code, self.others)

    def weights(self, block: RowBlock) -> Floats:
        start = block.start - self.first
        return block.weighted(self.counts(start, start + len(block))[:, None] * 1.0)[:, 0]


@dataclass(frozen=True)
class Fold:
    train: Selection
    test: Selection

    def training_rows(self, blocks: Blocks) -> Blocks:
        """The same rows, with weights that average 1 and are zero outside the training part."""
        train = self.train
        scale = blocks.n / blocks.reduce(lambda block: float(train.weights(block).sum()))

        def reweighted(block: RowBlock) -> RowBlock:
            return replace(block, weights=frozen(scale * train.weights(block)))

        if isinstance(blocks, InMemory):
            return blocks.reweighted(reweighted(blocks.whole).weights)
        return Altered(blocks, reweighted)

    def gram(self, objective: Objective, of_all_rows: Floats) -> Floats | None:
        """The training rows' Gram matrix as the whole less the rest, unless that saves nothing."""
        train = self.train
        if (counts := train.counts()).max() > 1 or counts.mean() <= 0.5:
            return None

        def rest(block: RowBlock) -> RowBlock:
            return block.take(np.flatnonzero(train.weights(block) == 0))

        others = objective.altered(blocks=Altered(objective.blocks, rest))
        share = 1 - others.mean(RowBlock.ones)
        return (of_all_rows - hessian(others, RowBlock.ones)) / share if share > 0.5 else None

    def losses(self, objective: Objective, thetas: list[Floats]) -> Floats:
        """The mean loss of each model on the held-out rows, from one pass."""
        test, loss = self.test, objective.loss

        def task(block: RowBlock) -> tuple[Floats, float]:
            weights = test.weights(block)
            rows = np.flatnonzero(weights)
            held = replace(block.take(rows), weights=weights[rows])
            margins = (held.with_offsets(held.times(theta)) for theta in thetas)
            totals = [held.total(loss.value(z, held.targets)) for z in margins]
            return np.array(totals), float(weights.sum())

        totals, weight = objective.reduce(task)
        return totals / weight


def deal_folds(problem: Linear, count: int, seed: int) -> tuple[list[Fold], int]:
    """Random folds, stratified for classes, and the number of rows that they hold out in all."""
    first, strata = _strata(problem)
    count = min(count, problem.n + 1)
    codes = deal(strata, count, seed, keep_lone_rows=problem.classes is not None)
    parts = [[Selection(codes, k, others, first) for others in (True, False)] for k in range(count)]
    return [Fold(*pair) for pair in parts], int(np.count_nonzero(codes < count))


def make_folds(problem: Linear, folds: FoldsLike, seed: int) -> list[Fold]:
    """Checked folds, from a count or from pairs of indices."""
    if not isinstance(folds, Iterable):
        count = _checks.whole("folds", folds, least=2)
        dealt, usable = deal_folds(problem, count, seed)
        if usable < count:
            raise ValueError(f"there are {count} folds, but only {usable} rows can be held out")
        return dealt
    first, strata = _strata(problem)
    made = []
    for number, pair in enumerate(folds):
        if not (isinstance(pair, tuple | list | np.ndarray) and len(pair) == 2):
            raise ValueError(f"folds must be a count or (train, test) pairs, not {pair!r:.60}")
        train, test = (_counts(rows, problem.n, number) for rows in pair)
        _check_fold(problem, number, strata, train, test)
        made.append(Fold(Selection(train, first=first), Selection(test, first=first)))
    if not made:
        raise ValueError("folds is empty: a splitter's `split` can be read only once")
    return made


def deal(strata: Array, count: int, seed: int, keep_lone_rows: bool) -> Array:
    """Each row's fold, at random and in equal shares of each stratum. `count` stands for none.

    That is the lot of rows in stratum 0, and of any that training could not do without.
    """
    rng = np.random.default_rng(seed)
    starts = range(0, len(strata), _DEALT_AT_ONCE)
    kinds = int(strata.max()) + 1
    sizes = sum(np.bincount(strata[at : at + _DEALT_AT_ONCE], minlength=kinds) for at in starts)
    sizes = np.where((np.arange(kinds) > 0) & (sizes > np.int64(keep_lone_rows)), sizes, 0)
    dealt = np.cumsum(sizes) - sizes  # a stratum goes on where the last one ends
    codes = np.empty(len(strata), np.min_scalar_type(count))
    for start in starts:
        part = strata[start : start + _DEALT_AT_ONCE]
        order = rng.permutation(len(part))
        order = order[part[order].argsort(kind="stable")]
        here, ordered = np.bincount(part, minlength=kinds), part[order]
        ranks = np.arange(len(part)) + (dealt + here - np.cumsum(here))[ordered]
        codes[start + order] = np.where(sizes[ordered], ranks % count, count)
        dealt += here
    return codes


def _strata(problem: Linear) -> tuple[int, Array]:
    """The first block's start, and each row's class from 1. A row that weighs nothing has 0."""
    classes = 0 if problem.classes is None else len(problem.classes)
    kind = np.min_scalar_type(classes + 1)

    def task(block: RowBlock) -> list[tuple[int, Array]]:
        labels = np.maximum(block.y, 0) + 1 if classes else np.ones(len(block))
        return [(block.start, (block.weighted(labels[:, None])[:, 0] > 0) * labels.astype(kind))]

    starts, parts = zip(*problem.objective.blocks.reduce(task), strict=True)
    return starts[0], np.concatenate(parts)


def _counts(listed: ArrayLike, n: int, number: int) -> Array:
    """How often each row is listed, by its index or in a mask."""
    rows = np.asarray(listed)
    if rows.dtype == bool and rows.shape == (n,):
        return rows.astype(np.uint8)
    if rows.ndim != 1 or (len(rows) and rows.dtype.kind not in "iu"):
        raise ValueError(f"fold {number} must list its rows by whole numbers, not {rows!r:.60}")
    if len(outside := rows[(rows < 0) | (rows >= n)]):
        raise ValueError(f"fold {number} lists row {outside[0]}, but rows go from 0 to {n - 1}")
    counts = np.bincount(rows.astype(np.intp), minlength=n)
    return counts.astype(np.min_scalar_type(counts.max()))


def _check_fold(problem: Linear, number: int, strata: Array, train: Array, test: Array) -> None:
    for counts, purpose in (train, "train on"), (test, "score"):
        if not strata[counts > 0].any():
            raise ValueError(f"fold {number} has no rows to {purpose}, or none with any weight")
    if problem.classes is not None:
        kinds = len(problem.classes) + 1
        anywhere, seen = (np.bincount(s, minlength=kinds)[1:] for s in (strata, strata[train > 0]))
        if lacking := problem.classes[(anywhere > 0) & (seen == 0)].tolist():
            raise ValueError(
                f"fold {number} has no row of the class {lacking[0]!r} to train on: "
                "give a number of folds, which are then stratified"
            )
