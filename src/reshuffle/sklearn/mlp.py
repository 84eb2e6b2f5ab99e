"""Networks, under the names of scikit-learn's MLP estimators."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import gen_batches

from reshuffle import _checks, methods, orders
from reshuffle._types import Floats, MatrixLike
from reshuffle.methods import Method
from reshuffle.problems import MLP
from reshuffle.problems.mlp import ACTIVATIONS
from reshuffle.problems.moments import Moments
from reshuffle.schedules import Polynomial, Schedule
from reshuffle.sklearn.base import Classifier, Estimator, Examples, Regressor, Scales
from reshuffle.sklearn.stopping import EarlyStopping, hold_out
from reshuffle.solver import Result
from reshuffle.solver.auto import network
from reshuffle.solver.bookmark import Bookmark

#: Adam's steps are bounded, so on standardised data no batch can make it diverge.
_STREAM_SCHEDULE = Polynomial(0.003, power=0.5, offset=300)
_PREDICTED_ROWS = 4096


class _NetworkModel(Estimator):
    """An `MLP` problem on standardised data. Fitted layers are published in the data's units."""

    def _fit(self, data: Examples, warm: bool) -> list[Result]:
        stopper, held = None, None
        if warm:
            self._check_widths(data)
        if _checks.flag("early_stopping", self.early_stopping):
            data, held = hold_out(data, self.validation_fraction, self._seed, self._classes())
        scales = self._scales if warm else self._measure(data)
        problem = self._problem(data, scales)
        bookmark = Bookmark(self._bookmark.w if warm else problem.initial(self._seed))
        tol = network.NETWORK_TOL if self.tol == "auto" else self.tol
        if held:
            stopper = EarlyStopping(problem, _standardise(held, *scales), tol, self._patience())
        options = {"tol": None if stopper else tol, "callback": stopper, "record": 1}
        result = self._train(problem, bookmark, cools=self.solver != "sgd", **options)
        w, bookmark = result.w, result.bookmark or bookmark
        if stopper and stopper.best_w is not None:
            bookmark = Bookmark(w := stopper.best_w, bookmark.epoch)
        self._keep(problem, w, result, scales, bookmark)
        self.loss_curve_ = result.history["value"][1:].tolist()
        self.validation_scores_ = stopper and stopper.scores
        self.best_validation_score_ = stopper and max(stopper.scores, default=None)
        return [] if result.status in ("converged", "stopped") else [result]

    def _partial_fit(self, data: Examples, first: bool) -> None:
        if not first:
            self._check_widths(data)
        scales = self._measure(data) if first else self._scales.merge(self._measure(data))
        problem = self._problem(data, scales)
        bookmark = Bookmark(problem.initial(self._seed)) if first else self._bookmark
        if not first:  # the weights stay those of centred columns, whichever are stored centred
            bookmark = replace(bookmark, w=bookmark.w.copy())
            W, b = problem.layer_views(bookmark.w)[0]
            b -= (_off_centre(scales.columns) - _off_centre(self._scales.columns)) @ W
        options: dict[str, Any] = {"epochs": 1, "tol": None}
        if self.solver in ("auto", "adam") and self.schedule is None:
            options["schedule"] = self.learning_rate_init or _STREAM_SCHEDULE
        result = self._train(problem, bookmark, cools=False, **options)
        self._keep(problem, result.w, result, scales, result.bookmark or bookmark)
        self.loss_curve_ = [*([] if first else self.loss_curve_), result.value]

    def _check_widths(self, data: Examples) -> None:
        outputs = len(self.classes_) if isinstance(self, Classifier) else data.y[0].size
        widths = (self.n_features_in_, *np.ravel(self.hidden_layer_sizes).tolist(), outputs)
        if widths != self._widths:
            raise ValueError(
                f"the fitted network has the widths {self._widths}, but hidden_layer_sizes and y "
                f"now ask for {widths}: start anew with fit and warm_start=False"
            )

    def _problem(self, data: Examples, scales: Scales) -> MLP:
        (X, y, weights), classes = _standardise(data, *scales), self._classes()
        rows = 200 if self.batch_size == "auto" else _checks.whole("batch_size", self.batch_size)
        return MLP(
            X,
            y,
            self.hidden_layer_sizes,
            self._activation(),
            "squared" if classes is None else "multinomial",
            l2=_checks.non_negative("alpha", self.alpha) / min(rows, len(y)),
            weights=weights,
            classes=classes,
        )

    def _train(self, problem: MLP, bookmark: Bookmark, cools: bool, **options: Any) -> Result:
        method, step = self.solver, self.learning_rate_init
        step = None if step is None else _checks.positive("learning_rate_init", step)
        if not isinstance(method, Method):
            auto = methods.Adam if self.schedule is None else methods.SGD
            method = _checks.lookup("solver", method, {"auto": auto, **methods.NAMED})()
        if options.get("schedule", self.schedule) is None:
            # Memorising noise gains a few rows' loss in each epoch; less with few columns to use.
            chance = min(problem.widths[0] / 2, 5.0) if self.tol == "auto" else 0.0
            method = network.Cooled(method, cools, step, self._patience(), chance)
        size = network.batch_size_for(problem) if self.batch_size == "auto" else self.batch_size
        return self._solve(problem, method, bookmark, batch_size=size, **options)

    def _keep(
        self, problem: MLP, w: Floats, result: Result, scales: Scales, bookmark: Bookmark
    ) -> None:
        (columns, targets), layers = scales, problem.layer_views(w.astype(np.float64))
        W, b = layers[0]
        W /= columns.spread[:, None]
        b -= columns.shift @ W
        W, b = layers[-1]
        if targets:
            layers[-1] = W * targets.variance**0.5, b * targets.variance**0.5 + targets.mean
        elif len(b) == 2:  # one output, the log-odds
            layers[-1] = np.diff(W), np.diff(b)
        self.coefs_, self.intercepts_ = (list(parts) for parts in zip(*layers, strict=True))
        self._widths = problem.widths
        self.n_layers_, self.n_outputs_ = len(layers) + 1, len(self.intercepts_[-1])
        self.n_iter_, self.loss_, self.solver_ = result.epochs, result.value, result.method
        self.history_, self._scales, self._bookmark = result.history, scales, bookmark

    def _scores(self, X: MatrixLike) -> Floats:
        X, activate = self._rows(X), ACTIVATIONS[self._activation()][1]

        def outputs(units: MatrixLike) -> Floats:
            for k, (W, b) in enumerate(zip(self.coefs_, self.intercepts_, strict=True)):
                units = (activate(units) if k else units) @ W + b
            return np.asarray(units)

        slabs = gen_batches(X.shape[0], _PREDICTED_ROWS)
        return np.concatenate([outputs(X[rows]) for rows in slabs])

    def _activation(self) -> str:
        return "sigmoid" if self.activation == "logistic" else str(self.activation)

    def _classes(self) -> Any:
        return np.arange(len(self.classes_)) if isinstance(self, Classifier) else None

    def _patience(self) -> int:
        return _checks.whole("n_iter_no_change", self.n_iter_no_change)


