"""The warm-started fits along a path, to all rows or to a fold's."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from reshuffle import _threads
from reshuffle._engine.rows import Rows
from reshuffle._types import Floats
from reshuffle.methods.base import Finding, Run
from reshuffle.problems import Linear
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.linear.hessian import hessian
from reshuffle.problems.linear.objective import Objective
from reshuffle.solver import stopping
from reshuffle.solver.auto import costs
from reshuffle.solver.auto.newton.columns import columns_of
from reshuffle.solver.call import quietly, solve
from reshuffle.solver.path.alphas import null_model
from reshuffle.solver.path.by_columns import ByColumns
from reshuffle.solver.path.by_hessian import ByHessian
from reshuffle.solver.path.folds import Fold, mean_losses
from reshuffle.solver.path.moments import ColumnMoments
from reshuffle.solver.path.newton import ElasticNet, ProximalNewton, extrapolated
from reshuffle.solver.path.result import Points
from reshuffle.solver.path.views import NewtonOnly
from reshuffle.solver.result import Status

#: In passes over the data: the dearest Hessian that a path in memory writes out.
_AFFORDABLE_HESSIAN = 100
#: A warm start goes on from the last solution by at most this many times the last move.
_MOST_EXTRAPOLATION = 2.0


class Shared:
    """What is found once for all folds of a path. None of them changes it."""

    def __init__(
        self, problem: Linear, narrowed: Linear, l1_ratio: float, tol: float, seed: int
    ) -> None:
        """`problem` lacks the columns that cannot matter, which `narrowed.expand` puts back."""
        self.problem = problem
        self.expand = narrowed.expand
        self.l1_ratio = l1_ratio
        self.tol = tol
        self.seed = seed
        objective = problem.objective
        self.null = null_model(problem)
        self.moments = ColumnMoments.of(objective)
        zero = problem.initial()
        run = Run(problem, zero, tol=tol, usual_value=problem.value_scale)
        run.first_value = problem.unchecked_value(zero)
        self.judge = stopping.Judge(run, autonomous=True)
        self._route = self._choose_route()
        self._columns: Rows | None = None
        self._gram: Floats | None = None
        if self._route is ByColumns:
            whole = replace(cast(RowBlock, objective.blocks.whole), centres=objective.centres)
            self._columns = columns_of(whole.matrix())
        elif self._route is ByHessian and objective.loss.is_quadratic:
            self._gram = hessian(objective, RowBlock.ones)

    def _choose_route(self) -> type[ByHessian | ByColumns] | None:
        """None if each penalty is left to `solve`."""
        objective = self.problem.objective
        if not ProximalNewton.applies(objective, objective.value(self.null)):
            return None
        if objective.blocks.whole is None:
            return ByHessian if objective.fits_square else None
        affordable = costs.hessian(objective) <= _AFFORDABLE_HESSIAN
        if self.l1_ratio and objective.outputs == 1:
            tall = objective.blocks.n > objective.features
            return ByHessian if affordable and tall else ByColumns
        return ByHessian if affordable else None

    def newton(
        self, all_rows: Objective, training: Objective, fold: Fold | None, start: Floats
    ) -> ProximalNewton[Any] | None:
        if self._route is None:
            return None
        moments = self.moments if fold is None else ColumnMoments.of(training)
        if self._columns is not None:
            return ByColumns(training, moments, self._columns, start)
        gram = self._gram
        if gram is not None and fold is not None:
            # A difference would lose the digits of a column that is large only on the other rows.
            safe = (self.moments.rms <= 2 * moments.rms) | (moments.rms == 0)
            gram = fold.gram(all_rows, gram) if safe.all() else None
        return ByHessian(training, moments, start, gram)


@dataclass
class Record:
    """What has been found so far, an item for each penalty."""

    values: list[float] = field(default_factory=list)
    gaps: list[float] = field(default_factory=list)
    statuses: list[Status] = field(default_factory=list)
    #: On a fold's held-out rows.
    losses: list[float] = field(default_factory=list)
    #: The message of the first fit that did not converge.
    failure: str = ""


class PathFit:
    """Newton's steps reach each optimum, or come as near as they can; `solve` does the rest."""

    def __init__(self, shared: Shared, all_rows: Objective, fold: Fold | None, keep: bool) -> None:
        """Unless `keep` is set, the solutions themselves are dropped."""
        self.fold = fold
        self.record = Record()
        self.points = Points() if keep else None
        self.theta = self._previous_theta = shared.null
        self._shared = shared
        self._all_rows = self._training = self._held_out = all_rows
        self._newton: ProximalNewton[Any] | None = None
        #: The last two penalties.
        self._alphas: list[float] = []

    def advance(self, alphas: Floats) -> None:
        """Fit at the next penalties, and record the results."""
        if not self._alphas:
            self._prepare()
        record = self.record
        thetas = []
        for alpha in alphas.tolist():
            _threads.stop_if_cancelled()
            start = self.theta
            found, verdict = self._fit(alpha)
            self._previous_theta = start
            self._alphas = [*self._alphas[-1:], alpha]
            record.values.append(cast(float, found.value))
            record.gaps.append(math.nan if found.gap is None else found.gap)
            record.statuses.append(verdict.status)
            if verdict.status != "converged" and not record.failure:
                record.failure = f"At alpha = {alpha:.3g}: {verdict.message}"
            if self.points is not None:
                self.points.append(self._shared.expand(self._training.to_w(self.theta)))
            if self.fold is not None:
                thetas.append(self.theta)
        if self.fold is not None:
            record.losses += mean_losses(self._held_out, thetas).tolist()

    def release(self) -> None:
        """Free the memory that `advance` took. It may still be called again."""
        self._training = self._held_out = self._all_rows
        self._newton = None
        self._alphas = []

    def _prepare(self) -> None:
        all_rows = self._all_rows
        if self.fold is not None:
            self._training = all_rows.altered(blocks=self.fold.training_rows(all_rows.blocks))
            self._held_out = all_rows.altered(blocks=self.fold.held_out_rows(all_rows.blocks))
        self._newton = self._shared.newton(all_rows, self._training, self.fold, self.theta)

    def _fit(self, alpha: float) -> tuple[Finding, stopping.Verdict]:
        shared, newton = self._shared, self._newton
        penalty = ElasticNet(alpha * shared.l1_ratio, alpha * (1 - shared.l1_ratio))
        extrapolation = self._extrapolation(alpha)
        if newton is not None and alpha:
            found = newton.minimise(penalty, extrapolation, shared.judge.run.allowed_gap)
            self.theta = start = newton.current.theta
            verdict = shared.judge.verdict(found)
            if verdict and verdict.status == "converged":
                return found, verdict
        else:
            kinked = self._training.features if penalty.l1 else 0
            start = extrapolated(self.theta, self._previous_theta, extrapolation, kinked)
        objective = penalty.applied_to(self._training)
        with quietly():
            result = solve(
                shared.problem.with_objective(objective),
                method=NewtonOnly() if objective.blocks.whole is None else "auto",
                w0=objective.to_w(start),
                tol=shared.tol,
                seed=shared.seed,
            )
        self.theta = objective.to_theta(result.w)
        if newton is not None:
            newton.restart(self.theta, penalty)
        return Finding(result.value, result.gap), stopping.Verdict(result.status, result.message)

    def _extrapolation(self, alpha: float) -> float:
        """The next move, as a multiple of the last. A lasso's path is made of straight lines."""
        if len(self._alphas) < 2 or not 0 < alpha < self._alphas[1] < self._alphas[0]:
            return 0.0
        older, last = self._alphas
        if self._training.loss.is_quadratic and self._shared.l1_ratio == 1:
            return min((last - alpha) / (older - last), _MOST_EXTRAPOLATION)
        return min(math.log(last / alpha) / math.log(older / last), _MOST_EXTRAPOLATION)


def losses_of(fits: list[PathFit]) -> Floats:
    """The held-out losses, a row for each fold."""
    return np.array([fit.record.losses for fit in fits if fit.fold is not None])


def warning_for(fits: list[PathFit]) -> str:
    """Empty if all have converged."""
    statuses = [status for fit in fits for status in fit.record.statuses]
    failed = len(statuses) - statuses.count("converged")
    if not failed:
        return ""
    first = next(fit.record.failure for fit in fits if fit.record.failure)
    return f"{failed} of the path's {len(statuses)} fits have not converged. {first}"
