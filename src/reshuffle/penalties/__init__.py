"""This package has the penalties of `Linear`, and the protocol for adding one.

Examples
--------
>>> import reshuffle as rs
>>> problem = rs.Linear([[1.0], [2.0]], [1.0, 2.0], penalty=rs.penalties.L1(0.5))
>>> problem.value([1.0, 0.0])
0.5
"""

from reshuffle.penalties.regulariser import Regulariser as Regulariser
from reshuffle.penalties.terms import L1, Penalty
from reshuffle.penalties.terms import checked as checked

__all__ = ["L1", "Penalty"]
