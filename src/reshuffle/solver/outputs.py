"""Ridge regressions on several columns of targets share their passes and their Hessian here."""

import numpy as np

from reshuffle._types import Floats
from reshuffle.methods.base import Finding, Run
from reshuffle.problems import Linear
from reshuffle.problems.linear import certificate
from reshuffle.solver import stopping
from reshuffle.solver.history import History
from reshuffle.solver.newton import ridge
from reshuffle.solver.result import Result


def solve_outputs(problem: Linear, targets: Floats, tol: float) -> list[Result | None]:
    """Return the fit of `problem` with each column of `targets` in place of its own `y`.

    There is None for each column that must be solved alone: all of them, unless this is least
    squares in memory with at most an L2 term, and otherwise any whose gap is above `tol`.
    """
    narrowed = problem.narrowed()
    objective = narrowed.objective
    whole = objective.blocks.whole
    small = objective.fits_square or ridge.is_wide(objective)
    if whole is None or not (small and ridge.applies(objective)):
        return [None] * targets.shape[1]
    targets = targets - whole.offsets[:, None] if len(whole.offsets) else targets
    fits = ridge.fit_once(objective, lambda block: block.own_part(targets))
    results: list[Result | None] = []
    for theta, value, gap in zip(fits.solutions.T, fits.values.tolist(), fits.gaps, strict=True):
        w = objective.to_w(theta[:, None])
        run = Run(narrowed, w, tol=tol, epoch=1)
        found = Finding(value, certificate.bounded(objective, gap, value))
        results.append(_result(run, found) if gap <= run.allowed_gap(value) < np.inf else None)
    return results


def _result(run: Run, found: Finding) -> Result:
    problem = run.problem
    judge = stopping.Judge(run, autonomous=True)
    status, message = judge.conclude(judge.verdict(found), found, tuned=True)
    history = History({}, True, run.w, problem.expand)
    history.add(run.w, found.value, found.gap, epoch=1, step=np.nan, seconds=np.nan)
    w = problem.expand(run.w)
    message = f"{message} {problem.caveat}".strip()
    return Result(
        w, found.value, w.copy(), found.gap, status, message, 1, "newton", history.arrays()
    )
