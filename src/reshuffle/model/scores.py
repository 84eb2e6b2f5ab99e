"""How well a model does on rows that it was not trained on."""

from typing import NamedTuple

import numpy as np

from reshuffle import losses
from reshuffle._types import Array, Floats
from reshuffle.data import Dataset
from reshuffle.data.encode.columns import Number
from reshuffle.model.model import Model
from reshuffle.problems import Linear
from reshuffle.solver import quietly, solve


class Score(NamedTuple):
    """A metric, beside that of always giving one answer: the best under the loss."""

    metric: str
    model: float
    baseline: float


def score(model: Model, loss: str, seen: Dataset, unseen: Dataset) -> list[Score]:
    """The familiar metrics first; the last is an error, of the kind that the loss minimises."""
    if isinstance(target := model.encoder.target, Number):
        return _regression(model, loss, seen, unseen, target.scale)
    return _classification(model, seen, unseen)


def _regression(
    model: Model, name: str, seen: Dataset, unseen: Dataset, unit: float
) -> list[Score]:
    loss = losses.resolve(name)
    y = unseen.y
    constant = np.full(unseen.n, _best_constant(name, seen))
    constant += 0.0 if unseen.offsets is None else unseen.offsets
    margins = model.scores(unseen.X, unseen.offsets)[:, 0], constant
    with np.errstate(all="ignore"):
        own = [_mean(loss.value(z, y), unseen) for z in margins]
        errors = [_mean((y - loss.inverse_link(z)) ** 2, unseen) for z in margins]
    if name.startswith("quantile:"):
        covered = (_mean(y <= z, unseen) for z in margins)
        return [Score("coverage", *covered), Score("pinball", *(mean * unit for mean in own))]
    spread = _mean((y - _mean(y, unseen)) ** 2, unseen) or np.nan
    scores = [
        Score("r2", *(1 - error / spread for error in errors)),
        Score("rmse", *(error**0.5 * unit for error in errors)),
    ]
    if loss.has_link:
        return [*scores, Score("deviance", *(2 * mean for mean in own))]
    return scores if name == "squared" else [*scores, Score(f"{name} loss", *own)]


def _best_constant(name: str, rows: Dataset) -> float:
    """The margin of the best model with no features: a mean, a rate or a quantile."""
    if name == "squared":
        return _mean(rows.y, rows)
    blank = Linear(np.zeros((rows.n, 1)), rows.y, name, weights=rows.weights, offset=rows.offsets)
    with quietly():
        return float(solve(blank).w[-1])


def _classification(model: Model, seen: Dataset, unseen: Dataset) -> list[Score]:
    labels = unseen.y.astype(np.intp)
    probabilities = model.outputs(unseen.X)
    shares = np.bincount(seen.y.astype(np.intp), seen.weights, len(seen.classes))
    chances = probabilities[np.arange(unseen.n), labels], shares[labels] / shares.sum()
    choices = probabilities.argmax(axis=1), shares.argmax()
    scores = [Score("accuracy", *(_mean(labels == choice, unseen) for choice in choices))]
    if len(shares) == 2:
        outputs = model.scores(unseen.X)  # unlike probabilities, they never saturate
        ranks = outputs[:, -1] - outputs[:, :-1].sum(axis=1)
        scores.append(Score("auc", _auc(ranks, labels, unseen.weights), 0.5))
    surprises = (-np.log(np.maximum(chance, 1e-15)) for chance in chances)
    return [*scores, Score("log_loss", *(_mean(values, unseen) for values in surprises))]


def _auc(ranks: Floats, labels: Array, weights: Floats | None) -> float:
    """The chance that a row of class 1 ranks above one of class 0. A tie counts half."""
    _, places = np.unique(ranks, return_inverse=True)
    counts = np.bincount(2 * places + labels, weights, 2 * places.max() + 2)
    negatives, positives = counts.reshape(-1, 2).T
    pairs = float(negatives.sum()) * float(positives.sum())
    return float(positives @ (negatives.cumsum() - negatives / 2)) / pairs if pairs else np.nan


def _mean(values: Array, rows: Dataset) -> float:
    return float(np.average(values, weights=rows.weights))
