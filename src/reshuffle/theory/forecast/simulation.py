"""This module forecasts by a few real runs, where the recursion of moments cannot be trusted.

That is so when single rows carry directions of their own, when the model interpolates the data, and
under a user's order. The runs of one seed share their reads in `sweep`, so a search is cheap too.
"""

from collections.abc import Sequence

import numpy as np

from reshuffle import orders
from reshuffle._types import EPSILON, Array, Floats
from reshuffle.problems import Problem
from reshuffle.schedules import Interpolated, Schedule
from reshuffle.solver.sweep import sweep
from reshuffle.theory.forecast.model import or_raise
from reshuffle.theory.forecast.probes import FIRST_SEED, SEEDLESS
from reshuffle.theory.forecast.search import Design, falls, knots, through

#: A forecast takes this many runs at least and at most, and a search that many for each trial.
_RUNS = 4, 90
_SEARCH_RUNS = 2, 24
#: One run can outweigh all others, so a forecast is the median of the means of groups this large.
_GROUP = 30
#: If those means differ by more than this factor, up to so many runs are taken.
_AGREEING = 1.5
_MORE_RUNS = _RUNS[0], 450
#: There is no forecast if the middle half of them, or the mean of all, is then off by this factor.
_SCATTERED = 9
#: Work is counted in multiplications. More runs are taken within the first, none beyond the second.
_EASY_WORK = 1e9
_MOST_WORK = 3e10
#: Beside its multiplications, a row and an epoch cost about so many.
_ROW_WORK = 50
_EPOCH_WORK = 5000
_KNOTS = 5
_ROUNDS = 10
#: A step that is rounded to three digits stays under a limit if it was this share of it.
_CAUTION = 0.99
#: For each of its seeds, a search costs as much as so many single runs.
_SEARCH_WORK = 50
#: F* counts as zero below this share of F at the start.
_INTERPOLATES = 1e-20


