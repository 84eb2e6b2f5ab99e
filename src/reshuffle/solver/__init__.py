"""This package has the one driver, with its stopping rules, checkpoints and self-tuning."""

from reshuffle.solver.call import quietly as quietly
from reshuffle.solver.call import solve
from reshuffle.solver.result import Result, State

__all__ = ["Result", "State", "solve"]
