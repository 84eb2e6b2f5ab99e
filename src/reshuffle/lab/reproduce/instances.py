"""The rates of random reshuffling are measured on these sums."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from reshuffle import orders
from reshuffle._engine.terms import KinkedTerms
from reshuffle._types import Floats, Indices
from reshuffle.methods import SGD
from reshuffle.problems import Problem, Quadratic
from reshuffle.schedules import AhnSra, Schedule, resolve
from reshuffle.solver.sweep import Setup


class Instance(NamedTuple):
    """Its components are `a x^2 / 2 + s x`, with `s = 1` for half of them and -1 for the rest.

    `plus` and `minus` give the curvature `a` of each half, left and right of zero. Always
    `x* = 0` and `mu = 1`.
    """

    name: str
    plus: tuple[float, float]
    minus: tuple[float, float]
    alpha: float

    @property
    def L(self) -> float:
        return max(self.plus + self.minus)

    @property
    def lo(self) -> float:
        return min(self.plus + self.minus)

    @property
    def quadratic(self) -> bool:
        return self.plus[0] == self.plus[1] and self.minus[0] == self.minus[1]

    @property
    def schedule(self) -> AhnSra:
        return AhnSra(self.alpha, mu=1, L=self.L)

    def exact_errors(self, n: int, epochs: int) -> Floats:
        """Return `E x^2` after each epoch of reshuffling from 1, exactly. F must be quadratic.

        An update maps the moments `(1, x, x^2)` linearly. `maps[k, :, c]` sums the composed maps of
        epoch k so far, times their probability, over the histories that used c plus signs.
        """
        steps = self.schedule.grid(range(epochs), range(n), n)
        half = n // 2
        maps = np.zeros((epochs, 3, half + 1, 3))
        maps[:, :, 0] = np.eye(3)
        for i, h in enumerate(steps.T):
            chance = ((half - np.arange(half + 1)) / (n - i))[:, None]
            up, down = (
                (_moments(1 - h * a, -h * sign) @ maps.reshape(epochs, 3, -1)).reshape(maps.shape)
                for a, sign in ((self.plus[0], 1), (self.minus[0], -1))
            )
            maps = down * (1 - chance) + np.roll(up * chance, 1, axis=2)
        moments = np.ones(3)
        errors = []
        for epoch in maps[:, :, half]:
            moments = epoch @ moments
            errors.append(moments[2])
        return np.array(errors)


def _moments(a: Floats, b: Floats) -> Floats:
    """Return what `x -> a x + b` does to `(1, x, x^2)`."""
    zero = np.zeros_like(a)
    maps = np.array([[zero + 1, zero, zero], [b, a, zero], [b * b, 2 * a * b, a * a]])
    return maps.transpose(2, 0, 1)


#: After Rajput, Gupta and Papailiopoulos; the other two after Safran and Shamir.
KINK = Instance("kink", plus=(1, 4), minus=(1, 4), alpha=3)
EQUAL = Instance("equal", plus=(1, 1), minus=(1, 1), alpha=5)
UNEQUAL = Instance("unequal", plus=(2, 2), minus=(0, 0), alpha=5)


class Copies(Problem):
    """Each coordinate has a copy of an instance, with its components in another order.

    Every coordinate is an exact run of the instance, and one vector step serves them all.
    """

    convex = True

    def __init__(self, instance: Instance, n: int, copies: int) -> None:
        self.n = n
        self.dim = copies
        halves = np.tile(np.arange(n)[:, None] < n // 2, copies)
        plus = np.random.default_rng(0).permuted(halves, axis=0)
        left, right = (
            np.where(plus, float(a), b) for a, b in zip(instance.plus, instance.minus, strict=True)
        )
        self._part = KinkedTerms(left, right, np.where(plus, 1.0, -1.0))
        self._left = left[:, 0].mean()
        self._right = right[:, 0].mean()

    def unchecked_value(self, w: Floats) -> float:
        return float(np.where(w < 0, self._left, self._right) @ w**2 / 2)

    def terms(self, indices: Indices) -> tuple[KinkedTerms, Indices]:
        return self._part, indices

    def identity(self) -> Iterable[object]:
        return self._part


def rotating(n: int, dimension: int, kappa: float) -> Quadratic:
    """Return a sum with `L <= 1`, `mu = 1 / kappa` and `w* = 0`, whose Hessians do not commute.

    F's Hessian H is diagonal. The components come in pairs, with the Hessians
    `sqrt(H) (I +- R) sqrt(H)` for a random reflection R, and opposite unit gradients at w*.
    """
    rng = np.random.default_rng(0)
    roots = np.sqrt(np.geomspace(1 / kappa, 0.5, dimension))
    axes = np.linalg.qr(rng.normal(size=(n // 2, dimension, dimension))).Q
    reflections = axes * np.resize([1.0, -1.0], dimension) @ axes.mT
    gradients = rng.normal(size=(n // 2, dimension))
    gradients /= np.linalg.norm(gradients, axis=1, keepdims=True)
    hessians = np.eye(dimension) + np.concatenate([reflections, -reflections])
    return Quadratic(np.outer(roots, roots) * hessians, np.concatenate([gradients, -gradients]))


def squared_distances(
    problem: Problem,
    order: str,
    schedules: Sequence[float | Schedule],
    epochs: list[int],
    seeds: int,
    start: float | None = None,
) -> Floats:
    """Return `|w - w*|^2` as (schedules, seeds, epochs), where w* is zero.

    Each coordinate begins at `start`. By default the distance begins at 1.
    """
    w0 = np.full(problem.dim, start or problem.dim**-0.5)
    metrics = {"error": lambda w: w @ w}
    setup = Setup(problem, orders.resolve(order), SGD(), epochs[-1], 1, epochs, w0, metrics)
    bound = [resolve(schedule).bind(problem, epochs[-1]) for schedule in schedules]
    rows = setup.traces(bound, range(seeds))
    return np.array([[trace.history["error"][1:] for trace in row] for row in rows])
