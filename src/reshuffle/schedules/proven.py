"""This module holds the schedules that come with the two papers' theorems."""

import math
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from reshuffle import _checks
from reshuffle._checks import non_negative, optional, positive, whole
from reshuffle._types import Floats
from reshuffle.schedules.base import Schedule

VARIANTS = ("two-phase", "per-iteration", "per-epoch", "constant")


@dataclass(frozen=True)
class AhnSra(Schedule):
    """These are Ahn and Sra's steps for strongly convex sums under random reshuffling.

    With `k0 = alpha * L / mu`, update i = 1, ..., n of epoch k = 1, ..., K has the step

    - `"per-iteration"`: `(2 alpha / mu) / (k0 + n (k - 1) + i)` (Corollary 1, for alpha > 1);
    - `"per-epoch"`: `(2 alpha / mu) / (k0 + n k)` (section 5);
    - `"two-phase"`: per-iteration in the first epoch, then per-epoch (Theorem 1, for alpha > 2;
      Theorem 2, for alpha > 4);
    - `"constant"`: `2 alpha ln(n K) / (mu n K)` (section 3, once `K >= 8 alpha (L/mu)^2 ln(n K)`).

    Parameters
    ----------
    alpha : float
        The start is forgotten like `K ** -alpha`; the noise grows with it.
    mu : float, optional
        The strong convexity of F; by default the problem's.
    L : float, optional
        The largest smoothness constant of a component; by default the problem's. The first step
        is close to `2 / L`, so too small a value makes the early iterates grow.
    variant : str
        One of the four above.
    epochs : int, optional
        K; by default the length of the run. Only the constant step depends on it.

    Examples
    --------
    >>> AhnSra(mu=1, L=2).steps(epoch=0, n=4).round(3)
    array([0.857, 0.75 , 0.667, 0.6  ])

    References
    ----------
    Ahn and Sra, "On Tight Convergence Rates of Without-replacement SGD".
    """

    alpha: float = 3.0
    mu: float | None = None
    L: float | None = None
    variant: str = "two-phase"
    epochs: int | None = None

    def __post_init__(self) -> None:
        _checks.one_of("variant", self.variant, VARIANTS)
        _checks.fields(
            self,
            alpha=positive,
            mu=optional(positive),
            L=optional(positive),
            epochs=optional(whole),
        )
        if self.mu and self.L and self.mu > self.L * (1 + 1e-9):
            raise ValueError(f"mu cannot exceed L, but mu = {self.mu:g} and L = {self.L:g}")

    def bind(self, constants: object, epochs: int | None = None) -> "AhnSra":
        mu = self.mu or getattr(constants, "mu", None) or None
        if self.variant == "constant":
            bound = replace(self, mu=mu, epochs=self.epochs or epochs)
        else:
            bound = replace(self, mu=mu, L=self.L or getattr(constants, "L", None) or None)
        bound._constants()
        return bound

    def size(self, epoch: Floats, update: Floats, n: int) -> Floats | float:
        if self.variant == "constant":
            mu, epochs = self._constants()
            return 2 * self.alpha * math.log(n * epochs) / (mu * n * epochs)
        mu, L = self._constants()
        count = n * (epoch + 1)
        if self.variant == "per-iteration":
            count = n * epoch + 1 + update
        elif self.variant == "two-phase" and not epoch.all():
            count = np.where(epoch == 0, 1 + update, count)
        steps: Floats = 2 * self.alpha / mu / (self.alpha * L / mu + count)
        return steps

    def _constants(self) -> list[float]:
        return _given(self, "mu", "epochs" if self.variant == "constant" else "L")


