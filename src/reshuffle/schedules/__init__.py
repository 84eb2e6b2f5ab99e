"""Schedules: how long each step is.

A step is always per update, `w -= step * mean gradient of the batch`, and epochs count from 0.

Examples
--------
>>> from reshuffle import schedules
>>> schedules.Polynomial(0.6).steps(epoch=2, n=3)
array([0.2, 0.2, 0.2])
"""

from reshuffle.schedules.base import Schedule
from reshuffle.schedules.classic import Constant, Cosine, Exponential, Polynomial, Trapezoid
from reshuffle.schedules.classic import resolve as resolve
from reshuffle.schedules.interpolated import Interpolated
from reshuffle.schedules.proven import AhnSra, NguyenTran
from reshuffle.schedules.text import parse as parse

__all__ = [
    "AhnSra",
    "Constant",
    "Cosine",
    "Exponential",
    "Interpolated",
    "NguyenTran",
    "Polynomial",
    "Schedule",
    "Trapezoid",
]
