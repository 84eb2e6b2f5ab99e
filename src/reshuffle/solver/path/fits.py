"""This module makes the warm-started fits along a path, to all rows or to a fold's."""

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
from reshuffle.solver.auto import constants, prices, small
from reshuffle.solver.auto.lbfgs import stage as lbfgs
from reshuffle.solver.auto.lbfgs.copies import RowCopies
from reshuffle.solver.auto.lbfgs.descent import SmoothDescent
from reshuffle.solver.auto.proximal import suits_hessian
from reshuffle.solver.call import quietly, solve
from reshuffle.solver.newton import descent, ridge
from reshuffle.solver.newton.by_columns import ByColumns
from reshuffle.solver.newton.by_hessian import ByHessian
from reshuffle.solver.newton.proximal import ProximalNewton, extrapolated, is_proved, whole_of
from reshuffle.solver.path.alphas import missing_optimum, null_model
from reshuffle.solver.path.folds import Fold, mean_losses
from reshuffle.solver.path.result import Points
from reshuffle.solver.result import Status
from reshuffle.solver.stopping import Verdict

#: In passes over the data: the dearest Hessian that a path in memory writes out.
_AFFORDABLE_HESSIAN = 150
#: A warm start goes on from the last solution by at most this many times the last move.
_MOST_EXTRAPOLATION = 2.0
_CONVERGED = Verdict("converged")


class Mixture(NamedTuple):
    """This says how `alpha` is shared between a path's two terms."""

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
    """This is found once for all folds of a path, and none of them changes it."""

    def __init__(
        self, problem: Linear, narrowed: Linear, mixture: Mixture, tol: float, seed: int
    ) -> None:
        """`problem` lacks the columns that cannot matter, which `narrowed.expand` puts back."""
        self.problem = problem
        self.narrowed = narrowed
        self.mixture = mixture
        self.tol = tol
        self.seed = seed
        self.null = null_model(problem)
        start = problem.initial()
        run = Run(problem, start, tol=tol, usual_value=problem.value_scale)
        run.first_value = problem.unchecked_value(start)
        self.allowed_gap = run.allowed_gap

        objective = problem.objective.altered(penalty=mixture.at(1.0))
        value, is_smooth = problem.objective.value(self.null), objective.penalty.is_smooth
        has_steps = ProximalNewton.applies(objective, value)
        self.is_ridge = ridge.applies(objective)
        self.by_hessian = has_steps and _suits_hessian(objective)
        #: Each of these holds the data for one solver. If none is set, `solve` makes the fits.
        self.products = self.gram = self.copies = self.columns = None
        if self.is_ridge and ridge.is_wide(objective):
            self.products, self.by_hessian = ridge.row_products(objective), False
        elif self.by_hessian and objective.loss.is_quadratic:
            self.gram = hessian(problem.objective, RowBlock.ones)
        elif _suits_lbfgs(objective, value, self.by_hessian):
            self.copies, self.by_hessian = RowCopies(objective), False
        elif has_steps and objective.blocks.whole and not (self.by_hessian or is_smooth):
            self.columns = descent.columns_of(whole_of(objective).matrix())

    @property
    def is_closed_form(self) -> bool:
        return self.is_ridge and (self.products is not None or self.gram is not None)


def _suits_hessian(objective: Objective) -> bool:
    is_smooth = objective.penalty.is_smooth
    if objective.blocks.whole is None or (is_smooth and objective.loss.is_quadratic):
        return objective.fits_square
    if is_smooth:
        return prices.hessian_passes(objective) <= _AFFORDABLE_HESSIAN
    return suits_hessian(objective, _AFFORDABLE_HESSIAN)


def _suits_lbfgs(objective: Objective, value: float, has_hessian: bool) -> bool:
    is_plain = objective.penalty.is_smooth and objective.is_strongly_convex
    if not is_plain or objective.centres is not None or not certificate.has_dual(objective):
        return False
    is_cheap = (
        objective.outputs == 1 and prices.hessian_passes(objective) <= constants.CHEAP_HESSIAN
    )
    if has_hessian and (is_cheap or small.applies(objective, value)):
        return False
    return lbfgs.applies(objective, value)


