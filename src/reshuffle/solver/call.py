"""The entry point: it checks a call, fills in what was left out, and hands it to the driver."""

import math
import os
from collections.abc import Callable, Iterable

from numpy.typing import ArrayLike

from reshuffle import _checks, methods, orders, schedules
from reshuffle.methods.base import Method, Run
from reshuffle.problems import MLP, Custom, Linear, Problem, Quadratic
from reshuffle.problems.base import check_problem
from reshuffle.solver import stopping
from reshuffle.solver.bookmark import Bookmark
from reshuffle.solver.checkpoint import Checkpoint
from reshuffle.solver.driver import Driver
from reshuffle.solver.history import History, Metrics, recording
from reshuffle.solver.linear.auto import Auto
from reshuffle.solver.network import NETWORK_TOL, AutoNetwork, Cooled
from reshuffle.solver.progress import Progress
from reshuffle.solver.result import Result, State
from reshuffle.solver.sums import AutoSum
from reshuffle.solver.tuning import Tuned

_TOL = 1e-6
_EPOCHS = 100
_EPOCHS_TO_REACH_TOL = 2000


def solve(
    problem: Problem,
    *,
    method: str | Method = "auto",
    order: orders.OrderLike = "reshuffle",
    schedule: float | schedules.Schedule | None = None,
    epochs: int | None = None,
    batch_size: int = 1,
    w0: ArrayLike | Bookmark | None = None,
    seed: int = 0,
    tol: float | None = None,
    record: int | Iterable[int] | None = None,
    metrics: Metrics | None = None,
    callback: Callable[[State], object] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> Result:
    """Minimise a finite sum with a shuffling gradient method.

    Parameters
    ----------
    problem : Problem
        A `Linear`, `Quadratic`, `MLP` or `Custom` problem.
    method : str or Method
        "sgd" is the papers' algorithm, with nothing added. "auto" means "sgd" if there is a
        schedule, and otherwise chooses the method and its steps. Also "momentum", "smg", "nasg",
        "adam", "svrg", "saga", "sdca", or an object from `reshuffle.methods`.
    order : str, Order, array or callable
        "incremental", "once", "reshuffle", "replacement", "flipflop", "grab", an object from
        `reshuffle.orders`, one permutation, or a function from the epoch to its n indices.
    schedule : float or Schedule, optional
        The size of each update: `w -= step * mean gradient of the batch`. Without one, the method
        finds its own steps.
    epochs : int, optional
        By default, the schedule's own length or 100; with no schedule, up to 2000 to reach `tol`.
    batch_size : int
        A short last batch is kept. "auto" chooses its own batches for a linear model, and
        for a network unless this is more than 1.
    w0 : array, optional
        The starting point; by default `problem.initial(seed)`.
    seed : int
        The same seed gives the same bits on one machine.
    tol : float, optional
        Stop once `gap <= tol * abs(F)`, or the gap is at the level of rounding. Where there is no
        gap, `Result.message` names the rule. 1e-6 if "auto" chooses the steps; otherwise off.
        For a network, "auto" takes 1e-4, as the relative gain of an epoch.
    record : int or list of int, optional
        Evaluate F every so many epochs, or at those listed. By default the records thin out as the
        run grows. The first and last epochs are always kept.
    metrics : dict, optional
        Functions of `w`, each a further column of the history.
    callback : callable, optional
        Called after each epoch with a state that has `epoch` and `w`. Returning True stops the run.
    checkpoint : path, optional
        Saved about every 10 seconds, on Ctrl-C or SIGTERM, and at the end. The same call resumes
        from it, and ends with the same bits as an unbroken run.
    progress : bool
        Show a progress bar on standard error.

    Returns
    -------
    Result

    Examples
    --------
    >>> import reshuffle as rs
    >>> problem = rs.Linear([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0], l2=0.1)
    >>> fit = rs.solve(problem)
    >>> fit.status, fit.gap <= 1e-6 * fit.value
    ('converged', True)
    >>> run = rs.solve(problem, order="once", schedule=rs.schedules.Polynomial(0.2), epochs=500)
    >>> 0 < run.value - fit.value < 1e-2
    True
    """
    check_problem(problem)
    if callback is not None and not callable(callback):
        raise ValueError(f"callback must be a function of the state, not {callback!r}")
    order, seed = orders.resolve(order), _checks.whole("seed", seed, 0)
    batch_size = min(_checks.whole("batch_size", batch_size), problem.n)
    epochs = None if epochs is None else _checks.whole("epochs", epochs, 0)
    automatic = schedule is None and (
        method == "auto" or isinstance(method, Auto | AutoNetwork | AutoSum)
    )
    method = choose_method(method, problem, scheduled=schedule is not None)
    if tol is not None:
        tol = _checks.non_negative("tol", tol)
    elif automatic:
        tol = NETWORK_TOL if isinstance(method, Cooled) else _TOL
    elif schedule is None and epochs is None:
        tol = 0.0
    method.check(problem, order, batch_size)
    problem, order = method.place(problem, seed), problem.arrange(order)
    if schedule is not None:
        schedule = schedules.resolve(schedule)
        schedule = schedule.bind(problem, epochs or schedule.length or _EPOCHS)
        epochs = (schedule.length or _EPOCHS) if epochs is None else epochs

    start = w0.w if isinstance(w0, Bookmark) else w0
    w = problem.initial(seed) if start is None else problem.checked_point(start, "w0").copy()
    run = Run(problem, w, batch_size, _EPOCHS_TO_REACH_TOL if epochs is None else epochs, tol)
    if tol is not None and problem.convex and w.any():
        run.usual_value = stopping.usual_value(problem)
    history = History({} if metrics is None else metrics, tol is not None, w)
    # A method that watches its own gap is recorded whenever it evaluates F anyway.
    as_found = record is None and method.autonomous and tol is not None
    record_after = None if as_found else recording(record, problem)
    driver = Driver(run, method, order, schedule, seed, history, record_after, callback)
    if progress:
        driver.progress = Progress(epochs)
    if checkpoint is not None:
        driver.checkpoint = Checkpoint(checkpoint, _settings(driver))
    if isinstance(w0, Bookmark):
        w0.restore(run, method)
    result = driver.solve()
    if isinstance(w0, Bookmark) and result.status != "diverged":
        w0.keep(run, method)
    return result


def choose_method(method: str | Method, problem: Problem, scheduled: bool) -> Method:
    """The method object that a call stands for."""
    if not isinstance(method, Method):
        name = _checks.one_of("method", method, ["auto", *methods.NAMED])
        if name == "auto" and not scheduled:
            return _auto(problem)
        method = methods.SGD() if name == "auto" else methods.NAMED[name]()
    if method.autonomous and scheduled:
        raise ValueError(f"{method.name} has no step to set: leave the schedule out")
    return method if scheduled or method.autonomous else Tuned(method)


def _auto(problem: Problem) -> Method:
    if isinstance(problem, Linear):
        return Auto()
    if isinstance(problem, Quadratic | Custom):
        return AutoSum()
    return AutoNetwork() if isinstance(problem, MLP) else Cooled(methods.SGD())


def _settings(driver: Driver) -> dict[str, object]:
    """All that decides a run's bits. Users' code is told apart by what it computes."""
    run, schedule, record_after = driver.run, driver.schedule, driver.record_after
    n, epochs = run.problem.n, {0, min(1, run.epochs), run.epochs // 2, max(run.epochs - 1, 0)}
    visits = [orders.checked(driver.order, n, driver.seed, epoch)[:4096] for epoch in range(2)]
    updates = math.ceil(n / run.batch_size)
    steps = schedule and [
        schedule.grid(range(epoch, epoch + 1), range(0, updates, updates // 64 + 1), updates)
        for epoch in sorted(epochs)
    ]
    return {
        "data or problem": (type(run.problem).__name__, *run.problem.identity()),
        "method": driver.method.identity(),
        "order": (driver.order.name, visits),
        "schedule": steps,
        "epochs": run.epochs,
        "batch_size": run.batch_size,
        "w0": run.w,
        "seed": driver.seed,
        "tol": run.tol,
        "record": record_after and [record_after(epoch) for epoch in sorted(epochs)],
        "metrics": list(driver.history.columns),
    }
