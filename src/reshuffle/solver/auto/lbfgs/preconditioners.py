"""This module makes cheap stand-ins for the inverse Hessian, from its diagonal up to all of it.

Each is made from the curvatures at one point, and from rows that are drawn in proportion to these
(Xu, Yang, Roosta-Khorasani, Re and Mahoney, "Sub-sampled Newton Methods with Non-uniform Sampling",
2016). None of them decides whether a gap is true.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias, cast

import numpy as np
from numpy.typing import DTypeLike

from reshuffle._types import EPSILON, Floats
from reshuffle.losses.base import TINY
from reshuffle.problems.blocks import UNWEIGHTED, RowBlock
from reshuffle.problems.linear import hessian
from reshuffle.problems.linear.objective import Objective, PerRow
from reshuffle.problems.moments import Moments
from reshuffle.problems.storage import InMemory

#: It maps a gradient to a step, both in the shape of `theta`.
Preconditioner: TypeAlias = Callable[[Floats], Floats]

#: A factor in float32 with a smaller pivot has lost its weakest directions to rounding.
_WEAK_PIVOT = 5e-3
#: Directions that a low rank leaves out count as at least this share of the strongest.
_LEAST_LEVEL = 1e-6
#: So many rounds find the ridge of few rows, which does best when it is this many times too large.
_BISECTIONS = 6
_CROWDING = 3


@dataclass
class Curvature:
    """This is the Hessian at one point, as the makers of preconditioners are told of it."""

    objective: Objective
    of_rows: PerRow
    #: What the penalty, and any damping, add to the diagonal: a column with a row for each feature.
    ridge: Floats
    #: About this share of the rows is drawn. Infinity takes them all.
    share: float
    precision: DTypeLike

    def own(self, block: RowBlock) -> Floats:
        return hessian.own_curvatures(self.of_rows(block))

    def mean_of_each_output(self) -> Floats:
        totals = self.objective.reduce(lambda block: block.weighted(self.own(block)).sum(axis=0))
        return np.asarray(totals / self.objective.blocks.n, float).clip(TINY)

    def grams(self, weights: PerRow) -> Floats:
        """Return a matrix like the Hessian of one output, for each column of `weights`."""
        objective = self.objective

        def task(block: RowBlock) -> Floats:
            c = weights(block)
            gram = hessian.sampled_gram(block, c, self.share, self.precision)
            return np.array([gram(column[:, None]) for column in c.T])

        size = objective.shape[0]
        grams = objective.reduce(task)[:, :size, :size]
        grams /= objective.blocks.n
        columns = np.arange(objective.features)
        grams[:, columns, columns] += self.ridge[:, 0]
        return grams

    def in_few_slabs(self, matrices: int) -> "Curvature":
        """Return the same on slabs whose rows outweigh the matrices that each of them adds up."""
        objective = self.objective
        drawn = min(self.share, 1) * objective.blocks.n
        count = max(int(drawn / (8 * matrices * objective.features)), 2)
        if not isinstance(objective.blocks, InMemory) or count >= len(objective.blocks.slabs):
            return self
        c = objective.stacked(self.of_rows)
        return replace(
            self,
            objective=objective.altered(blocks=objective.blocks.in_slabs(count)),
            of_rows=lambda block: block.own_part(c),
        )


class WeakPivot(Exception):
    """A matrix needs float64."""


def _solver(matrix: Floats) -> Preconditioner:
    factor = hessian.Cholesky.of(matrix)
    if matrix.dtype == np.float32 and not factor.least_pivot >= _WEAK_PIVOT:
        raise WeakPivot
    return factor.solve


def diagonal(curvature: Curvature, moments: Moments) -> Preconditioner:
    """Take the centred columns for independent, and all rows for equally curved."""
    objective = curvature.objective
    c = curvature.mean_of_each_output()
    scale = _reciprocal(_crowded(curvature, moments, c.mean()) * c + curvature.ridge)
    return _beside_intercept(lambda gradient: scale * gradient, objective, moments.mean, c)


def low_rank(curvature: Curvature, moments: Moments, rank: int) -> Preconditioner:
    """Use the strongest directions of the centred columns, and take the others for equal.

    The directions are Nystrom's approximation from the Hessian's products with some of the rows
    (Frangella, Tropp and Udell, "Randomized Nystrom Preconditioning", 2023). Classes share them.
    """
    objective = curvature.objective
    c = curvature.mean_of_each_output()
    mean = moments.mean
    variance = _crowded(curvature, moments, c.mean())
    units = _reciprocal(variance + curvature.ridge / c.mean())
    probes = (objective.blocks.sample(rank).array() - mean).T * units
    probes = np.vstack([probes, -mean @ probes]).astype(curvature.precision)

    def task(block: RowBlock) -> tuple[Floats, Floats]:
        weights = curvature.own(block).mean(axis=1, keepdims=True).astype(probes.dtype)
        block = block.converted(probes.dtype)
        z = block.times(probes)
        bent = weights * z
        return z.T @ block.weighted(bent), block.gather(bent)

    inner, outer = objective.reduce(task)
    outer = outer[:-1] - mean[:, None] * outer[-1]
    strong = hessian.Cholesky.of(inner).whiten(outer.T) / objective.blocks.n**0.5
    # Each row is found beyond those above it, so the last ones show how curved the rest is.
    strengths = strong**2 @ units
    level = max(strengths[-rank // 4 :].mean(), _LEAST_LEVEL * strengths.max())
    root = _reciprocal(level * variance + curvature.ridge) ** 0.5
    strong *= root.T
    strong = hessian.Cholesky.of(np.eye(len(strong)) + strong @ strong.T).whiten(strong)
    scale = _reciprocal(level * variance * c / c.mean() + curvature.ridge) ** 0.5

    def times(gradient: Floats) -> Floats:
        scaled = scale * gradient
        return scale * (scaled - strong.T @ (strong @ scaled))

    return _beside_intercept(times, objective, mean, c)


def _crowded(curvature: Curvature, moments: Moments, c: float) -> Floats:
    """Return the variances, each raised by the ridge that a shortage of rows amounts to.

    Steps that made all columns alike would leave the span of a few rows, for directions that only
    the penalty curves. With the penalty's own, the ridge solves `freedom / n + own / ridge = 1`
    (Bach, "High-dimensional analysis of double descent for linear regression with random
    projections", 2024).
    """
    variance = moments.variance
    n = curvature.objective.blocks.n
    own = float(curvature.ridge.mean() / c)
    high = own + variance.sum() / n + TINY
    low = max(own, EPSILON * high)
    for _ in range(_BISECTIONS):
        ridge = low**0.5 * high**0.5
        freedom = variance @ (1 / (variance + ridge))
        low, high = (ridge, high) if freedom / n + own / ridge > 1 else (low, ridge)
    return variance[:, None] + _CROWDING * float(low - own)


def _reciprocal(sizes: Floats) -> Floats:
    return np.divide(1, sizes, np.zeros_like(sizes), where=sizes > 0)


def _beside_intercept(
    of_columns: Preconditioner, objective: Objective, mean: Floats, c: Floats
) -> Preconditioner:
    """Extend a preconditioner of the centred columns to the intercepts, whose curvature is `c`."""

    def times(gradient: Floats) -> Floats:
        step = np.empty_like(gradient)
        step[:-1] = of_columns(gradient[:-1] - mean[:, None] * gradient[-1])
        step[-1] = gradient[-1] / c - mean @ step[:-1]
        return step

    return times if objective.intercept else of_columns


def shared(curvature: Curvature) -> Preconditioner:
    """Use one matrix for all classes, scaled so that each has the right diagonal."""
    c = curvature.mean_of_each_output()
    [gram] = curvature.grams(lambda block: curvature.own(block).mean(axis=1, keepdims=True))
    of_rows = np.ones((len(gram), 1))
    features = curvature.objective.features
    of_rows[:features] -= curvature.ridge / np.maximum(gram.diagonal()[:features, None], TINY)
    scale = (1 + np.clip(of_rows, 0, 1) * (c / c.mean() - 1)) ** -0.5
    solve = _solver(gram)
    return lambda gradient: scale * solve(scale * gradient)


def by_class(curvature: Curvature) -> Preconditioner:
    """Use the Hessian's own block for each class, and leave out how classes trade off."""
    solvers = [_solver(gram) for gram in curvature.grams(curvature.own)]
    return lambda g: np.hstack([solve(g[:, k, None]) for k, solve in enumerate(solvers)])


def whole(curvature: Curvature) -> Preconditioner:
    """Use all of the Hessian."""
    objective = curvature.objective
    size, outputs = objective.shape
    bare = objective.altered(penalty=replace(objective.penalty, l2=0.0))
    matrix = hessian.hessian(bare, curvature.of_rows, None, curvature.share, curvature.precision)
    matrix[np.diag_indices(objective.features * outputs)] += curvature.ridge.repeat(outputs)
    if outputs > 1:  # steps never shift all classes alike, so that direction need not be weak
        levels = matrix.diagonal().reshape(size, outputs, 1).mean(axis=1, keepdims=True)
        matrix.reshape(size, outputs, size, outputs)[range(size), :, range(size)] += (
            levels / outputs
        )
    solve = _solver(matrix)
    return lambda gradient: solve(gradient.reshape(-1, 1)).reshape(gradient.shape)


def through_rows(curvature: Curvature, products: Floats) -> Preconditioner:
    """With `A = sqrt(c / n) X`, Woodbury's identity inverts `l2 + A'A` by inverting `l2 + AA'`.

    `products` are those of the rows, over the penalty's factors. Classes share one matrix.
    """
    objective = curvature.objective
    penalty = objective.penalty
    rows = cast(RowBlock, objective.blocks.whole)
    rows = replace(rows, centres=objective.centres, weights=UNWEIGHTED).converted(np.float64)
    features = objective.features
    c = objective.stacked(lambda block: block.weighted(curvature.own(block)))
    roots = np.sqrt(c.mean(axis=1, keepdims=True, dtype=float) / len(rows))
    matrix = products * (roots * roots.T / penalty.l2)
    matrix[np.diag_indices(len(rows))] += 1
    solve = _solver(matrix)
    level = solve(roots)
    # What the columns leave of the intercept's curvature: its Schur complement.
    of_intercept = float(np.vdot(roots, level)) or np.inf

    def times(gradient: Floats) -> Floats:
        step = np.empty_like(gradient)
        pull = solve(roots * rows.times(gradient[:features] / penalty.ridge))
        if objective.intercept:
            step[-1] = (gradient[-1] - roots[:, 0] @ pull) / of_intercept
            pull += level * step[-1]
        step[:features] = (gradient[:features] - rows.gather(roots * pull)[:-1]) / penalty.ridge
        return step

    return times
