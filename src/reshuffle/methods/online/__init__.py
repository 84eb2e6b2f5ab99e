"""This method for streams sees each row once, at the cost of only its non-zeros."""

from reshuffle.methods.online.goal import Goal, Units
from reshuffle.methods.online.method import Online
from reshuffle.methods.online.pace import Pace
from reshuffle.methods.online.stream import Stream

__all__ = ["Goal", "Online", "Pace", "Stream", "Units"]
