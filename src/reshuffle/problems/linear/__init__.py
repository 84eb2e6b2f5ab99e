"""Linear models: the problem, its sums over blocks, its Hessians and its certificate."""

from reshuffle.problems.linear.problem import Linear

__all__ = ["Linear"]
