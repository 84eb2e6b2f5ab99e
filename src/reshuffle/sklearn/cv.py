"""These linear models choose their own penalty by cross-validation."""

import warnings
from numbers import Integral
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils.metaestimators import available_if

from reshuffle import _checks, losses
from reshuffle._types import MatrixLike
from reshuffle.penalties import Penalty
from reshuffle.problems import Linear
from reshuffle.sklearn import turns
from reshuffle.sklearn.base import Classifier, Examples
from reshuffle.sklearn.linear import ShuffleClassifier, ShuffleRegressor
from reshuffle.sklearn.linear_base import LinearModel
from reshuffle.solver.path.call import check_alphas, check_l1_ratio, check_problem
from reshuffle.solver.path.driver import PathDriver
from reshuffle.solver.path.fits import PathFit, losses_of, warning_for
from reshuffle.solver.path.folds import Fold, make_folds
from reshuffle.solver.path.result import Points, best_of
from reshuffle.solver.path.search import fit_grid


class _CrossValidated(LinearModel):
    """It fits the path of each of a linear estimator's problems, on the same folds."""

    #: The estimator of one penalty, which scorers are shown.
    _single: type[LinearModel]
    _mixture = None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "alpha_")

    @available_if(lambda _: False)  # type: ignore[untyped-decorator]
    def partial_fit(self, *arguments: Any, **keywords: Any) -> None:
        """There is none: the penalty is chosen from all rows at once."""

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Choose `alpha_`, and fit all rows with it. `groups` is for a splitter that needs them."""

        def learn(draft: Self) -> str:
            data = draft._weighed_examples(X, y, sample_weight, offset, first=True)
            return draft._cross_validate(data, sample_weight, groups)

        self._warn_of_unused_parameters(stacklevel=3)
        warning = turns.atomically(self, learn)
        if warning:
            warnings.warn(f"{type(self).__name__}: {warning}", ConvergenceWarning, stacklevel=2)
        return self

    def _cross_validate(self, data: Examples, sample_weight: ArrayLike | None, groups: Any) -> str:
        """Fit the paths, and return what to warn of."""
        alphas = check_alphas(self.alphas)
        tol = _checks.non_negative("tol", self.tol)
        l1_ratio = check_l1_ratio("l1_ratio", self.l1_ratio)
        scorer = None if self.scoring is None else self._scorer()
        seed = 0 if self.random_state is None else self._seed
        if isinstance(penalty := self._given_penalty(), str):
            raise ValueError(f"penalty is for your own penalty, not {penalty!r}: set l1_ratio")
        problems = [self._linear(data, k, penalty=penalty) for k in range(self._count())]
        check_problem(problems[0])
        y = self.classes_[data.y] if isinstance(self, Classifier) else data.y
        folds = self._folds(problems[0], data._replace(y=y), groups, seed)
        drivers = [
            PathDriver(problem, folds, l1_ratio, tol, seed, progress=bool(self.verbose))
            for problem in problems
        ]
        keep = 1 if scorer is None else 1 + len(folds)
        self.alphas_, found = fit_grid(drivers, alphas, keep)
        if scorer is None:
            self.scores_ = -np.mean([losses_of(fits) for fits in found], axis=0)
        else:  # which, as in a grid search, is not shown the weights of the classes
            weights = None if sample_weight is None else np.full(len(y), np.asarray(sample_weight))
            rows = Examples(data.X, y, weights, data.offset)
            _, *by_fold = zip(*found, strict=True)
            self.scores_ = np.array([self._score_fold(scorer, rows, each) for each in by_fold])
            if np.isnan(self.scores_.mean(axis=0)).all():
                raise ValueError(f"the scoring {self.scoring!r} gives NaN on some fold: use fewer")
        best = best_of(-self.scores_)
        paths = [drivers[k].result(self.alphas_, fits) for k, fits in enumerate(found)]
        self._set_coefficients([path.w(best) for path in paths])
        gaps = np.array([path.gaps[best] for path in paths])
        self.path_: Any = paths if len(paths) > 1 else paths[0]
        self.gap_ = gaps if len(paths) > 1 else float(gaps[0])
        self.alpha_ = float(self.alphas_[best])
        return warning_for([fit for fits in found for fit in fits])

    def _scorer(self) -> Any:
        if not (isinstance(self.scoring, str) or callable(self.scoring)):
            raise ValueError(f"scoring must be one name or one scorer, not {self.scoring!r}")
        return check_scoring(self, self.scoring)

    def _folds(self, problem: Linear, data: Examples, groups: Any, seed: int) -> list[Fold]:
        classifies = isinstance(self, Classifier)
        if classifies:  # whatever the loss, folds go by all classes
            problem = Linear(data.X, data.y, "multinomial", weights=data.weights)
        if self.cv is not None and not isinstance(self.cv, Integral):
            splitter = check_cv(self.cv, data.y, classifier=classifies)
            return make_folds(problem, splitter.split(data.X, data.y, groups), seed)
        if groups is not None:
            raise ValueError("groups need a splitter that uses them, such as cv=GroupKFold()")
        count = 5 if self.cv is None else _checks.whole("cv", self.cv, least=2)
        if count > problem.n:
            raise ValueError(f"cv is {count}, which is more than n_samples={problem.n}")
        return make_folds(problem, count, seed)

    def _score_fold(self, scorer: Any, data: Examples, fits: tuple[PathFit, ...]) -> list[float]:
        """Return a fold's score at each penalty."""
        counts = cast(Fold, fits[0].fold).test.counts()
        X, y, weights, offset = data.take(np.repeat(np.arange(len(counts)), counts))
        keywords = {} if weights is None else {"sample_weight": weights}
        model = self._single(self.loss, fit_intercept=self.fit_intercept)
        model.n_iter_ = 1
        model.n_features_in_ = self.n_features_in_
        if isinstance(self, Classifier):
            model.classes_ = self.classes_
        else:
            model._outputs = self._count()
        if offset is not None:  # scorers pass none on, so it becomes a column
            parts = [X, offset[:, None]]
            X = sparse.hstack(parts, "csr") if sparse.issparse(X) else np.hstack(parts)
            model.n_features_in_ += 1
        scores = []
        for k in range(len(self.alphas_)):
            points = [cast(Points, fit.points)[k] for fit in fits]
            if offset is not None:
                points = [np.insert(w, self.n_features_in_, 1.0) for w in points]
            model._set_coefficients(points)
            try:
                with np.errstate(over="ignore"):
                    scores.append(float(scorer(model, X, y, **keywords)))
            except ValueError:
                if not scores:
                    raise
                scores.append(np.nan)  # a weak penalty led to a prediction that the scorer refuses
        return scores


