"""This module interpolates an order's noise at any step, from few measurements."""

import math
from typing import TypeAlias

import numpy as np

from reshuffle._types import Floats, Indices
from reshuffle.theory.forecast.epoch import Parts
from reshuffle.theory.forecast.noise import EpochNoise, NoiseFormula
from reshuffle.theory.forecast.probes import NoiseProbe

#: Noise is divided by this power of the step, which leaves it nearly flat.
_POWER = 1.5
_NEIGHBOURS = 4
#: Noise comes from a formula or from a probe. `ratio` is that of neighbours in its table. A run
#: with `few` different steps needs no table, and steps that vary by under `level` count as equal.
NoiseSource: TypeAlias = NoiseFormula | NoiseProbe


class NoiseTable:
    """A table holds the noise at a ladder of steps up to `top`, measured as they are asked for.

    The ladder is geometric in the odds `step / (pole - step)`, where noise is smooth at both ends.
    """

    def __init__(
        self, source: NoiseSource, parts: Parts, bottom: float, top: float, pole: float
    ) -> None:
        self._source = source
        self._parts = parts
        self._bottom = bottom
        self._pole = pole
        self._top_odds = top / (pole - top)
        self._known: dict[int, tuple[Floats, ...]] = {}

    def look_up(self, steps: Floats, odd: Indices) -> EpochNoise:
        """Return the noise of epochs with one step each, by cubic interpolation."""
        odds = np.maximum(steps, self._bottom) / (self._pole - steps)
        places = np.log(self._top_odds / odds) / math.log(self._source.ratio)
        first = np.maximum(np.floor(places).astype(np.int64) - 1, 0)
        needed = np.unique(first[:, None] + np.arange(_NEIGHBOURS))
        if missing := [place for place in needed.tolist() if place not in self._known]:
            measured = self._source.measure(self._parts.level(self._steps(np.array(missing))))
            self._known.update(zip(missing, zip(*measured, strict=True), strict=True))
        shares = np.zeros((len(steps), len(needed), 2))
        for k in range(_NEIGHBOURS):
            lagrange = math.prod(
                (places - first - j) / (k - j) for j in range(_NEIGHBOURS) if j != k
            )
            scale = (steps / self._steps(first + k)) ** _POWER
            shares[np.arange(len(steps)), np.searchsorted(needed, first + k), odd] = (
                lagrange * scale
            )
        fields = zip(*(self._known[place] for place in needed.tolist()), strict=True)
        return EpochNoise(*(np.tensordot(shares, np.array(field)) for field in fields))

    def _steps(self, places: Indices) -> Floats:
        return np.asarray(self._pole / (1 + self._source.ratio**places / self._top_odds))
