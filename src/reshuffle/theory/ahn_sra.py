"""This module holds Ahn and Sra's bounds in expectation, for reshuffling and strongly convex F."""

import math
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.linalg.blas import dtbsv

from reshuffle import _checks, schedules
from reshuffle._checks import non_negative, positive, whole
from reshuffle._types import EPSILON, Floats
from reshuffle.theory import epoch_steps
from reshuffle.theory.chung_lemmas import chung, chung_variant

Step = TypeVar("Step", float, Floats)


class Noise(NamedTuple):
    """These are the constants behind the closed forms."""

    J: float
    A: float
    a1: float
    a2: float
    b2: float
    b3: float


@dataclass(frozen=True, kw_only=True)
class AhnSraBounds:
    """These are Ahn and Sra's bounds on `xi = E ||w - w*||^2`, for given constants.

    They need convex components, a fresh uniform permutation in every epoch, and steps of at most
    `2 / L`. Multiply by `L / 2` to bound `E F - F*`. The paper gives its theorems' constants only
    as orders; the explicit ones are ours, and large. `unrolled` is far tighter.

    Parameters
    ----------
    n : int
        The number of components.
    L : float
        The largest smoothness constant of a component.
    mu : float
        The strong convexity of F.
    G : float
        A bound on the components' gradients at every point that any orders can reach.
    r0 : float
        The distance from the start to w*.

    Examples
    --------
    >>> bounds = AhnSraBounds(n=4, L=2, mu=1, G=1, r0=1)
    >>> round(bounds.theorem_1(epochs=1000), 6)
    0.800064

    References
    ----------
    Ahn and Sra, "On Tight Convergence Rates of Without-replacement SGD".
    """

    n: int
    L: float
    mu: float
    G: float
    r0: float

    def __post_init__(self) -> None:
        _checks.fields(self, n=whole, L=positive, mu=positive, G=non_negative, r0=non_negative)
        if self.mu > self.L * (1 + 1e-9):
            raise ValueError(f"mu = {self.mu:g} cannot exceed L: use at most mu = {self.L!r}")

    @property
    def kappa(self) -> float:
        """This is the condition number `L / mu`."""
        return self.L / self.mu

    def proposition_1(self, xi: float, step: float) -> float:
        """Return `xi` after one update, in an epoch whose steps are all equal.

        `(1 - h mu / 2) xi + 3 h^2 G^2 + 4 h^3 kappa L G^2`

        With unequal steps it is false. For `x^2 + x` and `-x` from -1.5, the steps 1 and 0.01 give
        0.25505, where this gives 0.250144.
        """
        h = self._checked(xi, step)
        return (1 - h * self.mu / 2) * xi + (h * self.G) ** 2 * (3 + 4 * h * self.kappa * self.L)

    def proposition_1_varying(self, xi: float, step: float, earlier: float) -> float:
        """Bound `xi` after an update, if its epoch's `earlier` steps add up to H. This is ours.

        `max(0, 1 - h mu) xi + h G^2 (h + 4 H / n)`

        To prove it, swap a uniformly drawn index into the next slot. With probability `1 / n` each,
        that alters an earlier step `h_j`, and moves the iterate by at most `2 h_j G`; later steps
        do not expand distances. So the next component's expected value is at least
        `E F - 2 G^2 H / n`. Expand the square; use convexity and `F - F* >= mu/2 ||w - w*||^2`.
        """
        h = self._checked(xi, step)
        H = non_negative("earlier", earlier)
        return max(0, 1 - h * self.mu) * xi + h * self.G**2 * (h + 4 * H / self.n)

    def proposition_2(self, xi: float, step: float, gap: float | None = None) -> float:
        """Return `xi` after an epoch of equal steps that starts with `E F - F* = gap`.

        The term in `gap` may be left out only if `4 n h kappa L <= 1`.
        """
        h = self._checked(xi, step)
        limit = 1 / (4 * self.n * self.kappa * self.L)
        if gap is None:
            epoch_steps.check_cap("without `gap`, step", h, "1 / (4 n kappa L)", limit)
        factor, noise = self._smooth_epoch(h)
        progress = 2 * self.n * h * (1 - h / limit) * non_negative("gap", gap or 0)
        return factor * xi + noise - progress

    def proposition_4(self, xi: float, step: float) -> float:
        """Return `xi` after an epoch of equal steps, if F is quadratic."""
        factor, noise = self._quadratic_epoch(self._checked(xi, step))
        return factor * xi + noise

    def noise(self, alpha: float) -> Noise:
        """Return J, A, a1, a2, b2 and b3, for `alpha > 1`."""
        n = self.n
        L = self.L
        G = self.G
        kappa = self.kappa
        k0 = _above(alpha, 1) * self.kappa
        J = 1 + 4 * (1 + k0 / n) * math.log1p(n / k0)
        A = (2 * alpha * G / self.mu) ** 2 * max(3 + 8 * kappa, J)
        return Noise(
            J=J,
            A=A,
            a1=math.e * A * (1 / (alpha - 1) + 1 / (k0 + n)),
            a2=G**2 * (20 * kappa * L + 5 * self.mu / 4),
            b2=3 * (G * (8 * kappa * L + L / (2 * n))) ** 2,
            b3=32 * kappa * L * G**2,
        )

    def corollary_1(self, epochs: int, alpha: float = 3.0) -> float:
        """Bound `xi_K = O(1/(n K))` under `AhnSra(alpha, variant="per-iteration")`, alpha > 1."""
        updates = self.n * whole("epochs", epochs)
        A = self.noise(alpha).A
        return chung(updates, xi0=self.r0**2, A=A, alpha=alpha, beta=1, k0=alpha * self.kappa)

    def theorem_1(self, epochs: int, alpha: float = 3.0) -> float:
        """Bound `xi_K = O(1 / (n K^2))` under `AhnSra(alpha)`, for alpha > 2."""
        m = 2 * _above(alpha, 2) / self.mu
        return self._two_phase(epochs, alpha, [(self.noise(alpha).a2 * self.n**2 * m**3, 2)])

    def theorem_2(self, epochs: int, alpha: float = 5.0) -> float:
        """Bound `xi_K = O(1/(n K)^2 + 1/(n K^3))` under `AhnSra(alpha > 4)`, for quadratic F."""
        m = 2 * _above(alpha, 4) / self.mu
        n = self.n
        noise = self.noise(alpha)
        terms = [(noise.b2 * n**3 * m**4, 3.0), (noise.b3 * n * m**3, 2.0)]
        return self._two_phase(epochs, alpha, terms)

    def constant_step(self, epochs: int, alpha: float = 3.0) -> float:
        """Bound `xi_K = O(ln(n K)^2/(n K^2))` under `AhnSra(variant="constant")` (section 3).

        It needs `alpha >= 3` and `K >= 8 alpha kappa^2 ln(n K)`.
        """
        K = whole("epochs", epochs)
        n = self.n
        fewest = self.fewest_epochs(alpha)
        if fewest > K:
            raise ValueError(
                f"the constant step needs K >= 8 alpha kappa^2 ln(n K), which K = {K} misses: "
                f"use at least {fewest} epochs"
            )
        x = alpha * math.log(n * K) / K
        noise = 80 * (self.G * self.kappa / self.mu * x) ** 2 * (2 + x) / n
        return self.r0**2 * math.pow(n * K, -alpha) + noise

    def fewest_epochs(self, alpha: float = 3.0) -> int:
        """Return the K from which the constant step is covered."""
        if positive("alpha", alpha) < 3:
            raise ValueError(
                f"alpha = {alpha:g} is too small for the constant step: use at least 3"
            )
        K = 2
        while (needed := 8 * alpha * self.kappa**2 * math.log(self.n * K)) > K:
            K = math.ceil(needed)
        return K

    def unrolled(
        self, schedule: float | schedules.Schedule, epochs: int, quadratic: bool = False
    ) -> Floats:
        """Return `xi` after each epoch of any schedule; see `ahn_sra_bound`."""
        schedule = schedules.resolve(schedule).bind(self, whole("epochs", epochs))
        xi = self.r0**2
        bounds = []
        for steps in epoch_steps.blocks(schedule, self.n, epochs):
            epoch_steps.check_cap("step", steps.max(), "2 / L", 2 / self.L)
            h = steps[:, 0]
            varies = np.ptp(steps, axis=1) > 0
            # Proposition k maps xi to `ak xi + bk`, where bk is infinite if it does not apply.
            a1, b1 = self._updates(steps)
            a2, b2 = self._smooth_epoch(h)
            a4, b4 = self._quadratic_epoch(h)
            b2[varies | (4 * self.n * h * self.kappa * self.L > 1)] = math.inf
            b4[varies | (not quadratic)] = math.inf
            bounds.append(_least_of_maps(np.array([a1, a2, a4]), np.array([b1, b2, b4]), xi))
            xi = bounds[-1][-1]
        return np.concatenate(bounds)

    def _updates(self, steps: Floats) -> tuple[Floats, Floats]:
        """Return `proposition_1_varying` composed over each epoch, as a factor and a noise."""
        n = self.n
        loss = np.minimum(1, steps * self.mu)
        if steps.shape[1] == 1:
            h = steps[:, 0]
            x = loss[:, 0]
            factor, total = epoch_steps.geometric(x, n)
            # The sum of i (1 - x)^(n - 1 - i). Where its formula cancels, the limit bounds it.
            limit = np.full_like(x, n * (n - 1) / 2)
            ramp = np.divide(n - total, x, out=limit, where=n * x > 1e-7)
            return factor, (h * self.G) ** 2 * (total + 4 * ramp / n)
        noise = steps * self.G**2 * (steps + 4 * (np.cumsum(steps, axis=1) - steps) / n)
        onward = np.cumprod(1 - loss[:, ::-1], axis=1)[:, ::-1]
        return onward[:, 0], (noise[:, :-1] * onward[:, 1:]).sum(axis=1) + noise[:, -1]

    def _smooth_epoch(self, h: Step) -> tuple[Step, Step]:
        x = self.n * h * self.L
        kappa = self.kappa
        noise = (h * self.G) ** 2 * self.n * (20 * kappa * x + 5 * x**2)
        return 1 - 3 * x / (4 * kappa) + x**2, noise

    def _quadratic_epoch(self, h: Step) -> tuple[Step, Step]:
        x = self.n * h * self.L
        kappa = self.kappa
        noise = (h * self.G) ** 2 * (self.n * (10 * x**2 + 40 * kappa * x**3) + 32 * kappa * x)
        return 1 - 3 * x / (2 * kappa) + 5 * x**2 + 8 * kappa * x**3, noise

    def _two_phase(self, epochs: int, alpha: float, noise: list[tuple[float, float]]) -> float:
        K = whole("epochs", epochs)
        n = self.n
        k0 = alpha * self.kappa
        A1 = self.noise(alpha).a1 / (k0 + n)
        return chung_variant(
            K, n=n, xi0=self.r0**2, A1=A1, noise=noise, alpha=alpha, k0=k0, epsilon=alpha
        )

    def _checked(self, xi: float, step: float) -> float:
        non_negative("xi", xi)
        epoch_steps.check_cap("step", positive("step", step), "2 / L", 2 / self.L)
        return float(step)


