"""Ahn and Sra's rates beyond one dimension: against the condition number and the constant step."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reshuffle import theory
from reshuffle._types import Floats
from reshuffle.lab import output, style
from reshuffle.lab.reproduce.instances import rotating, squared_distances
from reshuffle.problems import Quadratic
from reshuffle.schedules import AhnSra, Schedule

Record = dict[str, Any]

N = 64
ALPHA = 5
EPOCHS = [2**power for power in range(6, 11)]
DIMENSIONS = (2, 8, 32)
#: The condition number and the dimension, wherever they do not vary.
KAPPA = 8
DIMENSION = 8
KAPPAS = [4, 8, 16, 32, 64]
STEPS = [2.0**power for power in range(-10, -5)]
_LONG = EPOCHS[-1]


class _Curve(NamedTuple):
    """Squared distances, a seed to a row. `theory` is the slope of what is proved for them."""

    name: str
    errors: Floats
    theory: float


class _Study(NamedTuple):
    title: str
    against: str
    x: Sequence[float]
    curves: list[_Curve]


def reproduce(folder: Path, seeds: int, note: Callable[[str], None]) -> list[Record]:
    """Write `dimensions.png` and `dimensions.csv`. Returns each curve's slope beside theory's."""
    makers = _by_dimension, _by_condition_number, _by_schedule, _by_constant_step
    canvas, panels = style.figure(2, 2)
    slopes: list[Record] = []
    rows: list[Record] = []
    for axes, make in zip(panels, makers, strict=True):
        study = make(seeds)
        note(f"{study.title}, against {study.against}")
        for series, (name, errors, expected) in enumerate(study.curves):
            names = {"study": study.title, "curve": name, "against": study.against}
            slope = style.slope(study.x, errors.mean(axis=0))
            slopes.append({**names, "slope": slope, "theory": expected})
            for x, error, low, high in zip(study.x, *style.interval(errors), strict=True):
                rows.append({**names, "x": x, "error": error, "low": low, "high": high})
            label = f"{name}: slope {slope:.2f}, theory {expected:.2f}"
            colour = style.ORDER_COLOURS.get(name.partition(",")[0], "")
            style.curve(axes, study.x, errors, label, series, colour)
        style.finish(axes, study.against, "mean squared distance", study.title)
        axes.set_xticks(study.x, [f"{x:.4g}" if x > 1 else f"1/{1 / x:g}" for x in study.x])
    style.save(canvas, folder / "dimensions.png")
    output.write_csv(folder / "dimensions.csv", rows)
    return slopes


def _by_dimension(seeds: int) -> _Study:
    """Of Theorem 2's two terms, `1 / (n K^3)` is the larger at these sizes."""
    curves = []
    for dimension in DIMENSIONS:
        errors = _errors(rotating(N, dimension, KAPPA), "reshuffle", AhnSra(ALPHA), EPOCHS, seeds)
        curves.append(_Curve(f"reshuffle, d = {dimension}", errors, -3.0))
    errors = _errors(rotating(N, DIMENSION, KAPPA), "replacement", AhnSra(ALPHA), EPOCHS, seeds)
    curves.append(_Curve(f"replacement, d = {DIMENSION}", errors, -1.0))
    return _Study("several dimensions", "epochs", EPOCHS, curves)


def _by_condition_number(seeds: int) -> _Study:
    """L and the noise stay, and mu falls. With replacement the error is `G^2 / (mu^2 n K)`."""
    problems = [rotating(N, DIMENSION, kappa) for kappa in KAPPAS]
    bounds = (theory.AhnSraBounds(n=N, L=1, mu=1 / kappa, G=1, r0=1) for kappa in KAPPAS)
    proven = style.slope(KAPPAS, [bound.theorem_2(_LONG, ALPHA) for bound in bounds])
    curves = []
    for order, expected in ("reshuffle", proven), ("replacement", 2.0):
        errors = [_errors(problem, order, AhnSra(ALPHA), [_LONG], seeds) for problem in problems]
        curves.append(_Curve(order, np.hstack(errors), expected))
    return _Study("condition number", "kappa", KAPPAS, curves)


def _by_schedule(seeds: int) -> _Study:
    """The proven constant step depends on the budget, and pays three logarithms for that."""
    problem = rotating(N, DIMENSION, KAPPA)
    constant = AhnSra(ALPHA, variant="constant")
    errors = [_errors(problem, "reshuffle", constant, [epochs], seeds) for epochs in EPOCHS]
    with_logarithms = style.slope(EPOCHS, (np.log(np.multiply(N, EPOCHS)) / EPOCHS) ** 3)
    curves = [
        _Curve("two-phase", _errors(problem, "reshuffle", AhnSra(ALPHA), EPOCHS, seeds), -3.0),
        _Curve("constant", np.hstack(errors), with_logarithms),
    ]
    return _Study("falling or constant steps", "epochs", EPOCHS, curves)


def _by_constant_step(seeds: int) -> _Study:
    """Where a constant step leaves the error. The same term is then the step's cube."""
    problem = rotating(N, DIMENSION, KAPPA)
    curves = []
    for order, expected in ("reshuffle", 3.0), ("replacement", 1.0):
        errors = squared_distances(problem, order, STEPS, [2 * _LONG], seeds, _start(problem))
        curves.append(_Curve(order, errors[:, :, 0].T, expected))
    return _Study("the floor of a constant step", "step", STEPS, curves)


def _errors(
    problem: Quadratic, order: str, schedule: float | Schedule, epochs: list[int], seeds: int
) -> Floats:
    """The squared distances after these epochs, a seed to a row."""
    (errors,) = squared_distances(problem, order, [schedule], epochs, seeds, _start(problem))
    return np.asarray(errors)


def _start(problem: Quadratic) -> Floats:
    """A point at the distance 1 from w* = 0."""
    return np.full(problem.dim, problem.dim**-0.5)
