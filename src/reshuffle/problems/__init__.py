"""This package holds the problems that can be minimised."""

from reshuffle.problems.base import Problem
from reshuffle.problems.custom import Custom
from reshuffle.problems.linear import Linear
from reshuffle.problems.mlp import MLP
from reshuffle.problems.quadratic import Quadratic

__all__ = ["MLP", "Custom", "Linear", "Problem", "Quadratic"]
