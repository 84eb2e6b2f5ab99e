"""This is stochastic dual coordinate ascent (Shalev-Shwartz and Zhang, 2013)."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from reshuffle._engine import dual
from reshuffle._engine.linear import LinearTerms
from reshuffle._engine.rows import Rows
from reshuffle._types import Floats, Indices
from reshuffle.losses.base import TINY
from reshuffle.methods.base import Finding, Method, Run
from reshuffle.methods.linear import check_rows_in_memory, has_ascent, linear_of, objective_of
from reshuffle.methods.state import derived
from reshuffle.orders import Order
from reshuffle.problems import Linear, Problem, inputs
from reshuffle.problems.blocks import RowBlock, rows_of
from reshuffle.problems.linear.certificate import bounded, duality_gap
from reshuffle.problems.linear.objective import Objective
from reshuffle.problems.moments import Moments

#: The square of the intercept's column, as a share of a typical row's squared norm.
_INTERCEPT_SHARE = 0.1
#: The gap over an epoch's gain of the dual, until a certificate has measured it.
_FIRST_GAP_PER_GAIN = 0.3
#: The gap is checked by this epoch at the latest, and then whenever the run has doubled in length.
_FIRST_CHECK = 16


@dataclass
class SDCAState:
    duals: Floats
    #: The (features + 1, outputs) matrix whose soft threshold is the iterate, in `units`.
    theta: Floats
    #: Where the penalty on the free columns and the intercepts is centred.
    centre: Floats
    #: The square of the intercepts' column.
    constant: float
    #: F at the last check of the gap, and that check's epoch.
    last_value: float
    checked: int = 0
    #: The rise of the dual objective in this epoch.
    gain: float = 0.0
    gap_per_gain: float = 0.0
    #: Under penalty weights: what each column is multiplied by, and the rows that this gives.
    units: Floats | None = None
    scaled: Rows | None = derived()  # noqa: RUF009


@dataclass(frozen=True)
class SDCA(Method):
    """Reshuffled dual coordinate ascent fits a linear model with an L2 term. It has no step.

    Each visit maximises the dual objective over one row's variables `u_i`, and keeps
    `w = soft(-mean(u_i x_i), l1) / l2`. The intercept acts as a constant column, whose penalty is
    centred anew after each epoch, so that the limit does not penalise it. So does a free column.
    Other penalty weights become the scales of their columns.

    Examples
    --------
    >>> import reshuffle as rs
    >>> problem = rs.Linear([[1.0], [2.0], [3.0]], [0, 1, 1], loss="hinge", l2=0.1)
    >>> rs.solve(problem, method=SDCA(), tol=1e-9).w.round(3)
    array([ 2., -3.])

    References
    ----------
    Shalev-Shwartz and Zhang, "Stochastic Dual Coordinate Ascent Methods for Regularized Loss
    Minimization", JMLR 2013.
    """

    proximal = True
    autonomous = True
    state_type = SDCAState

    def check(self, problem: Problem, order: Order, batch_size: int) -> None:
        if not (isinstance(problem, Linear) and problem.l2 and has_ascent(problem.objective)):
            raise ValueError(
                "sdca needs a Linear problem with l2 > 0, no other penalty than L1, no bounds, and "
                "a loss with a dual step: use svrg"
            )
        check_rows_in_memory(self, problem)
        if order.repeats or order.needs_gradients:
            raise ValueError(
                f"sdca needs a fresh random order each epoch, and stalls under {order.name}: "
                "use reshuffle, or the method svrg"
            )
        if batch_size > 1:
            raise ValueError(
                f"sdca visits one row at a time: batch_size must be 1, not {batch_size}"
            )

    def start(self, run: Run) -> None:
        objective = objective_of(run)
        start = objective.arrange(run.w)
        features = objective.features
        duals = np.zeros((objective.blocks.n, objective.outputs))
        theta = np.zeros((features + 1, objective.outputs))
        norms = _penalised_norms(objective)
        typical = float(np.median(norms) or norms.mean() or 1)
        constant = _INTERCEPT_SHARE * typical if objective.intercept else 0.0
        theta[features : len(start)] = start[features:]
        centre = theta[_unpenalised(objective)]
        units = None if objective.penalty.is_uniform else _units(objective, typical)
        run.state = self.state_type(duals, theta, centre, constant, run.first_value, units=units)
        if start[:features].any():
            self._warm_start(run)

    def carry_over(self, run: Run) -> None:
        raise ValueError("sdca's state belongs to its rows, so it cannot go on to others: use auto")

    def _warm_start(self, run: Run) -> None:
        """Start from the slopes at `w`, if it is so near the optimum that they beat zero."""
        objective = objective_of(run)
        value, gap = linear_of(run).assess(run.w, spare_no_cost=False)
        if gap is not None and gap < value - objective.loss.least_value:
            slopes = objective.slopes(objective.margins(objective.to_theta(run.w)))
            self.set_duals(run, objective.stacked(slopes))

    def set_duals(self, run: Run, duals: Floats) -> None:
        objective = objective_of(run)
        state = _state(run)
        state.duals[:] = duals
        pull = objective.blocks.reduce(lambda block: block.gather(block.own_part(duals)))[:-1]
        state.theta[:-1] = -pull / (objective.penalty.l2 * objective.blocks.n)
        if state.units is not None:
            free = objective.free_columns
            state.theta[:-1] *= state.units
            state.centre[:-1] = objective.arrange(run.w)[free] / state.units[free]
            state.theta[free] += state.centre[:-1]

    def begin_epoch(self, run: Run) -> None:
        _state(run).gain = 0.0

    def advance(self, run: Run, indices: Indices, steps: Floats) -> None:
        problem = linear_of(run)
        state = _state(run)
        terms = terms_of(run)
        cut = problem.l1 / problem.l2 if problem.l1 else None
        softness = 1 / (problem.objective.loss.smoothness or np.inf)
        theta = state.theta.reshape(-1)
        state.gain = dual.ascend(
            terms, indices, state.duals, theta, cut, state.constant, softness, state.gain
        )

    def end_epoch(self, run: Run) -> None:
        objective = objective_of(run)
        state = _state(run)
        penalty = objective.penalty
        theta = state.theta
        iterate = theta if state.units is None else np.vstack([theta[:-1] * state.units, theta[-1]])
        run.w[:] = objective.flatten(iterate[: objective.shape[0]])
        if not penalty.is_smooth:
            size = theta[:-1].size
            run.w[:size] = penalty.prox(run.w[:size], 1 / penalty.l2)
        unpenalised = _unpenalised(objective)
        reached = theta[unpenalised]
        theta[unpenalised] = 2 * reached - state.centre
        state.centre = reached
        if run.tol is not None and objective.loss.slack is not None:
            self._watch_gap(run)

    def _watch_gap(self, run: Run) -> None:
        """A certificate costs an epoch, so wait until the dual's gain predicts success."""
        state = _state(run)
        predicted = state.gain * (state.gap_per_gain or _FIRST_GAP_PER_GAIN)
        overdue = run.epoch >= max(2 * state.checked, _FIRST_CHECK)
        if predicted <= run.allowed_gap(state.last_value) or overdue:
            value, gap = self._certify(run)
            state.checked = run.epoch
            if not np.isfinite(value):  # a steep loss may overflow while the dual still rises
                return
            run.finding = Finding(value, gap)
            state.last_value = min(value, run.first_value)
            telling = state.gain and gap < value - objective_of(run).loss.least_value
            state.gap_per_gain = gap / state.gain / 2 if telling else 0.0

    def assess(self, run: Run) -> Finding:
        if objective_of(run).loss.slack is None:
            return super().assess(run)
        return Finding(*self._certify(run))

    def _certify(self, run: Run) -> tuple[float, float]:
        objective = objective_of(run)
        duals = _state(run).duals
        theta = objective.to_theta(run.w)
        margins = objective.margins(theta)
        # The gap comes first, so that one pass finds the margins for both.
        gap = duality_gap(objective, theta, margins, lambda block: block.own_part(duals))
        value = objective.value(theta, margins)
        return value, bounded(objective, gap, value)


