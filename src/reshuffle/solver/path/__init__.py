"""The fits at many strengths of a penalty, each with its gap, and their cross-validation."""

from reshuffle.solver.path.call import path
from reshuffle.solver.path.result import Path

__all__ = ["Path", "path"]
