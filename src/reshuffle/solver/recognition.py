"""How a checkpoint knows its own call: by all that decides the run's bits.

Users' code is told apart by what it computes: at fixed points in `settings`, and where the run has
been in `witness`. Stored checkpoints hold a digest of each setting, so a setting must never change:
add another.
"""

import math

import numpy as np

from reshuffle import _checks, orders
from reshuffle._types import Floats
from reshuffle.methods import Method
from reshuffle.problems import Problem
from reshuffle.solver import epoch
from reshuffle.solver.driver import Driver
from reshuffle.solver.tuning import Tuned


def settings(driver: Driver, given: Problem, w0: Floats) -> dict[str, object]:
    """`given` and `w0` are the caller's, before the method placed or narrowed them."""
    run = driver.run
    schedule = driver.stepper.schedule
    record_after = driver.record_after
    n = given.n
    last = max(run.epochs - 1, 0)
    few = sorted({0, min(1, run.epochs), run.epochs // 2, last})
    updates = math.ceil(n / run.batch_size)

    def visits(epochs: list[int]) -> list[Floats]:
        return [orders.checked(driver.order, n, driver.seed, k)[:4096] for k in epochs]

    def steps(epochs: list[int]) -> list[Floats] | None:
        if schedule is None:
            return None
        some = range(0, updates, updates // 64 + 1)
        return [schedule.grid(range(k, k + 1), some, updates) for k in epochs]

    def spread(count: int) -> list[int]:
        return list(range(0, last + 1, last // count + 1))

    return {
        "data or problem": (type(given).__name__, *given.identity()),
        "loss, penalty or arguments": tuple(given.fuller_identity()),
        "method": driver.method.identity(),
        "method's steps": _first_steps(driver),
        "order": (driver.order.name, visits([0, 1])),
        "order's later epochs": visits(spread(64)) if _is_users(driver.order) else None,
        "schedule": steps(few),
        "schedule's other epochs": steps(spread(1024)),
        "epochs": run.epochs,
        "batch_size": run.batch_size,
        "w0": w0,
        "seed": driver.seed,
        "tol": run.tol,
        "record": record_after and [record_after(k) for k in few],
        "metrics": list(driver.history.columns),
    }


def witness(driver: Driver, w: Floats) -> Floats:
    """Some of what users' functions give between the run's start and `w`."""
    points = driver.first_w, (driver.first_w + w) / 2, w
    return np.concatenate([driver.run.problem.witness(point) for point in points])


def bears_out(then: Floats, driver: Driver, w: Floats) -> bool:
    """Whether those functions still give what a saved `witness` says."""
    now = witness(driver, w)
    return then.shape == now.shape and np.allclose(then, now, rtol=1e-12, atol=0, equal_nan=True)


def _is_users(part: object) -> bool:
    return isinstance(part, orders.Function) or not _checks.is_built_in(part)


@np.errstate(all="ignore")
def _first_steps(driver: Driver) -> Floats | None:
    """Where a user's method takes the start in a few small steps."""
    run = driver.run
    method: Method = driver.method.method if isinstance(driver.method, Tuned) else driver.method
    if not _is_users(method):
        return None
    indices = np.arange(min(4 * run.batch_size, run.problem.n))
    return epoch.trial(run, method, indices, step=1e-3, epochs=2)
