"""Early stopping on held-out rows."""

import numpy as np
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split

from reshuffle import _checks
from reshuffle._types import Array
from reshuffle.problems import MLP
from reshuffle.sklearn.base import Examples
from reshuffle.solver import State


def hold_out(data: Examples, fraction: float, seed: int, classes: Array | None) -> list[Examples]:
    """Rows to train on, and rows to score. Classes keep their shares, and weightless rows go."""
    if _checks.positive("validation_fraction", fraction) >= 1:
        raise ValueError(f"validation_fraction must be less than 1, not {fraction!r}")
    _, y, weights = data
    rows = np.arange(len(y)) if weights is None else np.flatnonzero(weights)
    strata = None if classes is None else y[rows]
    parts = train_test_split(rows, test_size=fraction, random_state=seed % 2**32, stratify=strata)
    if len(parts[1]) < 2:
        raise ValueError("early stopping needs two held-out rows: raise validation_fraction")
    return [data.take(part) for part in parts]


class EarlyStopping:
    """A callback that scores each epoch, by accuracy or R2, and keeps the best iterate."""

    def __init__(self, problem: MLP, held: Examples, tol: float | None, patience: int) -> None:
        self._problem, self._held, self._patience = problem, held, patience
        self._tol = -np.inf if tol is None else _checks.non_negative("tol", tol)
        self.scores: list[float] = []
        self.best_w: Array | None = None

    def __call__(self, state: State) -> bool:
        X, y, weights = self._held
        predicted, scores = self._problem.predict(state.w, X), self.scores
        if self._problem.classes is None:
            scores.append(r2_score(y, predicted, sample_weight=weights))
        else:
            scores.append(float(np.average(y == predicted, weights=weights)))
        if scores[-1] == max(scores):
            self.best_w = state.w
        earlier, recent = scores[: -self._patience], scores[-self._patience :]
        return bool(earlier) and max(recent) <= max(earlier) + self._tol
