"""This module says what the form of a linear model, or of quadratics, tells beyond L and mu."""

import math
from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from reshuffle._types import EPSILON, Floats
from reshuffle.losses import Logistic
from reshuffle.problems import MLP, Linear, Problem, Quadratic
from reshuffle.problems.base import check_problem
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.linear import hessian
from reshuffle.problems.linear.arguments import LARGEST_SQUARE
from reshuffle.theory.nguyen_tran import network_pl

#: Up to this many dimensions, dense factorisations are quick.
_DENSE = 1000


class Structure(ABC):
    #: Whether F is quadratic.
    quadratic = True
    #: Whether the problem's `mu` is the best there is.
    exact_mu = True
    #: Whether the L2 term is the same on every column, as the closed forms assume.
    uniform = True
    #: Whether w* can be had from a direct solve.
    direct = True
    #: A lower bound on every component's curvature.
    lo: float

    @abstractmethod
    def minimiser(self) -> Floats:
        """Return w* by a direct solve."""

    @abstractmethod
    def squared_gradients(self, w: Floats) -> tuple[float, float]:
        """Return the mean and the largest of the components' squared gradient norms."""

    @abstractmethod
    def floor(self) -> float | None:
        """Return the mean of the components' infima: -inf if one has none, None if not known."""

    @abstractmethod
    def average_pl(self) -> tuple[float, str] | None:
        """Return mu_pl and its status."""

    @property
    @abstractmethod
    def smoothness(self) -> float:
        """This bounds F's curvature, for smooth components with no intercept."""

    def attains_minima(self) -> bool:
        """Return False if some component is known to have no minimum."""
        return self.floor() != -math.inf

    def gradient_limit(self, norm: float) -> float:
        """Bound the components' gradients for every `w` up to this norm."""
        return math.inf


def structure(problem: Problem) -> Structure | None:
    check_problem(problem)
    if isinstance(problem, Linear):
        return _LinearStructure(problem)
    return _QuadraticStructure(problem) if isinstance(problem, Quadratic) else None


def has_kink(problem: Linear) -> bool:
    """A loss with no smoothness constant either has a kink, or bends ever more sharply."""
    loss = problem.objective.loss
    return loss.smoothness is None and not loss.is_steep


def proven_pl(problem: Problem) -> float | None:
    """Return mu_pl of a network that Nguyen and Tran's Theorem 1 covers."""
    if not isinstance(problem, MLP) or problem.loss != "squared" or problem.l2:
        return None

    def lightest(block: RowBlock) -> float:
        weights = block.weighted(block.ones())
        return float(weights[weights > 0].min(initial=math.inf))

    return network_pl() * problem._blocks.reduce(lightest, min)


class _QuadraticStructure(Structure):
    def __init__(self, problem: Quadratic) -> None:
        self._problem = problem
        self._rounding = 8 * problem.dim * EPSILON
        self.lo = max(float(problem.component_eigenvalues.min()), 0.0)

    def minimiser(self) -> Floats:
        curvatures, axes = self._problem.spectrum
        pull = self._problem.mean_b
        flat = self._rounding * self._problem.L
        along = pull @ axes
        curved = curvatures > flat
        if curvatures[0] < -flat or (abs(along[~curved]) > 1e-9 * abs(self._problem.b).max()).any():
            raise ValueError("F is unbounded below, so it has no minimiser")
        w: Floats = axes[:, curved] @ (along[curved] / curvatures[curved])
        return w

    def squared_gradients(self, w: Floats) -> tuple[float, float]:
        squares = np.square(self._problem.A @ w - self._problem.b).sum(axis=1)
        return float(squares.mean()), float(squares.max())

    def floor(self) -> float:
        if self._centres is None:
            return -math.inf
        return -float(np.vdot(self._centres, self._problem.b)) / (2 * self._problem.n)

    def average_pl(self) -> tuple[float, str] | None:
        if self._centres is None or not self._problem.L:
            return None
        A = self._problem.A
        b = self._problem.b
        B = np.concatenate([A, -b[:, :, None]], axis=2)
        stacked = B.reshape(-1, B.shape[2])
        values = np.vstack([B.sum(axis=0), np.append(-b.sum(axis=0), np.vdot(self._centres, b))])
        curvatures = self._problem.component_eigenvalues
        safe = float(curvatures[curvatures > self._rounding * self._problem.L].min())
        return _least_ratio(stacked.T @ stacked, values, safe)

    @property
    def smoothness(self) -> float:
        return float(self._problem.spectrum[0][-1])

    @cached_property
    def _centres(self) -> Floats | None:
        """This is a minimiser of each component, if all have one."""
        A = self._problem.A
        b = self._problem.b[:, :, None]
        centres = np.linalg.pinv(A, rtol=self._rounding, hermitian=True) @ b
        solved = abs(A @ centres - b).max(axis=1) <= 1e-8 * abs(b).max(axis=1)
        return centres[:, :, 0] if self._problem.convex and solved.all() else None


