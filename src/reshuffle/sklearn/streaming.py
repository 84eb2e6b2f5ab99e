"""The linear estimators run `partial_fit` on a `Stream` here, and form `coef_` only when read."""

import math
import operator
import time
from copy import deepcopy
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from reshuffle import _checks, losses, orders
from reshuffle._migrations.streams import from_release_0_1
from reshuffle._types import Floats, Indices, MatrixLike
from reshuffle.methods.online import Goal, Online, Pace, Stream, Units
from reshuffle.methods.state import twin
from reshuffle.problems import inputs
from reshuffle.problems.blocks import NO_OFFSETS, UNWEIGHTED, RowBlock, rows_of
from reshuffle.problems.moments import Moments
from reshuffle.sklearn import predictions, turns
from reshuffle.sklearn.base import Estimator, Examples, Regressor, Scales
from reshuffle.solver.bookmark import Bookmark

_SAMPLED_ROWS = 256
#: To copy so few entries is far quicker than to summarise them, which is seldom needed.
_KEPT_ENTRIES = 2**17
#: The orders of several batches are drawn together, up to so many indices. That costs little more
#: than drawing one.
_DRAWN_AT_ONCE = 2**13


class Sample(NamedTuple):
    """A sample has the margins, targets and weights of a few of the rows that `fit` saw."""

    z: Floats
    y: Floats
    weights: Floats


