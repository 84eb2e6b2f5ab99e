"""Linear models, under the names of scikit-learn's SGD estimators."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.metaestimators import available_if

from reshuffle import _checks, _threads, losses, orders
from reshuffle._types import Floats, MatrixLike
from reshuffle.methods import Method
from reshuffle.problems import Linear
from reshuffle.schedules import Schedule
from reshuffle.sklearn._base import Batch, Classifier, Estimator, Regressor, Scales
from reshuffle.sklearn._online import Online
from reshuffle.solver import Result
from reshuffle.solver.bookmark import Bookmark
from reshuffle.solver.call import choose_method
from reshuffle.solver.tuning import Tuned

_RENAMED = {"log_loss": "logistic", "squared_error": "squared"}
_SAMPLED_ROWS = 256


class _LinearModel(Estimator):
    """One `Linear` problem, or one for each class. Subclasses add `_count` and `_targets`."""

    def _fit(self, batch: Batch, warm: bool) -> list[Result]:
        def task(k: int) -> tuple[Result, Bookmark]:
            problem = self._problem(batch, k)
            bookmark = Bookmark(self._point(k) if warm else problem.initial())
            method = self._method(problem)
            result = self._solve(problem, method, bookmark)
            if method == "auto" and self.schedule is None:  # whose state belongs to these rows
                bookmark = Bookmark(result.w, max(result.epochs, 1))
            return result, bookmark

        classes = range(self._count())
        threads = _threads.allowed() if len(classes) > 1 else 1
        fits = _threads.on_threads(task, classes, threads) if threads > 1 else [*map(task, classes)]
        results = self._keep(fits, certified=True)
        columns, targets = self._measure(_sample(batch))
        self._scales = Scales(columns._replace(rows=len(batch.y)), targets)
        return [result for result in results if result.status != "converged"]

    def _partial_fit(self, batch: Batch, first: bool) -> None:
        new = self._measure(batch)
        earlier, scales = (new, new) if first else (self._scales, self._scales.merge(new))
        online = Online(*scales, earlier.columns, new.columns.weight / scales.columns.weight)

        def task(k: int) -> tuple[Result, Bookmark]:
            problem = self._problem(batch, k)
            bookmark = Bookmark(problem.initial()) if first else self._bookmark(k)
            method = self._method(problem)
            method = online if method == "auto" and self.schedule is None else method
            return self._solve(problem, method, bookmark, epochs=1, tol=None), bookmark

        self._keep([task(k) for k in range(self._count())], certified=False)
        self._scales = scales

    def _problem(self, batch: Batch, k: int) -> Linear:
        alpha = _checks.non_negative("alpha", self.alpha)
        ratios = {"l2": 0, "l1": 1, "elasticnet": self.l1_ratio}
        ratio = _checks.lookup("penalty", "l2" if self.penalty is None else self.penalty, ratios)
        if _checks.non_negative("l1_ratio", ratio) > 1:
            raise ValueError(f"l1_ratio must be between 0 and 1, not {ratio!r}")
        l2, l1 = (0.0, 0.0) if self.penalty is None else (alpha * (1 - ratio), alpha * ratio)
        settings = {"l2": l2, "l1": l1, "intercept": self.fit_intercept, "epsilon": self.epsilon}
        return Linear(batch.X, weights=batch.weights, **settings, **self._targets(batch, k))

    def _loss(self) -> tuple[Any, bool]:
        """The loss as `Linear` takes it, and whether it is one for labels."""
        if not isinstance(self.loss, str):
            return self.loss, getattr(self.loss, "binary", False)
        _checks.one_of("loss", self.loss, [*_RENAMED, *losses.NAMED])
        name = _RENAMED.get(self.loss, self.loss)
        return name, losses.classifies(name)

    def _method(self, problem: Linear) -> str | Method:
        """Tuned steps must not depend on `max_iter`, or `partial_fit` could not repeat them."""
        if self.solver == "auto":
            return "auto"
        method = choose_method(self.solver, problem, scheduled=self.schedule is not None)
        return replace(method, cools=False) if isinstance(method, Tuned) else method

    def _point(self, k: int) -> Floats:
        """The `w` of problem k that `coef_` and `intercept_` stand for."""
        rows = slice(k, k + 1) if self._count() > 1 else slice(None)
        intercepts = self.intercept_[rows] if self.fit_intercept else np.empty(0)
        return np.concatenate([np.atleast_2d(self.coef_)[rows].ravel(), intercepts])

    def _bookmark(self, k: int) -> Bookmark:
        """Where problem k stands. Only `coef_` counts once it, or what it means, has changed."""
        w = self._point(k)
        if len(self._ends) == self._count() and np.array_equal(w, self._ends[k][0]):
            return replace(self._ends[k][1])
        return Bookmark(w, max(self.n_iter_, 1))

    def _keep(self, fits: list[tuple[Result, Bookmark]], certified: bool) -> list[Result]:
        results = [result for result, _ in fits]
        self._ends = [(result.w, bookmark) for result, bookmark in fits]
        w, features = np.array([result.w for result in results]), self.n_features_in_
        size = w.shape[1] // (features + bool(self.fit_intercept)) * features
        coef = w[:, :size].reshape(-1, features).copy()
        self.coef_ = coef[0] if isinstance(self, Regressor) else coef
        self.intercept_ = w[:, size:].flatten() if self.fit_intercept else np.zeros(len(coef))
        self.n_iter_ = max(result.epochs for result in results)
        self.solver_ = ", ".join(dict.fromkeys(result.method for result in results))
        gaps, histories = [result.gap for result in results], [result.history for result in results]
        self.history_ = histories if len(results) > 1 else histories[0]
        self.gap_ = np.array(gaps) if len(results) > 1 else gaps[0]
        if not certified or None in gaps:
            self.gap_ = None
        return results

    def _scores(self, X: MatrixLike) -> Floats:
        return np.asarray(self._rows(X) @ np.atleast_2d(self.coef_).T + self.intercept_)


def _sample(batch: Batch) -> Batch:
    """A few rows, with the weight of all. Their spreads let `partial_fit` go on after `fit`."""
    weights = np.ones(len(batch.y)) if batch.weights is None else batch.weights
    rows = np.flatnonzero(weights)
    rows = rows[:: len(rows) // _SAMPLED_ROWS + 1]
    return Batch(batch.X[rows], batch.y[rows], weights[rows] * weights.sum() / weights[rows].sum())


class ShuffleClassifier(Classifier, _LinearModel):
    """A linear classifier that needs no scaling and no step size, and proves its answer.

    It minimises `sum s_i loss(x_i.w + b, y_i) / sum s_i + alpha * penalty(w)`.

    Parameters
    ----------
    loss : str or Loss
        "log_loss" (multinomial on several classes), "hinge", "squared_hinge", "modified_huber", or
        a loss of `ShuffleRegressor` on labels -1 and +1. All but the first fit one class against
        the rest.
    penalty : {"l2", "l1", "elasticnet", None}
        `norm2(w)^2 / 2`, `norm1(w)`, their mixture, or none.
    alpha : float
        The strength of the penalty.
    l1_ratio : float
        The share of L1 in "elasticnet".
    epsilon : float
        The width in the Huber and epsilon-insensitive losses.
    fit_intercept : bool
        The intercept is never penalised.
    class_weight : dict or "balanced", optional
        Multiplies the weight of each row, by its class.
    max_iter : int
        The most epochs that `fit` may take.
    tol : float or None
        Stop once the gap is at most `tol` times the objective. With None, nothing warns, and a
        given solver or schedule runs all its epochs.
    warm_start : bool
        Start `fit` from `coef_` and `intercept_`.
    random_state : int or RandomState, optional
        The seed of the orders.
    verbose : int
        Show progress on standard error.
    solver, order, schedule
        The `method`, `order` and `schedule` of `reshuffle.solve`.

    Attributes
    ----------
    classes_ : array
    coef_ : array of shape (1, d), or (classes, d) for more than two
    intercept_ : array of shape (1,) or (classes,)
    gap_ : float, array or None
        A proven bound on the objective's distance from its minimum; one for each class against the
        rest. None where there is no bound, and after `partial_fit`.
    n_iter_ : int
        The epochs of the longest fit, with any of `partial_fit`.
    solver_ : str
        What ran.
    history_ : dict, or a list with one for each class
        As `Result.history`.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = ShuffleClassifier().fit(X, y)
    >>> round(model.score(X, y), 2), model.gap_ < 1e-6
    (0.97, True)
    """

    def __init__(
        self,
        loss: str | losses.Loss = "log_loss",
        *,
        penalty: str | None = "l2",
        alpha: float = 1e-4,
        l1_ratio: float = 0.15,
        epsilon: float = 0.1,
        fit_intercept: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        max_iter: int = 1000,
        tol: float | None = 1e-6,
        warm_start: bool = False,
        random_state: Any = None,
        verbose: int = 0,
        solver: str | Method = "auto",
        order: orders.OrderLike = "reshuffle",
        schedule: float | Schedule | None = None,
    ) -> None:
        self._set_parameters(locals())

    def _count(self) -> int:
        jointly = len(self.classes_) == 2 or self._loss()[0] in ("logistic", "multinomial")
        return 1 if jointly else len(self.classes_)

    def _targets(self, batch: Batch, k: int) -> dict[str, Any]:
        (loss, for_labels), classes = self._loss(), len(self.classes_)
        if self._count() == 1 and classes > 2:
            return {"y": batch.y, "loss": "multinomial", "classes": np.arange(classes)}
        signs = np.where(batch.y == (k if classes > 2 else 1), 1.0, -1.0)
        loss = "logistic" if loss == "multinomial" else loss
        return {"y": signs, "loss": loss, "classes": [-1.0, 1.0] if for_labels else None}

    def decision_function(self, X: MatrixLike) -> Floats:
        """The margins: one for each row with two classes, otherwise a column for each class."""
        scores = self._scores(X)
        return scores if scores.shape[1] > 1 else scores[:, 0]

    def _has_probabilities(self) -> bool:
        if self.loss not in ("log_loss", "logistic", "multinomial", "modified_huber"):
            raise AttributeError(f"the loss {self.loss!r} gives no probabilities")
        return True

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: MatrixLike) -> Floats:
        """The probability of each class, under "log_loss" or "modified_huber"."""
        if self.loss != "modified_huber":
            return np.exp(self._log_softmax(X))
        shares = (np.clip(self._scores(X), -1, 1) + 1) / 2  # Zadrozny and Elkan, KDD 2002
        shares = shares if shares.shape[1] > 1 else np.hstack([1 - shares, shares])
        shares[~shares.any(axis=1)] = 1.0
        return np.asarray(shares / shares.sum(axis=1, keepdims=True))

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: MatrixLike) -> Floats:
        """The logarithm of `predict_proba`."""
        if self.loss != "modified_huber":
            return self._log_softmax(X)
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.predict_proba(X)))


class ShuffleRegressor(Regressor, _LinearModel):
    """A linear regression that needs no scaling and no step size, and proves its answer.

    It minimises `sum s_i loss(x_i.w + b, y_i) / sum s_i + alpha * penalty(w)`.

    Parameters
    ----------
    loss : str or Loss
        "squared_error" (half the squared residual), "huber", "epsilon_insensitive" or
        "squared_epsilon_insensitive".
    penalty, alpha, l1_ratio, epsilon, fit_intercept, max_iter, tol, warm_start, random_state
        As in `ShuffleClassifier`.
    verbose, solver, order, schedule
        Likewise.

    Attributes
    ----------
    coef_ : array of shape (d,)
    intercept_ : array of shape (1,)
    gap_, n_iter_, solver_, history_
        As in `ShuffleClassifier`.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, scaled=False)
    >>> model = ShuffleRegressor(penalty="l1", alpha=50.0).fit(X, y)
    >>> int((model.coef_ == 0).sum()), round(model.score(X, y), 2)
    (4, 0.44)
    """

    def __init__(
        self,
        loss: str | losses.Loss = "squared_error",
        *,
        penalty: str | None = "l2",
        alpha: float = 1e-4,
        l1_ratio: float = 0.15,
        epsilon: float = 0.1,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-6,
        warm_start: bool = False,
        random_state: Any = None,
        verbose: int = 0,
        solver: str | Method = "auto",
        order: orders.OrderLike = "reshuffle",
        schedule: float | Schedule | None = None,
    ) -> None:
        self._set_parameters(locals())

    def _count(self) -> int:
        return 1

    def _targets(self, batch: Batch, k: int) -> dict[str, Any]:
        loss, for_labels = self._loss()
        if for_labels:
            raise ValueError(f"the loss {self.loss!r} is for classes: use ShuffleClassifier")
        return {"y": batch.y, "loss": loss}

    def predict(self, X: MatrixLike) -> Floats:
        """The predicted target of each row."""
        return self._scores(X)[:, 0]
