"""The entry point: it checks a call, sets the range of penalties, and gathers the result."""

import os
import warnings
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from reshuffle import _checks, orders
from reshuffle._types import Floats
from reshuffle.errors import ConvergenceWarning
from reshuffle.methods.base import Method
from reshuffle.problems import Linear
from reshuffle.solver.auto.linear import Auto
from reshuffle.solver.call import is_quiet
from reshuffle.solver.path.folds import FoldsLike, make_folds
from reshuffle.solver.path.result import Path, Points
from reshuffle.solver.path.track import Track
from reshuffle.solver.path.walk import Walk, check_l1_ratio, check_problem, losses_of

#: The range is widened by this factor, at most so many times, while the held-out loss ends on a
#: fall of this share in its last decade.
_WIDENING, _MOST_WIDENINGS, _STILL_FALLING = 100, 3, 2e-3
DEEPEST = _WIDENING**_MOST_WIDENINGS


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

    The penalty at `alpha` is `alpha (l1_ratio norm1(w) + (1 - l1_ratio) norm2(w)^2 / 2)`.

    Parameters
    ----------
    problem : Linear
        With any loss, weights, offsets and penalty weights, but no penalty of its own.
    alphas : int or array
        The strengths, or how many to take from a range that suits the data.
    l1_ratio : float
        1 is the lasso, 0 is ridge, and those between are elastic nets.
    folds : int or iterable of (train, test), optional
        A number of random folds, stratified for classes; or pairs of row indices, as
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
        If any fit, a fold's included, ends short of `tol`.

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
    problem, alphas = check_problem(problem), check_alphas(alphas)
    l1_ratio, tol = check_l1_ratio("l1_ratio", l1_ratio), _checks.non_negative("tol", tol)
    seed, method = _checks.whole("seed", seed, 0), Auto() if method == "auto" else method
    if not isinstance(method, Auto):
        raise ValueError(f'the method of a path must be "auto" or a Cluster, not {method!r:.60}')
    method.check(problem, orders.Reshuffle(), 1)
    made = [] if folds is None else make_folds(problem, folds, seed)
    walk = Walk(problem, made, l1_ratio, tol, seed, method, progress)
    if checkpoint is not None:
        walk.resume(checkpoint, alphas)
    grid, (tracks,) = follow_all([walk], alphas)
    if (message := trouble(tracks)) and not is_quiet():
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return result(problem, grid, tracks)


def check_alphas(alphas: int | ArrayLike) -> int | Floats:
    """A count, or the values in decreasing order."""
    if isinstance(alphas, Real):
        if isinstance(alphas, float):
            raise ValueError(f"alphas must be a count or a list of penalties, such as [{alphas}]")
        return _checks.whole("alphas", alphas)
    values = _checks.floats("alphas", alphas, np.float64)
    if values.ndim != 1 or not len(values):
        raise ValueError(f"alphas must be a count or a list of penalties, not {alphas!r:.60}")
    if values.min() < 0:
        raise ValueError(f"alphas must not be negative, but one is {values.min():g}")
    return np.sort(values)[::-1].copy()


def follow_all(
    walks: list[Walk], alphas: int | Floats, keep: int = 1
) -> tuple[Floats, list[list[Track]]]:
    """The penalties, and each walk's tracks. A range is widened if the best lies beyond it."""
    if not isinstance(alphas, int):
        return alphas, [walk.follow(alphas, keep=keep) for walk in walks]
    spans = [walk.range() for walk in walks]
    strongest, weakest = max(s.strongest for s in spans), min(s.weakest for s in spans)
    for widenings in range(_MOST_WIDENINGS + 1):
        grid = np.geomspace(strongest, weakest / _WIDENING**widenings, alphas)
        if widenings < _MOST_WIDENINGS and walks[0].has_passed(grid):
            continue
        found = [walk.follow(grid, keep=keep) for walk in walks]
        losses = losses_of([track for tracks in found for track in tracks])
        if not (len(losses) and still_falls(grid, losses)):
            break
    return grid, found


def still_falls(alphas: Floats, losses: Floats) -> bool:
    mean = losses.mean(axis=0)
    if best_of(losses) < len(mean) - 1:
        return False
    before = np.interp(np.log(10 * alphas[-1]), np.log(alphas[::-1]), mean[::-1])
    return bool(before - mean[-1] > _STILL_FALLING * abs(mean[-1]))


def best_of(losses: Floats) -> int:
    return int(np.nan_to_num(losses.mean(axis=0), nan=np.inf).argmin())


def trouble(tracks: list[Track]) -> str:
    """What to warn of, if any fit did not converge."""
    statuses = [status for track in tracks for status in track.record.statuses]
    if not (failed := len(statuses) - statuses.count("converged")):
        return ""
    first = next(track.record.trouble for track in tracks if track.record.trouble)
    return f"{failed} of the path's {len(statuses)} fits have not converged. {first}"


def result(problem: Linear, alphas: Floats, tracks: list[Track]) -> Path:
    """With the points of the first track."""
    record, losses = tracks[0].record, losses_of(tracks)
    return Path(
        alphas[: len(record.values)].copy(),
        np.array(record.values),
        np.array(record.gaps),
        tuple(record.statuses),
        losses if len(losses) else None,
        best_of(losses) if len(losses) else None,
        tracks[0].points or Points(),
        problem.intercept * problem.objective.outputs,
    )
