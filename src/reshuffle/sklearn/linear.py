"""These linear models take the parameters of scikit-learn's SGD estimators."""

from contextlib import suppress
from typing import Any, Self

import numpy as np
import sklearn
from numpy.typing import ArrayLike
from sklearn.utils.metaestimators import available_if

from reshuffle import losses, orders
from reshuffle._types import Array, Floats, MatrixLike
from reshuffle.methods import Method
from reshuffle.schedules import Schedule
from reshuffle.sklearn import predictions
from reshuffle.sklearn.base import Classifier, Examples, Regressor
from reshuffle.sklearn.linear_base import ALPHA, EPSILON, L1_RATIO, LinearModel


class ShuffleClassifier(Classifier, LinearModel):
    """This linear classifier needs no scaling and no step size, and proves its answer.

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
    bounds : (low, high), optional
        The least and the greatest value of the coefficients. Each is a number or has one for each
        column, and may be infinite.
    penalty_weights : array of shape (d,), optional
        A factor on each column's penalty. Zero leaves a column free.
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

    __metadata_request__decision_function = {"offset": True}  # noqa: RUF012
    __metadata_request__predict_proba = {"offset": True}  # noqa: RUF012
    __metadata_request__predict_log_proba = {"offset": True}  # noqa: RUF012

    def __init__(
        self,
        loss: str | losses.Loss = "log_loss",
        *,
        penalty: str | None = "l2",
        alpha: float = ALPHA,
        l1_ratio: float = L1_RATIO,
        epsilon: float = EPSILON,
        bounds: tuple[ArrayLike | None, ArrayLike | None] | None = None,
        penalty_weights: ArrayLike | None = None,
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

    def _targets(self, data: Examples, k: int) -> dict[str, Any]:
        loss, for_labels = self._loss()
        classes = len(self.classes_)
        if self._count() == 1 and classes > 2:
            return {"y": data.y, "loss": "multinomial", "classes": np.arange(classes)}
        signs = np.where(data.y == (k if classes > 2 else 1), 1.0, -1.0)
        loss = "logistic" if loss == "multinomial" else loss
        return {"y": signs, "loss": loss, "classes": [-1.0, 1.0] if for_labels else None}

    def predict(self, X: MatrixLike, offset: ArrayLike | None = None) -> Array:
        """Return each row's likeliest class. `offset` is added to the margins, as in `fit`."""
        return self._likeliest(self._scores(X, offset))

    def score(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> float:
        """Return the accuracy of `predict`. `offset` is as in `fit`."""
        predicted = self._predicted(X, offset)
        return float(sklearn.metrics.accuracy_score(y, predicted, sample_weight=sample_weight))

    def partial_fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> Self:
        """Go on for one epoch, over these rows. The first call needs all `classes`."""
        self._check_stream(classes)
        return self._learn_more(X, y, sample_weight, offset, classes=classes)

    def decision_function(self, X: MatrixLike, offset: ArrayLike | None = None) -> Floats:
        """Return the margins: one for each row with two classes, else a column for each class."""
        scores = self._scores(X, offset)
        return scores if scores.shape[1] > 1 else scores[:, 0]

    def _has_probabilities(self) -> bool:
        if self.loss not in ("log_loss", "logistic", "multinomial", "modified_huber"):
            raise AttributeError(f"the loss {self.loss!r} gives no probabilities")
        return True

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: MatrixLike, offset: ArrayLike | None = None) -> Floats:
        """Return the probability of each class, under "log_loss" or "modified_huber"."""
        if self.loss != "modified_huber":
            return predictions.softmax(self._scores(X, offset))
        shares = (np.clip(self._scores(X, offset), -1, 1) + 1) / 2  # Zadrozny and Elkan, KDD 2002
        shares = shares if shares.shape[1] > 1 else np.hstack([1 - shares, shares])
        shares[~shares.any(axis=1)] = 1.0
        return np.asarray(shares / shares.sum(axis=1, keepdims=True))

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: MatrixLike, offset: ArrayLike | None = None) -> Floats:
        """Return the logarithm of `predict_proba`."""
        if self.loss != "modified_huber":
            return predictions.softmax(self._scores(X, offset), log=True)
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.predict_proba(X, offset)))