def _standardise(data: Examples, columns: Moments, targets: Moments | None) -> Examples:
    y = data.y
    if targets:
        y = y.reshape(len(y), -1) - targets.mean
        y /= np.where(targets.variance > 0, targets.variance**0.5, np.inf)
    return Examples(columns.standardise(data.X), y, data.weights)


def _off_centre(columns: Moments) -> Floats:
    return np.asarray((columns.mean - columns.shift) / columns.spread)


class ShuffleMLPClassifier(Classifier, _NetworkModel):
    """A neural network for classes, which scales its inputs and finds its step itself.

    It minimises the weighted mean cross-entropy, plus an L2 term on the weights of the
    standardised network.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int
    activation : {"relu", "tanh", "logistic", "identity"}
    solver : str or Method
        A method of `reshuffle.solve`; "auto" is "adam", or "sgd" if there is a schedule.
    alpha : float
        The L2 term is `alpha / (2 batch_size)` times the sum of squared weights, as in
        scikit-learn. A `batch_size` of "auto" counts as `min(200, n)` here.
    batch_size : int or "auto"
    learning_rate_init : float, optional
        The step, which is held until the loss levels off and then taken down to zero. By default
        short trials find it.
    class_weight : dict or "balanced", optional
        Multiplies the weight of each row, by its class.
    max_iter : int
        The most epochs that `fit` may take.
    tol : float, "auto" or None
        The loss has levelled off once its relative gain in an epoch is less than this.
        "auto" is 1e-4, and also stops where gains are no more than memorising noise would give.
        None runs all epochs, and nothing warns.
    n_iter_no_change : int
        The least number of epochs over which gains are judged.
    early_stopping : bool
        In `fit`, hold rows out, stop when their score has not risen by `tol` in
        `n_iter_no_change` epochs, and keep the best network.
    validation_fraction : float
        The share of rows held out.
    warm_start : bool
        Start `fit` from the fitted network, and keep its scaling.
    random_state : int or RandomState, optional
        The seed of the first weights, the orders and the held-out rows.
    verbose : int
        Show progress on standard error.
    order, schedule
        As in `reshuffle.solve`. A schedule sets every step, and overrides `learning_rate_init`.

    Attributes
    ----------
    classes_ : array
    coefs_, intercepts_ : list of arrays
        The layers, in the units of the raw data. Two classes share one output, the log-odds.
        Changing them changes predictions, but not where training goes on from.
    loss_, loss_curve_ : float, list of float
        The objective at the end, and after each epoch.
    validation_scores_, best_validation_score_ : list of float, float
        None without early stopping.
    n_iter_, n_layers_, n_outputs_ : int
    solver_ : str
    history_ : dict
        As `Result.history`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> ShuffleMLPClassifier(random_state=0).fit(X, y).score(X, y)
    1.0
    """

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] = (100,),
        activation: str = "relu",
        *,
        solver: str | Method = "auto",
        alpha: float = 1e-4,
        batch_size: int | str = "auto",
        learning_rate_init: float | None = None,
        class_weight: dict[Any, float] | str | None = None,
        max_iter: int = 200,
        tol: float | str | None = "auto",
        n_iter_no_change: int = 10,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        warm_start: bool = False,
        random_state: Any = None,
        verbose: int = 0,
        order: orders.OrderLike = "reshuffle",
        schedule: float | Schedule | None = None,
    ) -> None:
        self._set_parameters(locals())

    def predict_proba(self, X: MatrixLike) -> Floats:
        """The probability of each class."""
        return np.exp(self._log_softmax(X))

    def predict_log_proba(self, X: MatrixLike) -> Floats:
        """The logarithm of `predict_proba`."""
        return self._log_softmax(X)


