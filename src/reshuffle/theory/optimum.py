"""This module finds the minimiser of a convex problem."""

from typing import NamedTuple

import numpy as np

from reshuffle._types import Floats
from reshuffle.problems import Linear, Problem
from reshuffle.solver import quietly, solve
from reshuffle.theory.structure import structure


class Solution(NamedTuple):
    """A solution is a minimiser w*, and F* there."""

    w: Floats
    value: float


class SharedSolution:
    """This seeks the `solution` once for several callers, whether or not there is one."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._found: Solution | ValueError | None = None

    def __call__(self) -> Solution:
        if self._found is None:
            try:
                self._found = solution(self._problem)
            except ValueError as error:
                self._found = error
        if isinstance(self._found, ValueError):
            raise self._found
        return self._found


def nearest(problem: Problem, optimum: Floats, start: Floats) -> Floats:
    """A shift of all classes' intercepts changes nothing, so take the one that the start has."""
    optimum = np.array(optimum)
    if isinstance(problem, Linear) and problem.intercept and problem.objective.outputs > 1:
        intercepts = slice(-problem.objective.outputs, None)
        optimum[intercepts] += (start - optimum)[intercepts].mean()
    return optimum


def solution(problem: Problem) -> Solution:
    """Return w* and F* of a `Linear` problem, or of a `Quadratic` one whose mean is convex.

    Sums of quadratics and least squares of moderate size are solved directly. The rest go to
    `solve`, to the limit of its certificate. If there are several minimisers, this is one of them.

    Examples
    --------
    >>> import reshuffle as rs
    >>> solution(rs.Quadratic([[[1.0]], [[3.0]]], [[1.0], [7.0]]))
    Solution(w=array([2.]), value=-4.0)
    """
    form = structure(problem)
    if form is None:
        raise ValueError(
            f"{type(problem).__name__} is not known to be convex, so its minimum cannot be "
            "computed: let the end of a long run stand in for it"
        )
    if form.direct:
        w = form.minimiser()
    else:
        with quietly():
            fit = solve(problem, tol=1e-13)
        certified = fit.gap is not None and fit.gap <= 1e-6 * abs(fit.value or 0)
        if fit.status != "converged" and not certified:
            raise ValueError(f"no minimiser was found, and there may be none: {fit.message}")
        w = fit.w
    return Solution(w, problem.unchecked_value(w) or 0.0)