@dataclass
class Record:
    """Each of its lists has an item for each penalty so far."""

    values: list[float] = field(default_factory=list)
    gaps: list[float] = field(default_factory=list)
    statuses: list[Status] = field(default_factory=list)
    messages: list[str] = field(default_factory=list)
    #: On a fold's held-out rows.
    losses: list[float] = field(default_factory=list)
    #: The message of the first fit that did not converge.
    failure: str = ""


class PathFit:
    """It has the fits so far, to all rows or to a fold's."""

    def __init__(self, shared: Shared, all_rows: Objective, fold: Fold | None, keep: bool) -> None:
        """Unless `keep` is set, the solutions themselves are dropped."""
        self.shared = shared
        self.all_rows = all_rows
        self.fold = fold
        self.record = Record()
        self.points = Points() if keep else None
        self.theta = shared.null
        self._solvers: _Solvers | None = None

    def release(self) -> None:
        """Free the memory that `advance` took. It may still be called again."""
        self._solvers = None

    @np.errstate(all="ignore")
    def advance(self, alphas: Floats) -> None:
        """Fit at the next penalties, and record the results."""
        solvers = self._solvers = self._solvers or _Solvers(self.shared, self.all_rows, self.fold)
        if solvers.ridge is not None:
            alphas = alphas[self._advance_in_closed_form(solvers, solvers.ridge, alphas) :]
        thetas = []
        for alpha in alphas.tolist():
            _threads.stop_if_cancelled()
            self.theta, found, verdict = solvers.fit(alpha, self.theta)
            self._note(alpha, found, verdict)
            self._keep(self.theta)
            thetas.append(self.theta)
        if thetas and self.fold is not None:
            self.record.losses += mean_losses(solvers.held_out, thetas).tolist()

    def unproved(self) -> str:
        """Return a warning if some point has a gap that is above `tol`, else an empty string."""
        record = self.record
        pairs = zip(record.gaps, record.values, strict=True)
        above = [k for k, (gap, value) in enumerate(pairs) if gap > self.shared.allowed_gap(value)]
        if not above:
            return ""
        count = f"{len(above)} of the path's {len(record.values)} points have a gap above tol."
        return f"{count} At point {above[0]}: {record.messages[above[0]]}"

    def _advance_in_closed_form(
        self, solvers: "_Solvers", form: ridge.Ridge, alphas: Floats
    ) -> int:
        """Record fits until one cannot be proved, and return their number."""
        fits = form.fit(alphas)
        shown = fits if self.points is None else form.finished(fits, alphas)
        count = 0
        for alpha, value, gap in np.transpose([alphas, shown.values, fits.gaps]).tolist():
            if not gap <= self.shared.allowed_gap(value):
                solvers.ridge = None  # under weaker penalties, its rounding only matters more
                if gap < value:
                    self.theta = form.thetas(fits.solutions[:, [count]])
                break
            found = Finding(value, certificate.bounded(self.all_rows, gap, value))
            self._note(alpha, found, _CONVERGED)
            self._keep(shown.solutions[:, count, None])
            count += 1
        if count and self.fold is not None:
            products = self.shared.products
            rows = solvers.held_out if products is None else self.fold.held_out(products)
            self.record.losses += ridge.mean_losses(rows, fits.solutions[:, :count]).tolist()
        return count

    def _note(self, alpha: float, found: Finding, verdict: Verdict) -> None:
        record = self.record
        value = cast(float, found.value)
        gap = math.nan if found.gap is None else found.gap
        proved = not verdict.message or gap <= self.shared.allowed_gap(value)
        record.values.append(value)
        record.gaps.append(gap)
        record.statuses.append(verdict.status)
        remarks = "" if proved else verdict.message, self.shared.narrowed.caveat
        record.messages.append(" ".join(filter(None, remarks)))
        if verdict.status != "converged" and not record.failure:
            record.failure = f"At alpha = {alpha:.3g}: {verdict.message}"

    def _keep(self, theta: Floats) -> None:
        if self.points is not None:
            self.points.append(self.shared.narrowed.expand(self.all_rows.to_w(theta)))


