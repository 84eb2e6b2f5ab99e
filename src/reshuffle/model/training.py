"""This module trains a linear model, or the mean of several networks, on encoded rows."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reshuffle import _threads
from reshuffle._forward import Layers
from reshuffle._types import Floats
from reshuffle.data.dataset import Dataset, TrainingSet
from reshuffle.errors import DivergenceWarning
from reshuffle.model.model import Model
from reshuffle.model.recipe import Recipe, check_parameters
from reshuffle.networks import NetworkRecipe
from reshuffle.networks.ensemble import MOST_NETWORKS, train_ensemble
from reshuffle.problems import MLP, Linear
from reshuffle.solver import Result, quietly, solve

_ENSEMBLE_HIDDEN = 64, 64


def train(
    data: TrainingSet, recipe: Recipe, w0: Floats | None = None, **options: Any
) -> tuple[Model, Result]:
    """Return the model of these rows. The `options` are a `checkpoint` and `progress`."""
    with quietly(), warnings.catch_warnings(action="ignore", category=DivergenceWarning):
        if recipe.averages_networks:
            layers, result = _train_networks(data, recipe, **options)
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


def _train_networks(
    data: TrainingSet, recipe: Recipe, checkpoint: Path | None = None, progress: bool = False
) -> tuple[Layers, Result]:
    """Return the mean of several networks that stop on held-out rows."""
    check_parameters(data.features * _ENSEMBLE_HIDDEN[0] * MOST_NETWORKS)
    networks = NetworkRecipe(
        hidden=_ENSEMBLE_HIDDEN,
        loss=recipe.loss_for(data.encoder),
        l2=recipe.strength,
        dtype="auto",
        method=recipe.method,
        order=recipe.order,
        schedule=recipe.schedule,
        seed=recipe.seed,
        checkpoint=checkpoint,
        progress=progress,
    )
    # A store's budget has room for one reader, and only the main thread hears a signal to save.
    threads = _threads.allowed() if isinstance(data, Dataset) and checkpoint is None else 1
    return train_ensemble(networks, _Undated(data, recipe), threads)


class _Undated(NamedTuple):
    """These rows are held out regardless of time, so that the latest are trained on too."""

    data: TrainingSet
    recipe: Recipe

    @property
    def n(self) -> int:
        return self.data.n

    def arguments(self) -> dict[str, Any]:
        return self.data.arguments()

    def hold_out(self, share: float, seed: int) -> tuple["_Undated", "_Undated"]:
        seen, unseen = self.data.hold_out(share, seed, by_time=False)
        judges = unseen.excerpt()
        if judges.n and not self.recipe.can_fit(judges):  # the rare class or count gave no row
            seen = self.data
            judges = seen.excerpt()
        return self._replace(data=seen), self._replace(data=judges)


def _sharpness(model: Model, data: Dataset) -> float:
    """Fit Platt's scaling of margins to log-odds, with no offset, so that no prediction changes."""
    margins = model.scores(data.X)
    problem = Linear(margins, data.y, "logistic", 1 / len(data.y), 0, False, data.weights)
    with quietly():
        return max(float(solve(problem).w[0]), 1e-6)
