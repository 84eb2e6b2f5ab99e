"""What a comparison measures of each iterate, beside F."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from reshuffle import _checks
from reshuffle._types import Floats
from reshuffle.problems import Problem
from reshuffle.theory.optimum import SharedSolution, nearest

Metric: TypeAlias = Callable[[Floats], Any]

#: The columns that rows have of their own, and those of `solve`'s history.
_TAKEN = (
    *("order", "schedule", "method", "first_step", "epochs", "batch_size", "seed"),
    *("epoch", "step", "gradients", "seconds", "value", "error", "status", "gap"),
)


def _distance(problem: Problem, solution: SharedSolution) -> Metric:
    try:
        optimum = solution().w
    except ValueError as error:
        raise ValueError(f"the metric 'distance' needs w*, but {error}") from None
    return lambda w: np.linalg.norm(w - nearest(problem, optimum, w))


def _gradient(problem: Problem, solution: SharedSolution) -> Metric:
    return lambda w: np.linalg.norm(problem.least_subgradient(w))


NAMED = {"distance": _distance, "gradient": _gradient}


def resolve(
    given: Mapping[str, str | Metric], problem: Problem, solution: SharedSolution, w: Floats
) -> dict[str, Metric]:
    """Each metric as a function. It is tried at `w`, so that a faulty one costs no runs."""
    found = {}
    for name, metric in given.items():
        if name in _TAKEN:
            raise ValueError(f"the rows have a column {name!r} already: rename that metric")
        if isinstance(metric, str):
            metric = _checks.lookup("metric", metric, NAMED)(problem, solution)
        if not callable(metric):
            raise ValueError(f"the metric {name!r} must be a name or a function of w")
        value = np.asarray(metric(w.copy()))
        if value.ndim or not isinstance(value.item(), Real):
            raise ValueError(f"the metric {name!r} must return one number, not {value!r:.60}")
        found[name] = metric
    return found
