"""This module forecasts by the recursion of moments, for one order and one batch size."""

from collections.abc import Iterator

import numpy as np

from reshuffle import orders
from reshuffle._types import Floats, Indices
from reshuffle.schedules import Schedule
from reshuffle.theory.forecast.doubt import Doubt
from reshuffle.theory.forecast.epoch import Parts, weigh
from reshuffle.theory.forecast.flow import Flow
from reshuffle.theory.forecast.noise import UNIFORM, EpochNoise, NoiseFormula, Sampling
from reshuffle.theory.forecast.overshoot import Overshoot
from reshuffle.theory.forecast.probes import NoiseProbe
from reshuffle.theory.forecast.recursion import EpochEffect, Recursion
from reshuffle.theory.forecast.table import NoiseSource, NoiseTable

_PARTS = 16
#: Multiplicative noise feeds back on itself, and diverges at a gain of 1. The model holds to here.
_MOST_FEEDBACK = 0.95
#: The most epochs that are walked through, and the pairs that stand for all in `last_error`.
_MOST_EPOCHS = 10**6
_PAIRS = 256
#: What `last_error` adds for those that it skips.
_MARGIN = 0.01
#: So many epochs times directions are worked on at a time, and at least so many epochs.
_CHUNK = 4096
_FEWEST_IN_CHUNK = 50
#: The table ends where an epoch removes this share of the steepest direction's distance.
_LEAST_PROGRESS = 1e-7


