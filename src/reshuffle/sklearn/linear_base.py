"""How the linear estimators set up their problems, and go on from one call to the next."""

from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from reshuffle import _checks, _threads, losses
from reshuffle._types import Floats, MatrixLike
from reshuffle.methods import Method
from reshuffle.problems import Linear
from reshuffle.sklearn.base import Examples, Regressor
from reshuffle.sklearn.streaming import Streaming
from reshuffle.solver import Result
from reshuffle.solver.bookmark import Bookmark
from reshuffle.solver.call import choose_method
from reshuffle.solver.step_policies import BoldDriver
from reshuffle.solver.tuning import Tuned

_RENAMED = {"log_loss": "logistic", "squared_error": "squared"}


class LinearModel(Streaming):
    """One `Linear` problem, or one for each class. Subclasses add `_count` and `_targets`."""

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> Self:
        """Fit the model. `sample_weight` counts as repeated rows; `offset` is added to margins."""
        self._report(self._learn(X, y, sample_weight, offset))
        return self

    def _fit(self, data: Examples, warm: bool) -> list[Result]:
        def task(k: int) -> Result:
            problem = self._problem(data, k)
            method = self._method(problem)
            start = self._point(k) if warm else problem.initial()
            result = self._solve(problem, method, Bookmark(start))
            if method == "auto" and self.schedule is None:  # whose state belongs to these rows
                return replace(result, bookmark=Bookmark(result.w, max(result.epochs, 1)))
            return result

        classes = range(self._count())
        threads = _threads.allowed() if len(classes) > 1 else 1
        fits = _threads.on_threads(task, classes, threads) if threads > 1 else [*map(task, classes)]
        self._keep(fits, certified=True)
        self._summarise(data)
        return [result for result in fits if result.status != "converged"]

    def _partial_fit(self, data: Examples, first: bool) -> None:
        if self._is_online():
            return self._stream_on(data, first)

        def task(k: int) -> Result:
            problem = self._problem(data, k)
            bookmark = Bookmark(problem.initial()) if first else self._bookmark(k)
            return self._solve(problem, self._method(problem), bookmark, epochs=1, tol=None)

        self._keep([task(k) for k in range(self._count())], certified=False)
        self._count_rows(data, first)

    def _problem(self, data: Examples, k: int) -> Linear:
        alpha = _checks.non_negative("alpha", self.alpha)
        settings: dict[str, Any] = {}
        if isinstance(self.penalty, tuple):
            settings |= {"l2": alpha, "penalty": self.penalty}
        elif self.penalty is not None:
            ratios = {"l2": 0, "l1": 1, "elasticnet": self.l1_ratio}
            ratio = _checks.lookup("penalty", self.penalty, ratios)
            if _checks.non_negative("l1_ratio", ratio) > 1:
                raise ValueError(f"l1_ratio must be between 0 and 1, not {ratio!r}")
            settings |= {"l2": alpha * (1 - ratio), "l1": alpha * ratio}
        return self._linear(data, k, **settings)

    def _linear(self, data: Examples, k: int, **settings: Any) -> Linear:
        """Problem k, with no penalty but those in `settings`."""
        settings |= {"intercept": self.fit_intercept, "epsilon": self.epsilon}
        settings |= {"weights": data.weights, "offset": data.offset}
        return Linear(data.X, **settings, **self._targets(data, k))

    def _loss(self) -> tuple[Any, bool]:
        """The loss as `Linear` takes it, and whether it is one for labels."""
        if not isinstance(self.loss, str):
            return self.loss, losses.classifies(self.loss)
        name = _RENAMED.get(self.loss, self.loss)
        return name, losses.classifies(name)

    def _method(self, problem: Linear) -> str | Method:
        """Tuned steps must not depend on `max_iter`, or `partial_fit` could not repeat them."""
        if self.solver == "auto":
            return "auto"
        method = choose_method(self.solver, problem, scheduled=self.schedule is not None)
        if isinstance(method, Tuned):
            return replace(method, policy=BoldDriver(cools=False))
        return method

    def _point(self, k: int) -> Floats:
        """The `w` of problem k that `coef_` and `intercept_` stand for."""
        rows = slice(k, k + 1) if self._count() > 1 else slice(None)
        intercepts = self.intercept_[rows] if self.fit_intercept else np.empty(0)
        return np.concatenate([np.atleast_2d(self.coef_)[rows].ravel(), intercepts])

    def _bookmark(self, k: int) -> Bookmark:
        """Where problem k stands. Only `coef_` counts once it, or what it means, has changed."""
        w = self._point(k)
        if len(self._ends) == self._count() and np.array_equal(w, self._ends[k][0]):
            return cast(Bookmark, self._ends[k][1])
        return Bookmark(w, max(self.n_iter_, 1))

    def _set_coefficients(self, points: list[Floats]) -> None:
        """The inverse of `_point`."""
        w = np.array(points)
        features = self.n_features_in_
        size = w.shape[1] // (features + bool(self.fit_intercept)) * features
        coef = w[:, :size].reshape(-1, features).copy()
        self.coef_ = coef[0] if isinstance(self, Regressor) else coef
        self.intercept_ = w[:, size:].flatten() if self.fit_intercept else np.zeros(len(coef))

    def _keep(self, results: list[Result], certified: bool) -> None:
        self._ends = [(result.w, result.bookmark) for result in results]
        self._set_coefficients([result.w for result in results])
        self.n_iter_ = max(result.epochs for result in results)
        self.solver_ = ", ".join(dict.fromkeys(result.method for result in results))
        gaps = [result.gap for result in results]
        histories = [result.history for result in results]
        self.history_ = histories if len(results) > 1 else histories[0]
        self.gap_ = np.array(gaps) if len(results) > 1 else gaps[0]
        if not certified or None in gaps:
            self.gap_ = None
