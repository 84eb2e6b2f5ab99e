"""What "auto" does with a linear model whose rows come in batches, each seen once."""

from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from reshuffle._engine import online
from reshuffle._engine.rows import Rows
from reshuffle._types import Floats, Indices
from reshuffle.methods.base import Finding, Method, Run
from reshuffle.methods.linear import has_ascent, linear_of, objective_of
from reshuffle.methods.state import derived
from reshuffle.orders import Order
from reshuffle.problems import Linear, Problem
from reshuffle.problems.blocks import Block
from reshuffle.problems.linear.objective import Objective
from reshuffle.problems.moments import Moments

#: The first step, as a share of the range of the margins; and that range for labels.
_PACE, _LOGIT_RANGE = 0.25, 8.0
#: A coefficient is rash if one spread of its column moves the margin by more than so many ranges.
_RASH = 2.0


@dataclass
class OnlineState:
    pull: Floats
    squared_slope: float = 0.0
    covered: float = 0.0
    #: These last for one epoch.
    theta: Floats = derived()  # noqa: RUF009
    stiffness: Floats = derived()  # noqa: RUF009
    shift: Floats = derived()  # noqa: RUF009
    rows: Rows = derived()  # noqa: RUF009


@dataclass(frozen=True)
class Online(Method):
    """Dual averaging with implicit steps, on columns that running moments centre and scale.

    An implicit step moves a row's margin no further than to its target, so no row and no scale can
    make the run diverge. Steps shrink with the root of the number of rows, and L1 leaves exact
    zeros. After McMahan's FTRL-Proximal (AISTATS 2011).
    """

    #: Of the whole stream, this batch included. Targets are None for classification.
    columns: Moments = field(repr=False)
    targets: Moments | None = field(repr=False)
    #: The columns before this batch.
    earlier: Moments = field(repr=False)
    #: This batch's share of the stream's weight.
    share: float = field(repr=False)
    proximal = True
    autonomous = True
    state_type = OnlineState

    def check(self, problem: Problem, order: Order, batch_size: int) -> None:
        if order.needs_gradients or not has_ascent(cast(Linear, problem).objective):
            raise ValueError(
                "partial_fit under auto needs a loss with a dual step, a built-in penalty, and an "
                "order that needs no gradients: give a schedule, or a solver such as sgd"
            )

    def start(self, run: Run) -> None:
        """As if at an optimum, where the mean gradient of the losses balances the penalty's."""
        objective = objective_of(run)
        coefficients = objective.arrange(run.w)[: objective.features]
        pull = linear_of(run).l2 * coefficients + linear_of(run).l1 * np.sign(coefficients)
        run.state = OnlineState(pull)

    def begin_epoch(self, run: Run) -> None:
        objective, columns = objective_of(run), self.columns
        shift, spread = columns.shift * objective.intercept, _spread(columns, objective)
        self._tame(run, spread)
        varies = np.isfinite(spread)
        entries = columns.density @ varies + 1
        step = _PACE * self._range(objective) / self._typical_slope(run)
        unit = np.sqrt(columns.rows * np.sqrt(entries)) / step
        stiffness = np.where(varies, unit * spread**2 * np.sqrt(columns.density), np.inf)

        w, features = objective.arrange(run.w), objective.features
        theta = np.zeros((features + 1, objective.outputs))
        theta[:-1] = np.where(varies, stiffness, 0.0)[:, None] * w[:features]
        theta[:-1] += (1 - self.share) * columns.rows * run.state.pull
        theta[features : len(w)] = unit * (w[features:] + shift @ w[:features])
        stiffness = np.append(stiffness, unit if objective.intercept else np.inf)
        block = replace(cast(Block, objective.blocks.whole), centres=shift if shift.any() else None)
        rows = block.centred_rows()
        run.state = replace(run.state, theta=theta, stiffness=stiffness, shift=shift, rows=rows)

    def _range(self, objective: Objective) -> float:
        """How widely margins are expected to vary."""
        if self.targets is None:
            return _LOGIT_RANGE
        spread = float(_spread(self.targets, objective)[0])
        return spread if spread < np.inf else abs(float(self.targets.mean[0])) or 1.0

    def _tame(self, run: Run, spread: Floats) -> None:
        """The first few rows understate a spread, and what they taught must shrink as it grows."""
        objective = objective_of(run)
        w, earlier = objective.arrange(run.w), _spread(self.earlier, objective)
        coefficients, intercepts = w[: objective.features], w[objective.features :]
        grew = earlier < spread
        kept = (earlier[grew] / spread[grew])[:, None]
        plausible = _RASH * self._range(objective) / spread[grew, None] * np.sqrt(kept)
        limit = np.maximum(np.abs(coefficients[grew]) * kept, plausible)
        tamed = np.clip(coefficients[grew], -limit, limit)
        intercepts += self.earlier.shift[grew] @ (coefficients[grew] - tamed)
        coefficients[grew] = tamed
        if self.targets is not None and run.epoch == 0:
            intercepts[:] = self.targets.mean
        run.w[:] = objective.flatten(w)

    def _typical_slope(self, run: Run) -> float:
        """The root mean square of the loss's slope, over the batches as each arrived."""
        objective, state = objective_of(run), run.state
        slopes = objective.slopes(objective.margins(objective.to_theta(run.w)))
        square = objective.mean(lambda block: slopes(block) ** 2)
        state.covered += self.share * (1 - state.covered)
        state.squared_slope += self.share / state.covered * (square - state.squared_slope)
        return float(state.squared_slope**0.5) or 1.0

    def advance(self, run: Run, indices: Indices, steps: Floats) -> None:
        terms, local = linear_of(run).row_terms(indices)
        worth = self.share * self.columns.rows / run.problem.n
        seen = self.columns.rows - worth * (run.problem.n - run.position)
        theta = run.state.theta
        arrays = theta.reshape(-1), run.state.stiffness, np.zeros_like(theta[:1])
        online.absorb(terms._replace(rows=run.state.rows), local, *arrays, seen, worth)

    def end_epoch(self, run: Run) -> None:
        objective, rows = objective_of(run), self.columns.rows
        theta, stiffness = run.state.theta, run.state.stiffness[:, None]
        held = np.clip(theta[:-1], -rows * linear_of(run).l1, rows * linear_of(run).l1)
        learnt = np.isfinite(stiffness[:-1])
        w = objective.arrange(run.w)
        coefficients = w[: objective.features]
        found = (theta[:-1] - held) / (stiffness[:-1] + rows * linear_of(run).l2)
        np.copyto(coefficients, found, where=learnt)
        w[objective.features :] = theta[-1] / stiffness[-1] - run.state.shift @ coefficients
        run.w[:] = objective.flatten(w)
        run.state.pull = held / rows * learnt + linear_of(run).l2 * coefficients

    def assess(self, run: Run) -> Finding:
        return Finding(run.problem.unchecked_value(run.w))


def _spread(moments: Moments, objective: Objective) -> Floats:
    """Without an intercept nothing can be centred, so the spread is that around zero."""
    if objective.intercept:
        return moments.spread
    return moments._replace(variance=moments.variance + moments.mean**2).spread
