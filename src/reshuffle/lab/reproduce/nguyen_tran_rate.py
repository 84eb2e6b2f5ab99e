"""This module measures what an accuracy costs where Nguyen and Tran's Theorem 2 holds."""

from pathlib import Path

import numpy as np

from reshuffle import theory
from reshuffle.lab import output, style
from reshuffle.lab.output import Fields
from reshuffle.problems import Linear
from reshuffle.schedules import NguyenTran
from reshuffle.solver import solve
from reshuffle.theory.problem_constants import Facts

ROWS = 8
COLUMNS = 32
EPOCHS = [2**power for power in range(10, 15)]
#: Their cost is `n / eps^1.5` gradients.
EXPONENT = 1.5
#: What is measured, and its label.
_ERRORS = {"bound": "Theorem 2's bound", "mean": "mean over epochs", "best": "best epoch"}


def interpolating_problem() -> Linear:
    """Return least squares with more columns than rows, so that one point fits every row."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROWS, COLUMNS))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    return Linear(X, rng.normal(size=ROWS), intercept=False)


def reproduce(folder: Path) -> list[Fields]:
    """Write `theorem-2.png` and its numbers. Return the exponent of the cost for each error."""
    numbers = folder / "theorem-2.json"
    if not numbers.exists():
        output.write_json(numbers, _measure())
    found = output.read_json(numbers, ["gradients", *_ERRORS])
    gradients = found["gradients"]
    exponents = []
    canvas, (axes,) = style.figure()
    for series, (name, label) in enumerate(_ERRORS.items()):
        exponent = -style.slope(found[name], gradients)
        exponents.append({"error": label, "exponent": exponent, "paper": EXPONENT})
        draw = style.bound if name == "bound" else style.curve
        draw(axes, found[name], gradients, f"{label}: exponent {exponent:.2f}", series)
    style.finish(axes, "F - F*", "gradients", f"Theorem 2's schedule; the paper has {EXPONENT}")
    style.save(canvas, folder / "theorem-2.png")
    return exponents


def _measure() -> Fields:
    """Each budget has its own schedule, and so its own run."""
    problem = interpolating_problem()
    bounds, r0, _ = Facts(problem, None).nguyen_tran()
    least = theory.solution(problem).value
    found: Fields = {"gradients": [problem.n * epochs for epochs in EPOCHS]}
    found |= {name: [] for name in _ERRORS}
    for epochs in EPOCHS:
        run = solve(problem, schedule=NguyenTran(epochs), record=1)
        at_starts = run.history["value"][:-1] - least
        found["bound"].append(bounds.theorem_2(epochs, r0).bound)
        found["mean"].append(float(at_starts.mean()))
        found["best"].append(float(at_starts.min()))
    return found
