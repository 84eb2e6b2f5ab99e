"""This module measures how the components scatter at the optimum, in the Hessian's basis."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from reshuffle._types import EPSILON, Floats
from reshuffle.problems import Linear, Quadratic
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.linear import hessian as linear_hessian
from reshuffle.problems.linear.objective import Objective, PerRow

#: Numbers in the rotated rows that are held at a time.
_ROTATED = 2**21
#: Random projections of each row's Hessian, where it has several outputs and so a rank above 1.
_PROJECTIONS = 8
#: For each dimension, a curvature up to this share of the largest may be mere rounding.
FLAT = 16 * EPSILON


class LocalMoments(NamedTuple):
    """These are means over the components, of their gradient g and of E, their Hessian less F's."""

    #: The eigenvalues of F's Hessian, and its eigenvectors as columns.
    curvatures: Floats
    basis: Floats
    #: `g[a]^2`.
    additive: Floats
    #: `E[a, b]^2`.
    multiplicative: Floats
    #: `E[a, b] g[b]`.
    drift: Floats
    #: The matrix product `E E`, between the inverse roots of F's Hessian.
    scatter: Floats
    #: Half of F's third derivative in (a, b, b): variance in b pushes the mean in a.
    skew: Floats

    def stable_step(self, share: float) -> float:
        """Return the step up to which an update shrinks every distance to w*, in the mean square.

        `share` is the variance of a batch's mean, over that of a single row.
        """
        matrix = share * self.scatter
        matrix[np.diag_indices_from(matrix)] += self.curvatures
        return 2 / largest_eigenvalue(matrix)


def largest_eigenvalue(matrix: Floats) -> float:
    last = len(matrix) - 1
    return float(linalg.eigvalsh(matrix, subset_by_index=[last, last])[0])


def hessian(problem: Linear | Quadratic, w: Floats) -> Floats:
    """Return F's Hessian in the coordinates of `w`, which are those that SGD steps in."""
    if isinstance(problem, Quadratic):
        curvatures, basis = problem.spectrum
        return np.asarray(basis * curvatures @ basis.T)
    objective = problem.objective
    margins = objective.margins(objective.to_theta(w))
    matrix = linear_hessian.hessian(objective, objective.curvatures(margins))
    change = sparse.csr_array(_to_theta(problem, np.eye(problem.dim)).reshape(problem.dim, -1))
    return np.asarray(change.T @ matrix @ change)


def measure(problem: Linear | Quadratic, optimum: Floats) -> LocalMoments:
    curvatures, basis = np.linalg.eigh(hessian(problem, optimum))
    if not curvatures[-1] > 0:
        raise ValueError("F has no curvature at its optimum, and the forecast is built on that")
    # A flat direction keeps a curvature at the level of rounding, and so adds nothing to the error.
    curvatures = np.maximum(curvatures, problem.dim * EPSILON * curvatures[-1])
    if isinstance(problem, Quadratic):
        means = _of_quadratics(problem, optimum, basis)
    else:
        means = _of_rows(problem, optimum, basis)
    additive, multiplicative, drift, scatter, skew = means
    curved = curvatures > FLAT * problem.dim * curvatures[-1]
    inverse_roots = curved / np.sqrt(curvatures)
    scatter = (scatter + scatter.T) / 2 * np.outer(inverse_roots, inverse_roots)
    # Rounding may have left means of squares below zero.
    return LocalMoments(
        curvatures, basis, additive.clip(0), multiplicative.clip(0), drift, scatter, skew
    )


