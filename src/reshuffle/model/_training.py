"""From encoded rows to a model, and to an honest score for it."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from reshuffle import _checks, losses
from reshuffle._types import Array, Floats, MatrixLike
from reshuffle.data import Dataset
from reshuffle.data._encoder import Encoder, Number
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
_HOLD_ONE_IN = 5
_STRONGEST = 10
_PILOT_ROWS = 20_000
_PILOT_STEPS = 2_500_000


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


class Score(NamedTuple):
    """A metric on held-out rows, beside that of always giving the mean or the commonest class."""

    metric: str
    model: float
    baseline: float


class Coefficient(NamedTuple):
    feature: str
    value: float
    label: str | None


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


def with_epochs(data: Dataset | Store, recipe: Recipe) -> Recipe:
    """For a network, which would go on to memorise its rows, the epochs that generalise best.

    Pilot runs of doubling length are scored on rows that `held_out` does not score on.
    """
    if recipe.model != "mlp" or recipe.epochs or getattr(recipe.schedule, "length", None):
        return recipe
    if isinstance(data, Store):
        data = in_memory(_split(data, recipe.seed)[0])
    usable = np.flatnonzero(~_hold(data, recipe.seed))
    pilot = _rows(data, np.random.default_rng(recipe.seed).permutation(usable)[:_PILOT_ROWS])
    held = _hold(pilot, recipe.seed)
    if held.sum() < 10:
        return replace(recipe, epochs=100)
    seen, unseen = _rows(pilot, ~held), _rows(pilot, held)
    errors: dict[int, float] = {}
    best = epochs = 2
    while epochs <= min(4 * best, 1024, _PILOT_STEPS // len(seen.y)):
        model, _ = train(seen, replace(recipe, epochs=epochs))
        errors[epochs] = score(model, seen, unseen)[-1].model
        best, epochs = min(errors, key=errors.__getitem__), 2 * epochs
    return replace(recipe, epochs=best)


def _sharpness(model: Model, data: Dataset) -> float:
    """Platt's scaling of margins to log-odds, with no offset, so that no prediction changes."""
    margins = model.scores(data.X)
    problem = Linear(margins, data.y, "logistic", 1 / len(data.y), 0, False, data.weights)
    return max(float(solve(problem).w[0]), 1e-6)


def held_out(
    data: Dataset | Store, recipe: Recipe, full: Result, **options: Any
) -> tuple[int, list[Score]]:
    """Train again without a fifth of the rows: their number, and the scores on them."""
    # A run that is certain to reach the one optimum may start anywhere, and nothing leaks.
    # Nor need its rows be copied: it is enough that the others weigh nothing.
    certain = full.status == "converged" and full.gap is not None
    certain = certain and recipe.alpha > 0 and not recipe.epochs
    seen, unseen = _split(data, recipe.seed, by_weight=certain)
    if unseen.n < 2:
        return 0, []
    model, _ = train(seen, recipe, w0=full.w if certain else None, **options)
    return unseen.n, score(model, in_memory(seen), unseen)


def in_memory(data: Dataset | Store) -> Dataset:
    """The rows, or as many of a store's as its budget allows."""
    return data.excerpt(data.n) if isinstance(data, Store) else data


def _split(
    data: Dataset | Store, seed: int, by_weight: bool = False
) -> tuple[Dataset | Store, Dataset]:
    """The rows to train on, and those to score on."""
    if isinstance(data, Dataset):
        held = _hold(data, seed)
        weights = np.where(held, 0.0, 1.0 if data.weights is None else data.weights)
        seen = replace(data, weights=weights) if by_weight else _rows(data, ~held)
        return seen, _rows(data, held)
    unseen = data.excerpt(max(data.n // _HOLD_ONE_IN, 1))
    weighing = unseen if unseen.weights is None else _rows(unseen, unseen.weights > 0)
    return data.without(unseen.n), weighing


def _hold(data: Dataset, seed: int) -> Array:
    """Every fifth row of each class, at random. Rows that weigh nothing are never chosen."""
    order = np.random.default_rng(seed).permutation(len(data.y))
    if data.weights is not None:
        order = order[data.weights[order] > 0]
    groups = data.y[order].astype(np.int16) if data.classes else np.zeros(len(order), np.int16)
    counts = np.bincount(groups)
    ranks = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
    held = np.zeros(len(data.y), dtype=bool)
    held[order[groups.argsort(kind="stable")][ranks % _HOLD_ONE_IN == _HOLD_ONE_IN - 1]] = True
    return held


def _rows(data: Dataset, chosen: Array) -> Dataset:
    weights = None if data.weights is None else data.weights[chosen]
    return replace(data, X=data.X[chosen], y=data.y[chosen], weights=weights)


def score(model: Model, seen: Dataset, unseen: Dataset) -> list[Score]:
    """The familiar metric, then an error."""

    def mean(values: Floats) -> float:
        return float(np.average(values, weights=unseen.weights))

    target, y = model.encoder.target, unseen.y
    if isinstance(target, Number):
        guesses = model.scores(unseen.X)[:, 0], np.average(seen.y, weights=seen.weights)
        errors = [mean((y - guess) ** 2) for guess in guesses]
        spread = mean((y - mean(y)) ** 2) or np.nan
        return [
            Score("r2", *(1 - error / spread for error in errors)),
            Score("rmse", *(error**0.5 * target.scale for error in errors)),
        ]
    labels, probabilities = y.astype(np.intp), model.outputs(unseen.X)
    shares = np.bincount(seen.y.astype(np.intp), seen.weights, len(seen.classes))
    chances = probabilities[np.arange(len(y)), labels], shares[labels] / shares.sum()
    choices = probabilities.argmax(axis=1), shares.argmax()
    return [
        Score("accuracy", *(mean(labels == choice) for choice in choices)),
        Score("log_loss", *(mean(-np.log(np.maximum(p, 1e-15))) for p in chances)),
    ]


def strongest(model: Model, X: MatrixLike) -> list[Coefficient]:
    """A linear model's coefficients that move its output most over the rows of `X`."""
    if len(model.layers) > 1:
        return []
    encoder, (W, _) = model.encoder, model.layers[0]
    X = X[:: max(X.shape[0] // 20_000, 1)]
    squares = X.power(2) if sparse.issparse(X) else X * X
    spread = np.sqrt(np.maximum(squares.mean(axis=0) - X.mean(axis=0) ** 2, 0))
    effects = np.abs(W).max(axis=1) * spread
    unit = encoder.target.scale if isinstance(encoder.target, Number) else 1.0
    labels = encoder.classes[-W.shape[1] :]
    found = []
    for j in np.argsort(-effects, kind="stable")[:_STRONGEST]:
        k = np.abs(W[j]).argmax()
        label = labels[k] if labels else None
        found.append(Coefficient(str(encoder.features[j]), float(W[j, k] * unit), label))
    return found
