"""This package holds linear models: their sums over blocks, Hessians and certificates."""

from reshuffle.problems.linear.problem import Linear

__all__ = ["Linear"]
