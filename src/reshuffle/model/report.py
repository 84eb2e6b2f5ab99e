"""The report of a fit: plain values, as JSON can hold them."""

import math
from pathlib import Path
from typing import Any

from reshuffle.data.dataset import TrainingSet
from reshuffle.model.recipe import Recipe
from reshuffle.model.scores import Score
from reshuffle.solver import Result


def summary(
    rows: TrainingSet,
    recipe: Recipe,
    chosen: bool,
    result: Result,
    held_out: tuple[int, list[Score]],
    out: Path | None,
) -> dict[str, Any]:
    """All but the coefficients, which are many, and which `Model.report` adds when asked."""
    encoder = rows.encoder
    timeline = encoder.timeline if held_out[0] else None
    count, scores = held_out
    return {
        "rows": rows.n,
        "features": encoder.width,
        "target": encoder.target.name,
        "task": encoder.task,
        "classes": list(encoder.classes) or None,
        "model": recipe.model,
        "loss": recipe.loss_for(encoder),
        "alpha": recipe.strength,
        "alpha_chosen": chosen,
        "l1_ratio": recipe.l1_ratio,
        "method": result.method,
        "status": result.status,
        "message": result.message,
        "objective": _finite(result.value),
        "gap": _finite(result.gap),
        "epochs": result.epochs,
        "held_out_rows": count,
        "held_out_by": timeline and timeline.name,
        "held_out_from": timeline and timeline.cutoff_text,
        "held_out": {score.metric: _finite(score.model) for score in scores},
        "baseline": {score.metric: _finite(score.baseline) for score in scores},
        "notes": list(rows.notes),
        "out": out and str(out),
    }


def _finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None
