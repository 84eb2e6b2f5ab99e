"""Where a run stands. Checkpoints and `partial_fit` both go on from one of these."""

from copy import deepcopy
from dataclasses import dataclass, field

from reshuffle._migrations import checkpoints
from reshuffle._types import Floats
from reshuffle.methods.base import Method, Run
from reshuffle.methods.state import Saved
from reshuffle.orders import Order
from reshuffle.solver import visits

VERSION = 2


@dataclass(frozen=True)
class Bookmark:
    """Given as `w0`, a run goes on from it for `epochs` further epochs, on the same rows or others.

    Orders and schedules go on from its epoch, and the same method from its state.
    """

    w: Floats
    epoch: int = 0
    #: The repr of the method that `state` belongs to.
    method: str = ""
    state: Saved = field(default_factory=dict)
    version: int = field(default_factory=lambda: VERSION)

    @classmethod
    def of(cls, run: Run, method: Method) -> "Bookmark":
        """It shares its arrays with the run."""
        state = method.save_state(run) | visits.save_state(run)
        return cls(run.w, run.epoch, repr(method), state)

    def restore(self, run: Run, method: Method, order: Order) -> None:
        """Give the run a copy of the state, in place of the method's `start`."""
        state = deepcopy(self.state)
        visits.load_state(run, order, state)
        method.load_state(run, state)

    def __setstate__(self, pickled: Saved) -> None:
        if "version" not in pickled:
            pickled = {**pickled, "state": checkpoints.state_from_version_1(pickled["state"])}
            pickled["version"] = VERSION
        vars(self).update(pickled, method=checkpoints.method_with_policy(pickled["method"]))