class _Solvers:
    """A closed form, Newton's steps or L-BFGS reach each optimum if they can; else `solve` does."""

    def __init__(self, shared: Shared, all_rows: Objective, fold: Fold | None) -> None:
        self.shared = shared
        self.all_rows = all_rows
        self.fold = fold
        self.training = training = all_rows if fold is None else fold.training(all_rows)
        self.gram = shared.gram
        if fold is not None and self.gram is not None:
            self.gram = fold.gram(all_rows, training, self.gram)
        self.ridge: ridge.Ridge | None = None
        if shared.products is not None:
            self.ridge = ridge.WideRidge(training, shared.products)
        elif shared.is_closed_form:
            self.ridge = ridge.TallRidge(training, self.gram)
        #: Free columns may separate a fold's rows. Its held-out loss then depends on `tol` alone.
        self.obstacle = ""
        if fold is not None and training.loss.lead is not None and len(training.free_columns):
            self.obstacle = missing_optimum(shared.problem.with_objective(training))
        self._newton: ProximalNewton | None = None
        self._descent: SmoothDescent | None = None
        #: The last two penalties, and the point before the last.
        self._alphas: list[float] = []
        self._earlier = shared.null

    @cached_property
    def held_out(self) -> Objective:
        return cast(Fold, self.fold).held_out(self.all_rows)

    def fit(self, alpha: float, theta: Floats) -> tuple[Floats, Finding, Verdict]:
        """Go on from the last solution to that at `alpha`."""
        optimum, found, verdict = self._fit(alpha, theta)
        self._alphas, self._earlier = [*self._alphas[-1:], alpha], theta
        return (
            optimum,
            found,
            Verdict("stopped", self.obstacle) if self.obstacle else verdict,
        )

    def _fit(self, alpha: float, theta: Floats) -> tuple[Floats, Finding, Verdict]:
        shared, training = self.shared, self.training
        penalty = shared.mixture.at(alpha)
        multiple = self._extrapolation(alpha)
        if self._newton is None and shared.columns is not None:
            self._newton = ByColumns(training, theta, shared.columns)
        elif self._newton is None and shared.by_hessian:
            self._newton = ByHessian(training, theta, prices.hessian_passes(training), self.gram)
        if self._newton is not None and alpha:
            found = self._newton.minimise(penalty, multiple, shared.allowed_gap)
            start = self._newton.current.theta
            if is_proved(found, shared.allowed_gap):
                return start, found, _CONVERGED
        else:
            start = theta + multiple * (theta - self._earlier)
            rows = slice(training.features)
            start[rows] = extrapolated(theta[rows], self._earlier[rows], multiple, penalty)
        objective = training.altered(penalty=penalty)
        if shared.copies and alpha:
            if self._descent is None:
                self._descent = SmoothDescent.starting_at(objective, start, shared.copies)
            else:
                self._descent.turn_to(objective, start)
            proved = self._descent.minimise(shared.allowed_gap)
            start = self._descent.point.theta
            if proved:
                return start, proved, _CONVERGED
        with quietly():
            problem = shared.problem.with_objective(objective)
            result = solve(problem, w0=objective.to_w(start), tol=shared.tol, seed=shared.seed)
        theta = objective.to_theta(result.w)
        if self._newton is not None:
            self._newton.restart(theta)
        verdict = Verdict(result.status, result.message)
        return theta, Finding(result.value, result.gap), verdict

    def _extrapolation(self, alpha: float) -> float:
        """Return the next move as a multiple of the last. A lasso's path has straight parts."""
        if len(self._alphas) < 2 or not 0 < alpha < self._alphas[1] < self._alphas[0]:
            return 0.0
        older, last = self._alphas
        if self.training.loss.is_quadratic and self.shared.mixture.l1_ratio == 1:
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