def _of_quadratics(problem: Quadratic, optimum: Floats, basis: Floats) -> tuple[Floats, ...]:
    gradients = (problem.A @ optimum - problem.b) @ basis
    gradients -= gradients.mean(axis=0)
    mean = problem.A.mean(axis=0)
    sums = np.zeros((3, *mean.shape))
    count = max(_ROTATED // mean.size, 1)
    for start in range(0, problem.n, count):
        scattered = basis.T @ (problem.A[start : start + count] - mean) @ basis
        sums[0] += np.square(scattered).sum(axis=0)
        sums[1] += np.einsum("iab,ib->ab", scattered, gradients[start : start + count])
        sums[2] += np.tensordot(scattered, scattered, ((0, 1), (0, 1)))
    return np.square(gradients).mean(axis=0), *(sums / problem.n), np.zeros_like(mean)


def _of_rows(problem: Linear, optimum: Floats, basis: Floats) -> tuple[Floats, ...]:
    """The penalty is the same in every component, so only the losses scatter."""
    objective = problem.objective
    margins = objective.margins(objective.to_theta(optimum))
    curvatures = objective.curvatures(margins)
    width = _width(objective, margins)
    directions = _to_theta(problem, basis).reshape(objective.shape[0], -1)
    count = max(_ROTATED // directions.shape[1], 1)

    def task(block: RowBlock) -> tuple[Floats, ...]:
        sums = _RowSums(objective, width, np.random.default_rng(block.start))
        for start in range(0, len(block), count):
            part = block.part(start, start + count)
            rows = slice(start, start + count)
            rotated = part.times(directions).reshape(len(part), objective.outputs, -1)
            sums.add(part, rotated, margins(block)[rows], curvatures(block)[rows])
        return sums.gradients, sums.squares, sums.matrices

    gradient, squares, matrices = (total / problem.n for total in objective.reduce(task))
    mean, multiplicative, drift, scatter, skew = matrices
    return (
        squares - gradient**2,
        multiplicative - mean**2,
        drift - mean * gradient,
        scatter - mean @ mean,
        skew,
    )


def _width(objective: Objective, margins: PerRow) -> float:
    """Return about how far noise moves a margin. A difference over it sees jumps in curvature."""
    slopes = objective.slopes(margins)
    slope = np.sqrt(objective.mean(lambda block: slopes(block) ** 2))
    size = np.sqrt(objective.mean(lambda block: margins(block) ** 2))
    curvature = objective.mean(objective.curvatures(margins))
    return float((0.1 * slope / curvature if curvature else 0.0) + 1e-4 * size) or 1.0


class _RowSums:
    """This sums over rows the gradient, its squares, and the matrices of `_of_rows`.

    With several outputs, each row's derivatives are projected on random signs, which keeps the
    sums right on average at the cost of one output. With one output the signs cancel.
    """

    def __init__(self, objective: Objective, width: float, rng: np.random.Generator) -> None:
        self._objective = objective
        self._width = width
        self._rng = rng
        dim = objective.shape[0] * objective.outputs
        self.gradients = np.zeros(dim)
        self.squares = np.zeros(dim)
        self.matrices = np.zeros((5, dim, dim))

    def add(self, block: RowBlock, rotated: Floats, margins: Floats, curvatures: Floats) -> None:
        """`rotated[i, k]` is the gradient of row i's margin k."""
        weights = block.weighted(block.ones())

        def along(mixture: Floats) -> Floats:
            return np.asarray(np.einsum("ik,ika->ia", mixture, rotated))

        def slopes(shift: Floats | float) -> Floats:
            return weights * self._objective.slopes(lambda _: margins + self._width * shift)(block)

        gradients = along(slopes(0.0))
        self.gradients += gradients.sum(axis=0)
        self.squares += np.square(gradients).sum(axis=0)
        hessian, multiplicative, drift, scatter, skew = self.matrices
        draws = 1 if self._objective.outputs == 1 else _PROJECTIONS
        for _ in range(draws):
            u, v = self._rng.choice([-1.0, 1.0], (2, *margins.shape))
            left = along(np.sqrt(weights) * _root_times(curvatures, u))
            right = along(np.sqrt(weights) * _root_times(curvatures, v))
            product = left * right
            third = slopes(u + v) + slopes(-u - v) - slopes(u - v) - slopes(v - u)
            hessian += left.T @ left / draws
            multiplicative += product.T @ product / draws
            drift += left.T @ (left * gradients) / draws
            scatter += left.T @ (product.sum(axis=1, keepdims=True) * right) / draws
            skew += along(third / (8 * self._width**2)).T @ (along(u) * along(v)) / draws


def _root_times(curvatures: Floats, vectors: Floats) -> Floats:
    """Return a square root of each row's Hessian in its margins, times the row's vector."""
    mixture = vectors * np.sqrt(curvatures)
    if curvatures.shape[1] > 1:  # probabilities p, which stand for `diag(p) - p p'`
        mixture -= curvatures * mixture.sum(axis=1, keepdims=True)
    return np.asarray(mixture)


def _to_theta(problem: Linear, columns: Floats) -> Floats:
    """Return each column, a vector in the layout of `w`, as a last index of `theta`."""
    return np.stack([problem.objective.to_theta(column) for column in columns.T], axis=-1)
