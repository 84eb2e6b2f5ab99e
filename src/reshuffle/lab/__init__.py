"""Comparisons, figures, reports and the two reproductions."""

from reshuffle.lab._compare import compare
from reshuffle.lab._comparison import Comparison
from reshuffle.lab._ranking import Standing

__all__ = ["Comparison", "Standing", "compare"]