def ahn_sra_bound(
    schedule: float | schedules.Schedule,
    *,
    n: int,
    epochs: int,
    L: float,
    mu: float,
    G: float,
    r0: float,
    quadratic: bool = False,
) -> Floats:
    """Bound `E ||w - w*||^2` after each epoch of random reshuffling, for any steps to `2 / L`.

    From `r0^2`, each epoch takes the least of Ahn and Sra's progress bounds that apply to it:
    Proposition 1 in the form for varying steps, Proposition 2 and Proposition 4.

    Parameters
    ----------
    schedule : float or Schedule
        The steps. Constants that it leaves out are taken from `L` and `mu`.
    n, L, mu, G, r0
        As in `AhnSraBounds`.
    epochs : int
        The length of the result; entry k is for the end of epoch k, counted from 0.
    quadratic : bool
        Whether F is quadratic, which allows Proposition 4.

    Examples
    --------
    >>> from reshuffle.schedules import AhnSra
    >>> ahn_sra_bound(AhnSra(), n=4, epochs=10, L=2, mu=1, G=1, r0=1)[-1].round(6)
    np.float64(0.401462)
    """
    return AhnSraBounds(n=n, L=L, mu=mu, G=G, r0=r0).unrolled(schedule, epochs, quadratic)


def _above(alpha: float, least: int) -> float:
    if positive("alpha", alpha) <= least:
        raise ValueError(f"alpha = {alpha:g} is too small for this result: use any above {least}")
    return float(alpha)


@np.errstate(all="ignore")
def _least_of_maps(factors: Floats, noises: Floats, start: float) -> Floats:
    """Return each `x[k] = min(factors[:, k] * x[k - 1] + noises[:, k])`, with no loop over k.

    Any choice of maps gives a bidiagonal system, whose solution is an upper bound. Howard's policy
    iteration improves that choice until no other is lower.
    """
    epochs = np.arange(factors.shape[1])
    choice = np.zeros_like(epochs)
    while True:
        band = np.ones((2, len(epochs) + 1), order="F")
        band[1, :-1] = -factors[choice, epochs]
        x: Floats = dtbsv(1, band, np.append(start, noises[choice, epochs]), lower=True)
        rivals = factors * x[:-1] + noises
        is_beaten = rivals.min(axis=0) < rivals[choice, epochs] * (1 - 16 * EPSILON)
        if not is_beaten.any():
            return np.where(np.isnan(x[1:]), np.inf, x[1:])
        choice[is_beaten] = rivals.argmin(axis=0)[is_beaten]
