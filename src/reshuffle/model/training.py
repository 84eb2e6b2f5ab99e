"""From encoded rows to a model."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from reshuffle._forward import Layers
from reshuffle._types import Floats
from reshuffle.data.dataset import Dataset, TrainingSet
from reshuffle.errors import DivergenceWarning
from reshuffle.model import network
from reshuffle.model.model import Model
from reshuffle.model.recipe import Recipe
from reshuffle.problems import MLP, Linear
from reshuffle.solver import Result, quietly, solve


def train(
    data: TrainingSet, recipe: Recipe, w0: Floats | None = None, **options: Any
) -> tuple[Model, Result]:
    """Return the model of these rows. The `options` are a `checkpoint` and `progress`."""
    with quietly(), warnings.catch_warnings(action="ignore", category=DivergenceWarning):
        if recipe.averages_networks:
            layers, result = network.train(data, recipe, **options)
        else:
            layers, result = _minimise(data, recipe, w0=w0, **options)
    result = replace(result, message=result.message.replace("l2=", "--alpha "))
    if result.status == "diverged":
        raise ValueError(f"{result.message} No model was saved.")
    model = Model(data.encoder, layers, link="log" if recipe.has_log_link else "identity")
    if data.classes and recipe.loss_for(data.encoder) not in ("logistic", "multinomial"):
        model = replace(model, sharpness=_sharpness(model, data.excerpt()))
    return model, result


def _minimise(data: TrainingSet, recipe: Recipe, **options: Any) -> tuple[Layers, Result]:
    problem = recipe.problem(data)
    result = solve(
        problem,
        method=recipe.method,
        order=recipe.order,
        schedule=recipe.schedule,
        epochs=recipe.epochs,
        seed=recipe.seed,
        **options,
    )
    if isinstance(problem, MLP):
        return problem.unpack(result.w), result
    coef, intercept = problem.unpack(result.w)
    return [(np.atleast_2d(coef).T, np.atleast_1d(intercept))], result


def _sharpness(model: Model, data: Dataset) -> float:
    """Platt's scaling of margins to log-odds, with no offset, so that no prediction changes."""
    margins = model.scores(data.X)
    problem = Linear(margins, data.y, "logistic", 1 / len(data.y), 0, False, data.weights)
    with quietly():
        return max(float(solve(problem).w[0]), 1e-6)