class ShuffleMLPRegressor(Regressor, _NetworkModel):
    """A neural network for one or more numbers, which scales its inputs and targets itself.

    It minimises half the weighted mean squared error of the standardised targets, plus an L2 term.
    Parameters and attributes are those of `ShuffleMLPClassifier`, less those about classes.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.linspace(0, 3e6, 500)[:, None]
    >>> y = 1e-9 * np.sin(X[:, 0] / 1e6)
    >>> ShuffleMLPRegressor(random_state=0).fit(X, y).score(X, y) > 0.99
    True
    """

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] = (100,),
        activation: str = "relu",
        *,
        solver: str | Method = "auto",
        alpha: float = 1e-4,
        batch_size: int | str = "auto",
        learning_rate_init: float | None = None,
        max_iter: int = 200,
        tol: float | str | None = "auto",
        n_iter_no_change: int = 10,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        warm_start: bool = False,
        random_state: Any = None,
        verbose: int = 0,
        order: orders.OrderLike = "reshuffle",
        schedule: float | Schedule | None = None,
    ) -> None:
        self._set_parameters(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def predict(self, X: MatrixLike) -> Floats:
        """The predicted targets: a column for each, if there are several."""
        scores = self._scores(X)
        return scores if scores.shape[1] > 1 else scores[:, 0]