class _LinearStructure(Structure):
    """A component is `c loss(a.w + offset)` and the L2 term: `a` is a row, with 1 if need be."""

    def __init__(self, problem: Linear) -> None:
        self._problem = problem
        self.objective = problem.objective
        self._loss = self.objective.loss
        self._blocks = self.objective.blocks
        self.quadratic = self._loss.is_quadratic and not problem.composite
        self._ridge = self.objective.penalty.ridge
        self.uniform = bool(np.ptp(self._ridge) == 0)
        self._l2 = float(np.max(self._ridge))
        self.lo = 0.0 if problem.intercept else float(np.min(self._ridge))
        self.direct = self.quadratic and problem.dim <= _DENSE and problem.n * problem.dim**2 < 2e10
        small = problem.dim <= LARGEST_SQUARE
        self.exact_mu = small if self.quadratic else isinstance(self._loss.original, Logistic)

    def minimiser(self) -> Floats:
        objective = self.objective
        n = self._problem.n
        dim = self._problem.dim
        cutoff = 8 * EPSILON * (1 + max(n, dim) ** 0.5)
        root = hessian.orthogonal_root(objective, RowBlock.ones, cutoff)
        theta = np.zeros(objective.shape)
        for _ in range(3):  # Newton's step is exact; two more remove its rounding
            theta = theta - root @ (root.T @ objective.evaluate(theta).gradient)
        return objective.to_w(theta)

    def squared_gradients(self, w: Floats) -> tuple[float, float]:
        theta = self.objective.arrange(w)
        decay = self._ridge * theta[: self._problem.features]

        def task(block: RowBlock) -> tuple[float, float]:
            z = block.with_offsets(block.times(theta))
            u = block.weighted(self._loss.slope(z, block.targets))
            squares = (u * (u * self._row_norms(block) + 2 * block.times(decay))).sum(axis=1)
            squares += np.sum(decay**2)
            return float(squares.clip(0).sum()), max(float(squares.max()), 0.0)

        total, largest = self._blocks.reduce(task, lambda a, b: (a[0] + b[0], max(a[1], b[1])))
        return total / self._problem.n, largest

    def floor(self) -> float | None:
        problem = self._problem
        if problem.intercept:  # it alone brings the loss of a built-in component down to zero
            return 0.0 if isinstance(problem.loss, str) else None
        if not (self.quadratic and self.uniform):
            return None

        def task(block: RowBlock) -> float:
            curvature = block.weighted(block.squared_norms()) + self._l2
            left = np.divide(self._l2, curvature, out=block.ones(), where=curvature > 0)
            return block.total(left * _residuals_at_zero(block) ** 2) / 2

        return self._blocks.reduce(task) / problem.n

    def attains_minima(self) -> bool:
        if self.lo or self._loss.lead is None:
            return True
        if self._loss.takes_labels:
            return False

        def falls_for_ever(block: RowBlock) -> bool:
            leads = (self._loss.lead(z * block.ones(), block.targets) for z in (-1.0, 1.0))
            return any((block.weighted(lead) > 0).any() for lead in leads)

        return not self._blocks.reduce(falls_for_ever, max)

    def average_pl(self) -> tuple[float, str] | None:
        if not (self.quadratic and self.uniform):
            return (self.lo, "safe") if self.lo else None
        safe = self._blocks.reduce(self._weakest_curvature, min)
        if math.isinf(safe):
            return None
        if self._problem.dim > _DENSE:
            return safe, "safe"
        return _least_ratio(*self._pencil(), safe)

    def gradient_limit(self, norm: float) -> float:
        slope = self._loss.largest_slope
        if slope == math.inf or self._problem.composite:
            return math.inf
        return slope * self._longest_row + (self._l2 * norm if self._l2 else 0.0)

    @cached_property
    def smoothness(self) -> float:
        problem = self._problem
        if problem.features > _DENSE or self._loss.smoothness is None:
            return problem.L or math.inf
        gram = self._blocks.reduce(lambda block: block.gram(block.ones()))[:-1, :-1]
        return self._loss.smoothness * float(np.linalg.eigvalsh(gram)[-1]) / problem.n + self._l2

    @cached_property
    def _longest_row(self) -> float:
        def longest(block: RowBlock) -> float:
            return float(block.weighted(np.sqrt(self._row_norms(block))).max())

        return self._blocks.reduce(longest, max)

    def _row_norms(self, block: RowBlock) -> Floats:
        return block.squared_norms() + self._problem.intercept

    def _weakest_curvature(self, block: RowBlock) -> float:
        """Bound from below the least eigenvalue, other than zero, of any component's Hessian."""
        l2 = self._l2
        c = block.weighted(block.ones())
        curvature = c * self._row_norms(block)
        if l2 and not self._problem.intercept:
            return l2
        if l2:  # determinant over trace, in the plane of the row and the intercept
            curvature = np.where(c > 0, c * l2 / (curvature + l2), l2)
        return float(curvature[curvature > 0].min(initial=math.inf))

    def _pencil(self) -> tuple[Floats, Floats]:
        """Return the means of `|grad f_i|^2` and `2 (f_i - f_i*)`, as quadratic forms in (w, 1)."""
        problem = self._problem
        dim = self._problem.dim

        def form(block: RowBlock, scale: Floats) -> Floats:
            """Return the sum of `c scale (a.w - y)^2`."""
            residuals = _residuals_at_zero(block)
            cross = block.gather(scale * residuals)[:dim]
            corner = block.total(scale * residuals**2)
            return np.block([[block.gram(scale)[:dim, :dim], cross], [cross.T, corner]])

        def task(block: RowBlock) -> tuple[Floats, Floats]:
            return form(block, block.weighted(self._row_norms(block))), form(block, block.ones())

        squares, values = (total / problem.n for total in self._blocks.reduce(task))
        decay = np.diag(self._l2 * (np.arange(dim + 1) < problem.features))
        squares += decay @ values + values @ decay + decay**2
        values += decay
        values[-1, -1] -= 2 * (self.floor() or 0.0)
        return squares, values


def _residuals_at_zero(block: RowBlock) -> Floats:
    return block.with_offsets(-block.targets)


def _least_ratio(top: Floats, bottom: Floats, safe: float) -> tuple[float, str]:
    """Return the least of `z' top z / z' bottom z`, known to be `safe` or more, and its status."""
    scale = np.sqrt(np.diag(bottom).clip(0))
    scale[scale == 0] = 1.0
    sizes, axes = np.linalg.eigh(bottom / scale / scale[:, None])
    kept = sizes > 64 * len(sizes) * EPSILON
    basis = axes[:, kept] / np.sqrt(sizes[kept]) / scale[:, None]
    ratios, directions = np.linalg.eigh(basis.T @ top @ basis)
    least = float(ratios[0])
    z = abs(basis @ directions[:, 0])
    rounding = len(z) * EPSILON * float(ratios[-1] + z @ (abs(top) + abs(least * bottom)) @ z)
    return max(least - rounding, safe), "exact" if rounding < 1e-6 * least else "safe"
