"""The linear estimators set up their problems here, and go on from one call to the next."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from reshuffle import _checks, _threads, losses
from reshuffle._types import Floats, MatrixLike
from reshuffle.methods.online import Units
from reshuffle.problems import Linear
from reshuffle.problems.moments import Moments
from reshuffle.sklearn.base import Examples, Regressor
from reshuffle.sklearn.streaming import Streaming
from reshuffle.solver import Result
from reshuffle.solver.bookmark import Bookmark
from reshuffle.solver.call import choose_method, solve_within
from reshuffle.solver.outputs import solve_outputs
from reshuffle.solver.step_policies import BoldDriver
from reshuffle.solver.tuning import Tuned

_RENAMED = {"log_loss": "logistic", "squared_error": "squared"}
#: These are the defaults. Any other value shows that the user wants the parameter to count.
ALPHA = 1e-4
L1_RATIO = 0.15
EPSILON = 0.1
_classifies = lru_cache(losses.classifies)


class LinearModel(Streaming):
    """It solves one `Linear` problem, or one for each class or output.

    Subclasses add `_count` and `_targets`.
    """

    # An offset has no other use, so metadata routing passes it on without being asked.
    __metadata_request__fit = __metadata_request__partial_fit = {"offset": True}  # noqa: RUF012
    __metadata_request__predict = __metadata_request__score = {"offset": True}  # noqa: RUF012

    #: This is the value of `penalty` under which `l1_ratio` mixes L1 with L2.
    _mixture: str | None = "elasticnet"

    @property
    def penalty(self) -> Any:
        """A mixture that is all L1 reads as "l1", by which `SelectFromModel` knows a lasso."""
        given = self._given_penalty()
        is_mixture = isinstance(given, str | None) and given == self._mixture
        return "l1" if is_mixture and np.array_equal(self.l1_ratio, 1) else given

    @penalty.setter
    def penalty(self, value: Any) -> None:
        self.__dict__["penalty"] = value

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, each as it was given."""
        parameters: dict[str, Any] = super().get_params(deep)
        if "penalty" in parameters:
            parameters["penalty"] = self._given_penalty()
        return parameters

    def _given_penalty(self) -> Any:
        return vars(self).get("penalty")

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
            problem = self._problem(data, k, self._units(data, k))
            start = self._point(k) if warm else None
            if self.solver == "auto" and self.schedule is None:  # whose state suits no other rows
                return self._solve(problem, start)
            return self._solve(problem, Bookmark(problem.initial() if start is None else start))

        together = self._fit_together(data)
        rest = [k for k in range(self._count()) if k not in together]
        threads = _threads.allowed() if len(rest) > 1 else 1
        alone = _threads.on_threads(task, rest, threads) if threads > 1 else [*map(task, rest)]
        found = together | dict(zip(rest, alone, strict=True))
        fits = [found[k] for k in sorted(found)]
        self._keep(fits, certified=True)
        self._summarise(data)
        return [result for result in fits if result.status != "converged"]

    def _fit_together(self, data: Examples) -> dict[int, Result]:
        """Return the fits of those outputs that can share their passes over the rows."""
        if data.y.ndim == 1 or self.solver != "auto" or self.schedule is not None:
            return {}
        tol = _checks.optional(_checks.non_negative)("tol", self.tol)
        problem = self._problem(data, 0, self._units(data, 0))
        fits = [] if tol is None else solve_outputs(problem, data.y, tol)
        return {k: result for k, result in enumerate(fits) if result}

    def _partial_fit(self, data: Examples, first: bool) -> None:
        if data.y.ndim > 1:
            raise ValueError(
                f"partial_fit learns one output, not {data.y.shape[1]}: wrap this estimator in "
                "sklearn.multioutput.MultiOutputRegressor"
            )
        self._finish_summary()
        if self._is_online():
            return self._stream_on(data, first)
        self._count_rows(data, first)
        targets = self._scales and self._scales.targets

        def task(k: int) -> Result:
            problem = self._problem(data, k, self._units(data, k, targets))
            bookmark = Bookmark(problem.initial()) if first else self._bookmark(k)
            return self._solve(problem, bookmark, epochs=1, tol=None)

        self._keep([task(k) for k in range(self._count())], certified=False)

    def _unused_parameters(self) -> Iterator[tuple[str, str]]:
        if self.epsilon != EPSILON:
            given, usual = (losses.resolve(self._loss()[0], e) for e in (self.epsilon, EPSILON))
            if given.original == usual.original:
                yield "epsilon", f"under loss={self.loss!r}"
        penalty = self.penalty
        if penalty == self._mixture or self._mixture is None:
            return
        if self.l1_ratio not in (L1_RATIO, None, float(penalty == "l1")):
            yield "l1_ratio", f"under penalty={penalty!r}: pass penalty='elasticnet' to use it"
        if penalty is None and self.alpha not in (ALPHA, "auto", 0):
            yield "alpha", "under penalty=None"
        if penalty is None and self.penalty_weights is not None:
            yield "penalty_weights", "under penalty=None"

    def _has_relative_alpha(self) -> bool:
        return isinstance(self.alpha, str) and self.alpha == "auto"

    def _units(self, data: Examples, k: int, targets: Moments | None = None) -> Units:
        """Return what `alpha` is a multiple of. `targets` stands for those in `data`, if given."""
        if not (isinstance(self, Regressor) and self._has_relative_alpha()):
            return Units()
        if self.penalty is None or (self._loss()[0], self.penalty) == ("squared", "l2"):
            return Units()  # which spares measuring the targets
        loss = losses.resolve(self._loss()[0], self.epsilon)
        targets = targets or Moments.of(self._targets(data, k)["y"][:, None], data.weights)
        return Units.of(loss, float(targets.mean[0]), float(targets.spread[0]))

    def _problem(self, data: Examples, k: int, units: Units) -> Linear:
        alpha = ALPHA if self._has_relative_alpha() else _checks.non_negative("alpha", self.alpha)
        penalty = self._given_penalty()
        if penalty is None:
            return self._linear(data, k)
        if isinstance(penalty, tuple):
            return self._linear(data, k, l2=alpha * units.l2, penalty=penalty)
        ratio = _checks.lookup("penalty", penalty, {"l2": 0, "l1": 1, "elasticnet": self.l1_ratio})
        if _checks.non_negative("l1_ratio", ratio) > 1:
            raise ValueError(f"l1_ratio must be between 0 and 1, not {ratio!r}")
        return self._linear(data, k, l2=alpha * (1 - ratio) * units.l2, l1=alpha * ratio * units.l1)

    def _linear(self, data: Examples, k: int, **settings: Any) -> Linear:
        """Return problem k, with no penalty but those in `settings`."""
        settings |= {"intercept": self.fit_intercept, "epsilon": self.epsilon}
        settings |= {"bounds": self.bounds, "penalty_weights": self.penalty_weights}
        settings |= {"weights": data.weights, "offset": data.offset}
        return Linear(data.X, **settings, **self._targets(data, k))

    def _predicted(self, X: MatrixLike, offset: ArrayLike | None) -> Any:
        """A subclass may have its own `predict`, which takes no offset."""
        return self.predict(X) if offset is None else self.predict(X, offset)

    def _loss(self) -> tuple[Any, bool]:
        """Return the loss as `Linear` takes it, and whether it is one for labels."""
        if not isinstance(self.loss, str):
            return self.loss, losses.classifies(self.loss)
        name = _RENAMED.get(self.loss, self.loss)
        return name, _classifies(name)

    def _solve(self, problem: Linear, w0: Floats | Bookmark | None, **options: Any) -> Result:
        """Run `max_iter` epochs towards `tol`, unless `options` say otherwise."""
        method = self.solver
        if method != "auto":
            method = choose_method(method, problem, scheduled=self.schedule is not None)
        if isinstance(method, Tuned):  # `partial_fit` could not repeat steps that heed `max_iter`
            method = replace(method, policy=BoldDriver(cools=False))
        options = {"tol": self.tol, "progress": bool(self.verbose), **options}
        options |= {"method": method, "order": self.order, "w0": w0, "seed": self._seed}
        return solve_within(self.max_iter, problem, self.schedule, **options)

    def _point(self, k: int) -> Floats:
        """Return the `w` of problem k that `coef_` and `intercept_` stand for."""
        rows = slice(k, k + 1) if self._count() > 1 else slice(None)
        intercepts = self.intercept_[rows] if self.fit_intercept else np.empty(0)
        return np.concatenate([np.atleast_2d(self.coef_)[rows].ravel(), intercepts])

    def _bookmark(self, k: int) -> Bookmark:
        """Say where problem k stands. Only `coef_` counts once it, or its meaning, has changed."""
        w = self._point(k)
        if len(self._ends) == self._count() and np.array_equal(w, self._ends[k][0]):
            return self._ends[k][1]
        return Bookmark(w, max(self.n_iter_, 1))

    def _set_coefficients(self, points: list[Floats]) -> None:
        """This is the inverse of `_point`."""
        w = np.array(points)
        features = self.n_features_in_
        size = w.shape[1] // (features + bool(self.fit_intercept)) * features
        coef = w[:, :size].reshape(-1, features).copy()
        self.coef_ = coef[0] if isinstance(self, Regressor) and len(coef) == 1 else coef
        self.intercept_ = w[:, size:].flatten() if self.fit_intercept else np.zeros(len(coef))

    def _keep(self, results: list[Result], certified: bool) -> None:
        self._ends = [(result.w, result.bookmark) for result in results if result.bookmark]
        self._set_coefficients([result.w for result in results])
        self.n_iter_ = max(result.epochs for result in results)
        self.solver_ = ", ".join(dict.fromkeys(result.method for result in results))
        gaps = [result.gap for result in results]
        is_one = len(results) == 1
        self.history_ = results[0].history if is_one else [result.history for result in results]
        self.gap_ = None
        if certified and None not in gaps:
            self.gap_ = gaps[0] if is_one else np.array(gaps)