class ShuffleClassifierCV(_CrossValidated, ShuffleClassifier):
    """This `ShuffleClassifier` chooses its own penalty, by cross-validation along a path.

    Parameters
    ----------
    loss, epsilon, fit_intercept, class_weight, tol, verbose, penalty_weights, bounds
        As in `ShuffleClassifier`.
    l1_ratio : float
        The share of L1 in the penalty: 0 is ridge, and 1 is the lasso.
    alphas : int or array
        The strengths to try, or how many to take from a range that suits the data. More follow,
        at the same spacing, if the held-out loss still falls at its end.
    cv : int, splitter or iterable of (train, test)
        A number gives shuffled folds, stratified for classes.
    scoring : str or callable, optional
        One of scikit-learn's scorers. By default, the least held-out `loss` wins.
    random_state : int or RandomState, optional
        The seed of the folds. Without one they are the same each time.
    penalty : Penalty, optional
        Your own penalty, in place of the L1 term. With `l1_ratio=0` it stays as it is, and only
        the L2 term's strength is chosen.

    Attributes
    ----------
    alpha_ : float
        The chosen strength.
    alphas_ : array
        All that were tried, in decreasing order.
    scores_ : array of shape (folds, alphas)
        The held-out scores; by default, the negated losses.
    path_ : Path, or a list with one for each class against the rest
        The fits to all rows.
    classes_, coef_, intercept_, gap_
        As in `ShuffleClassifier`, at `alpha_`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = ShuffleClassifierCV(alphas=[1, 0.001]).fit(X, y)
    >>> model.alpha_, model.score(X, y) > 0.95
    (0.001, True)
    """

    _single = ShuffleClassifier

    def __init__(
        self,
        loss: str | losses.Loss = "log_loss",
        *,
        l1_ratio: float = 0.0,
        alphas: int | ArrayLike = 30,
        cv: Any = 5,
        scoring: Any = None,
        epsilon: float = 0.1,
        fit_intercept: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        tol: float = 1e-6,
        random_state: Any = None,
        verbose: int = 0,
        penalty: Penalty | None = None,
        penalty_weights: ArrayLike | None = None,
        bounds: Any = None,
    ) -> None:
        self._set_parameters(locals())


class ShuffleRegressorCV(_CrossValidated, ShuffleRegressor):
    """This `ShuffleRegressor` chooses its own penalty, by cross-validation along a path.

    Parameters
    ----------
    loss, epsilon, fit_intercept, tol, verbose, penalty_weights, bounds
        As in `ShuffleRegressor`.
    l1_ratio, alphas, cv, scoring, random_state, penalty
        As in `ShuffleClassifierCV`.

    Attributes
    ----------
    alpha_, alphas_, scores_, path_
        As in `ShuffleClassifierCV`.
    coef_, intercept_, gap_
        As in `ShuffleRegressor`, at `alpha_`.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = ShuffleRegressorCV(l1_ratio=1).fit(X, y)
    >>> model.scores_.shape, model.score(X, y) > 0.5
    ((5, 30), True)
    """

    _single = ShuffleRegressor

    def __init__(
        self,
        loss: str | losses.Loss = "squared_error",
        *,
        l1_ratio: float = 0.0,
        alphas: int | ArrayLike = 30,
        cv: Any = 5,
        scoring: Any = None,
        epsilon: float = 0.1,
        fit_intercept: bool = True,
        tol: float = 1e-6,
        random_state: Any = None,
        verbose: int = 0,
        penalty: Penalty | None = None,
        penalty_weights: ArrayLike | None = None,
        bounds: Any = None,
    ) -> None:
        self._set_parameters(locals())
