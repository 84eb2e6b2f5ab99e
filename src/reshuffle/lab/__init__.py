"""The lab compares runs, draws and reports them, and reproduces two papers."""

from reshuffle.lab.comparison import Comparison
from reshuffle.lab.runner import compare
from reshuffle.lab.standings import Standing

__all__ = ["Comparison", "Standing", "compare"]
