"""This module solves ridge regression in closed form, for many penalties or targets at once.

The system is that of the columns' products or, with fewer rows than columns, of the rows'
(Saunders, Gammerman and Vovk, 1998). One eigendecomposition solves it for every penalty. Each gap
allows for the rounding in those products. Where that is large, another solver must finish the fit.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from reshuffle._types import EPSILON, Floats
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.linear import hessian
from reshuffle.problems.linear.objective import Objective, PerRow
from reshuffle.problems.storage import InMemory
from reshuffle.solver.newton.proximal import whole_of

#: F is found from the rows if it is this many times smaller than its terms among the products.
MOST_CANCELLATION = 1e3


class RidgeFits(NamedTuple):
    """Each fit has a column of `solutions`, which ends with its intercept if there is one."""

    solutions: Floats
    values: Floats
    gaps: Floats
    #: The size of the terms that cancel in each value.
    terms: Floats


def applies(objective: Objective) -> bool:
    """Say whether this is least squares with at most an L2 term, which covers every column."""
    penalty = objective.penalty
    plain = penalty.is_smooth and bool(np.all(penalty.factors)) and not len(objective.left_out)
    return objective.loss.is_quadratic and plain


def is_wide(objective: Objective) -> bool:
    """Say whether the rows' products can be held, and make the smaller system."""
    blocks = objective.blocks
    return blocks.whole is not None and blocks.n <= min(
        objective.features, objective.largest_square
    )


def row_products(objective: Objective) -> Objective:
    """Return the same rows and targets, with each row's product with every row as its columns."""
    whole = whole_of(objective)
    X = whole.matrix().astype(np.float64, copy=False)
    if not objective.penalty.is_uniform:
        X = X * objective.penalty.factors.T**-0.5
    products = (X @ X.T).toarray() if sparse.issparse(X) else X @ X.T
    blocks = InMemory(np.ascontiguousarray(products), whole.y, whole.weights, offsets=whole.offsets)
    return replace(objective, blocks=blocks, intercept=False)


def own_targets(block: RowBlock) -> Floats:
    return block.targets - block.offsets[:, None] if len(block.offsets) else block.targets


class Ridge(ABC):
    """It solves `(matrix + alpha) x = right`, for one column of targets or for one penalty."""

    objective: Objective
    matrix: Floats
    right: Floats
    #: The mean of each column of targets, or zero without an intercept.
    levels: Floats
    targets_of: PerRow

    @abstractmethod
    def fit(self, alphas: Floats, again: bool = True) -> RidgeFits:
        """Fit at these penalties. Unless it will be called `again`, one needs no decomposition."""

    def thetas(self, solutions: Floats) -> Floats:
        """Return the `theta` that each solution stands for, as a column."""
        return solutions

    @np.errstate(all="ignore")
    def finished(self, fits: RidgeFits, alphas: Floats) -> RidgeFits:
        """Return the fits as a user gets them: as `theta`, and with values that have all digits."""
        objective = self.objective
        fits = fits._replace(solutions=self.thetas(fits.solutions))
        if not (fits.terms > MOST_CANCELLATION * fits.values).any():
            return fits
        squares = objective.penalty.factors * fits.solutions[: objective.features] ** 2
        losses = mean_losses(objective, fits.solutions, self.targets_of)
        return fits._replace(values=losses + alphas * squares.sum(axis=0) / 2)

    def _solve(self, alphas: Floats, again: bool) -> tuple[Floats, float]:
        """Return the solutions, and a lower bound on the eigenvalues of `matrix`."""
        if not again and len(alphas) == 1 and alphas[0]:
            shifted = self.matrix.copy()
            shifted.flat[:: len(shifted) + 1] += alphas[0]
            return hessian.solver(shifted)(self.right), 0.0
        eigenvalues, vectors, right = self._decomposition
        return vectors @ (right / (eigenvalues[:, None] + alphas)), float(eigenvalues[0])

    @cached_property
    def _decomposition(self) -> tuple[Floats, Floats, Floats]:
        eigenvalues, vectors = np.linalg.eigh(np.nan_to_num(self.matrix))
        return np.maximum(eigenvalues, 0.0), vectors, vectors.T @ self.right

    def _rounding_of_intercepts(self, size: Floats) -> Floats:
        """Return how far an intercept may be off, if the terms of its sum have this size."""
        return self.objective.resolution * size + 4 * EPSILON * np.abs(self.levels)


