"""`compare` checks a call, has the entries tuned and run, and gathers what came of them."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from reshuffle import _checks
from reshuffle._threads import on_threads
from reshuffle.lab.comparison import Comparison
from reshuffle.lab.entries import Grid, ScheduleLike, Several, labelled, source
from reshuffle.lab.experiment import Experiment, Metric
from reshuffle.lab.figures import Drawing
from reshuffle.lab.standings import Trend
from reshuffle.methods import Method
from reshuffle.orders import OrderLike
from reshuffle.problems import Problem
from reshuffle.problems.base import check_problem
from reshuffle.schedules import Schedule
from reshuffle.solver.history import Record, recording
from reshuffle.solver.sweep import is_in_memory, seeds_of, usual_threads

T = TypeVar("T")

ORDERS = ("incremental", "once", "reshuffle", "replacement")


def compare(
    problem: Problem,
    orders: Several[OrderLike] = ORDERS,
    schedules: Several[ScheduleLike] = "constant",
    methods: Several[str | Method] = "sgd",
    seeds: int | Iterable[int] = 5,
    *,
    steps: float | Iterable[float] | None = None,
    epochs: int | Iterable[int] | None = None,
    batch_size: int | Iterable[int] = 1,
    record: Record = None,
    metrics: Several[str | Metric] | None = None,
    forecast: bool | None = None,
    w0: ArrayLike | None = None,
    optimum: float | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> Comparison:
    """Run every order with every schedule and method, over several seeds, and rank them.

    An entry that diverges, is refused or raises is reported as such, and the others finish.

    Several `steps`, `epochs` or batch sizes make a sweep, whose figure shows the last error against
    the first of these three that varies. Three or more plain numbers as `schedules` do so too.

    Parameters
    ----------
    problem : Problem
    orders, schedules, methods
        Each is one item, a list, or a dictionary from labels to items. Orders and methods are those
        of `solve`. A schedule that is a number or a `Schedule` is used as it is; so are "ahn-sra"
        and "nguyen-tran". "designed" is `Forecast.best_schedule`. For a name that leaves the step
        open, such as "constant" or "trapezoid:decay=1", or for a function from a step to a
        schedule, each entry's step is searched for, on seeds that are not among `seeds`.
    seeds : int or list of int
        How many (counted from 0), or which.
    steps : float or list of float, optional
        The steps to run those last schedules at, in place of the search.
    epochs : int or list of int, optional
        The length of a run; by default the longest of the schedules' own, or 100.
    batch_size : int or list of int
        As in `solve`.
    record : float or list of float, optional
        As in `solve`: 0.1 shows what happens inside the epochs. By default the ends of about a
        hundred epochs are recorded.
    metrics : optional
        One item, a list or a dictionary again, of functions from `w` to a number. "distance" is the
        distance to w*, and "gradient" the norm of F's gradient. Each gets a column and a panel.
    forecast : bool, optional
        Whether to estimate the errors of plain SGD by `theory.Forecast`, and draw that beside the
        curves. By default it is done wherever it takes only seconds.
    w0 : array, optional
        As in `solve`.
    optimum : float, optional
        F*. By default it is computed for a convex problem. Otherwise the report says what stands in
        for it; for a network, that is 0.
    threads : int, optional
        By default one for each core, but just one if the problem is tiny or plain Python. Only
        the `seconds` depend on it. Data on disk always get one.
    progress : bool
        Report each chosen step and each run on standard error.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> import numpy as np
    >>> import reshuffle as rs
    >>> points = np.linspace(0, 1, 50)[:, None]
    >>> problem = rs.Quadratic(np.ones((50, 1, 1)), points)
    >>> found = rs.compare(problem, orders=["replacement", "reshuffle"], epochs=40)
    >>> [standing.name for standing in found.ranking]
    ['reshuffle', 'replacement']
    >>> swept = rs.compare(problem, "incremental", steps=[0.002, 0.004, 0.008], seeds=1, epochs=200)
    >>> round(swept.slopes["incremental"], 1)
    2.0
    """
    check_problem(problem)
    given = {"orders": orders, "schedules": schedules, "methods": methods}
    parts = {kind: labelled(kind, things) for kind, things in given.items()}
    if epochs is None:
        lengths = (s.length for s in parts["schedules"].values() if isinstance(s, Schedule))
        epochs = max(filter(None, lengths), default=100)
    grid = Grid(
        **parts,
        steps=[] if steps is None else _different("steps", steps, _checks.positive),
        epochs=_different("epochs", epochs, _checks.whole),
        batch_sizes=_different("batch_size", batch_size, _checks.whole),
    )
    entries = grid.entries()
    seeds = _different("seeds", seeds_of(seeds), lambda _, seed: int(seed))
    threads = usual_threads(problem) if threads is None else _checks.whole("threads", threads)
    threads = threads if is_in_memory(problem) else 1
    record = list(record) if isinstance(record, Iterator | np.ndarray) else record
    recording(record, problem)
    forecast = _checks.optional(_checks.flag)("forecast", forecast)
    start = None if w0 is None else problem.checked_point(w0, "w0")
    if optimum is not None:
        optimum = _checks.vector("optimum", [optimum], 1).item()
    measures = labelled("metrics", metrics) if metrics else {}
    experiment = Experiment(
        problem, start, measures, record, max(seeds) + 1, grid.is_timed, progress
    )

    # All compiling and tuning comes first, so that none of it is on any run's clock.
    _alone(experiment.design, entries)
    on_threads(experiment.prepare, entries, threads)
    jobs = _alone(experiment.jobs, entries, seeds)
    for entry, trace in chain.from_iterable(on_threads(experiment.run, jobs, threads)):
        entry.traces.append(trace)
    baseline = _alone(experiment.conclude, entries, optimum)
    notes = _alone(experiment.forecaster.add_to, entries, forecast)

    numbers = {
        "seeds": seeds,
        "steps": _one_or_all(grid.steps),
        "epochs": _one_or_all(grid.epochs),
        "batch_size": _one_or_all(grid.batch_sizes),
        "threads": threads,
    }
    parts["metrics"] = measures
    settings = {kind: list(things) for kind, things in parts.items()} | numbers
    sources = {kind: source(things) for kind, things in parts.items() if things}
    others = {"record": record, "forecast": forecast, "optimum": optimum}
    others["w0"] = None if w0 is None else "w0"
    trend = Trend(entries, grid.axis, baseline) if grid.axis else None
    drawing = Drawing(problem, entries, baseline, list(measures), trend)
    return Comparison(drawing, settings, _call(sources | numbers | others), notes)


def _different(name: str, given: Any, check: Callable[[str, Any], T]) -> list[T]:
    values = [check(name, value) for value in _checks.listed(given)]
    if not values or len(set(values)) < len(values):
        raise ValueError(f"{name} must be one or more different numbers, not {values}")
    return values


def _alone(work: Callable[..., T], *arguments: Any) -> T:
    """As a job, it gives no warning, and its bits do not depend on the threads of BLAS."""
    return on_threads(lambda given: work(*given), [arguments], 1)[0]


def _one_or_all(values: list[Any]) -> Any:
    return values if len(values) > 1 else next(iter(values), None)


def _call(arguments: dict[str, Any]) -> str:
    listed = (f"    {name}={value},\n" for name, value in arguments.items() if value is not None)
    return f"rs.compare(\n    problem,\n{''.join(listed)})"
