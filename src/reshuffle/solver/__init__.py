"""The one driver, with its stopping rules, checkpoints and self-tuning."""

from reshuffle.solver.result import Result, State
from reshuffle.solver.call import solve

__all__ = ["Result", "State", "solve"]
