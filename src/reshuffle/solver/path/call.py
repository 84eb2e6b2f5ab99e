"""This module has `path`, and checks its arguments."""

import os
import warnings
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

from reshuffle import _checks, orders
from reshuffle._types import Floats
from reshuffle.errors import ConvergenceWarning
from reshuffle.methods.base import Method
from reshuffle.problems import Linear, Problem
from reshuffle.solver.auto.linear import Auto
from reshuffle.solver.call import is_quiet
from reshuffle.solver.path.driver import PathDriver
from reshuffle.solver.path.fits import warning_for
from reshuffle.solver.path.folds import FoldsLike, make_folds
from reshuffle.solver.path.result import Path
from reshuffle.solver.path.search import fit_grid


def path(
    problem: Linear,
    alphas: int | ArrayLike = 100,
    *,
    l1_ratio: float = 1.0,
    folds: FoldsLike | None = None,
    tol: float = 1e-6,
    seed: int = 0,
    progress: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
    method: str | Method = "auto",
) -> Path:
    """Fit a linear model at many strengths of a penalty, and find the best by cross-validation.

    The penalty at `alpha` is `alpha (l1_ratio norm1(w) + (1 - l1_ratio) norm2(w)^2 / 2)`. If the
    problem has a `penalty`, that takes the place of `norm1`; with `l1_ratio=0` it stays as it is,
    and only the L2 term varies.

    Parameters
    ----------
    problem : Linear
        With any loss, weights, offsets, penalty weights and bounds, but no `l1` or `l2`.
    alphas : int or array
        The strengths, or how many to take from a range that suits the data. More follow, at
        the same spacing, if the held-out loss still falls at its end.
    l1_ratio : float
        1 is the lasso, 0 is ridge, and those between are elastic nets.
    folds : int or iterable of (train, test), optional
        A number of random folds, stratified for classes and counts; or pairs of row indices, as
        scikit-learn's splitters give.
    tol : float
        Each point is fitted until `gap <= tol * abs(F)`.
    seed : int
        The same seed gives the same folds, and the same bits on any number of cores.
    progress : bool
        Show a progress bar on standard error.
    checkpoint : path, optional
        Saved about every 10 seconds, on Ctrl-C or SIGTERM, and at the end. The same call goes on
        from the last finished penalty, and agrees with an unbroken run to within `tol`.
    method : "auto" or Cluster
        A `reshuffle.distributed.Cluster` makes the passes over the rows on its workers.

    Returns
    -------
    Path

    Warns
    -----
    ConvergenceWarning
        If any fit, a fold's included, ends short of `tol`, or a point's gap stays above it.

    Examples
    --------
    >>> import reshuffle as rs
    >>> from sklearn.datasets import load_diabetes
    >>> found = rs.path(rs.Linear(*load_diabetes(return_X_y=True)), 30, folds=5)
    >>> found.w(0)[:-1].any(), found.w(found.best)[:-1].any()
    (np.False_, np.True_)
    >>> bool((found.gaps <= 1e-6 * found.values).all())
    True
    """
    check_problem(problem)
    alphas = check_alphas(alphas)
    l1_ratio = check_l1_ratio("l1_ratio", l1_ratio)
    tol = _checks.non_negative("tol", tol)
    seed = _checks.whole("seed", seed, 0)
    method = Auto() if method == "auto" else method
    if not isinstance(method, Auto):
        raise ValueError(f'the method of a path must be "auto" or a Cluster, not {method!r:.60}')
    method.check(problem, orders.Reshuffle(), 1)
    made = [] if folds is None else make_folds(problem, folds, seed)
    driver = PathDriver(problem, made, l1_ratio, tol, seed, method, progress)
    if checkpoint is not None:
        driver.resume(checkpoint, alphas)
    grid, (fits,) = fit_grid([driver], alphas)
    if (message := warning_for(fits) or fits[0].unproved()) and not is_quiet():
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return driver.result(grid, fits)


def check_problem(problem: Problem) -> None:
    if not isinstance(problem, Linear):
        raise ValueError(f"a path needs a Linear problem, not {problem!r:.60}")
    penalty = problem.objective.penalty
    if penalty.l2 or (penalty.has_term and problem.penalty is None):
        raise ValueError(
            "the problem already has a penalty, but a path sets that itself: "
            "leave l2 and l1 out of Linear, and give alphas and l1_ratio instead"
        )
    if not np.any(penalty.factors):
        raise ValueError("penalty_weights are all zero, which leaves a path nothing to vary")


def check_l1_ratio(name: str, value: object) -> float:
    if (ratio := _checks.non_negative(name, value)) > 1:
        raise ValueError(f"{name} must be between 0 and 1, not {value!r}")
    return ratio


def check_alphas(alphas: int | ArrayLike) -> int | Floats:
    """Return a count, or the values in decreasing order."""
    if isinstance(alphas, Real):
        if not isinstance(alphas, Integral):
            raise ValueError(f"alphas must be a count or a list of penalties, such as [{alphas}]")
        return _checks.whole("alphas", alphas)
    values = _checks.floats("alphas", alphas, np.float64)
    if values.ndim != 1 or not len(values):
        raise ValueError(f"alphas must be a count or a list of penalties, not {alphas!r:.60}")
    if values.min() < 0:
        raise ValueError(f"alphas must not be negative, but one is {values.min():g}")
    return np.sort(values)[::-1].copy()
