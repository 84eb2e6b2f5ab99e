"""One fit's way down the path: that of all rows, or of a fold."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, cast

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
from reshuffle.solver.path.follower import Follower, Net, extrapolated
from reshuffle.solver.path.result import Points
from reshuffle.solver.path.sharing import ByNewton
from reshuffle.solver.path.spreads import Spreads
from reshuffle.solver.result import Status

#: In passes over the data: the dearest Hessian that a path in memory writes out.
_AFFORDABLE_HESSIAN = 100
#: A start goes on from the last point by at most this many times the last move.
_FARTHEST_GUESS = 2.0


class Course:
    """What all tracks of a path share. None of them changes it."""

    def __init__(
        self, problem: Linear, narrowed: Linear, l1_ratio: float, tol: float, seed: int
    ) -> None:
        """`problem` has a stand-in for the penalty, and lacks the columns that `narrowed` adds."""
        self.problem, self.narrowed = problem, narrowed
        self.l1_ratio, self.tol, self.seed = l1_ratio, tol, seed
        objective, zero = problem.objective, problem.initial()
        self.null, self.spreads = null_model(problem), Spreads.of(objective)
        run = Run(problem, zero, tol=tol, usual_value=problem.value_scale)
        run.first_value = problem.unchecked_value(zero)
        self.judge = stopping.Judge(run, autonomous=True)
        self.route = self._route()
        self._columns: Rows | None = None
        self._gram: Floats | None = None
        if self.route is ByColumns:
            whole = replace(cast(RowBlock, objective.blocks.whole), centres=objective.centres)
            self._columns = columns_of(whole.matrix())
        elif self.route is ByHessian and objective.loss.is_quadratic:
            self._gram = hessian(objective, RowBlock.ones)

    def _route(self) -> type[ByHessian | ByColumns] | None:
        """None if each point is left to `solve`."""
        objective = self.problem.objective
        if not Follower.applies(objective, objective.value(self.null)):
            return None
        if objective.blocks.whole is None:
            return ByHessian if objective.fits_square else None
        affordable = costs.hessian(objective) <= _AFFORDABLE_HESSIAN
        if self.l1_ratio and objective.outputs == 1:
            tall = objective.blocks.n > objective.features
            return ByHessian if affordable and tall else ByColumns
        return ByHessian if affordable else None

    def follower(
        self, all_rows: Objective, own_rows: Objective, fold: Fold | None, start: Floats
    ) -> Follower[Any] | None:
        if self.route is None:
            return None
        spreads = self.spreads if fold is None else Spreads.of(own_rows)
        if self._columns is not None:
            return ByColumns(own_rows, spreads, self._columns, start)
        gram = self._gram
        if gram is not None and fold is not None:
            # A difference would lose the digits of a column that is large only on the other rows.
            kept = (self.spreads.sizes <= 2 * spreads.sizes) | (spreads.sizes == 0)
            gram = fold.gram(all_rows, gram) if kept.all() else None
        return ByHessian(own_rows, spreads, start, gram)


@dataclass
class Record:
    """What a track has found so far, an item for each penalty."""

    values: list[float] = field(default_factory=list)
    gaps: list[float] = field(default_factory=list)
    statuses: list[Status] = field(default_factory=list)
    #: On a fold's held-out rows.
    losses: list[float] = field(default_factory=list)
    #: Why the first point that did not converge ended.
    trouble: str = ""


class Track:
    """A follower gets each point, or as near as it can; `solve` does whatever is left."""

    def __init__(self, course: Course, objective: Objective, fold: Fold | None, keep: bool) -> None:
        """`objective` has all rows. Unless `keep` is set, the points themselves are dropped."""
        self.course, self.all_rows, self.fold = course, objective, fold
        self.record, self.points = Record(), Points() if keep else None
        self.theta = self._before = course.null
        self._alphas: list[float] = []
        self.objective = self._held_out = objective
        self.follower: Follower[Any] | None = None

    def _begin(self) -> None:
        all_rows, fold = self.all_rows, self.fold
        if fold is not None:
            self.objective = all_rows.altered(blocks=fold.training_rows(all_rows.blocks))
            self._held_out = all_rows.altered(blocks=fold.held_out_rows(all_rows.blocks))
        self.follower = self.course.follower(all_rows, self.objective, fold, self.theta)

    def advance(self, alphas: Floats) -> None:
        record, thetas = self.record, []
        if not self._alphas:
            self._begin()
        for alpha in alphas.tolist():
            _threads.stop_if_cancelled()
            start = self.theta
            found, verdict = self._fit(alpha)
            self._before, self._alphas = start, [*self._alphas[-1:], alpha]
            record.values.append(cast(float, found.value))
            record.gaps.append(math.nan if found.gap is None else found.gap)
            record.statuses.append(verdict.status)
            if verdict.status != "converged" and not record.trouble:
                record.trouble = f"At alpha = {alpha:.3g}: {verdict.message}"
            if self.points is not None:
                self.points.append(self.course.narrowed.expand(self.objective.to_w(self.theta)))
            if self.fold is not None:
                thetas.append(self.theta)
        if self.fold is not None:
            record.losses += mean_losses(self._held_out, thetas).tolist()

    def finish(self) -> None:
        """Let go of what is large."""
        self.objective = self._held_out = self.all_rows
        self.follower = None

    def _fit(self, alpha: float) -> tuple[Finding, stopping.Verdict]:
        course, follower, onward = self.course, self.follower, self._onward(alpha)
        net = Net(alpha * course.l1_ratio, alpha * (1 - course.l1_ratio))
        if follower is not None and alpha:
            found = follower.follow(net, onward, course.judge.run.allowed_gap)
            self.theta = guess = follower.at.theta
            verdict = course.judge.verdict(found)
            if verdict and verdict.status == "converged":
                return found, verdict
        else:
            stopped = self.objective.features if net.l1 else 0
            guess = extrapolated(self.theta, self._before, onward, stopped)
        objective = net.on(self.objective)
        with quietly():
            fit = solve(
                course.problem.with_objective(objective),
                method=ByNewton() if objective.blocks.whole is None else "auto",
                w0=objective.to_w(guess),
                tol=course.tol,
                seed=course.seed,
            )
        self.theta = objective.to_theta(fit.w)
        if follower is not None:
            follower.restart(self.theta, net)
        return Finding(fit.value, fit.gap), stopping.Verdict(fit.status, fit.message)

    def _onward(self, alpha: float) -> float:
        """The next move, as a multiple of the last. A lasso's path is made of straight lines."""
        if len(self._alphas) < 2 or not 0 < alpha < self._alphas[1] < self._alphas[0]:
            return 0.0
        older, last = self._alphas
        if self.objective.loss.is_quadratic and self.course.l1_ratio == 1:
            return min((last - alpha) / (older - last), _FARTHEST_GUESS)
        return min(math.log(last / alpha) / math.log(older / last), _FARTHEST_GUESS)
