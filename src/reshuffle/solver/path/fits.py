"""The warm-started fits along a path, to all rows or to a fold's."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from reshuffle import _threads
from reshuffle._types import Floats
from reshuffle.methods.base import Finding, Run
from reshuffle.penalties import Regulariser
from reshuffle.problems import Linear
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.linear import certificate
from reshuffle.problems.linear.hessian import hessian
from reshuffle.problems.linear.objective import Objective
from reshuffle.problems.moments import Moments
from reshuffle.solver import stopping
from reshuffle.solver.auto import constants, prices, small
from reshuffle.solver.auto.lbfgs import stage as lbfgs
from reshuffle.solver.auto.lbfgs.copies import RowCopies
from reshuffle.solver.auto.lbfgs.descent import SmoothDescent
from reshuffle.solver.auto.proximal import suits_hessian
from reshuffle.solver.call import quietly, solve
from reshuffle.solver.newton import descent, ridge
from reshuffle.solver.newton.by_columns import ByColumns
from reshuffle.solver.newton.by_hessian import ByHessian
from reshuffle.solver.newton.proximal import ProximalNewton, extrapolated, moments_of, whole_of
from reshuffle.solver.path.alphas import null_model
from reshuffle.solver.path.folds import Fold, mean_losses
from reshuffle.solver.path.result import Points
from reshuffle.solver.result import Status

#: In passes over the data: the dearest Hessian that a path in memory writes out.
_AFFORDABLE_HESSIAN = 150
#: A warm start goes on from the last solution by at most this many times the last move.
_MOST_EXTRAPOLATION = 2.0


class Mixture(NamedTuple):
    """How `alpha` is shared between a path's two terms."""

    #: It has the factors and bounds, and the term that `l1_ratio * alpha` multiplies.
    unit: Regulariser
    l1_ratio: float
    #: Whether that term is the user's, which may be a constraint and so must never be dropped.
    own_term: bool

    def at(self, alpha: float) -> Regulariser:
        multiple = alpha * self.l1_ratio
        if self.own_term:
            multiple = max(multiple, 1e-100) if self.l1_ratio else 1.0
        return self.unit.at(multiple, alpha * (1 - self.l1_ratio))


class Shared:
    """What is found once for all folds of a path. None of them changes it."""

    def __init__(
        self, problem: Linear, narrowed: Linear, mixture: Mixture, tol: float, seed: int
    ) -> None:
        """`problem` lacks the columns that cannot matter, which `narrowed.expand` puts back."""
        self.problem = problem
        self.expand = narrowed.expand
        self.caveat = narrowed.caveat
        self.mixture = mixture
        self.l1_ratio = mixture.l1_ratio
        self.tol = tol
        self.seed = seed
        self.null = null_model(problem)
        start = problem.initial()
        run = Run(problem, start, tol=tol, usual_value=problem.value_scale)
        run.first_value = problem.unchecked_value(start)
        self.judge = stopping.Judge(run, autonomous=True)
        objective = problem.objective.altered(penalty=mixture.at(1.0))
        self._form = self._choose_form(objective)
        self._columns = self._gram = self.products = None
        #: Set if L-BFGS makes the fits.
        self.copies = RowCopies(objective) if self._suits_lbfgs(objective) else None
        self._is_ridge = ridge.applies(objective)
        if self._form is ByColumns:
            self._columns = descent.columns_of(whole_of(objective).matrix())
        elif self._is_ridge and ridge.is_wide(objective):
            self.products = ridge.row_products(objective)
        elif self._form is ByHessian and objective.loss.is_quadratic:
            self._gram = hessian(problem.objective, RowBlock.ones)

    @property
    def is_closed_form(self) -> bool:
        return self._is_ridge and (self.products is not None or self._gram is not None)

    @cached_property
    def moments(self) -> Moments:
        return moments_of(self.problem.objective)

    def _choose_form(self, objective: Objective) -> type[ProximalNewton] | None:
        """Return None if each penalty is left to `solve`."""
        if not ProximalNewton.applies(objective, self.problem.objective.value(self.null)):
            return None
        if objective.blocks.whole is None:
            return ByHessian if objective.fits_square else None
        if not objective.penalty.is_smooth:
            return ByHessian if suits_hessian(objective, _AFFORDABLE_HESSIAN) else ByColumns
        decomposed = objective.loss.is_quadratic and objective.fits_square
        is_affordable = prices.hessian_passes(objective) <= _AFFORDABLE_HESSIAN
        return ByHessian if decomposed or is_affordable else None

    def _suits_lbfgs(self, objective: Objective) -> bool:
        plain = objective.penalty.is_smooth and objective.is_strongly_convex
        if not plain or objective.centres is not None or not certificate.has_dual(objective):
            return False
        value = self.problem.objective.value(self.null)
        is_cheap = prices.hessian_passes(objective) <= constants.CHEAP_HESSIAN
        is_cheap = (is_cheap and objective.outputs == 1) or small.applies(objective, value)
        if self._form is ByHessian and (objective.loss.is_quadratic or is_cheap):
            return False
        return lbfgs.applies(objective, value)

    def gram(self, all_rows: Objective, training: Objective, fold: Fold | None) -> Floats | None:
        """Return the Hessian of least squares on a fold's training rows, if there is one of all."""
        if self._gram is None or fold is None:
            return self._gram
        gram = fold.gram(all_rows, self._gram)
        # That is a difference, which loses the digits of a column that is large only on other rows.
        if gram is None or (4 * np.diag(gram) < np.diag(self._gram)).any():
            return hessian(training, RowBlock.ones)
        return gram

    def ridge(self, training: Objective, gram: Floats | None) -> ridge.Ridge | None:
        if self.products is not None:
            return ridge.WideRidge(training, self.products)
        return ridge.TallRidge(training, gram) if self._is_ridge and gram is not None else None

    def newton(
        self, training: Objective, fold: Fold | None, start: Floats, gram: Floats | None
    ) -> ProximalNewton | None:
        if self._form is None or self.products is not None or self.copies:
            return None
        if self._columns is not None:
            return ByColumns(training, start, self._columns)
        return ByHessian(training, start, prices.hessian_passes(training), gram)