class Streaming(Estimator):
    """Subclasses add `_problem`, `_loss` and `_count`.

    While a stream runs it is the model, and `coef_` and `history_` are views that each call of
    `partial_fit` discards. Any `coef_` in the instance wins, since the user may have changed it.

    The stream is too large to copy for each call, so it is the one thing that changes in place.
    Whoever uses it first has it take back a batch that this estimator has not counted.
    """

    _stream: Stream | None = None
    #: The number of the stream's last batch whose call came to its end.
    _batches = 0
    #: What a new stream needs to know of earlier rows.
    _scales: Scales | None = None
    _sample: Sample | None = None
    #: A small fit's rows, coefficients and intercepts stand in for those two until they are needed.
    _unsummarised: tuple[Examples, Floats, Floats] | None = None
    #: The parameters that the stream's goal was last checked against.
    _settings: tuple[Any, ...] = ()

    @cached_property
    def coef_(self) -> Floats:
        """Return the coefficients."""
        with turns.lock_of(self):
            w = self._running_stream("coef_").coefficients().T
        return w[0] if isinstance(self, Regressor) else w

    @cached_property
    def history_(self) -> Any:
        """Return the records of the last call of `fit` or `partial_fit`."""
        with turns.lock_of(self):
            stream = self._running_stream("history_")
            loss, seconds = self._last_batch
            value = loss + stream.penalty()
            record = {"epoch": self.n_iter_, "value": value, "step": math.nan, "seconds": seconds}
        history = {name: np.array([item]) for name, item in record.items()}
        return [history] * self._count() if self._count() > 1 else history

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle gets a stream of its own, as between two calls, and no user's rows."""
        with turns.lock_of(self):
            model = twin(self)
            model._finish_summary()
            state: dict[str, Any] = super(Streaming, model).__getstate__()
            if self._stream is not None:
                state["_stream"] = deepcopy(self._running_stream("state"))
        return state

    def _running_stream(self, wanted: str) -> Stream:
        if self._stream is None:
            raise AttributeError(f"this {type(self).__name__} has no {wanted} until it is fitted")
        self._stream.settle(self._batches)
        return self._stream

    def _scores(self, X: MatrixLike, offset: ArrayLike | None = None) -> Floats:
        rows = self._rows(X, must_be_finite=False)
        z = self._margins(rows, self._offset(offset, rows.shape[0]))
        if not _checks.all_finite(z):  # any NaN or infinity shows here, which spares a pass over X
            self._rows(X)
        return z

    def _margins(self, X: MatrixLike, offset: Floats | None) -> Floats:
        with turns.lock_of(self):
            intercepts = self.intercept_
            if self._stream is None or "coef_" in vars(self):
                w = np.atleast_2d(self.coef_).T
            else:
                X, w = self._running_stream("coef_").factors(X)
        return predictions.margins(X, w, intercepts, offset)

    def _is_online(self) -> bool:
        named = self.solver in ("auto", "online") or isinstance(self.solver, Online)
        return named and self.schedule is None

    def _stream_on(self, data: Examples, first: bool) -> None:
        """Learn a batch, as a draft of the estimator."""
        began = time.perf_counter()
        epoch = 0 if first else self.n_iter_
        settings = _parameters(self.__class__)(self)  # type: ignore[arg-type]
        if self._stream is not None:
            stream = self._running_stream("state")
            self._batches += 1
            stream.begin(self._batches)
        goal = self._stream.goal if self._stream and self._has(settings) else self._goal()
        block = RowBlock(
            rows_of(data.X),
            self.n_features_in_,
            self._coded(data),
            UNWEIGHTED if data.weights is None else data.weights,
            offsets=NO_OFFSETS if data.offset is None else inputs.frozen(data.offset),
        )
        goal.check(block)
        indices = self._visit(len(block), epoch)

        stream = Stream.new(goal, block.features) if first else self._resumed(goal)
        loss = stream.learn(block, indices)
        for stale in "coef_", "history_", "_scales", "_sample":
            self.__dict__.pop(stale, None)
        self._stream = stream
        self._settings = settings
        self._ends: list[tuple[Floats, Bookmark]] = []
        self._last_batch = loss, time.perf_counter() - began
        self.intercept_ = stream.intercepts.copy()
        self.n_iter_: int = epoch + 1
        self.solver_ = Online.name
        self.gap_: Any = None

    def _has(self, settings: tuple[Any, ...]) -> bool:
        """Say whether the last batch had these very parameters."""
        earlier = self._settings
        return len(settings) == len(earlier) and all(map(operator.is_, settings, earlier))

    def _goal(self) -> Goal:
        """The goal is that of one made-up row, since a batch alone need have no optimum."""
        y = losses.resolve(self._loss()[0], self.epsilon).inverse_link(np.zeros(1))
        is_uniform = self.bounds is None and self.penalty_weights is None
        row = np.ones((1, 1 if is_uniform else self.n_features_in_))
        objective = self._problem(Examples(row, y, None), 0, Units()).objective
        against_rest = self._count() if self._count() > 1 else 0
        return Goal.of(objective, against_rest, is_relative=self._has_relative_alpha())

    def _coded(self, data: Examples) -> Floats:
        """Return the targets as a `Goal` takes them: two classes are -1 and +1."""
        if isinstance(self, Regressor) or len(self.classes_) > 2:
            return data.y.astype(np.float64)
        return 2.0 * data.y - 1.0

    def _visit(self, n: int, epoch: int) -> Indices:
        if n <= _DRAWN_AT_ONCE and isinstance(self.order, str) and self.order == "reshuffle":
            count = _DRAWN_AT_ONCE // n
            place = epoch % count
            visit: Indices = _reshuffles(n, self._seed, epoch - place, count)[place]
            return visit
        order = orders.resolve(self.order)
        Online.check_order(order)
        return orders.checked(order, n, self._seed, epoch)[:]

    def _resumed(self, goal: Goal) -> Stream:
        """Return the stream, moved to `coef_` and `intercept_`."""
        stream = self._stream
        descent = None
        intercepts = np.array(self.intercept_, np.float64).reshape(goal.outputs)
        if stream is None:
            stream, descent = self._stream_after_solver(goal)
        elif (stream.goal is goal or stream.goal == goal) and not self._has_other_coef(stream):
            stream.intercepts = intercepts * goal.intercept
            return stream
        w = np.asarray(self.coef_, np.float64).reshape(goal.outputs, self.n_features_in_).T
        stream.goal = goal
        stream.move_to(w, intercepts, descent)
        return stream

    def _has_other_coef(self, stream: Stream) -> bool:
        if "coef_" not in vars(self):
            return False
        return not np.array_equal(np.atleast_2d(self.coef_), stream.coefficients().T)

    def _stream_after_solver(self, goal: Goal) -> tuple[Stream, Floats | None]:
        """Return a stream, and minus the losses' mean gradient if that is not an optimum's."""
        stream = Stream.new(goal, self.n_features_in_)
        if self._scales is None:
            return stream, None
        weight = self._scales.columns.weight
        if self._sample is not None:
            value, squared_slope = goal.means(*self._sample)
            curvature = squared_slope / abs(2 * value) if value else goal.loss.smoothness or 1.0
            stream.pace.follow_slopes(squared_slope, weight)
            stream.inherit(*self._scales, curvature)
            return stream, None

        stream.pace = Pace()
        stream.inherit(*self._scales, 0.0)
        if (old := from_release_0_1([end.state for _, end in self._ends])) is None:
            return stream, None
        squared_slope, covered, descent = old
        stream.pace.follow_slopes(squared_slope, covered * weight)
        return stream, descent

    def _summarise(self, data: Examples) -> None:
        """After `fit`, keep what `partial_fit` needs to give its rows their due."""
        self._stream = self._scales = self._sample = self._unsummarised = None
        if data.y.ndim == 1:
            is_small = max(data.X.size, len(data.y)) <= _KEPT_ENTRIES
            if is_small:
                data = Examples._make(part if part is None else part.copy() for part in data)
            self._unsummarised = data, np.atleast_2d(self.coef_).T.copy(), self.intercept_.copy()
            if not is_small:
                self._finish_summary()

    def _finish_summary(self) -> None:
        if self._unsummarised is None:
            return
        data, w, intercepts = self._unsummarised
        self._unsummarised = None
        n = len(data.y)
        weights = np.ones(n) if data.weights is None else data.weights
        counted = np.flatnonzero(weights)
        rows = counted[_sampled(len(counted))]
        shares = weights[rows] * (weights.sum() / weights[rows].sum())
        sample = data.take(rows)
        columns = None if sparse.issparse(data.X) else Moments.of(sample.X, shares)
        if columns is None or columns.density.min() <= 0.5:  # a sample misses rare entries
            columns = Moments.of(data.X, data.weights)
        targets = Moments.of(data.y[:, None], weights) if isinstance(self, Regressor) else None
        self._scales = Scales(columns._replace(rows=len(counted)), targets)
        z = predictions.margins(sample.X, w, intercepts, sample.offset)
        self._sample = Sample(z, self._coded(sample), shares)

    def _count_rows(self, data: Examples, first: bool) -> None:
        """Count rows that another method has learnt."""
        if first:
            self._scales = self._measure(data)
        elif self._scales is not None:
            self._scales = self._scales.merge(self._measure(data))


@lru_cache(maxsize=32)
def _sampled(n: int) -> Indices:
    return np.sort(np.random.default_rng(0).choice(n, min(n, _SAMPLED_ROWS), replace=False))


@lru_cache(maxsize=32)
def _reshuffles(n: int, seed: int, first_epoch: int, count: int) -> Indices:
    return orders.Reshuffle().stack(n, seed, range(first_epoch, first_epoch + count))


@cache
def _parameters(kind: type[Estimator]) -> Any:
    """Return a function that is a quick `get_params`, and gives a tuple."""
    return operator.attrgetter(*kind._get_param_names())
