"""These networks take the parameters of scikit-learn's MLP estimators."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, cast

import numpy as np

from reshuffle import _checks, _forward, methods, orders
from reshuffle._types import Array, Floats, MatrixLike
from reshuffle.methods import Method
from reshuffle.methods.state import twin
from reshuffle.networks import Arrays, NetworkRecipe, raw_columns
from reshuffle.networks.early_stopping import held_out_scores
from reshuffle.problems import MLP
from reshuffle.problems.moments import Moments
from reshuffle.problems.scaling import Scaling
from reshuffle.schedules import Polynomial, Schedule
from reshuffle.sklearn import predictions
from reshuffle.sklearn.base import Classifier, Estimator, Examples, Regressor, Scales
from reshuffle.solver import Result
from reshuffle.solver.bookmark import Bookmark

#: Adam's steps are bounded, so on standardised data no batch can make it diverge.
_STREAM_SCHEDULE = Polynomial(0.003, power=0.5, offset=300)
#: A warm start measures a column anew if its values now lie so many old spreads away.
_OUTGROWN = 30
#: The fewest rows of a stream that can tell whether a faint column is of use.
_TELLING_ROWS = 100
#: In judging far values, classes count as so many targets at most.
_CLASSES = 8
_PATIENCE = 10
_HELD_OUT_SHARE = 0.1


class _NetworkModel(Estimator):
    """It trains on standardised data, and publishes the layers in the units of the raw data."""

    _span: _forward.Span | None

    def _fit(self, data: Examples, warm: bool) -> list[Result]:
        if warm:
            self._check_widths(data)
        data, scales, span = self._clip_and_measure(data, first=not warm)
        w0 = None
        if warm:
            scales, w0 = self._warm_start(scales)
        rows = self._standardised(data, scales)
        recipe = self._recipe(rows.n)
        network, result, unseen = recipe.train(rows, w0)
        bookmark = Bookmark(result.w, result.epochs)
        if unseen is None:
            bookmark = result.bookmark or Bookmark(result.w)
        judging = cast(Arrays, unseen or rows)
        w = raw_columns.without_faint(result.w, recipe, judging, scales.columns)
        self._keep(network, w, result, scales, bookmark)
        self._span = span
        self.loss_curve_ = result.history["value"][1:].tolist()
        self.validation_scores_ = None if unseen is None else held_out_scores(result)
        self.best_validation_score_ = max(self.validation_scores_ or (), default=None)
        if unseen is not None and result.status == "stopped":  # not a fault of convergence
            warnings.warn(result.message, stacklevel=6)
            return []
        return [] if result.status == "converged" else [result]

    def _recipe(self, rows: int) -> NetworkRecipe:
        """Check the parameters, and turn them into a recipe for so many rows."""
        batch_size = None
        if self.batch_size != "auto":
            batch_size = _checks.whole("batch_size", self.batch_size)
        if not isinstance(self.solver, Method):
            _checks.one_of("solver", self.solver, ["auto", *methods.NAMED])
        share = _checks.positive("validation_fraction", self.validation_fraction)
        if share >= 1:
            raise ValueError(f"validation_fraction must be less than 1, not {share!r}")
        return NetworkRecipe(
            hidden=self.hidden_layer_sizes,
            activation=self._activation(),
            loss="multinomial" if isinstance(self, Classifier) else "squared",
            l2=_checks.non_negative("alpha", self.alpha) / min(batch_size or 200, rows),
            method=self.solver,
            order=self.order,
            schedule=self.schedule,
            first_step=_checks.optional(_checks.positive)(
                "learning_rate_init", self.learning_rate_init
            ),
            batch_size=batch_size,
            epochs=self.max_iter,
            tol=self.tol,
            patience=_checks.whole("n_iter_no_change", self.n_iter_no_change),
            stops_early=self._stops_early(),
            held_out_share=share,
            seed=self._seed,
            progress=bool(self.verbose),
        )

    def _stops_early(self) -> bool | Literal["auto"]:
        if self.early_stopping == "auto":
            return "auto" if self.tol == "auto" else False
        return _checks.flag("early_stopping", self.early_stopping)

    def _unused_parameters(self) -> Iterator[tuple[str, str]]:
        stops_early = self._stops_early()
        if self.schedule is not None and self.learning_rate_init is not None:
            yield "learning_rate_init", "beside a schedule, which sets every step"
        if self.validation_fraction != _HELD_OUT_SHARE and not stops_early:
            yield "validation_fraction", "without early stopping: pass early_stopping=True"
        if self.n_iter_no_change != _PATIENCE and self.tol is None:
            yield "n_iter_no_change", "under tol=None, which runs all epochs"
        elif self.n_iter_no_change != _PATIENCE and self.schedule is not None and not stops_early:
            yield "n_iter_no_change", "beside a schedule, unless early_stopping=True"
        if self.activation not in ("relu", "identity") and not np.size(self.hidden_layer_sizes):
            yield "activation", "without a hidden layer"

    def _warm_start(self, now: Scales) -> tuple[Scales, Floats]:
        """Return the fitted scales and weights, but for columns that have just begun to vary."""
        columns, targets = self._scales
        w = self._bookmark.w.copy()
        layers = _forward.layers_of(w, self._widths)
        outgrown = _outgrown(columns, now.columns)
        first_weights, _ = layers[0]
        first_weights[outgrown] = 0
        columns = columns.where(outgrown, now.columns)
        if targets and now.targets:
            outgrown = _outgrown(targets, now.targets)
            for part in layers[-1]:
                part[..., outgrown] = 0
            targets = targets.where(outgrown, now.targets)
        return Scales(columns, targets), w

    def _partial_fit(self, data: Examples, first: bool) -> None:
        if not first:
            self._check_widths(data)
        elif self._stops_early() is True:
            message = "early_stopping=True has no effect in partial_fit, which holds no rows out"
            warnings.warn(f"{type(self).__name__}: {message}", stacklevel=6)
        data, measured, span = self._clip_and_measure(data, first)
        scales = measured if first else self._scales.merge(measured)
        # A problem's weights average 1, which in a single row would make them all alike.
        importance = _mean_weight(measured.columns) / (_mean_weight(scales.columns) or 1)
        data = data if importance else data._replace(weights=None)
        rows = self._standardised(data, scales)
        recipe = self._recipe(rows.n)
        if self.solver in ("auto", "adam") and self.schedule is None:
            recipe = replace(recipe, method="adam", schedule=recipe.first_step or _STREAM_SCHEDULE)
        network = recipe.network(rows)
        if importance != 1:
            network = network.with_importance(importance)
        bookmark = recipe.start(network) if first else self._bookmark
        if not first:  # the weights stay those of centred columns, whichever are stored centred
            bookmark = replace(bookmark, w=bookmark.w.copy())
            W, b = network.layer_views(bookmark.w)[0]
            b -= (_off_centre(scales.columns) - _off_centre(self._scales.columns)) @ W
        method = recipe.minimiser(network, cools=False)
        result = recipe.run(network, method, bookmark, tol=None, epochs=1)
        w = result.w
        if rows.n >= _TELLING_ROWS:
            w = raw_columns.without_faint(w, recipe, rows, scales.columns)
        self._keep(network, w, result, scales, result.bookmark or bookmark)
        self._span = span
        self.loss_curve_ = [*([] if first else self.loss_curve_), result.value]

    def _clip_and_measure(
        self, data: Examples, first: bool
    ) -> tuple[Examples, Scales, _forward.Span | None]:
        """Return the rows with wild cells clipped, their scales, and the span of all so far."""
        scales = self._measure(data)
        targets = data.y.reshape(len(data.y), -1)
        if isinstance(self, Classifier):
            targets = 1.0 * (targets % _CLASSES == np.arange(_CLASSES))
        usual, has_strays = raw_columns.usual_span(data.X, scales.columns, targets)
        span = usual if first else self._span and self._span.merge(usual)
        is_curved = np.size(self.hidden_layer_sizes) and self.activation != "identity"
        if has_strays and span and is_curved:  # as in predictions
            data = data._replace(X=span.clip(data.X))
            scales = self._measure(data)
        return data, scales, span

    def _standardised(self, data: Examples, scales: Scales) -> Arrays:
        """Return a copy in float32, so that all fits share one compilation."""
        X = scales.columns.standardise(data.X)
        if isinstance(self, Classifier):
            return Arrays(X, data.y, data.weights, np.arange(len(self.classes_)))
        return Arrays(X, Scaling.of(*scales).standard_targets(data.y), data.weights, None)

    def _check_widths(self, data: Examples) -> None:
        outputs = len(self.classes_) if isinstance(self, Classifier) else data.y[0].size
        widths = (self.n_features_in_, *np.ravel(self.hidden_layer_sizes).tolist(), outputs)
        if widths != self._widths:
            raise ValueError(
                f"the fitted network has the widths {self._widths}, but hidden_layer_sizes and y "
                f"now ask for {widths}: start anew with fit and warm_start=False"
            )

    def _keep(
        self, problem: MLP, w: Floats, result: Result, scales: Scales, bookmark: Bookmark
    ) -> None:
        layers = problem.layer_views(w.astype(np.float64))
        Scaling.of(*scales).to_raw(layers)
        W, b = layers[-1]
        if isinstance(self, Classifier) and len(b) == 2:  # one output, the log-odds
            layers[-1] = np.diff(W), np.diff(b)
        self.coefs_, self.intercepts_ = (list(parts) for parts in zip(*layers, strict=True))
        self._widths = problem.widths
        self.n_layers_ = len(layers) + 1
        self.n_outputs_ = len(self.intercepts_[-1])
        self.n_iter_ = result.epochs
        self.loss_ = result.value
        self.solver_ = result.method
        self.history_ = result.history
        self._scales = scales
        self._bookmark = bookmark

    def _scores(self, X: MatrixLike) -> Floats:
        model = twin(self)
        X = model._rows(X)
        layers = list(zip(model.coefs_, model.intercepts_, strict=True))
        return _forward.outputs(layers, X, model._activation(), span=model._span)

    def _activation(self) -> str:
        return "sigmoid" if self.activation == "logistic" else str(self.activation)


def _outgrown(then: Moments, now: Moments) -> Array:
    distance = np.hypot(np.where(now.constant, 0, now.spread), now.mean - then.mean)
    return np.where(then.constant, ~now.constant, distance > _OUTGROWN * then.spread)


def _mean_weight(columns: Moments) -> float:
    return columns.weight / max(columns.rows, 1)


def _off_centre(columns: Moments) -> Floats:
    return np.asarray((columns.mean - columns.shift) / columns.spread)


class ShuffleMLPClassifier(Classifier, _NetworkModel):
    """This neural network for classes scales its inputs and finds its step itself.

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
        The first step, which is cut when the loss levels off. By default it is chosen.
    class_weight : dict or "balanced", optional
        Multiplies the weight of each row, by its class.
    max_iter : int
        The most epochs that `fit` may take.
    tol : float, "auto" or None
        The least relative gain that counts as progress. A number drives the training loss down,
        unless `early_stopping` is True. None runs all epochs, and nothing warns.
    n_iter_no_change : int
        The least number of epochs over which gains are judged.
    early_stopping : bool or "auto"
        In `fit`, hold rows out, stop when their loss no longer falls, and keep the best network.
        Copies of a row stay on one side.
        Without a schedule, Adam's weights then also decay and are averaged. "auto" does so if
        `tol` is "auto" and at least 6 rows would be held out. A regressor of up to 500 rows and 5
        columns then also tries plain training, and goes on with it on all rows if it is far better.
    validation_fraction : float
        The share of rows held out. A class of fewer than 5 rows keeps them all for training. If
        `early_stopping` is "auto", a small table gives more: 16 rows, or a fifth if that is fewer.
    warm_start : bool
        Start `fit` from the fitted network, and keep its scaling, except for columns that have
        only now begun to vary.
    random_state : int or RandomState, optional
        The seed of the first weights, the orders and the held-out rows.
    verbose : int
        Show progress on standard error.
    order, schedule
        As in `reshuffle.solve`. A schedule sets every step.

    Attributes
    ----------
    classes_ : array
    coefs_, intercepts_ : list of arrays
        The layers, in the units of the raw data. Two classes share one output, the log-odds.
        Changing them changes predictions, but not where training goes on from. A value more than
        two widths beyond its column's span in training is first clipped to there.
    loss_, loss_curve_ : float, list of float
        The objective at the end, and after each epoch: under early stopping, of the best network
        so far.
    validation_scores_, best_validation_score_ : list of float, float
        The accuracy or R2 on the held-out rows after each epoch, and the largest of these. None
        without early stopping.
    n_iter_, n_layers_, n_outputs_ : int
    solver_ : str
    history_ : dict
        As `Result.history`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> ShuffleMLPClassifier(random_state=0).fit(X, y).score(X, y) > 0.98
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
        class_weight: dict[Any, float] | str | None = None,
        max_iter: int = 200,
        tol: float | str | None = "auto",
        n_iter_no_change: int = _PATIENCE,
        early_stopping: bool | str = "auto",
        validation_fraction: float = _HELD_OUT_SHARE,
        warm_start: bool = False,
        random_state: Any = None,
        verbose: int = 0,
        order: orders.OrderLike = "reshuffle",
        schedule: float | Schedule | None = None,
    ) -> None:
        self._set_parameters(locals())

    def predict_proba(self, X: MatrixLike) -> Floats:
        """Return the probability of each class."""
        return predictions.softmax(self._scores(X))

    def predict_log_proba(self, X: MatrixLike) -> Floats:
        """Return the logarithm of `predict_proba`."""
        return predictions.softmax(self._scores(X), log=True)


class ShuffleMLPRegressor(Regressor, _NetworkModel):
    """This neural network for one or more numbers scales its inputs and targets itself.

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
        n_iter_no_change: int = _PATIENCE,
        early_stopping: bool | str = "auto",
        validation_fraction: float = _HELD_OUT_SHARE,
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
        """Return the predicted targets: a column for each, if there are several."""
        scores = self._scores(X)
        return scores if scores.shape[1] > 1 else scores[:, 0]
