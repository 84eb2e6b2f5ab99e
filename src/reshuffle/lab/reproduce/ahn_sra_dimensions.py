"""This module measures Ahn and Sra's rates on sums of more than one dimension."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from reshuffle import theory
from reshuffle._types import Floats
from reshuffle.lab import output, style
from reshuffle.lab.output import Fields
from reshuffle.lab.reproduce.instances import rotating, squared_distances
from reshuffle.problems import Quadratic
from reshuffle.schedules import AhnSra, Schedule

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


class Curve(NamedTuple):
    """It has squared distances, a seed to a row. `theory` is the slope that is proved for them."""

    name: str
    errors: Floats
    theory: float

    def slope(self, x: Sequence[float]) -> float:
        return style.slope(x, self.errors.mean(axis=0))


class Study(NamedTuple):
    title: str
    against: str
    x: Sequence[float]
    curves: list[Curve]

    def draw(self, axes: Axes) -> None:
        for series, curve in enumerate(self.curves):
            label = f"{curve.name}: slope {curve.slope(self.x):.2f}, theory {curve.theory:.2f}"
            colour = style.ORDER_COLOURS.get(curve.name.partition(",")[0], "")
            style.curve(axes, self.x, curve.errors, label, series, colour)
        style.finish(axes, self.against, "mean squared distance", self.title)
        axes.set_xticks(self.x, [f"{x:.4g}" if x > 1 else f"1/{1 / x:g}" for x in self.x])


def reproduce(folder: Path, seeds: int, note: Callable[[str], None]) -> list[Fields]:
    """Write `dimensions.png` and `dimensions.csv`. Return each curve's slope beside theory's."""
    makers = _by_dimension, _by_condition_number, _by_schedule, _by_constant_step
    canvas, panels = style.figure(2, 2)
    slopes: list[Fields] = []
    rows: list[Fields] = []
    for axes, make in zip(panels, makers, strict=True):
        study = make(seeds)
        note(f"{study.title}, against {study.against}")
        study.draw(axes)
        for curve in study.curves:
            names = {"study": study.title, "curve": curve.name, "against": study.against}
            slopes.append({**names, "slope": curve.slope(study.x), "theory": curve.theory})
            for x, error, low, high in zip(study.x, *style.interval(curve.errors), strict=True):
                rows.append({**names, "x": x, "error": error, "low": low, "high": high})
    style.save(canvas, folder / "dimensions.png")
    output.write_csv(folder / "dimensions.csv", rows)
    return slopes


def _by_dimension(seeds: int) -> Study:
    """Of Theorem 2's two terms, `1 / (n K^3)` is the larger at these sizes."""
    curves = []
    for dimension in DIMENSIONS:
        errors = _errors(rotating(N, dimension, KAPPA), "reshuffle", AhnSra(ALPHA), EPOCHS, seeds)
        curves.append(Curve(f"reshuffle, d = {dimension}", errors, -3.0))
    errors = _errors(rotating(N, DIMENSION, KAPPA), "replacement", AhnSra(ALPHA), EPOCHS, seeds)
    curves.append(Curve(f"replacement, d = {DIMENSION}", errors, -1.0))
    return Study("several dimensions", "epochs", EPOCHS, curves)


def _by_condition_number(seeds: int) -> Study:
    """L and the noise stay, and mu falls. With replacement the error is `G^2 / (mu^2 n K)`."""
    problems = [rotating(N, DIMENSION, kappa) for kappa in KAPPAS]
    bounds = (theory.AhnSraBounds(n=N, L=1, mu=1 / kappa, G=1, r0=1) for kappa in KAPPAS)
    proven = style.slope(KAPPAS, [bound.theorem_2(_LONG, ALPHA) for bound in bounds])
    curves = []
    for order, expected in ("reshuffle", proven), ("replacement", 2.0):
        errors = [_errors(problem, order, AhnSra(ALPHA), [_LONG], seeds) for problem in problems]
        curves.append(Curve(order, np.hstack(errors), expected))
    return Study("condition number", "kappa", KAPPAS, curves)


def _by_schedule(seeds: int) -> Study:
    """The proven constant step depends on the budget, and pays three logarithms for that."""
    problem = rotating(N, DIMENSION, KAPPA)
    constant = AhnSra(ALPHA, variant="constant")
    errors = [_errors(problem, "reshuffle", constant, [epochs], seeds) for epochs in EPOCHS]
    with_logarithms = style.slope(EPOCHS, (np.log(np.multiply(N, EPOCHS)) / EPOCHS) ** 3)
    curves = [
        Curve("two-phase", _errors(problem, "reshuffle", AhnSra(ALPHA), EPOCHS, seeds), -3.0),
        Curve("constant", np.hstack(errors), with_logarithms),
    ]
    return Study("falling or constant steps", "epochs", EPOCHS, curves)


def _by_constant_step(seeds: int) -> Study:
    """A constant step leaves an error, in which that same term is the step's cube."""
    problem = rotating(N, DIMENSION, KAPPA)
    curves = []
    for order, expected in ("reshuffle", 3.0), ("replacement", 1.0):
        errors = squared_distances(problem, order, STEPS, [2 * _LONG], seeds)
        curves.append(Curve(order, errors[:, :, 0].T, expected))
    return Study("the floor of a constant step", "step", STEPS, curves)


def _errors(
    problem: Quadratic, order: str, schedule: float | Schedule, epochs: list[int], seeds: int
) -> Floats:
    """Return the squared distances after these epochs, a seed to a row."""
    return np.asarray(squared_distances(problem, order, [schedule], epochs, seeds)[0])
