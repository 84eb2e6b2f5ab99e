"""This is what methods ask of a linear model."""

from typing import cast

from reshuffle.methods.base import Method, Run
from reshuffle.problems import Linear, Problem
from reshuffle.problems.linear.objective import Objective


def linear_of(run: Run) -> Linear:
    """Return the problem of a method that runs on linear models alone."""
    return cast(Linear, run.problem)


def objective_of(run: Run) -> Objective:
    return linear_of(run).objective


def has_ascent(objective: Objective) -> bool:
    """Say whether a row's dual variables can be solved for, at the cost of the row's entries."""
    penalty = objective.penalty
    is_simple = penalty.soft_threshold is not None or (penalty.is_smooth and not penalty.is_zero)
    return objective.loss.has_dual_step and is_simple


def check_rows_in_memory(method: Method, problem: Problem) -> None:
    if isinstance(problem, Linear) and problem.objective.blocks.whole is None:
        raise ValueError(
            f"{method.name} keeps a number for each row in memory, and these data are not in "
            "memory: use svrg or auto"
        )
