"""A fold is a set of weights, which say what rows it trains on and what rows it is scored on."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from reshuffle import _checks
from reshuffle._split import Marks, Scan, Split
from reshuffle._split.copies import matrix_keys
from reshuffle._types import Array, Floats
from reshuffle.problems import Linear
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.inputs import frozen
from reshuffle.problems.linear.hessian import hessian
from reshuffle.problems.linear.objective import Objective
from reshuffle.problems.storage import Blocks, InMemory
from reshuffle.solver.path.views import MappedBlocks

FoldsLike: TypeAlias = int | Iterable[tuple[Any, Any]]

#: Up to this many entries in X, held-out rows are picked out once, and not for each penalty.
_ENTRIES_TO_COPY = 2**19


@dataclass(frozen=True)
class Selection:
    """It has the rows whose codes are `chosen`. Without that table, the codes are counts."""

    codes: Array
    chosen: Array | None = None
    #: The `start` of the first block.
    first: int = 0

    def counts(self, start: int = 0, stop: int | None = None) -> Array:
        """Return how often each row is selected."""
        codes = self.codes[start:stop]
        return codes if self.chosen is None else self.chosen.take(codes)

    def weights(self, block: RowBlock) -> Floats:
        start = block.start - self.first
        counts = self.counts(start, start + len(block)).astype(np.float64)
        return block.weighted(counts[:, None])[:, 0]


@dataclass(frozen=True)
class Fold:
    train: Selection
    test: Selection

    def training(self, all_rows: Objective) -> Objective:
        """Return the same rows, with weights that average 1 and are zero if not trained on."""
        train, blocks = self.train, all_rows.blocks
        scale = blocks.n / blocks.reduce(lambda block: float(train.weights(block).sum()))

        def reweighted(block: RowBlock) -> RowBlock:
            return replace(block, weights=frozen(scale * train.weights(block)))

        if isinstance(blocks, InMemory):
            return all_rows.altered(blocks=blocks.reweighted(reweighted(blocks.whole).weights))
        return all_rows.altered(blocks=MappedBlocks(blocks, reweighted))

    def held_out(self, all_rows: Objective) -> Objective:
        test, blocks = self.test, all_rows.blocks

        def picked(block: RowBlock) -> RowBlock:
            weights = test.weights(block)
            rows = np.flatnonzero(weights)
            return replace(block.take(rows), weights=frozen(weights[rows]))

        if blocks.whole is None or blocks.entries > _ENTRIES_TO_COPY:
            return all_rows.altered(blocks=MappedBlocks(blocks, picked))
        rows = picked(blocks.whole)
        copy = InMemory(rows.matrix(), rows.y, rows.weights, offsets=rows.offsets)
        return all_rows.altered(blocks=copy)

    def gram(self, all_rows: Objective, training: Objective, of_all_rows: Floats) -> Floats:
        """Return the training rows' Gram matrix: the whole less the rest, where that is quicker."""
        train = self.train
        counts = train.counts()

        def untrained(block: RowBlock) -> RowBlock:
            return block.take(np.flatnonzero(train.weights(block) == 0))

        if counts.max() == 1 and counts.mean() > 0.5:
            rest = all_rows.altered(blocks=MappedBlocks(all_rows.blocks, untrained))
            if (share := 1 - rest.mean(RowBlock.ones)) > 0.5:
                gram: Floats = (of_all_rows - hessian(rest, RowBlock.ones)) / share
                # A difference loses the digits of a column that is large only on the other rows.
                if (4 * np.diag(gram) >= np.diag(of_all_rows)).all():
                    return gram
        return hessian(training, RowBlock.ones)


def mean_losses(objective: Objective, thetas: list[Floats]) -> Floats:
    """Return the weighted mean loss of each model, from one pass."""
    loss = objective.loss

    def task(block: RowBlock) -> tuple[Floats, float]:
        margins = (block.with_offsets(block.times(theta)) for theta in thetas)
        totals = [block.total(loss.value(z, block.targets)) for z in margins]
        return np.array(totals), float(block.weights.sum())

    totals, weight = objective.reduce(task)
    return totals / weight


