"""This module poses a finite sum of quadratics."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from reshuffle import _checks
from reshuffle._engine.terms import QuadraticTerms
from reshuffle._types import EPSILON, Floats, Indices
from reshuffle.problems.base import Problem
from reshuffle.problems.inputs import frozen


class Quadratic(Problem):
    """This is the mean of `f_i(w) = w'A_i w/2 - b_i'w`.

    Parameters
    ----------
    A : array of shape (n, d, d)
        Only the symmetric part of each matrix counts, as in the formula.
    b : array of shape (n, d)

    Examples
    --------
    >>> import reshuffle as rs
    >>> problem = rs.Quadratic([[[1.0]], [[3.0]]], [[1.0], [7.0]])
    >>> problem.L, problem.mu, rs.solve(problem, tol=1e-12).w.round(4)
    (3.0, 2.0, array([2.]))
    """

    def __init__(self, A: ArrayLike, b: ArrayLike) -> None:
        A = _checks.floats("A", A, np.float64)
        b = _checks.floats("b", b, np.float64)
        if b.ndim != 2 or A.shape != (*b.shape, b.shape[1]):
            raise ValueError(
                f"A and b must have shapes (n, d, d) and (n, d), not {A.shape} and {b.shape}"
            )
        if not b.size:
            raise ValueError(f"the problem has no rows, or no dimensions: b has shape {b.shape}")
        # Both are copies: the means below would not follow a change to the caller's arrays.
        self.A = A = frozen(np.ascontiguousarray((A + A.mT) / 2))
        self.b = b = frozen(b.copy())
        self.n, self.dim = b.shape
        self.mean_A = A.mean(axis=0)
        self.mean_b = b.mean(axis=0)
        self.work = self.dim**2 + 4
        self.chunk = max(min(2**25 // self.work, 2**17), 1)

    @cached_property
    def L(self) -> float:
        return float(np.abs(self.component_eigenvalues).max())

    @cached_property
    def mu(self) -> float | None:
        eigenvalues = self.spectrum[0]
        clear = eigenvalues[0] > 4 * self.dim * EPSILON * eigenvalues[-1]
        return float(eigenvalues[0]) if clear else None

    @cached_property
    def convex(self) -> bool:  # type: ignore[override]
        return bool(self.component_eigenvalues.min() >= -4 * self.dim * EPSILON * self.L)

    @cached_property
    def component_eigenvalues(self) -> Floats:
        return np.linalg.eigvalsh(self.A)

    @cached_property
    def spectrum(self) -> tuple[Floats, Floats]:
        return np.linalg.eigh(self.mean_A)

    @np.errstate(all="ignore")
    def unchecked_value(self, w: Floats) -> float:
        return float(w @ (self.mean_A @ w / 2 - self.mean_b))

    def unchecked_gradient(self, w: Floats) -> Floats:
        gradient: Floats = self.mean_A @ w - self.mean_b
        return gradient

    @np.errstate(all="ignore")
    def assess(self, w: Floats, spare_no_cost: bool) -> tuple[float, float | None]:
        value = self.unchecked_value(w)
        if self.mu is None:
            return value, None
        eigenvalues, directions = self.spectrum
        lowered = eigenvalues - 2 * self.dim * EPSILON * eigenvalues[-1]
        error = np.sum((self.unchecked_gradient(w) @ directions) ** 2 / lowered) / 2
        return value, float(error + 8 * EPSILON * abs(value))

    def objection(self, value: float) -> str:
        eigenvalues = self.spectrum[0]
        if eigenvalues[0] >= -4 * self.dim * EPSILON * self.L:
            return ""
        return f"No optimum exists: the mean of A has the eigenvalue {eigenvalues[0]:.2g}."

    def terms(self, indices: Indices) -> tuple[QuadraticTerms, Indices]:
        return QuadraticTerms(self.A, self.b), indices

    def identity(self) -> Iterable[object]:
        return self.A, self.b
