"""A stream is a linear model that learns from batches of rows, at the cost of their non-zeros."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from reshuffle._engine.rows import Dense
from reshuffle._engine.streams import steps
from reshuffle._engine.streams.moments import MOMENTS
from reshuffle._migrations.streams import from_version_1
from reshuffle._types import Array, Floats, Indices, MatrixLike
from reshuffle.methods.online.goal import Goal, Units
from reshuffle.methods.online.pace import LOGIT_RANGE, SURPRISE, Pace
from reshuffle.methods.online.scales import RunningScales, ScaledRows, with_room
from reshuffle.methods.state import Saved, prefixed, to_saved, twin, under
from reshuffle.problems.blocks import NO_OFFSETS, RowBlock
from reshuffle.problems.inputs import frozen
from reshuffle.problems.moments import Moments

_VERSION = 2
#: A coefficient is too large if one spread of its column moves a margin by so many natural ranges.
_PLAUSIBLE_RANGES = 2.0
#: Scales and steps are set anew after about so many entries, which stay in the cache meanwhile.
_PIECE_ENTRIES = 2**16
_FEWEST_PIECE_ROWS = 64
_MOST_PIECE_ROWS = 2048
#: The first targets tell little. For so many rows the intercept moves with their mean, and each
#: piece leaves only this share of their weight to the slopes before it.
_EARLY_ROWS = 32
_EARLY_MEMORY = 0.8
_LEAST_WEIGHT = 1e-300


@dataclass
class Stream:
    """This is the state of `Online`. Arrays have a row for each slot of `columns`, and more."""

    goal: Goal
    columns: RunningScales
    #: These are the scales of the targets, if they are numbers.
    targets: RunningScales
    pace: Pace
    intercepts: Floats
    #: `theta` for each output, then the inverse step. See `steps`.
    sums: Floats
    #: The curvature of rows that a solver has fitted, for the columns and for the intercepts.
    information: Floats = field(default_factory=lambda: np.empty(0))
    intercept_information: float = 0.0
    #: This is the weight of all rows so far.
    weight: float = 0.0
    #: Those of the targets so far, for a goal whose penalty is relative to them.
    units: Units = field(default_factory=Units)
    _savepoint: "_Savepoint | None" = None
    #: The earlier sums of the slots in the columns' log. It serves again and again.
    _logged_sums: Floats | None = None

    @classmethod
    def new(cls, goal: Goal, features: int) -> "Stream":
        return cls(
            goal,
            columns=RunningScales(features),
            targets=RunningScales(1),
            pace=Pace(LOGIT_RANGE) if goal.has_labels else Pace(),
            intercepts=np.zeros(goal.outputs),
            sums=np.empty((0, goal.outputs + 1)),
        )

    def begin(self, number: int) -> None:
        """What happens from now on is the batch of this number, which `settle` can take back."""
        used, features = self.columns.used, self.columns.features
        self.sums = with_room(self.sums, used, features)
        log = self.sums[:0].copy() if self._logged_sums is None else self._logged_sums
        self._logged_sums = log = with_room(log, used, features)
        self._savepoint = None
        before = twin(self)
        before.columns = self.columns.savepoint()
        before.pace = twin(self.pace)
        if not self.goal.has_labels:
            before.targets = self.targets.savepoint()
        self._savepoint = _Savepoint(number, before, log)

    def settle(self, accepted: int) -> None:
        """Take back the last batch, even part of one, if its number is above `accepted`.

        If this is interrupted, the next call does it all again.
        """
        savepoint = self._savepoint
        if savepoint and savepoint.number > accepted:
            vars(self).update(vars(savepoint.restored(self)))

    def inherit(self, columns: Moments, targets: Moments | None, curvature: float) -> None:
        """Count the rows that have these moments as seen. `move_to` must follow.

        With their loss's mean `curvature`, later rows move the model about as far as a fit on all
        rows would.
        """
        self.columns = RunningScales.of(columns)
        self.targets = RunningScales.of(targets) if targets else self.targets
        if targets:
            self.units = Units.of(self.goal.loss, float(targets.mean[0]), float(targets.spread[0]))
        self.weight = columns.weight
        self.intercept_information = curvature * columns.weight
        squares = columns.variance + (columns.mean - columns.shift * self.goal.intercept) ** 2
        self.information = self.intercept_information * squares[self.columns.met]

    def move_to(self, w: Floats, intercepts: Floats, descent: Floats | None = None) -> None:
        """Go on from the (features, outputs) coefficients `w`.

        `descent` is minus the mean gradient of the losses; by default what it is at an optimum.
        """
        self.columns.meet(np.flatnonzero(w.any(axis=1)))
        met = self.columns.met
        w = w[met]
        if descent is None:
            l2, l1, factors = self._strengths(np.arange(len(met)))
            descent = l2 * w + l1 * np.sign(w)
            descent *= factors[:, None] if len(factors) else 1.0
        else:
            descent = descent[met]
        # Until a column is next met, its step only sets how fast the penalties act.
        table = self.columns.table[: len(met)]
        inverse_steps = np.ones(len(met))
        for known in table["count"] * table["spread"] ** 2, self.information, self.sums[:, -1]:
            known = known[: len(met)]
            np.copyto(inverse_steps[: len(known)], known, where=known > 0)
        theta = inverse_steps[:, None] * w + self.weight * descent
        self.sums = np.ascontiguousarray(np.column_stack([theta, inverse_steps]))
        self.intercepts = np.array(intercepts, np.float64) * self.goal.intercept
        self.pace.level = None
        if self.goal.has_labels:
            self.pace.natural_range = LOGIT_RANGE

    def coefficients(self, columns: Array | None = None) -> Floats:
        """Return a row for each of these columns; by default for all."""
        if columns is None:
            w = np.zeros((self.goal.outputs, self.columns.features)).T
            w[self.columns.met] = self._gather(np.arange(self.columns.used))[0]
            return w
        slots = self.columns.slots_of(columns)
        w = np.zeros((len(columns), self.goal.outputs))
        w[slots >= 0] = self._gather(slots[slots >= 0])[0]
        return w

    def factors(self, X: MatrixLike) -> tuple[MatrixLike, Floats]:
        """Return two factors of X times the coefficients, which cost only X's non-zeros."""
        if not sparse.issparse(X) or X.nnz > X.shape[1] // 4:
            return X, self.coefficients()
        columns, places = np.unique(X.indices, return_inverse=True)
        narrow = sparse.csr_array((X.data, places, X.indptr), (X.shape[0], len(columns)))
        return narrow, self.coefficients(columns)

    @np.errstate(all="ignore")
    def learn(self, block: RowBlock, indices: Indices) -> float:
        """Take a step on each of these rows. Returns their mean loss on arrival."""
        if block.features != self.columns.features:
            raise ValueError(
                f"X has {block.features} columns, but this stream has {self.columns.features}"
            )
        if len(block.weights):
            indices = indices[block.weights[indices] > 0]
        size = _PIECE_ENTRIES * len(block) // (block.entries + 1)
        size = min(max(size, _FEWEST_PIECE_ROWS), _MOST_PIECE_ROWS)
        total = weight = 0.0
        for start in range(0, len(indices), size):
            value, added = self._learn_piece(block, indices[start : start + size])
            total += value * added
            weight += added
        return total / weight if weight else math.nan

    def _learn_piece(self, block: RowBlock, indices: Indices) -> tuple[float, float]:
        """Return the rows' mean loss on arrival, and their weight.

        It works on a copy of the touched columns' state, with the intercepts of centred rows.
        """
        goal = self.goal
        y = block.y[indices]
        offsets = frozen(block.offsets[indices]) if len(block.offsets) else NO_OFFSETS
        earlier_means = self.columns.means * goal.intercept
        batch = self.columns.absorb(block.rows, indices, goal.intercept)
        if not self.weight:
            self.pace.start(self.columns.density)
        weights = batch.trust
        if not goal.has_labels:
            weights *= self._follow_targets(y, offsets)
        if len(block.weights):
            weights *= block.weights[indices]
        np.maximum(weights, _LEAST_WEIGHT, out=weights)
        added = float(weights.sum())

        w, theta = self._gather(batch.slots)
        intercepts = self.intercepts.copy()
        spreads = batch.scales.earlier_spread, batch.scales.spread
        largest_move = _PLAUSIBLE_RANGES * self.pace.full_range
        steps.shrink(*spreads, earlier_means, largest_move, w, intercepts)
        if len(batch.centred):
            intercepts += batch.shifts @ w[batch.centred]

        z = np.empty((len(y), goal.outputs))
        scratch = np.empty(2 * goal.outputs)
        margin_size = steps.products(batch.rows, w.ravel(), weights, scratch[: goal.outputs], z)
        z += intercepts + offsets[:, None] if len(offsets) else intercepts
        value, squared_slope = goal.means(z, y, weights)
        slope = self.pace.follow_slopes(squared_slope, added)

        inverse_steps, intercept_step = self._steps(batch, slope, self.weight + added)
        steps.restate(w, inverse_steps, theta)
        steps.descend(
            goal.head,
            batch.rows,
            y,
            weights,
            offsets,
            theta.ravel(),
            inverse_steps,
            self._strengths(batch.slots),
            intercepts,
            intercept_step,
            self.weight,
            scratch,
            np.zeros((1, goal.outputs)),
        )

        if self.weight:
            self.pace.follow_margins(margin_size, len(y), self.columns.rows)
        self.weight += added
        if self._savepoint:
            self._savepoint.log_sums(self.sums)
        steps.scatter(theta, inverse_steps, batch.slots, self.sums)
        if len(batch.centred):
            intercepts -= batch.shifts @ self._gather(self.columns.filled)[0]
        self.intercepts = intercepts
        return value, added

    def _follow_targets(self, y: Floats, offsets: Floats) -> Floats:
        """Set the natural range of the margins, and return how far each target can be trusted."""
        goal, pace = self.goal, self.pace
        is_early = self.targets.rows < _EARLY_ROWS
        batch = self.targets.absorb(Dense(frozen(y[:, None])), np.arange(len(y)), goal.intercept)
        if not len(batch.slots):  # zeros tell nothing of the range
            return batch.trust
        earlier = pace.natural_range
        margin_of = goal.loss.best_constant
        mean = float(batch.scales.mean[0])
        spread = float(batch.scales.spread[0])
        level = margin_of(mean)
        self.units = Units.of(goal.loss, mean, spread)
        pace.natural_range = abs(margin_of(mean + spread) - level)
        if pace.level is None:
            return batch.trust
        if pace.natural_range < earlier / SURPRISE:  # this is the start, or the first rows misled
            offset = margin_of(float(goal.loss.inverse_link(offsets).mean())) if len(offsets) else 0
            self.intercepts = np.full(goal.outputs, (level - offset) * goal.intercept)
            self.sums = np.empty((0, goal.outputs + 1))
            self.pace = Pace(pace.natural_range, pace.share, level)
        elif is_early:
            self.intercepts = self.intercepts + (level - pace.level) * goal.intercept
            pace.level = level
            pace.weight *= _EARLY_MEMORY
        return batch.trust

    def _steps(self, batch: ScaledRows, slope: float, weight: float) -> tuple[Floats, float]:
        """Return the inverse steps of the batch's columns, and the step of the intercepts."""
        columns = self.columns
        weighted_slope = slope * weight / columns.rows
        inverse_steps, of_intercepts = self.pace.inverse_steps(
            batch.scales, weighted_slope, columns.rows, columns.cells
        )
        if self.intercept_information:
            self.information = with_room(self.information, columns.used, columns.features)
            inverse_steps += self.information[batch.slots]
        if self.goal.loss.has_link and not self.goal.has_labels:
            # Large targets make the slopes far greater than the curvature, and so the steps short.
            # The intercept must still keep up with the mean of the targets.
            of_intercepts = min(of_intercepts, weight * self.units.l2)
        of_intercepts += self.intercept_information
        return inverse_steps, self.goal.intercept / of_intercepts

    def _gather(self, slots: Indices) -> tuple[Floats, Floats]:
        """Return these columns' coefficients, and what the penalties take of their `theta`."""
        self.sums = with_room(self.sums, self.columns.used, self.columns.features)
        w, rest = np.empty((2, len(slots), self.goal.outputs))
        steps.gather(self.sums, slots, self._strengths(slots), self.weight, w, rest)
        return w, rest

    def _strengths(self, slots: Indices) -> steps.Strengths:
        return self.goal.strengths(self.columns.columns, slots, self.units)

    def penalty(self) -> float:
        """Return the penalty's value at the coefficients."""
        slots = np.arange(self.columns.used)
        l2, l1, factors = self._strengths(slots)
        w = self._gather(slots)[0]
        terms = (l2 / 2 * w**2 + l1 * np.abs(w)).sum(axis=1)
        return float(terms @ factors if len(factors) else terms.sum())

    def save(self) -> Saved:
        """Return all but the goal, as arrays and numbers."""
        used = self.columns.used
        return {
            "version": _VERSION,
            **prefixed("columns", self.columns.save()),
            **prefixed("targets", self.targets.save()),
            **prefixed("pace", to_saved(self.pace)),
            **prefixed("units", self.units._asdict()),
            "own.intercepts": self.intercepts,
            "own.sums": self.sums[:used],
            "own.information": self.information[:used],
            "own.intercept_information": self.intercept_information,
            "own.weight": self.weight,
        }

    @classmethod
    def load(cls, goal: Goal, saved: Saved) -> "Stream":
        if saved["version"] > _VERSION:
            raise ValueError("this stream was saved by a newer version: upgrade reshuffle")
        if saved["version"] == 1:
            saved = from_version_1(saved, MOMENTS)
        columns = RunningScales(**under("columns", saved))
        targets = RunningScales(**under("targets", saved))
        pace, units = Pace(**under("pace", saved)), Units(**under("units", saved))
        return cls(goal, columns, targets, pace, units=units, **under("own", saved))

    def __reduce__(self) -> tuple[Any, ...]:
        return Stream.load, (self.goal, self.save())


@dataclass
class _Savepoint:
    """With this undo log, a stream can take back a batch at no more cost than learning it."""

    number: int
    #: The stream as it was, but for the rows of its arrays that have been overwritten since.
    before: Stream
    #: The earlier sums of the first `logged` slots in the columns' log.
    sums: Floats
    logged: int = 0

    def log_sums(self, sums: Floats) -> None:
        """This must come before the stream writes to its sums."""
        slots = self.before.columns.logged
        if sums is self.before.sums:  # or else the earlier ones are no longer written to
            new = slice(self.logged, len(slots))
            sums.take(slots[new], axis=0, out=self.sums[new], mode="clip")  # "raise" would copy
            self.logged = len(slots)

    def restored(self, after: Stream) -> Stream:
        before = self.before
        before.sums[before.columns.logged[: self.logged]] = self.sums[: self.logged]
        before.sums[before.columns.used : after.columns.used] = 0.0
        before.columns.undo(after.columns.used)
        if not before.goal.has_labels:
            before.targets.undo(after.targets.used)
        return before