@dataclass(frozen=True)
class Strata:
    """Folds share these groups of rows evenly: the classes, or zero and positive counts."""

    #: Each row's stratum, from 1. A row that weighs nothing has 0.
    codes: Array
    #: The strata without which a fit has no optimum, with words for a row of each.
    essential: dict[int, str]
    #: The `start` of the first block.
    first: int

    @classmethod
    def of(cls, problem: Linear) -> Self:
        labels = [] if problem.classes is None else problem.classes.tolist()
        names = {k: f"row of the class {label!r}" for k, label in enumerate(labels, start=1)}
        if np.isinf(problem.objective.loss.best_constant(0.0)) and not labels:
            names = {2: "target above zero"}
        dtype = np.min_scalar_type(len(labels) + 1)

        def task(block: RowBlock) -> list[tuple[int, Array]]:
            codes = np.ones(len(block), dtype)
            if labels:
                codes += np.maximum(block.y, 0).astype(dtype)  # two classes are -1 and +1
            elif names:
                codes += block.y > 0
            if len(block.weights):
                codes *= block.weights > 0
            return [(block.start, codes)]

        starts, parts = zip(*problem.objective.blocks.reduce(task), strict=True)
        codes = np.concatenate(parts)
        present = {code: names[code] for code in np.unique(codes).tolist() if code in names}
        return cls(codes, present, starts[0])

    def lacking(self, train: Array) -> list[str]:
        """Return what a fit needs, and these counts of the rows leave out."""
        seen = set(np.unique(self.codes[train > 0]).tolist())
        return [name for code, name in self.essential.items() if code not in seen]


def dealt_folds(scan: Scan, count: int, seed: int, first: int = 0) -> list[Fold]:
    """Return up to `count` folds of the one split. `first` is the `start` of the first block."""
    split = Split(scan, count, seed)
    codes_of = split.coder()
    pieces: list[Array] = []
    scan.marks(lambda marks: pieces.append(codes_of(marks)))
    codes = np.concatenate(pieces)
    return [Fold(*(Selection(codes, side, first) for side in sides)) for sides in split.sides]


def _scan(blocks: Blocks, strata: Strata) -> Scan:
    def marks_of(block: RowBlock) -> Marks:
        keys = matrix_keys(block.matrix(), block.y)
        return Marks(keys, strata.codes[block.start - strata.first :][: len(block)])

    if blocks.whole is not None:
        return Scan.of(blocks.whole.matrix(), marks_of(blocks.whole))

    def scanning(part: Callable[[RowBlock], Any]) -> Callable[[Callable[[Any], object]], object]:
        return lambda visit: blocks.reduce(lambda block: visit(part(block)), lambda *_: None)

    return Scan(scanning(marks_of), scanning(RowBlock.matrix), blocks.features)


def make_folds(problem: Linear, folds: FoldsLike, seed: int) -> list[Fold]:
    """Return checked folds, from a count or from pairs of indices."""
    if hasattr(folds, "get_n_splits"):
        raise ValueError("folds must be a count or (train, test) pairs: pass splitter.split(X, y)")
    strata = Strata.of(problem)
    if isinstance(folds, Iterable):
        made = [_given_fold(pair, number, strata) for number, pair in enumerate(folds)]
        if not made:
            raise ValueError("folds is empty: a splitter's `split` can be read only once")
        return made
    count = _checks.whole("folds", folds, least=2)
    made = dealt_folds(_scan(problem.objective.blocks, strata), count, seed, strata.first)
    if len(made) < count:
        raise ValueError(
            f"there are {count} folds, but only {len(made)} rows can be held out, "
            "not counting copies"
        )
    return made


def _given_fold(pair: object, number: int, strata: Strata) -> Fold:
    if not (isinstance(pair, tuple | list | np.ndarray) and len(pair) == 2):
        raise ValueError(f"folds must be a count or (train, test) pairs, not {pair!r:.60}")
    train, test = (_counts(rows, len(strata.codes), number) for rows in pair)
    for counts, purpose in (train, "train on"), (test, "score"):
        if not strata.codes[counts > 0].any():
            raise ValueError(f"fold {number} has no rows to {purpose}, or none with any weight")
    if lacking := strata.lacking(train):
        raise ValueError(
            f"fold {number} has no {lacking[0]} to train on: "
            "give a number of folds, which are then stratified"
        )
    return Fold(Selection(train, first=strata.first), Selection(test, first=strata.first))


def _counts(listed: ArrayLike, n: int, number: int) -> Array:
    """Return how often each row is listed, by its index or in a mask."""
    rows = np.asarray(listed)
    if rows.dtype == bool and rows.shape == (n,):
        return rows.astype(np.uint8)
    if rows.ndim != 1 or (len(rows) and rows.dtype.kind not in "iu"):
        raise ValueError(f"fold {number} must list its rows by whole numbers, not {rows!r:.60}")
    if len(outside := rows[(rows < 0) | (rows >= n)]):
        raise ValueError(f"fold {number} lists row {outside[0]}, but rows go from 0 to {n - 1}")
    counts = np.bincount(rows.astype(np.intp), minlength=n)
    return counts.astype(np.min_scalar_type(counts.max()))
