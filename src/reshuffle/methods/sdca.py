"""Dual coordinate ascent."""

from dataclasses import dataclass

import numpy as np

from reshuffle._engine import dual
from reshuffle._types import Floats, Indices
from reshuffle.methods.base import Finding, Method, Run
from reshuffle.methods.linear import check_rows_in_memory, has_ascent, linear_of, objective_of
from reshuffle.orders import Order
from reshuffle.problems import Linear, Problem
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.linear.certificate import bounded, duality_gap

#: The square of the intercept's column, as a share of a typical row's squared norm.
_INTERCEPT_SHARE = 0.1
#: The gap over an epoch's gain of the dual, until a certificate has measured it.
_FIRST_GAP_PER_GAIN = 0.3
#: The gap is checked by this epoch at the latest, and then whenever the run has doubled in length.
_FIRST_CHECK = 16


@dataclass
class SDCAState:
    duals: Floats
    #: The (features + 1, outputs) matrix whose soft threshold is the iterate.
    theta: Floats
    #: Where the intercepts' penalty is centred, and the square of their column.
    centre: Floats
    constant: float
    #: F at the last check of the gap, and that check's epoch.
    last_value: float
    checked: int = 0
    #: The rise of the dual objective in this epoch.
    gain: float = 0.0
    gap_per_gain: float = 0.0


@dataclass(frozen=True)
class SDCA(Method):
    """Reshuffled dual coordinate ascent, for a linear model with an L2 term. It has no step.

    Each visit maximises the dual objective over one row's variables `u_i`, and keeps
    `w = soft(-mean(u_i x_i), l1) / l2`. The intercept acts as a constant column, whose penalty is
    centred anew after each epoch, so that the limit does not penalise it.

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
        theta[features : len(start)] = start[features:]
        norms = objective.sample.squared_norms()
        typical = float(np.median(norms) or norms.mean() or 1)
        constant = _INTERCEPT_SHARE * typical if objective.intercept else 0.0
        run.state = self.state_type(duals, theta, theta[-1].copy(), constant, run.first_value)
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
            self.set_duals(run, np.vstack(objective.reduce(lambda block: [slopes(block)])))

    def set_duals(self, run: Run, duals: Floats) -> None:
        objective = objective_of(run)
        state = _state(run)
        state.duals[:] = duals
        pull = objective.blocks.reduce(lambda block: block.gather(_rows(duals, block)))[:-1]
        state.theta[:-1] = -pull / (objective.penalty.l2 * objective.blocks.n)

    def begin_epoch(self, run: Run) -> None:
        _state(run).gain = 0.0

    def advance(self, run: Run, indices: Indices, steps: Floats) -> None:
        problem = linear_of(run)
        state = _state(run)
        terms, local = problem.row_terms(indices)
        cut = problem.l1 / problem.l2 if problem.l1 else None
        softness = 1 / (problem.objective.loss.smoothness or np.inf)
        theta = state.theta.reshape(-1)
        state.gain = dual.ascend(
            terms, local, state.duals, theta, cut, state.constant, softness, state.gain
        )

    def end_epoch(self, run: Run) -> None:
        objective = objective_of(run)
        state = _state(run)
        penalty = objective.penalty
        theta = state.theta
        run.w[:] = objective.flatten(theta[: objective.shape[0]])
        if not penalty.is_smooth:
            size = theta[:-1].size
            run.w[:size] = penalty.prox(run.w[:size], 1 / penalty.l2)
        intercepts = theta[-1].copy()
        theta[-1] = 2 * intercepts - state.centre
        state.centre = intercepts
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
        gap = duality_gap(objective, theta, margins, lambda block: _rows(duals, block))
        value = objective.value(theta, margins)
        return value, bounded(objective, gap, value)


def _state(run: Run) -> SDCAState:
    state: SDCAState = run.state
    return state


def _rows(duals: Floats, block: RowBlock) -> Floats:
    return duals[block.start : block.start + len(block)]