class MomentModel:
    """`limit` is the largest step for which it holds near the optimum, as an epoch's mean."""

    def __init__(self, flow: Flow, overshoot: Overshoot, order: orders.Order, batch: int) -> None:
        n, local = flow.problem.n, flow.local
        self.curvatures = local.curvatures
        self.parts = Parts(n, batch, _PARTS)
        self._halves = Parts(n, batch, 2)
        if isinstance(order, orders.Window) and order.size >= n:
            order = orders.Reshuffle()
        self._source: NoiseSource
        if sampling := next((found for known, found in UNIFORM if known == order), None):
            self._source = NoiseFormula(local, self.parts, sampling)
        else:
            sampling = Sampling(shared=None if order.repeats else 2)
            self._source = NoiseProbe(flow, order, self.parts)
        self._recursion = Recursion(flow, sampling)
        left_out = (n - batch) / max(n - 1, 1) if sampling.permutes else 1.0
        nearly_unstable = local.stable_step(left_out / batch / _MOST_FEEDBACK)
        self._unstable = min(nearly_unstable / _MOST_FEEDBACK, 2 / self.curvatures[-1])
        self._doubt = Doubt(flow, self.parts, left_out / batch, self._unstable)
        self._times = overshoot.times
        self._limits = np.minimum(
            0.995 * nearly_unstable, overshoot.largest_steps(left_out / batch)
        )
        self.limit = float(self._limits[-1])
        least = _LEAST_PROGRESS / (self.parts.total * self.curvatures[-1])
        self._table = NoiseTable(self._source, self.parts, least, self.limit, self._unstable)

    def limit_at(self, time: Floats | float) -> Floats:
        """Return the largest step once the earlier ones add up to `time`. It never falls."""
        return np.asarray(np.interp(time, self._times, self._limits))

    def limits(self, numbers: Indices, means: Floats) -> Floats:
        """Return the largest steps in some epochs, whose mean steps stand for the run's others."""
        epochs = np.diff(numbers, prepend=0)
        sums = np.cumsum(epochs * np.append(means[0], means[:-1]))
        return self.limit_at(sums * self.parts.n / self.parts.batch)

    def errors(self, schedules: list[Schedule], epochs: int) -> list[Floats | ValueError]:
        """Return each schedule's errors after the last one that is in doubt, or its refusal.

        The schedules advance together, so that many cost little more than one.
        """
        found = [self._steps(schedule, epochs) for schedule in schedules]
        runs = {k: steps for k, steps in enumerate(found) if not isinstance(steps, ValueError)}
        errors: list[Floats] = []
        for chunks in zip(*map(self._chunks, runs.values()), strict=True):
            fields = (np.stack(field, axis=1) for field in zip(*chunks, strict=True))
            for epoch in map(EpochEffect, *fields):
                if not errors:
                    state = self._recursion.start(epoch)
                state = self._recursion.advance(state, epoch, len(errors))
                errors.append(self._recursion.error(state))
        for k, own in zip(runs, np.array(errors).T, strict=True):
            doubts = self._doubt(own, self._means(runs[k]), np.ones(epochs, np.int64))
            found[k] = own[np.flatnonzero(doubts).max(initial=-1) + 1 :]
        return found

    def last_error(self, schedule: Schedule, epochs: int) -> float | None:
        """Return the last of the `errors`, or None if that is in doubt.

        A long run gets a close estimate from above.
        """
        total = self.parts.total
        updates = range(0, total, -(-total // 64))
        # The table has no epochs whose steps vary, and the last ones decide.
        if epochs <= 2 * _PAIRS or np.ptp(schedule.grid(range(epochs - 1, epochs), updates, total)):
            trusted = or_raise(*self.errors([schedule], epochs))
            return float(trusted[-1]) if len(trusted) else None
        numbers, repeats = representatives(epochs, _PAIRS)
        steps = np.vstack([schedule.grid(range(k, k + 1), updates, total) for k in numbers])
        means = steps.mean(axis=1)
        self._check(numbers, steps.max(axis=1), means)
        error = self.last_errors(means[:, None], repeats) * (1 + _MARGIN)
        counts = np.append(repeats.repeat(2), 1)[: len(means)]
        return None if self._doubt(error, means, counts).item() else error.item()

    def last_errors(self, steps: Floats, repeats: Indices) -> Floats:
        """Return quickly the last error of several schedules, each a column of `steps`.

        Rows are epochs, in pairs. Pair k runs `repeats[k]` times, and an odd last row runs once.
        """
        count = steps.shape[1]
        added = self._table.look_up(steps.ravel(), np.arange(len(steps)).repeat(count) % 2)
        weights = weigh(self._halves, self._halves.level(steps.ravel()), self.curvatures)
        together = self._recursion.epochs(weights, added)
        fields = (field.reshape(*steps.shape, *field.shape[1:]) for field in together)
        epochs = list(map(EpochEffect, *fields))
        state = self._recursion.start(epochs[0])
        for number, epoch in enumerate(epochs):
            if number % 2 == 0 and number + 1 < len(epochs) and repeats[number // 2] > 1:
                skipped = repeats[number // 2] - 1
                state = self._recursion.skip(state, epoch, epochs[number + 1], skipped)
            state = self._recursion.advance(state, epoch, number)
        return self._recursion.error(state)

    def _steps(self, schedule: Schedule, epochs: int) -> Floats | ValueError:
        """Return each part's step in each epoch, unless the steps are too large."""
        if epochs > _MOST_EPOCHS:
            return ValueError(f"errors lists at most {_MOST_EPOCHS:,} epochs, not {epochs:,}")
        try:
            steps = self.parts.steps(schedule, epochs)
            self._check(np.arange(epochs), steps.max(axis=0), self._means(steps))
        except ValueError as error:
            return error
        return steps

    def _check(self, numbers: Indices, largest: Floats, means: Floats) -> None:
        limits = self.limits(numbers, means)
        holds = (largest < self._unstable) & (means <= limits * (1 + 1e-12))
        if not holds.all():
            first = holds.argmin()
            raise ValueError(
                f"the step {largest[first]:.3g} in epoch {numbers[first]} is too large for a "
                f"forecast: at this batch size, the model holds up to {limits[first]:.3g} there"
            )

    def _means(self, steps: Floats) -> Floats:
        return np.asarray(self.parts.updates @ steps / self.parts.total)

    def _chunks(self, steps: Floats) -> Iterator[EpochEffect]:
        """Yield the effects of a run's epochs, many at a time."""
        means = self._means(steps)
        count = max(_CHUNK // len(self.curvatures), _FEWEST_IN_CHUNK)
        varies = np.ptp(steps, axis=0) > self._source.level * means
        direct = varies | (len(np.unique(means)) <= self._source.few)
        for start in range(0, len(means), count):
            some = np.arange(start, min(start + count, len(means)))
            if varies[some].any():
                weights = weigh(self.parts, steps[:, some], self.curvatures)
            else:
                weights = weigh(self._halves, self._halves.level(means[some]), self.curvatures)
            added = self._noise(steps[:, some], means[some], some % 2, direct[some])
            yield self._recursion.epochs(weights, added)

    def _noise(self, steps: Floats, means: Floats, odd: Indices, direct: Floats) -> EpochNoise:
        """Measure the noise at the very steps where `direct`, and look it up elsewhere."""
        pieces = []
        if not direct.all():
            pieces.append(self._table.look_up(means[~direct], odd[~direct]))
        if direct.any():
            different, which = np.unique(steps[:, direct], axis=1, return_inverse=True)
            measured = self._source.measure(different)
            pieces.append(EpochNoise(*(field[which.ravel(), odd[direct]] for field in measured)))
        places = np.argsort(np.argsort(direct, kind="stable"))
        return EpochNoise(*(np.concatenate(field)[places] for field in zip(*pieces, strict=True)))


def or_raise(errors: Floats | ValueError) -> Floats:
    if isinstance(errors, ValueError):
        raise errors
    return errors


def representatives(epochs: int, count: int) -> tuple[Indices, Indices]:
    """Return the epochs of the middle pair in each of `count` stretches, and the pairs in each.

    Stretches are shortest at both ends, where the steps matter most. The last pair is a stretch of
    its own, and an odd epoch after it is added alone.
    """
    edges = crowding_both_ends(epochs // 2, count)
    edges = np.union1d(edges, [max(epochs // 2 - 1, 0)])
    middles = (edges[:-1] + edges[1:]) // 2
    rows = (2 * middles[:, None] + np.arange(2)).ravel()
    return np.append(rows, np.arange(epochs - epochs % 2, epochs)), np.diff(edges)


def crowding_both_ends(last: int, stretches: int) -> Indices:
    """Return the ends of up to so many stretches from 0 to `last`."""
    if last <= stretches:
        return np.arange(last + 1)
    shares = np.sin(np.linspace(0, np.pi / 2, stretches + 1)) ** 2
    return np.unique(np.rint(last * shares).astype(np.int64))
