"""Held-out rows: an honest score for a model, and how long to train a network."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from reshuffle._types import Array, Floats
from reshuffle.data import Dataset
from reshuffle.data.encode.encoder import Number
from reshuffle.data.store.store import Store
from reshuffle.model.model import Model
from reshuffle.model.recipe import Recipe
from reshuffle.model.training import in_memory, train
from reshuffle.solver import Result

_HOLD_ONE_IN = 5
_PILOT_ROWS = 20_000
_PILOT_STEPS = 2_500_000


class Score(NamedTuple):
    """A metric on held-out rows, beside that of always giving the mean or the commonest class."""

    metric: str
    model: float
    baseline: float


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
    return unseen.n, _score(model, in_memory(seen), unseen)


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
        errors[epochs] = _score(model, seen, unseen)[-1].model
        best, epochs = min(errors, key=errors.__getitem__), 2 * epochs
    return replace(recipe, epochs=best)


def _score(model: Model, seen: Dataset, unseen: Dataset) -> list[Score]:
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
