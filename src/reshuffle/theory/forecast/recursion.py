"""This module carries the mean and variance of the distance to the optimum from epoch to epoch."""

from typing import NamedTuple

import numpy as np

from reshuffle._types import Floats
from reshuffle.theory.forecast.epoch import Weights
from reshuffle.theory.forecast.flow import Flow
from reshuffle.theory.forecast.noise import EpochNoise, Sampling

#: The most that one round of feedback is taken to return, so that the series of all has a sum.
_FEEDBACK = 0.95


class EpochEffect(NamedTuple):
    """This is what an epoch does. The first index tells epochs, or schedules, apart."""

    time: Floats
    decay: Floats
    drift: Floats
    amplitudes: Floats
    #: The Hessians' scatter turns the distance at the start into noise: in the late half of the
    #: epoch it comes from directions that remember, and in the early half it goes to them.
    late: Floats
    early: Floats
    remembered: Floats
    #: How strongly that noise makes more of itself.
    feedback: Floats
    #: The mean share of the first variance that is left, and the weight of a steady pull by it.
    lingering: Floats
    steady: Floats


class Distance(NamedTuple):
    """This is the distance in each direction, for each of several schedules."""

    #: The sum of the steps so far, and the flow's offset at that time.
    time: Floats
    flow: Floats
    #: The mean, less the flow.
    shift: Floats
    #: Noise whose randomness later epochs share, and the variance of all the rest.
    amplitudes: Floats
    variance: Floats

    @property
    def spread(self) -> Floats:
        """This is the whole variance."""
        return np.asarray(
            self.variance + np.einsum("ska,ska->sa", self.amplitudes, self.amplitudes)
        )

    @property
    def mean(self) -> Floats:
        return np.asarray(self.flow + self.shift)


class Recursion:
    """A recursion chains the epochs of one way to sample."""

    def __init__(self, flow: Flow, sampling: Sampling) -> None:
        self._local = flow.local
        self._flow = flow
        self._sampling = sampling

    def epochs(self, weights: Weights, noise: EpochNoise) -> EpochEffect:
        parts = weights.parts
        half = len(parts.updates) // 2
        decay = weights.whole_decay
        late = (weights.later[half:] ** 2 * weights.squares[half:]).sum(axis=0)
        earlier = np.cumprod([np.ones_like(decay), *weights.decay[:half] ** 2], axis=0)
        early = (earlier[:-1] * weights.squares[:half]).sum(axis=0)
        others = 1 - 1 / parts.total  # the share of the updates beside a given one
        uncancelled: Floats | float = 1.0
        if self._sampling.permutes:
            uncancelled = weights.uncancelled
            # A row that has come cannot come again, which makes the mean shrink a little faster.
            time = weights.time[:, None]
            pairs = time**2 * others / max(parts.n - 1, 1) / (2 + time * self._local.curvatures)
            decay = decay * np.exp(-pairs @ self._local.multiplicative)
        return EpochEffect(
            time=weights.time,
            decay=decay,
            drift=noise.drift,
            amplitudes=noise.amplitudes,
            late=uncancelled * late,
            early=uncancelled * early,
            remembered=np.abs(decay) ** (2 * others),
            feedback=others * late,
            lingering=1 / (1 + 2 * weights.time[:, None] * self._local.curvatures),
            steady=(weights.later * weights.sums).sum(axis=0),
        )

    def start(self, like: EpochEffect) -> Distance:
        time = np.zeros_like(like.time)
        zeros = np.zeros_like(like.decay)
        return Distance(time, self._flow(time), zeros, np.zeros_like(like.amplitudes), zeros)

    def error(self, state: Distance) -> Floats:
        return np.asarray((state.mean**2 + state.spread) @ self._local.curvatures / 2)

    def advance(self, state: Distance, epoch: EpochEffect, number: int) -> Distance:
        """Return the state after the epoch with this number."""
        spread = state.spread
        variance = self._multiplicative_noise(state.mean**2 + spread, epoch)
        drift = epoch.drift - epoch.steady * ((epoch.lingering * spread) @ self._local.skew.T)
        state = self._moved(state, epoch.time, epoch.decay, drift, epoch.amplitudes, variance)
        if self._sampling.shared is None or (number + 1) % self._sampling.shared:
            return state
        variance = state.variance + np.square(state.amplitudes).sum(axis=1)
        return state._replace(amplitudes=np.zeros_like(state.amplitudes), variance=variance)

    def skip(self, state: Distance, even: EpochEffect, odd: EpochEffect, pairs: int) -> Distance:
        """Return the state after many equal pairs of epochs, less most multiplicative noise."""
        decay = even.decay * odd.decay
        drift = odd.decay * even.drift + odd.drift
        first = odd.decay[:, None] * even.amplitudes
        amplitudes = first + odd.amplitudes
        variance = np.zeros_like(decay)
        if self._sampling.shared is not None:
            terms = [amplitudes] if self._sampling.shared == 2 else [first, odd.amplitudes]
            variance = sum(np.square(term).sum(axis=1) for term in terms) * _geometric_sum(
                decay**2, pairs
            )
            amplitudes = np.zeros_like(amplitudes)
        total = _geometric_sum(decay, pairs)
        time = pairs * (even.time + odd.time)
        amplitudes = amplitudes * total[:, None]
        return self._moved(state, time, decay**pairs, drift * total, amplitudes, variance)

    def _moved(
        self,
        state: Distance,
        time: Floats,
        decay: Floats,
        drift: Floats,
        amplitudes: Floats,
        variance: Floats,
    ) -> Distance:
        # Finite steps do not shrink a distance quite as the flow does.
        lag = (decay - np.exp(-time[:, None] * self._local.curvatures)) * state.flow
        return Distance(
            state.time + time,
            self._flow(state.time + time),
            decay * state.shift + lag + drift,
            decay[:, None] * state.amplitudes + amplitudes,
            decay**2 * state.variance + variance,
        )

    def _multiplicative_noise(self, mean_square: Floats, epoch: EpochEffect) -> Floats:
        """Return the variance that the Hessians' scatter makes of the epoch's first distance."""
        scatter = self._local.multiplicative
        direct = epoch.late * ((epoch.remembered * mean_square) @ scatter)
        direct += epoch.remembered * ((epoch.early * mean_square) @ scatter)
        fed_back = epoch.feedback * (direct @ scatter)
        gain = (fed_back @ self._local.curvatures) / (direct @ self._local.curvatures + 1e-300)
        return np.asarray(direct + fed_back / (1 - np.minimum(gain, _FEEDBACK))[:, None])


def _geometric_sum(ratio: Floats, count: int) -> Floats:
    """Return `1 + ratio + ...` to `count` terms."""
    close = ratio > 1 - 1e-12
    return np.where(close, count, (1 - ratio**count) / np.where(close, 1, 1 - ratio))