class Simulation:
    """A simulation averages real runs in one order. `step` is one that is about to be unstable."""

    def __init__(
        self,
        problem: Problem,
        start: Floats,
        least: float,
        order: orders.Order,
        batch: int,
        step: float,
    ) -> None:
        self._problem = problem
        self._start = start
        self._order = order
        self._batch = batch
        self.step = step
        first = abs(problem.unchecked_value(start) or 0.0)
        self._least = 0.0 if abs(least) <= _INTERPOLATES * first else least
        #: Errors below this are too small for their scatter to matter.
        self._negligible = 100 * EPSILON * max(first, abs(least))
        self._epoch_work = problem.n * (problem.work + _ROW_WORK) + _EPOCH_WORK
        self._is_random = type(order) not in SEEDLESS
        #: It can search for the steps of at most so many epochs.
        self.longest_design = int(_MOST_WORK / _SEARCH_WORK / _SEARCH_RUNS[0] / self._epoch_work)

    def errors(
        self, schedules: list[Schedule], epochs: int, record: int = 1
    ) -> list[Floats | ValueError]:
        """Return each schedule's mean error after every `record` epochs, or why it has none."""
        try:
            self._seeds(epochs, _RUNS)
        except ValueError as error:
            return [error] * len(schedules)
        found = zip(*self._means(schedules, epochs, record), strict=True)
        return [_refusal(means, scattered, record) or means for means, scattered in found]

    def last_error(self, schedule: Schedule, epochs: int) -> float:
        return float(or_raise(*self.errors([schedule], epochs, record=epochs))[-1])

    def design(self, epochs: int, rival: Interpolated | None = None) -> Design:
        """Find the best constant step, and improve on it by compass search over a few knots.

        A `rival` is the design of a model of moments. The search then keeps to the steps that this
        model accepts, and the rival wins if its runs end lower.
        """
        places = knots(epochs, _KNOTS)
        ceiling = np.log(_CAUTION * self.step) if rival else np.inf
        seeds = [FIRST_SEED + seed for seed in self._seeds(_SEARCH_WORK * epochs, _SEARCH_RUNS)]

        def schedule(logs: Floats) -> Interpolated:
            return through(places, np.minimum(logs, ceiling))

        def last_errors(candidates: Floats) -> Floats:
            values = self._runs(list(map(schedule, candidates)), epochs, seeds, epochs)
            return np.asarray(self._groups(values)[0, :, -1])

        def best(candidates: Floats) -> Floats:
            return np.asarray(candidates[last_errors(candidates).argmin()]).clip(max=ceiling)

        level = np.ones(len(places))
        constant = best(np.log(self.step) + np.outer(np.arange(-24, 8) / 2, level))
        constant = best(constant + np.outer(np.arange(-8, 8) / 16, level))
        heights = constant[0] + np.arange(4) * 0.6
        point = best(np.array([high - fall for high in heights for fall in falls(places)]))
        moves = np.vstack([np.eye(len(places)), level])
        moves = np.vstack([moves, -moves])
        length = 0.3
        joint = np.zeros(len(places))
        for _ in range(_ROUNDS):
            candidates = np.vstack([point, point + length * moves, point + joint])
            errors = last_errors(candidates)
            helpful = length * moves[errors[1:-1] < errors[0]]
            joint = point + helpful.sum(axis=0) - candidates[errors.argmin()]
            point = np.minimum(candidates[errors.argmin()], ceiling)
            length /= 1 if errors.min() < 0.9 * errors[0] else 2
        # The search has fitted its few seeds, so new ones choose the winner.
        finalists = [schedule(point), schedule(constant), *([rival] if rival else [])]
        errors = self._means(finalists, epochs, epochs)[0][:, -1]
        return Design(finalists[errors.argmin()], float(errors.min()))

    def _seeds(self, epochs: int, counts: tuple[int, int]) -> range:
        fewest, most = counts if self._is_random else (1, 1)
        work = epochs * self._epoch_work
        if fewest * work > _MOST_WORK:
            raise ValueError(
                f"no formula holds for this run, and trial runs of {epochs:,} epochs take too "
                f"long: ask for at most {int(_MOST_WORK / fewest / self._epoch_work):,}"
            )
        return range(FIRST_SEED, FIRST_SEED + int(np.clip(_EASY_WORK / work, fewest, most)))

    @np.errstate(invalid="ignore")
    def _means(
        self, schedules: Sequence[Schedule], epochs: int, record: int
    ) -> tuple[Floats, Array]:
        """Return the forecasts by schedule and record, and whether their runs scatter too much."""
        seeds, more = (self._seeds(epochs, counts) for counts in (_RUNS, _MORE_RUNS))
        values = self._runs(schedules, epochs, seeds, record)
        groups = self._groups(values)
        means = np.median(groups, axis=0)
        unsure = groups.max(axis=0) > _AGREEING * groups.min(axis=0).clip(self._negligible)
        if unsure.any() and more != seeds:
            further = self._runs(schedules, epochs, more[len(seeds) :], record)
            groups = self._groups(np.concatenate([values, further], axis=1))
        low, middle, high = np.quantile(groups.clip(self._negligible), [0.25, 0.5, 0.75], axis=0)
        scattered = (high > _SCATTERED * low) | (groups.mean(axis=0) > _SCATTERED * middle)
        return np.where(unsure, np.median(groups, axis=0), means), unsure & scattered

    def _runs(
        self, schedules: Sequence[Schedule], epochs: int, seeds: Sequence[int], record: int
    ) -> Floats:
        """Return F by schedule, seed and record."""
        return sweep(
            self._problem,
            schedules,
            seeds=seeds,
            order=self._order,
            epochs=epochs,
            batch_size=self._batch,
            record=record,
            w0=self._start,
        ).values[..., 1:]

    def _groups(self, values: Floats) -> Floats:
        """Return the mean errors by group, schedule and record. One divergence spoils all."""
        groups = np.array_split(values, -(-values.shape[1] // _GROUP), axis=1)
        means = np.array([group.mean(axis=1) for group in groups])
        means[:, np.isinf(values).any(axis=1)] = np.inf
        return np.asarray(means - self._least).clip(EPSILON * abs(self._least))


def _refusal(means: Floats, scattered: Array, record: int) -> ValueError | None:
    if not np.isfinite(means).all():
        epochs = record * (np.isfinite(means).argmin() + 1)
        return ValueError(
            f"the steps are too large for a forecast: trial runs diverge by epoch {epochs - 1}"
        )
    if scattered.any():
        epochs = record * (scattered.argmax() + 1)
        return ValueError(
            f"by epoch {epochs - 1} a few unlucky runs outweigh all the others, so no forecast "
            "stands for their mean: take smaller steps"
        )
    return None
