"""`solve` checks a call, fills in what was left out, and hands it to the driver."""

import math
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

from numpy.typing import ArrayLike

from reshuffle import _checks, _threads, methods, orders, schedules
from reshuffle._progress import Progress
from reshuffle._types import Floats
from reshuffle.errors import ConvergenceWarning, DivergenceWarning
from reshuffle.methods.base import Method, Run
from reshuffle.problems import MLP, Custom, Linear, Problem, Quadratic
from reshuffle.problems.base import check_problem
from reshuffle.solver import stopping
from reshuffle.solver.auto.linear import Auto
from reshuffle.solver.auto.mlp import AutoNetwork
from reshuffle.solver.auto.sums import AutoSum
from reshuffle.solver.bookmark import Bookmark
from reshuffle.solver.driver import Driver
from reshuffle.solver.epoch import Stepper
from reshuffle.solver.history import History, Metrics, Record, recording
from reshuffle.solver.result import Result, State
from reshuffle.solver.resuming import finish_with_checkpoint
from reshuffle.solver.step_policies import NETWORK_TOL, BoldDriver, Cooling
from reshuffle.solver.tuning import Tuned, value_or_infinity

_AUTOMATIC = Auto, AutoNetwork, AutoSum
_TOL = 1e-6
USUAL_EPOCHS = 100
_EPOCHS_TO_REACH_TOL = 2000
_quiet = ContextVar("quiet", default=False)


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
    record: Record = None,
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
        A short last batch is kept, and its sum is divided by the full size too. "auto" chooses its
        own batches for a linear model, and for a network unless this is more than 1.
    w0 : array, optional
        The starting point; by default `problem.initial(seed)`.
    seed : int
        The same seed gives the same bits on one machine.
    tol : float, optional
        Stop once `gap <= tol * abs(F)`, or the gap is at the level of rounding. Where there is no
        gap, `Result.message` names the rule. 1e-6 if "auto" chooses the steps; otherwise off.
        For a network, "auto" takes 1e-4, as the relative gain of an epoch.
    record : float or list of float, optional
        Evaluate F every so many epochs, or at those listed. A fraction, such as 0.25, records
        inside epochs, after the first update that reaches it; "auto" and "sdca" may have no new
        iterate there. By default the records thin out as the run grows. The first and last epochs
        are always kept.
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

    Warns
    -----
    ConvergenceWarning
        If a run with no schedule ends short of `tol`, or finds that no optimum exists.
    DivergenceWarning
        If the run diverges.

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
    order = orders.resolve(order)
    seed = _checks.whole("seed", seed, 0)
    batch_size = min(_checks.whole("batch_size", batch_size), problem.n)
    epochs = None if epochs is None else _checks.whole("epochs", epochs, 0)
    automatic = schedule is None and (method == "auto" or isinstance(method, _AUTOMATIC))
    method = choose_method(method, problem, scheduled=schedule is not None)
    must_converge = schedule is None and (automatic or tol is not None)
    if tol is not None:
        tol = _checks.non_negative("tol", tol)
    elif automatic:
        tol = _TOL if isinstance(method, Auto | AutoSum) else NETWORK_TOL
    elif schedule is None and epochs is None:
        tol = 0.0
    method.check(problem, order, batch_size)
    if schedule is not None:
        schedule = schedules.resolve(schedule)
        schedule = schedule.bind(problem, epochs or schedule.length or USUAL_EPOCHS)
        epochs = (schedule.length or USUAL_EPOCHS) if epochs is None else epochs
    bookmark = w0 if isinstance(w0, Bookmark) else None
    start = _start(problem, w0, seed)

    placed = method.place(problem, seed)
    first_epoch = bookmark.epoch if bookmark else 0
    last_epoch = first_epoch + (_EPOCHS_TO_REACH_TOL if epochs is None else epochs)
    run = Run(placed, placed.restrict(start), batch_size, last_epoch, tol, epoch=first_epoch)
    if tol is not None:
        _prepare_for_tol(run, method)
    # A method that watches its own gap is recorded whenever it evaluates F anyway.
    as_found = record is None and method.autonomous and tol is not None
    driver = Driver(
        Stepper(run, method, schedule),
        _judge(run, problem, method),
        placed.arrange(order),
        seed,
        History({} if metrics is None else metrics, tol is not None, run.w, placed.expand),
        record_after=None if as_found else recording(record, problem),
        callback=callback,
        progress=Progress(epochs) if progress else None,
        bookmark=bookmark,
    )
    # Passes share out their own rows. BLAS's threads would make the bits depend on the cores.
    with _threads.single_blas_thread() if isinstance(method, Auto) else nullcontext():
        if checkpoint is None:
            driver.start()
            driver.finish()
        else:
            finish_with_checkpoint(driver, checkpoint, problem, start)
        result = driver.result()

    stopped_by_callback = driver.verdict is None and result.status == "stopped"
    _warn(result, must_converge and not stopped_by_callback)
    return result


