"""A bookmark says where a run stands. Checkpoints and `partial_fit` both go on from one."""

from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np

from reshuffle._migrations import checkpoints
from reshuffle._types import Floats
from reshuffle.methods.base import Method, Run
from reshuffle.methods.state import Saved, prefixed, under
from reshuffle.orders import Adaptive, Order
from reshuffle.orders.base import valid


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
    version: int = 2

    @classmethod
    def of(cls, run: Run, method: Method) -> "Bookmark":
        """Return the run's bookmark, which shares its arrays with the run."""
        state = method.save_state(run)
        if run.visit is not None:  # the order is adaptive, and its state is the run's observer
            parts: Saved = run.observer._asdict()  # type: ignore[union-attr]
            arrays = {name: part for name, part in parts.items() if isinstance(part, np.ndarray)}
            state = {**state, "visit": run.visit, **prefixed("order", arrays)}
        return cls(run.w, run.epoch, repr(method), state)

    def restore(self, run: Run, method: Method, order: Order) -> None:
        """Give the run a copy of the state, in place of the method's `start`.

        The state of another order, or of another number of rows, is left behind.
        """
        n = run.problem.n
        state = deepcopy(self.state)
        if isinstance(order, Adaptive) and len(state.get("visit", ())) == n:
            observer = order.start(n, run.w)
            arrays = under("order", state)
            if all(np.shape(getattr(observer, name, 0)) == arrays[name].shape for name in arrays):
                run.observer = observer._replace(**arrays)
                run.visit = valid("the saved order", state["visit"], (n,), n)
        method.load_state(run, state)

    def __setstate__(self, pickled: Saved) -> None:
        vars(self).update(checkpoints.bookmark(pickled))
