"""The report of a fit: plain values, as JSON can hold them."""

import math
from pathlib import Path
from typing import Any

from reshuffle.data import Dataset, Store
from reshuffle.model.coefficients import strongest
from reshuffle.model.model import Model
from reshuffle.model.recipe import Recipe
from reshuffle.model.training import in_memory
from reshuffle.model.validation import Score
from reshuffle.solver import Result


def report(
    model: Model,
    rows: Dataset | Store,
    recipe: Recipe,
    result: Result,
    held_out: tuple[int, list[Score]],
    out: Path | None,
) -> dict[str, Any]:
    encoder = model.encoder
    count, scores = held_out
    return {
        "rows": rows.n,
        "features": encoder.width,
        "target": encoder.target.name,
        "task": encoder.task,
        "classes": list(encoder.classes) or None,
        "model": recipe.model,
        "loss": recipe.loss_for(encoder),
        "method": result.method,
        "status": result.status,
        "message": result.message,
        "objective": _finite(result.value),
        "gap": _finite(result.gap),
        "epochs": result.epochs,
        "held_out_rows": count,
        "held_out": {score.metric: _finite(score.model) for score in scores},
        "baseline": {score.metric: _finite(score.baseline) for score in scores},
        "coefficients": [item._asdict() for item in strongest(model, in_memory(rows).X)],
        "notes": list(rows.notes),
        "out": out and str(out),
    }


def _finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None