class ShuffleRegressor(Regressor, LinearModel):
    """This linear regression needs no scaling and no step size, and proves its answer.

    It minimises `sum s_i loss(x_i.w + b, y_i) / sum s_i + alpha * penalty(w)`.

    Parameters
    ----------
    loss : str or Loss
        "squared_error" (half the squared residual), "huber", "epsilon_insensitive",
        "squared_epsilon_insensitive" or "quantile:0.9". For counts and costs, "poisson", "gamma" or
        "tweedie:1.5"; each method's `offset` is then the logarithm of the exposure.
    alpha : float or "auto"
        The strength of the penalty. "auto" is a light one that gives the same model in any unit of
        the targets: 1e-4 times the loss's curvature for L2, and times its slope for L1.
    penalty, l1_ratio, epsilon, bounds, penalty_weights, fit_intercept, max_iter, tol
        As in `ShuffleClassifier`.
    warm_start, random_state, verbose, solver, order, schedule
        Likewise.

    Attributes
    ----------
    coef_ : array of shape (d,), or (outputs, d) if `y` has several columns
    intercept_ : array of shape (1,) or (outputs,)
    gap_, n_iter_, solver_, history_
        As in `ShuffleClassifier`, with an output in place of a class.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, scaled=False)
    >>> model = ShuffleRegressor(penalty="l1", alpha=50.0).fit(X, y)
    >>> int((model.coef_ == 0).sum()), round(model.score(X, y), 2)
    (4, 0.44)
    """

    _outputs = 1

    def __init__(
        self,
        loss: str | losses.Loss = "squared_error",
        *,
        penalty: str | None = "l2",
        alpha: float | str = "auto",
        l1_ratio: float = L1_RATIO,
        epsilon: float = EPSILON,
        bounds: tuple[ArrayLike | None, ArrayLike | None] | None = None,
        penalty_weights: ArrayLike | None = None,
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
        return self._outputs

    def _examples(
        self, X: MatrixLike, y: ArrayLike, weights: ArrayLike | None, first: bool
    ) -> Examples:
        data = super()._examples(X, y, weights, first)
        outputs = data.y[0].size
        if not first and outputs != self._outputs:
            raise ValueError(f"y has {outputs} outputs, but the fitted model has {self._outputs}")
        self._outputs = outputs
        return data._replace(y=data.y[:, 0]) if data.y.shape[1:] == (1,) else data

    def _targets(self, data: Examples, k: int) -> dict[str, Any]:
        loss, for_labels = self._loss()
        if for_labels:
            raise ValueError(f"the loss {self.loss!r} is for classes: use ShuffleClassifier")
        return {"y": data.y if data.y.ndim == 1 else data.y[:, k], "loss": loss}

    def predict(self, X: MatrixLike, offset: ArrayLike | None = None) -> Floats:
        """Return each row's predicted target (under a log link, its mean), with any `offset`."""
        z = self._scores(X, offset)
        return losses.resolve(self._loss()[0]).inverse_link(z if z.shape[1] > 1 else z[:, 0])

    def score(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> float:
        """Return the R2 of `predict`; under "poisson", "gamma" or "tweedie", that deviance's D2.

        Several outputs give the mean of their scores. `offset` is as in `fit`.
        """
        predicted = self._predicted(X, offset)
        loss = losses.resolve(self._loss()[0]).original
        if not isinstance(loss, losses.Tweedie):
            return float(sklearn.metrics.r2_score(y, predicted, sample_weight=sample_weight))
        d2 = sklearn.metrics.d2_tweedie_score
        outputs = zip(np.column_stack([y]).T, np.atleast_2d(predicted.T), strict=True)
        scores = [d2(*pair, sample_weight=sample_weight, power=loss.power) for pair in outputs]
        return float(np.mean(scores))

    def partial_fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> Self:
        """Go on for one epoch, over these rows."""
        return self._learn_more(X, y, sample_weight, offset)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        with suppress(ValueError):  # a bad loss is for `fit` to refuse
            tags.target_tags.positive_only = losses.resolve(self._loss()[0]).allows is not None
        return tags
