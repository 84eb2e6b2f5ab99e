"""The indices of a run's epochs. An adaptive order's state is `run.observer` and `run.visit`."""

import numpy as np

from reshuffle import orders
from reshuffle.methods.base import Run
from reshuffle.methods.state import Saved, prefixed, under
from reshuffle.orders import Adaptive, Order, Visit
from reshuffle.orders.base import valid


def visit(run: Run, order: Order, seed: int) -> Visit:
    """The indices of the epoch that is starting or under way, safe to hand to compiled code."""
    n = run.problem.n
    if not isinstance(order, Adaptive):
        return orders.checked(order, n, seed, run.epoch)
    if run.visit is None:
        run.observer = order.start(n, run.w)
        run.visit = orders.checked(order, n, seed, 0)[:]
    elif run.position == 0:
        upcoming = np.array(order.reorder(run.observer, run.visit))
        run.visit = valid(f"the order {order.name!r} in epoch {run.epoch}", upcoming, (n,), n)
    return run.visit


def save_state(run: Run) -> Saved:
    if run.visit is None:
        return {}
    observer: Saved = run.observer._asdict()  # type: ignore[union-attr]
    arrays = {name: item for name, item in observer.items() if isinstance(item, np.ndarray)}
    return {"visit": run.visit, **prefixed("order", arrays)}


def load_state(run: Run, order: Order, saved: Saved) -> None:
    """A state of another number of rows, or of another order, is left behind."""
    n = run.problem.n
    arrays = under("order", saved)
    if not isinstance(order, Adaptive) or len(saved.get("visit", ())) != n:
        return
    observer = order.start(n, run.w)
    if all(np.shape(getattr(observer, name, 0)) == item.shape for name, item in arrays.items()):
        run.observer = observer._replace(**arrays)
        run.visit = valid("the saved order", saved["visit"], (n,), n)
