"""This module lets `solve` run the method for streams."""

from dataclasses import dataclass

import numpy as np

from reshuffle._types import Floats, Indices
from reshuffle.methods.base import Method, Run
from reshuffle.methods.linear import objective_of
from reshuffle.methods.online.goal import Goal
from reshuffle.methods.online.stream import Stream
from reshuffle.methods.state import Saved, prefixed, under
from reshuffle.orders import Order
from reshuffle.problems import Linear, Problem


@dataclass(frozen=True)
class Online(Method):
    """This is dual averaging with implicit steps, for a linear model that sees rows once or twice.

    It is what `partial_fit` runs. Running moments centre and scale the columns, and clip wild
    cells. A step moves a row's margin no further than to its target, so there is no step size to
    set, and no run diverges. A row costs its non-zeros, and L1 leaves exact zeros.

    Examples
    --------
    >>> import reshuffle as rs
    >>> X = np.random.default_rng(0).normal(1e6, [1.0, 1000.0], (5000, 2))
    >>> problem = rs.Linear(X, X @ [3.0, 0.002])
    >>> rs.solve(problem, method="online", epochs=1).w[:2].round(3)
    array([3.e+00, 2.e-03])

    References
    ----------
    McMahan, "Follow-the-Regularized-Leader and Mirror Descent: Equivalence Theorems and L1
    Regularization", AISTATS 2011.
    """

    proximal = True
    autonomous = True
    state_type = Stream

    def check(self, problem: Problem, order: Order, batch_size: int) -> None:
        if not isinstance(problem, Linear):
            raise ValueError(f"online needs a Linear problem, not {type(problem).__name__}")
        Goal.of(problem.objective)
        self.check_order(order)
        if batch_size > 1:
            raise ValueError(
                f"online visits one row at a time: batch_size must be 1, not {batch_size}"
            )

    @staticmethod
    def check_order(order: Order) -> None:
        if order.needs_gradients:
            raise ValueError(
                f"online, the method of partial_fit, forms no gradients for the order {order.name}:"
                " use reshuffle, or a method such as sgd"
            )

    def start(self, run: Run) -> None:
        objective = objective_of(run)
        goal = Goal.of(objective)
        objective.blocks.reduce(goal.check, lambda *_: None)
        run.state = Stream.new(goal, objective.features)
        if run.w.any():
            w = objective.arrange(run.w)
            intercepts = w[-1] if objective.intercept else np.zeros(objective.outputs)
            run.state.move_to(w[: objective.features], intercepts)

    def advance(self, run: Run, indices: Indices, steps: Floats) -> None:
        run.state.learn(*objective_of(run).blocks.select(indices))

    def end_epoch(self, run: Run) -> None:
        objective = objective_of(run)
        w = np.vstack([run.state.coefficients(), run.state.intercepts])
        run.w[:] = objective.flatten(w[: objective.shape[0]])
        if run.tol is not None:
            run.finding = self.assess(run)

    def save_state(self, run: Run) -> Saved:
        return prefixed("method", run.state.save())

    def load_state(self, run: Run, saved: Saved) -> None:
        run.state = Stream.load(Goal.of(objective_of(run)), under("method", saved))
