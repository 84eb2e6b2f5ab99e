"""This module runs dual ascent that spends its time on the rows that still move."""

import math
from dataclasses import dataclass
from typing import cast

import numpy as np

from reshuffle._engine import dual
from reshuffle._types import Floats, Indices
from reshuffle.methods.base import Run
from reshuffle.methods.linear import linear_of, objective_of
from reshuffle.methods.sdca import SDCA, SDCAState, terms_of
from reshuffle.problems.linear.objective import Objective
from reshuffle.solver.auto import constants, prices
from reshuffle.solver.auto.route import route_of

#: Up to so many entries, the length of a row hardly adds to the time of a visit.
_SHORT_ROW = 64


@dataclass
class RevisitingState(SDCAState):
    #: The dual variables after the last epoch. None if a row has several.
    earlier_duals: Floats | None = None


@dataclass(frozen=True)
class RevisitingSDCA(SDCA):
    """Under a loss with straight pieces, most rows' dual variables soon settle at a bound.

    The few that moved in an epoch are then swept in further rounds, while they are in the cache.
    Rows that stand still drop out, as in LIBLINEAR's shrinking. The others get Nesterov's momentum
    from round to round, with O'Donoghue and Candes's restarts.
    """

    name = "sdca"
    state_type = RevisitingState

    def start(self, run: Run) -> None:
        super().start(run)
        if run.state.duals.shape[1] == 1:
            run.state.earlier_duals = np.zeros(run.problem.n)

    def end_epoch(self, run: Run) -> None:
        state: RevisitingState = run.state
        if state.earlier_duals is not None:
            duals = state.duals[:, 0]
            moved = np.flatnonzero(duals != state.earlier_duals)
            if 0 < len(moved) <= max(len(duals) // 2, constants.FEW_ROWS):
                self._revisit(run, moved)
            state.earlier_duals[:] = duals
        super().end_epoch(run)

    def is_spent(self, run: Run) -> bool:
        """Say whether the epochs gain less than Newton's method would in the same time."""
        route = route_of(run)
        gains = route.gains
        gains.append(run.state.gain)
        window = _epochs_per_newton_step(objective_of(run), route.start_value)
        if len(gains) <= window + 1:  # the first epoch is no guide
            return False
        slow = not gains[-1] < gains[-1 - window] / constants.NEWTON_GAIN
        return slow or len(gains) >= constants.MOST_EPOCHS_OF_A_STAGE

    def _revisit(self, run: Run, rows: Indices) -> None:
        """Go on for as long as a visit gains more than those of the whole epoch did."""
        state: RevisitingState = run.state
        duals = state.duals[:, 0]
        rng = np.random.default_rng(run.epoch)
        usual_gain = state.gain / len(duals)
        visits_left = constants.REVISITS * len(duals)
        previous = duals[rows]
        streak = 0
        while len(rows):
            start = duals[rows]
            earlier_gain = state.gain
            visits = self._sweep(run, rng.permutation(rows))
            visits_left -= max(visits, _round_visits(run))
            if visits_left <= 0 or state.gain - earlier_gain <= usual_gain * visits:
                return
            end = duals[rows]
            streak = streak + 1 if (end - start) @ (end - previous) > 0 else 0
            if streak > 1:
                momentum = (streak - 1) / (streak + 2)
                _jump(run, rows, end + momentum * (end - previous))
            moving = end != start
            rows = rows[moving]
            previous = end[moving]

    def _sweep(self, run: Run, rows: Indices) -> int:
        """Make one round, repeating a few rows to outweigh its overhead, and return its length."""
        sweeps = max(_round_visits(run) // len(rows), 1)
        visit = np.tile(rows, sweeps)
        chunk = cast(int, run.problem.chunk)
        for start in range(0, len(visit), chunk):
            self.advance(run, visit[start : start + chunk], np.empty(0))
        return len(visit)


def _round_visits(run: Run) -> int:
    """Return the visits that outweigh a round's overhead, which are fewer if rows are long."""
    return constants.ROUND_VISITS * _SHORT_ROW // max(linear_of(run).work, _SHORT_ROW)


def is_easy(objective: Objective) -> bool:
    """Say whether the loss is smooth, and the L2 term strong beside the curvature of a row."""
    if not (smoothness := objective.loss.smoothness):
        return False
    stiffness = smoothness * objective.sample.squared_norms().mean()
    return bool(stiffness < constants.EASY_CONDITION * objective.blocks.n * objective.penalty.l2)


def has_orthogonal_rows(objective: Objective) -> bool:
    """Say whether a row's step hardly disturbs the other rows, so that few epochs will do."""
    if objective.blocks.n >= objective.features or not objective.blocks.dense:
        return False
    X = objective.sample.array()
    products = X @ X.T
    squares = products.diagonal()
    overlap = np.mean(products**2) - np.sum(squares**2) / products.size
    return bool(objective.blocks.n * overlap < squares.mean() ** 2)


def _epochs_per_newton_step(objective: Objective, value: float) -> int:
    """Return the epochs that take as long as Newton's method does to make a step's usual gain."""
    passes = min(prices.hessian_passes(objective), constants.ITERATIVE_STEP)
    if objective.loss.is_kinked(value):
        passes = (passes + 2) * constants.STEPS_AT_A_KINK * (1 if objective.fits_square else 2)
    return math.ceil(passes / constants.EPOCH)


def _jump(run: Run, rows: Indices, duals: Floats) -> None:
    """Move these rows' dual variables as near to `duals` as is feasible."""
    state = run.state
    feasible = objective_of(run).loss.feasible
    if feasible is None:
        return
    terms = terms_of(run)
    duals = feasible(duals, terms.y[rows])
    dual.move(terms, rows, duals, state.duals, state.theta.reshape(-1), state.constant)
