"""This module measures the rates of Ahn and Sra's Table 1, on instances where they are tight."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from reshuffle import theory
from reshuffle._types import Floats
from reshuffle.lab import output, style
from reshuffle.lab.output import Fields
from reshuffle.lab.reproduce import ahn_sra_dimensions, instances
from reshuffle.lab.reproduce.ahn_sra_dimensions import Curve, Study
from reshuffle.lab.reproduce.instances import EQUAL, KINK, UNEQUAL, Copies, Instance
from reshuffle.schedules import Schedule

INSTANCES = (KINK, EQUAL, UNEQUAL)
ORDERS = ("reshuffle", "replacement")
COPIES = 32
#: The (n, epochs) of each point.
SWEEPS = {
    "epochs": [(64, 2**power) for power in range(6, 11)],
    "n": [(2**power, 256) for power in range(4, 9)],
}
#: The exponents of 1 / (n K^2) and 1 / (n K^3). The third instance lies between two regimes.
_RATES = {"kink": {"epochs": -2.0, "n": -1.0}, "equal": {"epochs": -3.0, "n": -1.0}}


def reproduce(folder: Path, seeds: int, note: Callable[[str], None]) -> Fields:
    """Write `rates.png`, `first-epoch.png`, their numbers in `errors.csv`, and `summary.json`.

    `dimensions.png` and `dimensions.csv` go beyond one dimension.
    """
    output.claim(folder, "ahn-sra")
    slopes: list[Fields] = []
    rows: list[Fields] = []
    canvas, panels = style.figure(len(INSTANCES), len(SWEEPS))
    for axes, (against, instance) in zip(panels, product(SWEEPS, INSTANCES), strict=True):
        note(f"{instance.name}, against {against}")
        points = SWEEPS[against]
        x = [n if against == "n" else epochs for n, epochs in points]
        bounds = [_bound(instance, *point) for point in points]
        curves = []
        for order in ORDERS:
            errors = _errors(instance, instance.schedule, order, points, seeds)
            curves.append(curve := Curve(order, errors, _predicted(instance, order, against, x)))
            names = {"instance": instance.name, "order": order, "against": against}
            slopes.append({**names, "slope": curve.slope(x), "predicted": curve.theory})
            proven = bounds if order == "reshuffle" else None
            rows += _rows(names | {"variant": "two-phase"}, points, errors, proven)
        colour = style.ORDER_COLOURS["reshuffle"]
        style.bound(axes, x, bounds, "unrolled bound for reshuffle", colour=colour)
        fixed = f"{points[0][1]} epochs" if against == "n" else f"n = {points[0][0]}"
        Study(f"{instance.name}, {fixed}", against, x, curves).draw(axes)
    style.save(canvas, folder / "rates.png")
    note("per-epoch against two-phase")
    summary = {"key": "ahn-sra", "slopes": slopes, "variants": _first_epoch(folder, seeds, rows)}
    output.write_csv(folder / "errors.csv", rows)
    summary["dimensions"] = ahn_sra_dimensions.reproduce(folder, seeds, note)
    output.write_json(folder / "summary.json", summary)
    return summary


def _first_epoch(folder: Path, seeds: int, rows: list[Fields]) -> list[Fields]:
    """With equal steps in the first epoch, no n makes up for a far start (their section 5)."""
    instance = EQUAL._replace(alpha=3)
    x = [4**power for power in range(2, 8)]
    points = [(n, 2) for n in x]
    variants = []
    canvas, (axes,) = style.figure()
    for number, variant in enumerate(("two-phase", "per-epoch")):
        schedule = replace(instance.schedule, variant=variant)
        errors = _errors(instance, schedule, "reshuffle", points, seeds, start=1000.0)
        names = {"instance": instance.name, "order": "reshuffle", "against": "n, from x = 1000"}
        rows += _rows(names | {"variant": variant}, points, errors)
        variants.append({"variant": variant, "n": x, "errors": errors.mean(axis=0).tolist()})
        style.curve(axes, x, errors, variant, number)
    style.finish(axes, "n", "mean squared distance", "equal, alpha = 3, 2 epochs from x = 1000")
    style.save(canvas, folder / "first-epoch.png")
    return variants


def _errors(
    instance: Instance,
    schedule: Schedule,
    order: str,
    points: Sequence[tuple[int, int]],
    seeds: int,
    start: float = 1.0,
) -> Floats:
    """Return the mean of x^2 over the copies. Points with the same n share a run."""
    errors = np.empty((seeds, len(points)))
    for n in dict.fromkeys(size for size, _ in points):
        columns = [place for place, point in enumerate(points) if point[0] == n]
        ends = [points[place][1] for place in columns]
        problem = Copies(instance, n, COPIES)
        squares = instances.squared_distances(problem, order, [schedule], ends, seeds, start)
        errors[:, columns] = squares[0] / COPIES
    return errors


def _bound(instance: Instance, n: int, epochs: int) -> float:
    run: Fields = {"n": n, "epochs": epochs, "L": instance.L, "r0": 1.0}
    G = 1 + instance.L * theory.radius(instance.schedule, lo=instance.lo, G_star=1.0, **run)
    bounds = theory.ahn_sra_bound(instance.schedule, mu=1, G=G, quadratic=instance.quadratic, **run)
    return float(bounds[-1])


def _predicted(instance: Instance, order: str, against: str, x: list[int]) -> float:
    if order == "replacement":
        return -1.0
    if instance.name in _RATES:
        return _RATES[instance.name][against]
    return style.slope(x, [instance.exact_errors(*point)[-1] for point in SWEEPS[against]])


def _rows(
    names: Fields, points: list[tuple[int, int]], errors: Floats, bounds: list[float] | None = None
) -> Iterator[Fields]:
    for place, (error, low, high) in enumerate(zip(*style.interval(errors), strict=True)):
        n, epochs = points[place]
        measured = {"error": error, "low": low, "high": high, "bound": bounds and bounds[place]}
        yield {**names, "n": n, "epochs": epochs, **measured}
