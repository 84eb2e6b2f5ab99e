"""This module trains a linear model, or the mean of several networks, on encoded rows."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from reshuffle import _threads
from reshuffle._forward import Layers
from reshuffle._types import Array, Floats
from reshuffle.data.dataset import Dataset, TrainingSet
from reshuffle.errors import DivergenceWarning
from reshuffle.model.model import Model
from reshuffle.model.recipe import Recipe, check_parameters
from reshuffle.networks import NetworkRecipe
from reshuffle.networks.ensemble import MOST_NETWORKS, train_ensemble
from reshuffle.problems import MLP, Linear
from reshuffle.solver import Result, quietly, solve

_ENSEMBLE_HIDDEN = 64, 64
#: A table is small with fewer features than this, and fewer entries.
_SMALL_WIDTH = 128
_SMALL_SIZE = 2**17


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


class SmallRidge(NamedTuple):
    """Fits that only serve a score need no proof, which on few rows costs more than they do."""

    #: The features, and then the target.
    table: Floats
    weights: Floats

    @classmethod
    def of(cls, rows: TrainingSet, recipe: Recipe) -> "SmallRidge | None":
        is_ridge = recipe.loss_for(rows.encoder) == "squared" and not recipe.l1_ratio
        is_small = rows.features < min(rows.n, _SMALL_WIDTH, _SMALL_SIZE / rows.n)
        if not (is_ridge and is_small and isinstance(rows, Dataset)):
            return None
        table = np.column_stack([rows.X.toarray() if sparse.issparse(rows.X) else rows.X, rows.y])
        return cls(table, np.ones(rows.n) if rows.weights is None else rows.weights)

    def layers(self, alpha: float) -> Layers:
        mean, C = self._moments(self.weights)
        W = np.linalg.solve(C[:-1, :-1] + alpha * np.eye(len(C) - 1), C[:-1, -1:])
        return [(W, mean[-1] - mean[:-1] @ W)]

    def losses(self, sides: Array) -> Callable[[Floats, int], Floats]:
        """Decompose all folds at once. `sides` counts the rows as (folds, train or test, rows)."""
        train, test = (sides * self.weights).swapaxes(0, 1)
        means, covariances = map(np.array, zip(*map(self._moments, train), strict=True))
        values, vectors = np.linalg.eigh(covariances[:, :-1, :-1])
        pulls = vectors.mT @ covariances[:, :-1, -1:]

        def losses_at(alphas: Floats, count: int) -> Floats:
            solutions = vectors @ (pulls / (np.maximum(values, 0)[..., None] + alphas))
            losses = np.empty((count, len(alphas)))
            for k, weights in enumerate(test[:count]):
                held = self.table[weights > 0] - means[k]
                errors = held[:, :-1] @ solutions[k] - held[:, -1:]
                losses[k] = weights[weights > 0] @ errors**2 / (2 * weights.sum())
            return losses

        return losses_at

    def _moments(self, weights: Floats) -> tuple[Floats, Floats]:
        shares = weights / weights.sum()
        mean = shares @ self.table
        return mean, (self.table.T * shares) @ self.table - np.outer(mean, mean)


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
