"""This module says what an epoch in a random order adds to the distance, from the optimum."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reshuffle import orders
from reshuffle._types import Floats
from reshuffle.theory.forecast.epoch import Parts, Weights, weigh
from reshuffle.theory.forecast.moments import LocalMoments


class EpochNoise(NamedTuple):
    """An epoch adds a mean and a random part to each direction.

    The random part is a sum of independent terms, and `amplitudes[..., k, :]` is the standard
    deviation of term k. Epochs that share their randomness add amplitudes; others add variances.
    """

    drift: Floats
    amplitudes: Floats


@dataclass(frozen=True)
class Sampling:
    """This says how an order draws its epochs."""

    permutes: bool = True
    #: The number of consecutive epochs that share their randomness, or None if all do.
    shared: int | None = 1
    #: Whether odd epochs run backwards.
    mirrored: bool = False


#: The orders whose noise has a formula.
UNIFORM = (
    (orders.Reshuffle(), Sampling()),
    (orders.Replacement(), Sampling(permutes=False)),
    (orders.Once(), Sampling(shared=None)),
    (orders.FlipFlop(), Sampling(shared=2, mirrored=True)),
    (orders.FlipFlop("once"), Sampling(shared=None, mirrored=True)),
)


class NoiseFormula:
    """This gives the noise of independent draws, or of a uniform permutation.

    The gradients at the optimum give two terms, and so does the Hessians' scatter acting on them:
    an odd one, which changes its sign when the epoch runs backwards, and an even one.
    """

    ratio = 2**0.5
    few = 32
    level = 1e-12

    def __init__(self, local: LocalMoments, parts: Parts, sampling: Sampling) -> None:
        self._local = local
        self._parts = parts
        self._permutes = sampling.permutes
        backwards = -1.0 if sampling.mirrored else 1.0
        self._signs = np.array([[1.0, 1.0, 1.0, 1.0], [backwards, 1.0, backwards, 1.0]])

    def measure(self, steps: Floats) -> EpochNoise:
        """Return the noise of an even and of an odd epoch, for each column of the parts' steps."""
        weights = weigh(self._parts, steps, self._local.curvatures)
        uncancelled = weights.uncancelled if self._permutes else np.ones_like(weights.whole_decay)
        drift, of_slow, of_fast = _second_order(weights, self._local, self._permutes, uncancelled)
        # A permutation cancels half of the variance that slow directions pass to slow ones.
        second = [np.sqrt(of_slow * (1 + uncancelled) / 2 + of_fast / 2), np.sqrt(of_fast / 2)]
        deviations = np.sqrt(self._local.additive * _bessel(weights, self._permutes))
        first = [deviations * norm for norm in _odd_and_even(weights, self._permutes)]
        amplitudes = np.stack([*first, *second], axis=1)
        return EpochNoise(
            np.stack([drift] * 2, axis=1), amplitudes[:, None] * self._signs[:, :, None]
        )


def _bessel(weights: Weights, permutes: bool) -> float:
    n = weights.parts.n
    return n / max(n - 1, 1) if permutes else 1.0


def _odd_and_even(weights: Weights, permutes: bool) -> tuple[Floats, Floats]:
    """Return the norms of both halves of the rows' weights, less their mean under a permutation."""
    parts = weights.parts
    updates = parts.updates[:, None, None]
    rows = updates * parts.rows[:, None, None]
    level_squares = weights.sums**2 / rows
    # Within a part. Where it hardly decays, the difference would be all rounding.
    slopes = np.where(
        updates * weights.rate < 1e-3,
        level_squares * weights.rate**2 * ((updates**2 - 1) / 12),
        weights.squares - level_squares,
    )
    slopes = weights.later * np.sqrt(slopes.clip(0))
    totals = weights.later * weights.sums
    if permutes:
        totals -= rows / parts.n * totals.sum(axis=0)
    levels = totals / np.sqrt(rows)

    def norm(sign: int) -> Floats:
        between = levels + sign * levels[::-1]
        within = slopes - sign * slopes[::-1]
        squares = np.einsum("pea,pea->ea", between, between)
        squares += np.einsum("pea,pea->ea", within, within)
        return np.asarray(np.copysign(np.sqrt(squares) / 2, between[-1]))

    return norm(-1), norm(1)


def _second_order(
    weights: Weights, local: LocalMoments, permutes: bool, uncancelled: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return the drift, and the variance that the Hessians' scatter makes of the distance.

    That variance is split by its source: directions that remember the whole epoch, and those that
    forget. Only what the first make is undone by running backwards. The drift comes from the skew
    of F, and under a permutation from the rows that have come being unlike those still to come.
    """
    parts = weights.parts
    bessel = _bessel(weights, permutes)
    forgetting = 1 - (1 - uncancelled) ** 3
    sums, squares, variance, drift, of_slow, of_fast = np.zeros((6, *uncancelled.shape))
    for part, updates in enumerate(parts.updates):
        decay = weights.decay[part]
        kept = decay**2
        middle = (updates - 1) / (2 * updates)  # the share of the part before its mean update
        next_sums = decay * sums + weights.sums[part]
        squares = kept * squares + weights.squares[part]
        next_variance = (squares - permutes / parts.n * next_sums**2).clip(0) * local.additive
        source = bessel * (variance + middle * (next_variance - variance))
        from_fast = forgetting * source
        spread = bessel * weights.squares[part]
        of_fast = kept * of_fast + spread * ((from_fast + of_fast + of_slow) @ local.multiplicative)
        pull = source @ local.skew.T
        if permutes:
            of_slow = kept * of_slow + spread * ((source - from_fast) @ local.multiplicative)
            pull += bessel / parts.n * (sums + middle * (next_sums - sums)) @ local.drift.T
        drift = decay * drift - weights.sums[part] * pull
        sums = next_sums
        variance = next_variance
    return drift, of_slow, of_fast
