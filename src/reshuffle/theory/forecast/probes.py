"""The noise of an order that has no formula, measured on a few of its epochs from the optimum."""

from dataclasses import dataclass

import numpy as np

from reshuffle import orders
from reshuffle._types import Floats
from reshuffle.orders import Order, Visit
from reshuffle.problems import Problem
from reshuffle.schedules import Schedule
from reshuffle.solver import solve
from reshuffle.theory.forecast.epoch import Parts, weigh
from reshuffle.theory.forecast.moments import Moments
from reshuffle.theory.forecast.noise import Noise

#: Multiplications that buy one sample for each step size, and the fewest and most samples.
_BUDGET = 3e6
_SAMPLES = 4, 16
#: A mean counts as far as its square exceeds this many times its own variance.
_SIGNIFICANT = 2.0
#: Far from the seeds of the runs that are forecast.
_SEED = 2**40
#: An order changes if so many of its epochs in a row are so many times as noisy as others.
_STRETCH = 8
_CHANGED = 30.0


def is_built_in(order: Order) -> bool:
    """Users' code may do anything in a later epoch, or be edited between two calls."""
    if isinstance(order, orders.FlipFlop):
        return is_built_in(order.base)
    return type(order).__module__.startswith(orders.__name__) and type(order) is not orders.Function


class Probe:
    """Real epochs of one order at one batch size. They are dear, so its table is coarse."""

    ratio = 2.0
    few = 4
    level = 0.1

    def __init__(
        self, problem: Problem, optimum: Floats, local: Moments, order: Order, parts: Parts
    ) -> None:
        self._problem = problem
        self._optimum = optimum
        self._local = local
        self._order = order
        self._parts = parts
        self._latest: dict[tuple[float, ...], Noise] = {}
        self._samples = int(np.clip(_BUDGET / (problem.n * problem.work), *_SAMPLES))
        if order.repeats:
            first, second = (order.indices(problem.n, _SEED + k, 0)[:4096] for k in range(2))
            self._samples = 1 if np.array_equal(first, second) else self._samples

    def measure(self, steps: Floats) -> Noise:
        keys = [tuple(column) for column in steps.T]
        known = self._latest
        self._latest = {key: known.get(key) or self._measure(np.array(key)) for key in keys}
        measured = (self._latest[key] for key in keys)
        return Noise(*map(np.array, zip(*measured, strict=True)))

    def check_steady(self, epochs: int) -> None:
        """Refuse a user's order if the epochs that are measured do not stand for the run's."""
        if self._order.repeats or is_built_in(self._order):
            return
        curvatures = self._local.curvatures
        # A step so short that the end of an epoch remembers all of its order.
        step = 0.1 / (self._parts.total * curvatures[-1])
        steps = np.full(len(self._parts.updates), step)
        ends = _STRETCH, 2 + 2 * self._samples, epochs // 2, epochs
        noise = {}
        for first in {max(end - _STRETCH, 0) for end in ends}:
            added = self._added(steps, _SEED, _STRETCH, first)
            noise[first] = np.mean(added**2 @ curvatures)
        rounding = curvatures[-1] * np.sum((1e-12 * self._optimum) ** 2)
        quiet = min(noise, key=noise.__getitem__)
        loud = max(noise, key=noise.__getitem__)
        if noise[loud] > _CHANGED * (noise[quiet] + rounding):
            raise ValueError(
                f"the order {self._order.name!r} changes as the run goes on, so it has no "
                f"forecast: from epoch {loud} it is far noisier than from epoch {quiet}"
            )

    def _measure(self, steps: Floats) -> Noise:
        """The first epochs are left out: later ones also show what noise does to the next epoch."""
        count = self._samples
        if self._order.repeats:
            added = np.array([self._added(steps, _SEED + k, 2)[1] for k in range(count)])
            mean = added.mean(axis=0)
            return Noise(np.stack([mean] * 2), np.stack([added - mean] * 2) / np.sqrt(count))
        added = self._added(steps, _SEED, 2 + 2 * count)
        even = added[2::2]
        odd = added[3::2]
        common = _significant_mean((even + odd) / 2)
        alternating = _significant_mean((even - odd) / 2)
        amplitudes = np.stack([even - even.mean(axis=0), odd - odd.mean(axis=0)])
        drift = np.stack([common + alternating, common - alternating])
        return Noise(drift, amplitudes / np.sqrt(count - 1))

    def _added(self, steps: Floats, seed: int, epochs: int, first: int = 0) -> Floats:
        """The offset from the optimum after each epoch, less what remains of the one before."""
        points = [self._optimum]
        solve(
            self._problem,
            order=_Later(self._order, first) if first else self._order,
            schedule=_ByParts(self._parts, steps),
            epochs=epochs,
            batch_size=self._parts.batch,
            w0=self._optimum,
            seed=seed,
            record=(),
            callback=lambda state: points.append(state.w),
        )
        if len(points) <= epochs:
            raise ValueError(
                f"the step {steps.max():.3g} is too large for a forecast: in the order "
                f"{self._order.name!r}, it diverges even from the optimum"
            )
        offsets = (np.array(points) - self._optimum) @ self._local.basis
        decay = weigh(self._parts, steps[:, None], self._local.curvatures).whole_decay
        return np.asarray(offsets[1:] - decay * offsets[:-1])


def _significant_mean(samples: Floats) -> Floats:
    """Chance in a mean would pile up over all epochs, as only a true mean does."""
    mean = samples.mean(axis=0)
    chance = _SIGNIFICANT * samples.var(axis=0, ddof=1) / len(samples)
    return np.asarray(np.sign(mean) * np.sqrt((mean**2 - chance).clip(0)))


@dataclass(frozen=True)
class _Later(Order):
    """An order from its epoch `first` on."""

    order: Order
    first: int

    def indices(self, n: int, seed: int, epoch: int) -> Visit:
        return orders.checked(self.order, n, seed, self.first + epoch)


@dataclass(frozen=True)
class _ByParts(Schedule):
    parts: Parts
    sizes: Floats

    def size(self, epoch: Floats, update: Floats, n: int) -> Floats:
        return np.asarray(self.sizes[np.searchsorted(self.parts.edges, update[0], "right") - 1])
