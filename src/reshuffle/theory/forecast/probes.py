"""This module measures the noise of an order with no formula, on a few epochs from the optimum."""

from dataclasses import dataclass

import numpy as np

from reshuffle._types import Floats
from reshuffle.orders import Function, Given, Incremental, Order
from reshuffle.schedules import Schedule
from reshuffle.solver import solve
from reshuffle.theory.forecast.epoch import Parts, weigh
from reshuffle.theory.forecast.flow import Flow
from reshuffle.theory.forecast.noise import EpochNoise

#: Multiplications that buy one sample for each step size, and the fewest and most samples.
_BUDGET = 3e6
_SAMPLES = 4, 16
#: A mean counts as far as its square exceeds this many times its own variance.
_SIGNIFICANT = 2.0
#: The seeds start far from those of the runs that are forecast.
FIRST_SEED = 2**40
#: These orders are the same under every seed, so one run tells all.
SEEDLESS = (Function, Given, Incremental)


class NoiseProbe:
    """A probe runs real epochs of one order. They are dear, so its table is coarse."""

    ratio = 2.0
    few = 4
    level = 0.1

    def __init__(self, flow: Flow, order: Order, parts: Parts) -> None:
        self._problem = problem = flow.problem
        self._optimum = flow.optimum.w
        self._local = flow.local
        self._order = order
        self._parts = parts
        self._latest: dict[tuple[float, ...], EpochNoise] = {}
        self._samples = int(np.clip(_BUDGET / (problem.n * problem.work), *_SAMPLES))
        if type(order) in SEEDLESS:
            self._samples = 1

    def measure(self, steps: Floats) -> EpochNoise:
        keys = [tuple(column) for column in steps.T]
        known = self._latest
        self._latest = {key: known.get(key) or self._measure(np.array(key)) for key in keys}
        measured = (self._latest[key] for key in keys)
        return EpochNoise(*map(np.array, zip(*measured, strict=True)))

    def _measure(self, steps: Floats) -> EpochNoise:
        """The first epochs are left out: later ones also show what noise does to the next epoch."""
        count = self._samples
        if self._order.repeats:
            added = np.array([self._added(steps, FIRST_SEED + k, 2)[1] for k in range(count)])
            mean = added.mean(axis=0)
            return EpochNoise(np.stack([mean] * 2), np.stack([added - mean] * 2) / np.sqrt(count))
        added = self._added(steps, FIRST_SEED, 2 + 2 * count)
        even = added[2::2]
        odd = added[3::2]
        common = _significant_mean((even + odd) / 2)
        alternating = _significant_mean((even - odd) / 2)
        amplitudes = np.stack([even - even.mean(axis=0), odd - odd.mean(axis=0)])
        drift = np.stack([common + alternating, common - alternating])
        return EpochNoise(drift, amplitudes / np.sqrt(count - 1))

    def _added(self, steps: Floats, seed: int, epochs: int) -> Floats:
        """Return each epoch's last offset from the optimum, less what remains of the one before."""
        points = [self._optimum]
        solve(
            self._problem,
            order=self._order,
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
class _ByParts(Schedule):
    parts: Parts
    sizes: Floats

    def size(self, epoch: Floats, update: Floats, n: int) -> Floats:
        return np.asarray(self.sizes[np.searchsorted(self.parts.edges, update[0], "right") - 1])
