"""This module scores a model on rows that it was not trained on, piece by piece."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from reshuffle import _forward, losses
from reshuffle._split.tally import Tally, in_order
from reshuffle._types import Array, Floats
from reshuffle.data.dataset import Dataset, TrainingSet
from reshuffle.data.encode.columns import Exposure, Number
from reshuffle.model.model import Model
from reshuffle.problems import Linear
from reshuffle.solver.path.alphas import null_model

#: The AUC is exact for so many distinct outputs. Beyond that, near neighbours count as tied.
_RANKS = 2**14
#: The last bits of an output may differ between equal rows.
_NOISY_BITS = 20


class Scores(NamedTuple):
    """These are metrics on some held-out rows, by name. The loss's own comes first."""

    rows: int
    model: dict[str, float]
    #: Of always giving one answer: the best for the training rows.
    baseline: dict[str, float]
    #: Under a log link, the predicted and the actual total of the target.
    totals: dict[str, float] | None = None


def score(model: Model, loss: str, seen: TrainingSet, unseen: TrainingSet) -> Scores:
    if isinstance(target := model.encoder.target, Number):
        return _regression(model, loss, seen, unseen, target.scale)
    return _classification(model, seen, unseen)


def _regression(
    model: Model, name: str, seen: TrainingSet, unseen: TrainingSet, unit: float
) -> Scores:
    loss = losses.resolve(name)
    constant = _best_constant(name, seen)
    mean = _means(unseen, lambda rows: rows.y, features=False)

    @np.errstate(all="ignore")
    def terms(rows: Dataset) -> Floats:
        offsets = np.zeros(rows.n) if rows.offsets is None else rows.offsets
        z = np.array([model.scores(rows.X)[:, 0], np.full(rows.n, constant)]) + offsets
        y = np.broadcast_to(rows.y, z.shape)
        predicted = loss.inverse_link(z)
        own = loss.value(z, y) * _exposure_weights(rows)
        return np.array([own, (y - predicted) ** 2, (y - mean) ** 2, predicted, y <= z])

    own, errors, spread, predicted, covered = _means(unseen, terms)
    spread[spread <= (1e-12 * mean) ** 2] = np.nan
    metrics = {"rmse": np.sqrt(errors) * unit, "r2": 1 - errors / spread}
    totals = None
    if name.startswith("quantile:"):
        metrics = {"pinball": own * unit, "coverage": covered}
    elif loss.has_link:
        metrics = {"deviance": 2 * own, **metrics}
        totals = {"predicted": float(predicted[0] * unseen.n), "actual": float(mean * unseen.n)}
    elif name != "squared":
        metrics = {f"{name} loss": own, **metrics}
    return _paired(unseen.n, metrics)._replace(totals=totals)


def _best_constant(name: str, rows: TrainingSet) -> float:
    """Return the margin of the best model with no features: a mean, a rate or a quantile."""
    if name == "squared":
        return float(_means(rows, lambda piece: piece.y, features=False))
    return float(null_model(Linear(loss=name, **rows.arguments()))[-1, 0])


def _classification(model: Model, seen: TrainingSet, unseen: TrainingSet) -> Scores:
    count = len(seen.classes)
    pieces = seen.pieces(features=False)
    shares = np.sum([np.bincount(p.y.astype(np.intp), p.weights, count) for p in pieces], axis=0)
    ranks = Tally(_RANKS)

    def terms(rows: Dataset) -> Floats:
        labels = rows.y.astype(np.intp)
        outputs = model.scores(rows.X)
        probabilities = _forward.softmax(model.sharpness * outputs)
        if count == 2:  # outputs, unlike probabilities, never saturate
            margins = outputs[:, -1] - outputs[:, :-1].sum(axis=1)
            tied: Array = in_order(margins) >> _NOISY_BITS
            ranks.add(tied, np.eye(2)[labels] * _weights(rows)[:, None])
        chances = probabilities[np.arange(rows.n), labels], shares[labels] / shares.sum()
        hits = labels == probabilities.argmax(axis=1), labels == shares.argmax()
        return np.array([-np.log(np.maximum(chances, 1e-15)), hits])

    metrics = dict(zip(["log_loss", "accuracy"], _means(unseen, terms), strict=True))
    if count == 2:
        metrics["auc"] = np.array([auc(*ranks.counts.T), 0.5])
    return _paired(unseen.n, metrics)


def auc(negatives: Floats, positives: Floats) -> float:
    """Return the chance that a positive ranks above a negative, from the counts at each rank."""
    pairs = float(negatives.sum()) * float(positives.sum())
    return float(positives @ (negatives.cumsum() - negatives / 2)) / pairs if pairs else np.nan


def _paired(rows: int, metrics: dict[str, Floats]) -> Scores:
    model, baseline = ({name: float(pair[k]) for name, pair in metrics.items()} for k in (0, 1))
    return Scores(rows, model, baseline)


def _means(rows: TrainingSet, terms: Callable[[Dataset], Floats], features: bool = True) -> Floats:
    """Return the weighted means of terms whose last axis runs over the rows of a piece."""
    total = weight = np.zeros(())
    for piece in rows.pieces(features):
        weights = _weights(piece)
        total = total + terms(piece) @ weights
        weight = weight + weights.sum()
    return total / weight


def _weights(rows: Dataset) -> Floats:
    """Return the weights as the user gave them."""
    return np.ones(rows.n) if rows.weights is None else rows.weights / _exposure_weights(rows)


def _exposure_weights(rows: Dataset) -> Floats | float:
    exposure = rows.encoder.exposure
    if isinstance(exposure, Exposure) and rows.offsets is not None:
        return exposure.weights(rows.offsets)
    return 1.0
