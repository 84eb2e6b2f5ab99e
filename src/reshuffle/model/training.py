"""From encoded rows to a model."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from reshuffle.data.dataset import Dataset, TrainingSet
from reshuffle.errors import DivergenceWarning
from reshuffle.model import network
from reshuffle.model.model import Model
from reshuffle.model.recipe import Recipe
from reshuffle.problems import MLP, Linear
from reshuffle.solver import Result, quietly, solve


def train(data: TrainingSet, recipe: Recipe, **options: Any) -> tuple[Model, Result]:
    """The model of these rows. `options` go to `solve`."""
    problem: Linear | MLP
    with quietly(), warnings.catch_warnings(action="ignore", category=DivergenceWarning):
        if recipe.model == "mlp":
            problem, result = network.train(data, recipe, **options)
        else:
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
    result = replace(result, message=result.message.replace("l2=", "--alpha "))
    if result.status == "diverged":
        raise ValueError(f"{result.message} No model was saved.")
    if isinstance(problem, MLP):
        return Model(data.encoder, problem.unpack(result.w)), result
    coef, intercept = problem.unpack(result.w)
    layer = np.atleast_2d(coef).T, np.atleast_1d(intercept)
    model = Model(data.encoder, [layer], link="log" if recipe.has_log_link else "identity")
    if data.classes and problem.loss not in ("logistic", "multinomial"):
        model = replace(model, sharpness=_sharpness(model, data.excerpt()))
    return model, result


def _sharpness(model: Model, data: Dataset) -> float:
    """Platt's scaling of margins to log-odds, with no offset, so that no prediction changes."""
    margins = model.scores(data.X)
    problem = Linear(margins, data.y, "logistic", 1 / len(data.y), 0, False, data.weights)
    with quietly():
        return max(float(solve(problem).w[0]), 1e-6)