def _start(problem: Problem, w0: ArrayLike | Bookmark | None, seed: int) -> Floats:
    if w0 is None:
        return problem.initial(seed)
    return problem.checked_point(w0.w if isinstance(w0, Bookmark) else w0, "w0")


def _prepare_for_tol(run: Run, method: Method) -> None:
    """Find the size of F that rounding is measured by. A far start must not inflate it."""
    problem = run.problem
    run.usual_value = problem.value_scale
    if run.w.any() and problem.convex:
        run.usual_value = min(run.usual_value, stopping.usual_value(problem))
        if isinstance(method, Auto) and value_or_infinity(problem, run.w) == math.inf:
            run.w[:] = problem.initial()  # to `auto`, a start is only a hint


def _warn(result: Result, must_converge: bool) -> None:
    if result.status == "diverged":
        if not _threads.in_job():
            warnings.warn(result.message, DivergenceWarning, stacklevel=3)
    elif must_converge and result.status != "converged" and not is_quiet():
        message = f"The run has not converged. {result.message}"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)


def solve_within(
    most_epochs: int, problem: Problem, schedule: float | schedules.Schedule | None, **options: Any
) -> Result:
    """Run `solve` quietly for so many epochs, or for the `epochs` among the options.

    A schedule is bound to the same length either way, so that a run may come in several calls.
    """
    if schedule is not None:
        schedule = schedules.resolve(schedule)
        most_epochs = min(most_epochs, schedule.length or most_epochs)
        schedule = schedule.bind(problem, most_epochs)
    with quietly():
        return solve(problem, schedule=schedule, **{"epochs": most_epochs, **options})


@contextmanager
def quietly() -> Iterator[None]:
    """Hold back `ConvergenceWarning` in this thread, for a caller that reads the status."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


def is_quiet() -> bool:
    return _quiet.get() or _threads.in_job()


def _judge(run: Run, problem: Problem, method: Method) -> stopping.Judge:
    """A standstill of F proves little, so `auto` checks it where it can."""
    judge = stopping.Judge(run, method.autonomous)
    if run.tol is None or isinstance(method, Auto | AutoSum):
        return judge
    solve_tightly = quietly()(partial(solve, problem, tol=run.tol / 10))
    if isinstance(problem, Linear):
        judge.reference = cache(solve_tightly)
    elif isinstance(problem, Quadratic | Custom):
        judge.local_reference = lambda w: solve_tightly(w0=w, epochs=USUAL_EPOCHS)
    return judge


def choose_method(method: str | Method, problem: Problem, scheduled: bool) -> Method:
    """Return the method object that a call stands for."""
    if not isinstance(method, Method):
        name = _checks.one_of("method", method, ["auto", *methods.NAMED])
        if name == "auto" and not scheduled:
            return _auto(problem)
        method = methods.SGD() if name == "auto" else methods.NAMED[name]()
    if method.autonomous and scheduled and not isinstance(method, Tuned):
        raise ValueError(f"{method.name} has no step to set: leave the schedule out")
    return method if scheduled or method.autonomous else Tuned(method, BoldDriver())


def _auto(problem: Problem) -> Method:
    if isinstance(problem, Linear):
        return Auto()
    if isinstance(problem, Quadratic | Custom):
        return AutoSum()
    return AutoNetwork() if isinstance(problem, MLP) else Tuned(methods.SGD(), Cooling())
