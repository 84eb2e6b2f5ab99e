"""This module writes the report of a fit in plain values, as JSON can hold them."""

import math
from pathlib import Path
from typing import Any

from reshuffle.data.dataset import TrainingSet
from reshuffle.model.recipe import Recipe
from reshuffle.model.scores import Scores
from reshuffle.model.validation import Examination
from reshuffle.solver import Result


def of_fit(
    rows: TrainingSet, recipe: Recipe, chosen: bool, result: Result, out: Path | None
) -> dict[str, Any]:
    """Say what was fitted. The coefficients are many, so `Model.report` adds them when asked."""
    encoder = rows.encoder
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
        "out": out and str(out),
    }


def of_score(examination: Examination, scores: Scores | None) -> dict[str, Any]:
    """Say how the model did on held-out rows, and which those were."""
    time, groups = (examination.time, examination.groups) if scores else (None, None)
    return {
        "question": scores and examination.question,
        "held_out_rows": scores.rows if scores else 0,
        "held_out_by": time and time.name,
        "held_out_from": time and examination.start,
        "held_out_groups": groups and groups.name,
        "held_out": _all_finite(scores.model if scores else {}),
        "baseline": _all_finite(scores.baseline if scores else {}),
        "totals": scores and scores.totals and _all_finite(scores.totals),
        "verdict": scores and _verdict(scores),
    }


def identifier_note(column: str, scores: Scores) -> str:
    metrics = ", ".join(f"{name} {value:.4g}" for name, value in scores.model.items())
    return (
        f"{column!r} looks like an identifier, and repeats. On new values of it the model scores "
        f"{metrics}: if those are what you will predict, name it with --group"
    )


def _verdict(scores: Scores) -> str | None:
    metric = next(iter(scores.model))
    model, baseline = scores.model[metric], scores.baseline[metric]
    if model < baseline:
        return None
    return (
        "On these rows the model does no better than the baseline, which ignores every feature: "
        f"its {metric} is {model:.4g}, against {baseline:.4g}."
    )


def _all_finite(values: dict[str, float]) -> dict[str, float | None]:
    return {name: _finite(value) for name, value in values.items()}


def _finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None