@dataclass
class Record:
    """What has been found so far, an item for each penalty."""

    values: list[float] = field(default_factory=list)
    gaps: list[float] = field(default_factory=list)
    statuses: list[Status] = field(default_factory=list)
    messages: list[str] = field(default_factory=list)
    #: On a fold's held-out rows.
    losses: list[float] = field(default_factory=list)
    #: The message of the first fit that did not converge.
    failure: str = ""


class PathFit:
    """A closed form or Newton's steps reach each optimum if they can; `solve` does the rest."""

    def __init__(self, shared: Shared, all_rows: Objective, fold: Fold | None, keep: bool) -> None:
        """Unless `keep` is set, the solutions themselves are dropped."""
        self.fold = fold
        self.record = Record()
        self.points = Points() if keep else None
        self.theta = self._previous_theta = shared.null
        self._shared = shared
        self._all_rows = all_rows
        self.release()

    def release(self) -> None:
        """Free the memory that `advance` took. It may still be called again."""
        self._prepared = False
        self._training = self._held_out = self._all_rows
        self._gram: Floats | None = None
        self._ridge: ridge.Ridge | None = None
        self._newton: ProximalNewton | None = None
        self._descent: SmoothDescent | None = None
        #: The last two penalties.
        self._alphas: list[float] = []

    @np.errstate(all="ignore")
    def advance(self, alphas: Floats) -> None:
        """Fit at the next penalties, and record the results."""
        if not self._prepared:
            self._prepare()
        if self._ridge is not None:
            alphas = alphas[self._advance_in_closed_form(self._ridge, alphas) :]
            if not len(alphas):
                return
            self._ridge = None  # under weaker penalties, its rounding only matters more
        if not self._alphas:
            self._newton = self._shared.newton(self._training, self.fold, self.theta, self._gram)
            self._held_out = self._held_out_part(self._all_rows)
        thetas = []
        for alpha in alphas.tolist():
            _threads.stop_if_cancelled()
            start = self.theta
            found, verdict = self._fit(alpha)
            self._previous_theta = start
            self._alphas = [*self._alphas[-1:], alpha]
            self._note(alpha, found, verdict)
            self._keep(self.theta)
            if self.fold is not None:
                thetas.append(self.theta)
        if self.fold is not None:
            self.record.losses += mean_losses(self._held_out, thetas).tolist()

    def unproved(self) -> str:
        """Return a warning if some point has a gap that is above `tol`, else an empty string."""
        record, allowed = self.record, self._shared.judge.run.allowed_gap
        pairs = zip(record.gaps, record.values, strict=True)
        above = [k for k, (gap, value) in enumerate(pairs) if gap > allowed(value)]
        if not above:
            return ""
        count = f"{len(above)} of the path's {len(record.values)} points have a gap above tol."
        return f"{count} At point {above[0]}: {record.messages[above[0]]}"

    def _prepare(self) -> None:
        shared, all_rows = self._shared, self._all_rows
        if self.fold is not None:
            self._training = all_rows.altered(blocks=self.fold.training_rows(all_rows.blocks))
        self._gram = shared.gram(all_rows, self._training, self.fold)
        self._ridge = shared.ridge(self._training, self._gram)
        if self._ridge is not None:
            self._held_out = self._held_out_part(shared.products or all_rows)
        self._prepared = True

    def _held_out_part(self, rows: Objective) -> Objective:
        return (
            rows if self.fold is None else rows.altered(blocks=self.fold.held_out_rows(rows.blocks))
        )

    def _advance_in_closed_form(self, solver: ridge.Ridge, alphas: Floats) -> int:
        """Record fits until one cannot be proved, and return their number."""
        fits = solver.fit(alphas)
        shown = fits if self.points is None else solver.finished(fits, alphas)
        count = 0
        for alpha, value, gap in np.transpose([alphas, shown.values, fits.gaps]).tolist():
            if not gap <= self._shared.judge.run.allowed_gap(value):
                break
            found = Finding(value, certificate.bounded(self._training, gap, value))
            self._note(alpha, found, stopping.Verdict("converged"))
            count += 1
        solutions = fits.solutions[:, :count]
        if count and self.points is not None:
            for theta in shown.solutions.T[:count]:
                self._keep(theta[:, None])
        if count and self.fold is not None:
            self.record.losses += ridge.mean_losses(self._held_out, solutions).tolist()
        if count < len(alphas) and fits.gaps[count] < fits.values[count]:
            self.theta = self._previous_theta = solver.thetas(fits.solutions[:, [count]])
        return count

    def _note(self, alpha: float, found: Finding, verdict: stopping.Verdict) -> None:
        record = self.record
        value = cast(float, found.value)
        gap = math.nan if found.gap is None else found.gap
        proved = not verdict.message or gap <= self._shared.judge.run.allowed_gap(value)
        record.values.append(value)
        record.gaps.append(gap)
        record.statuses.append(verdict.status)
        remarks = "" if proved else verdict.message, self._shared.caveat
        record.messages.append(" ".join(filter(None, remarks)))
        if verdict.status != "converged" and not record.failure:
            record.failure = f"At alpha = {alpha:.3g}: {verdict.message}"

    def _keep(self, theta: Floats) -> None:
        if self.points is not None:
            self.points.append(self._shared.expand(self._training.to_w(theta)))

    def _fit(self, alpha: float) -> tuple[Finding, stopping.Verdict]:
        shared, newton = self._shared, self._newton
        penalty = shared.mixture.at(alpha)
        extrapolation = self._extrapolation(alpha)
        if newton is not None and alpha:
            found = newton.minimise(penalty, extrapolation, shared.judge.run.allowed_gap)
            self.theta = start = newton.current.theta
            verdict = shared.judge.verdict(found)
            if verdict and verdict.status == "converged":
                return found, verdict
        else:
            start = self.theta + extrapolation * (self.theta - self._previous_theta)
            rows = slice(self._training.features)
            start[rows] = extrapolated(
                self.theta[rows], self._previous_theta[rows], extrapolation, penalty
            )
        objective = self._training.altered(penalty=penalty)
        if shared.copies and alpha:
            start, proved = self._descend(objective, start)
            if proved:
                self.theta = start
                return proved, stopping.Verdict("converged")
        with quietly():
            result = solve(
                shared.problem.with_objective(objective),
                w0=objective.to_w(start),
                tol=shared.tol,
                seed=shared.seed,
            )
        self.theta = objective.to_theta(result.w)
        if newton is not None:
            newton.restart(self.theta)
        return Finding(result.value, result.gap), stopping.Verdict(result.status, result.message)

    def _descend(self, objective: Objective, start: Floats) -> tuple[Floats, Finding | None]:
        """Return the point that L-BFGS reaches, with its gap if that is allowed."""
        if self._descent is None:
            self._descent = SmoothDescent.starting_at(objective, start, self._shared.copies)
        else:
            self._descent.turn_to(objective, start)
        found = self._descent.minimise(self._shared.judge.run.allowed_gap)
        return self._descent.point.theta, found

    def _extrapolation(self, alpha: float) -> float:
        """Return the next move as a multiple of the last. A lasso's path has straight parts."""
        if len(self._alphas) < 2 or not 0 < alpha < self._alphas[1] < self._alphas[0]:
            return 0.0
        older, last = self._alphas
        if self._training.loss.is_quadratic and self._shared.l1_ratio == 1:
            return min((last - alpha) / (older - last), _MOST_EXTRAPOLATION)
        return min(math.log(last / alpha) / math.log(older / last), _MOST_EXTRAPOLATION)


def losses_of(fits: list[PathFit], count: int | None = None) -> Floats:
    """Return the held-out losses, a row for each fold, at all penalties or the first `count`.

    A run that was resumed may have gone further than its caller has asked so far.
    """
    return np.array([fit.record.losses[:count] for fit in fits if fit.fold is not None])


def warning_for(fits: list[PathFit]) -> str:
    """Return a warning, or an empty string if all have converged."""
    statuses = [status for fit in fits for status in fit.record.statuses]
    failed = len(statuses) - statuses.count("converged")
    if not failed:
        return ""
    first = next(fit.record.failure for fit in fits if fit.record.failure)
    return f"{failed} of the path's {len(statuses)} fits have not converged. {first}"
