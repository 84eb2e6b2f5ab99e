"""How one call of `solve` goes on from another, on other rows. `partial_fit` is built on this."""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from reshuffle._types import Floats
from reshuffle.methods.base import Method, Run


@dataclass
class Bookmark:
    """Where a run stands. Given as `w0`, it is moved on by `epochs` further epochs.

    Orders and schedules go on from its epoch, and the same method from its state.
    """

    w: Floats
    epoch: int = 0
    method: str = ""
    state: dict[str, Any] = field(default_factory=dict)

    def restore(self, run: Run, method: Method) -> None:
        run.epoch, run.epochs = self.epoch, self.epoch + run.epochs
        if self.method == repr(method):
            run.state = deepcopy(self.state)  # an interrupted call must leave this as it was

    def keep(self, run: Run, method: Method) -> None:
        self.w, self.epoch, self.method, self.state = run.w, run.epoch, repr(method), run.state
