"""From encoded rows to a model."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reshuffle import _checks, losses
from reshuffle.data import Dataset
from reshuffle.data._encoder import Encoder
from reshuffle.data._store import Store
from reshuffle.errors import DivergenceWarning
from reshuffle.methods import Method
from reshuffle.model._model import Model
from reshuffle.problems import MLP, Linear
from reshuffle.schedules import Schedule
from reshuffle.solver import Result, solve

MODELS = ("linear", "mlp")
MAX_PARAMETERS = 100_000_000
_HIDDEN = (300, 100)


@dataclass(frozen=True)
class Recipe:
    """How to train. It is checked when made, before any data are read."""

    model: str = "linear"
    loss: str | None = None
    alpha: float = 1e-4
    method: str | Method = "auto"
    order: str = "reshuffle"
    schedule: float | Schedule | None = None
    epochs: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        _checks.one_of("model", self.model, MODELS)
        _checks.non_negative("alpha", self.alpha)
        if self.model == "mlp" and self.loss is not None:
            _checks.one_of("loss for a network", self.loss, ["squared", "logistic", "multinomial"])

    def task(self, asked: str | None) -> str | None:
        """The task that the user has asked for, outright or by naming a loss."""
        if self.loss is None:
            return asked
        implied = "classification" if losses.classifies(self.loss) else "regression"
        if asked not in (None, implied):
            raise ValueError(f"the loss {self.loss!r} is for {implied}, not {asked}")
        return implied

    def loss_for(self, encoder: Encoder) -> str:
        loss = self.loss or encoder.loss
        several = self.model == "mlp" or len(encoder.classes) > 2
        return "multinomial" if loss == "logistic" and several else loss

    def problem(self, data: Dataset | Store, intercept: bool = True) -> Linear | MLP:
        encoder = data.encoder
        parameters = encoder.width * (_HIDDEN[0] if self.model == "mlp" else len(data.classes))
        if parameters > MAX_PARAMETERS:
            raise ValueError(
                f"the model would have {parameters:,} parameters, "
                f"over the limit of {MAX_PARAMETERS:,}"
            )
        shared: dict[str, Any] = {"X": data, "loss": self.loss_for(encoder), "l2": self.alpha}
        if isinstance(data, Dataset):
            classes = np.arange(len(data.classes)) if data.classes else None
            shared.update(X=data.X, y=data.y, weights=data.weights, classes=classes)
        if self.model == "mlp":
            return MLP(hidden=_HIDDEN, **shared)
        return Linear(intercept=intercept, **shared)


def train(data: Dataset | Store, recipe: Recipe, **options: Any) -> tuple[Model, Result]:
    """The model of all these rows. `options` go to `solve`."""
    problem = recipe.problem(data)
    with warnings.catch_warnings(action="ignore", category=DivergenceWarning):
        result = solve(
            problem,
            method=recipe.method,
            order=recipe.order,
            schedule=recipe.schedule,
            epochs=recipe.epochs,
            seed=recipe.seed,
            **options,
        )
    if result.status == "diverged":
        raise ValueError(f"{result.message} No model was saved.")
    if isinstance(problem, MLP):
        return Model(data.encoder, problem.unpack(result.w)), result
    coef, intercept = problem.unpack(result.w)
    model = Model(data.encoder, [(np.atleast_2d(coef).T, np.atleast_1d(intercept))])
    if data.classes and problem.loss not in ("logistic", "multinomial"):
        model = replace(model, sharpness=_sharpness(model, in_memory(data)))
    return model, result


def _sharpness(model: Model, data: Dataset) -> float:
    """Platt's scaling of margins to log-odds, with no offset, so that no prediction changes."""
    margins = model.scores(data.X)
    problem = Linear(margins, data.y, "logistic", 1 / len(data.y), 0, False, data.weights)
    return max(float(solve(problem).w[0]), 1e-6)


def in_memory(data: Dataset | Store) -> Dataset:
    """The rows, or as many of a store's as its budget allows."""
    return data.excerpt(data.n) if isinstance(data, Store) else data