def _state(run: Run) -> SDCAState:
    state: SDCAState = run.state
    return state


def terms_of(run: Run) -> LinearTerms:
    """Return all rows, scaled so that each column has the same L2 term."""
    problem = linear_of(run)
    state = _state(run)
    whole = cast(RowBlock, problem.objective.blocks.whole)
    terms = problem.block_terms(whole)
    if state.units is None:
        return terms
    if state.scaled is None:
        state.scaled = rows_of(inputs.matrix(whole.matrix() * state.units.T))
    return terms._replace(rows=state.scaled, l2=problem.l2)


def _penalised_norms(objective: Objective) -> Floats:
    """Return the squared norms of a sample of the scaled rows, without their free columns."""
    sample = objective.sample
    if objective.penalty.is_uniform:
        return sample.squared_norms()
    factors = objective.penalty.factors
    return np.asarray(sample.matrix() ** 2 @ (1 / np.where(factors > 0, factors, np.inf)))


def _unpenalised(objective: Objective) -> Indices:
    return np.append(objective.free_columns, objective.features)


def _units(objective: Objective, typical_norm: float) -> Floats:
    """Free columns together get the same share of a row's norm as the intercept."""
    factors = objective.penalty.factors
    units: Floats = np.where(factors > 0, factors, 1.0) ** -0.5
    if len(free := objective.free_columns):
        moments = objective.reduce(
            lambda block: Moments.of_block(block.columns(free)), Moments.merge
        )
        squares = moments.mean_square / np.maximum(moments.density, TINY)
        share = _INTERCEPT_SHARE * typical_norm / max(moments.density.sum(), 1)
        units[free, 0] = np.sqrt(share / np.where(squares > 0, squares, 1.0))
    return units