@dataclass(frozen=True)
class NguyenTran(Schedule):
    """These are Nguyen and Tran's slowly growing steps, whose guarantee holds in any order.

    Each of the n updates of epoch t = 1, ..., T has the step `eta_t / n`, where

        eta_t = s * q ** (t - 1) / exp(T * C1 * s**3),    q = 1 + C1 * s**3,
        C1 = 8 L**3 / 3 + 14 N L**2 / M + 4 L**4 / (3 M).

    This is their Theorem 2, with C1 in a form that does not depend on the units of F. The growth
    serves the proof and is no advantage in practice. After epoch T the last step is held, and
    nothing is promised. The guarantee is on the best iterate, so a run under this schedule
    evaluates F after every epoch, and `Result.best_w` is the best of them all.

    Parameters
    ----------
    epochs : int
        T.
    L : float, optional
        The largest smoothness constant of a component; by default the problem's.
    M, N : float, optional
        The constants of their Assumption 5. A convex problem supplies `M = L` and `N = 0`.
    s : float, optional
        The theorem's `D * sqrt(eps)`; by default Corollary 1's `(C1 * T) ** (-1/3)`. The theorem
        needs `s / q <= min(n / (2 M), 1 / (2 L))`, and anything larger is refused.

    Examples
    --------
    >>> NguyenTran(250, L=1, M=1, N=0).steps(epoch=0, n=2).round(5)
    array([0.01839, 0.01839])

    References
    ----------
    Nguyen and Tran, "On the Convergence to a Global Solution of Shuffling-Type Gradient
    Algorithms".
    """

    epochs: int
    L: float | None = None
    M: float | None = None
    N: float | None = None
    _: KW_ONLY
    s: float | None = None
    covers_best = True

    def __post_init__(self) -> None:
        _checks.fields(
            self,
            epochs=whole,
            L=optional(positive),
            M=optional(positive),
            N=optional(non_negative),
            s=optional(positive),
        )

    def bind(self, constants: object, epochs: int | None = None) -> "NguyenTran":
        L = self.L or getattr(constants, "L", None) or None
        M = self.M or getattr(constants, "M", None) or None
        N = getattr(constants, "N", None) if self.N is None else self.N
        if L and None in (M, N) and getattr(constants, "convex", False):  # their Lemma 1
            M = M or L
            N = N or 0.0
        bound = replace(self, L=L, M=M, N=N)
        _given(bound, "L", "M", "N")
        return bound

    def size(self, epoch: Floats, update: Floats, n: int) -> Floats:
        L, M, N = _given(self, "L", "M", "N")
        c1 = scaled_c1(L, M, N)
        s = self.s or (c1 * self.epochs) ** (-1 / 3) / L
        growth = c1 * (s * L) ** 3
        cap = epoch_cap(n, L, M)
        if s / (1 + growth) > cap * (1 + 1e-9):
            raise ValueError(
                f"NguyenTran's steps reach {s / (1 + growth):.3g} an epoch, over the theorem's cap "
                f"min(n / 2M, 1 / 2L) = {cap:.3g}: use {'a smaller s' if self.s else 'more epochs'}"
            )
        exponent = np.minimum(epoch, self.epochs - 1) * math.log1p(growth) - self.epochs * growth
        steps: Floats = s / n * np.exp(exponent)
        return steps


def scaled_c1(L: float, M: float, N: float, rho: float | None = None, gamma: float = 1.0) -> float:
    """Return Nguyen and Tran's `C1 / L**3`, which cannot overflow, or at `gamma = 0` their B1's."""
    return 8 / 3 * ((rho or L) / L) + 14 * (N / L) / M + 4 / 3 * gamma * L / M


def epoch_cap(n: int, L: float, M: float) -> float:
    """Return the most that an epoch's steps may add up to, for Nguyen and Tran's results."""
    return min(n / (2 * M), 1 / (2 * L))


def _given(schedule: Schedule, *names: str) -> list[float]:
    """Return the values of fields that must be known by now."""
    values = [getattr(schedule, name) for name in names]
    if None in values:
        missing = [name for name, value in zip(names, values, strict=True) if value is None]
        kind = type(schedule).__name__
        keywords = ", ".join(f"{name}=..." for name in missing)
        raise ValueError(
            f"{kind} needs {' and '.join(missing)}, which no problem has supplied: "
            f"pass {kind}({keywords})"
        )
    return values
