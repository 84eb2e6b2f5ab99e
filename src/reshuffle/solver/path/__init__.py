"""This package fits many strengths of a penalty, each with its gap, and cross-validates them."""

from reshuffle.solver.path.call import path
from reshuffle.solver.path.result import Path

__all__ = ["Path", "path"]