class TallRidge(Ridge):
    """Its matrix holds the covariances of the columns, each in units that make its factor 1."""

    def __init__(
        self, objective: Objective, gram: Floats | None = None, targets: PerRow = own_targets
    ) -> None:
        """`gram` may give the Hessian of the loss."""
        self.objective = objective
        self.targets_of = targets
        features, n = objective.features, objective.blocks.n
        if gram is None:
            bare = objective.altered(penalty=objective.penalty.at(0, 0))
            gram = hessian.hessian(bare, RowBlock.ones)
        self.units = np.ones((features, 1)) * objective.penalty.factors**-0.5
        self.means = gram[:features, -1:] * self.units * objective.intercept
        self.matrix = gram[:features, :features] * (self.units * self.units.T)
        self.rms = np.sqrt(np.diag(self.matrix))[:, None]
        self.matrix -= self.means * self.means.T
        totals = objective.reduce(lambda block: block.weighted(targets(block)).sum(axis=0))
        self.levels = levels = totals / n * objective.intercept

        def sums(block: RowBlock) -> tuple[Floats, Floats]:
            y = targets(block) - levels
            return block.gather(y), block.weighted(y * y).sum(axis=0)

        pull, self.variances = (total / n for total in objective.reduce(sums))
        self.right = pull[:-1] * self.units - self.means * pull[-1]
        self.levels = levels + pull[-1] * objective.intercept

    @np.errstate(all="ignore")
    def fit(self, alphas: Floats, again: bool = True) -> RidgeFits:
        objective = self.objective
        resolution = objective.resolution
        x, least = self._solve(alphas, again)
        gradient = self.matrix @ x - self.right + alphas * x
        values = (self.variances + (x * (gradient - self.right)).sum(axis=0)) / 2
        size = (self.rms * np.abs(x)).sum(axis=0) + np.sqrt(self.variances)
        worst = np.abs(gradient) + resolution * size * self.rms
        convexity = alphas + max(least - resolution * float(np.sum(self.rms**2)), 0.0)
        gaps = (worst**2).sum(axis=0) / (2 * convexity) + resolution * size**2
        terms = ((self.rms * x) ** 2).sum(axis=0) + self.variances
        w = x * self.units
        if not objective.intercept:
            return RidgeFits(w, values, gaps, terms)
        if objective.centres is not None:
            size += np.abs(objective.centres) @ np.abs(w)
        gaps += self._rounding_of_intercepts(size) ** 2 / 2
        return RidgeFits(np.vstack([w, self.levels - self.means.T @ x]), values, gaps, terms)


class WideRidge(Ridge):
    """A solution has a multiplier `a` for each row, and stands for the coefficients `X'a`.

    The dual point is `-alpha a` over each row's share of the weight. It leaves the penalty no
    slack, so the gap is half the mean square by which it misses the residuals.
    """

    def __init__(
        self, objective: Objective, products: Objective, targets: PerRow = own_targets
    ) -> None:
        """`products` comes from `row_products`. Only the weights of `objective` count."""
        self.objective = objective
        self.targets_of = targets
        whole = whole_of(objective)
        shares = whole.weighted(whole.ones()) / len(whole)
        self.counted = counted = np.flatnonzero(shares)
        self.shares = shares[counted]
        self.roots = np.sqrt(self.shares)
        self.products = whole_of(products).array()
        if len(counted) < len(whole):
            self.products = self.products.take(counted, axis=0).take(counted, axis=1)
        self.norms = np.sqrt(np.diag(self.products))
        y = targets(whole)[counted]
        self.levels = (self.shares * y).sum(axis=0) * objective.intercept
        self.targets = y - self.levels
        self.matrix = self.products * self.roots
        self.matrix *= self.roots.T
        if objective.intercept:
            means = self.products @ self.shares
            # Centring leaves a flat direction, along which rounding would be divided by `alpha`.
            means -= (self.shares.T @ means + self.norms.max() ** 2) / 2
            sides = np.hstack([self.roots, self.roots * means])
            self.matrix -= sides @ sides[:, ::-1].T.copy()
        self.right = self.roots * self.targets

    @np.errstate(all="ignore")
    def fit(self, alphas: Floats, again: bool = True) -> RidgeFits:
        objective, shares = self.objective, self.shares
        a = self.roots * self._solve(alphas, again)[0]
        a -= shares * a.sum(axis=0) * objective.intercept
        z = self.products @ a
        shifts = (shares * (self.targets - z)).sum(axis=0) * objective.intercept
        residuals = z + shifts - self.targets
        squares = (shares * residuals**2).sum(axis=0)
        values = (squares + alphas * (a * z).sum(axis=0)) / 2

        length = self.norms @ np.abs(a)  # which bounds that of the coefficients
        size = length * np.sqrt(self.norms**2 @ shares)
        if objective.centres is not None:
            units = np.ravel(objective.penalty.factors) ** -0.5
            size += length * np.linalg.norm(objective.centres * units)
        noise = self._rounding_of_intercepts(2 * size)
        missed = np.sqrt((shares * (residuals + alphas * a / shares) ** 2).sum(axis=0))
        gaps = (missed + noise) ** 2 / 2 + 2 * noise * np.sqrt(squares)
        gaps += alphas * (objective.resolution * length) ** 2 / 2
        terms = np.sqrt(self.norms**2 @ a**2) * np.sqrt(self.norms**2 @ shares * squares)
        terms += alphas * (self.norms**2 @ a**2)
        solutions = np.zeros((objective.blocks.n + objective.intercept, a.shape[1]))
        solutions[self.counted] = a
        solutions[objective.blocks.n :] = self.levels + shifts
        return RidgeFits(solutions, values, gaps, terms)

    def thetas(self, solutions: Floats) -> Floats:
        objective = self.objective
        whole = whole_of(objective)
        w = whole.matrix().T @ solutions[: len(whole)] / objective.penalty.factors
        return np.vstack([w, solutions[len(whole) :]])


def fit_once(objective: Objective, targets: PerRow = own_targets) -> RidgeFits:
    """Return the `theta` for the objective's own targets, or for each column of others."""
    ridge: Ridge
    if is_wide(objective):
        objective = objective.in_float64()
        ridge = WideRidge(objective, row_products(objective), targets)
    else:
        ridge = TallRidge(objective, targets=targets)
    alphas = np.array([objective.penalty.l2])
    return ridge.finished(ridge.fit(alphas, again=False), alphas)


def mean_losses(rows: Objective, solutions: Floats, targets: PerRow = own_targets) -> Floats:
    """Return each solution's weighted mean loss on other rows, or on their products if wide."""

    def sums(block: RowBlock) -> tuple[Floats, float]:
        squares = (block.times(solutions) - targets(block)) ** 2
        return block.weighted(squares).sum(axis=0), block.total(block.ones())

    totals, weight = rows.reduce(sums)
    return totals / (2 * weight)
