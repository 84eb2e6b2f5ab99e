"""This module holds Nguyen and Tran's sure bounds for any order, under an average PL inequality."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from reshuffle import _checks
from reshuffle._checks import non_negative, optional, positive, whole
from reshuffle._types import Floats
from reshuffle.schedules.proven import epoch_cap, scaled_c1
from reshuffle.theory.epoch_steps import check_cap


def network_pl(loss: str = "half", outputs: int = 1) -> float:
    """Return the average-PL constant of any network with a trainable output bias (Theorem 1).

    For the loss `(a/2) ||out - y||^2` the bias alone has the gradient `a (out - y)`, so `f_i* = 0`
    and `||grad f_i||^2 >= 2 a f_i`. Weight decay voids this.

    Parameters
    ----------
    loss : {"half", "sum", "mean"}
        Half the sum of the squared residuals, as in `MLP`; their sum; or their mean.
    outputs : int
        The number of outputs.

    Examples
    --------
    >>> network_pl(), network_pl("mean", outputs=4)
    (1.0, 0.5)
    """
    scales = {"half": 1.0, "sum": 2.0, "mean": 2 / whole("outputs", outputs)}
    return _checks.lookup("loss", loss, scales)


def star_smoothness(L: float, convex: bool = True) -> tuple[float, float]:
    """Return `(M, N)` of Assumption 5, for L-smooth components (Lemma 1).

    Parameters
    ----------
    L : float
        The largest smoothness constant of a component.
    convex : bool
        If false, every component must be star-convex about w*, and be least there.

    Examples
    --------
    >>> star_smoothness(3), star_smoothness(3, convex=False)
    ((3.0, 0.0), (6.0, 0.0))
    """
    return positive("L", L) * (1 if convex else 2), 0.0


class Drift(NamedTuple):
    """These bound how far the iterates w_0, ..., w_n of one epoch stray."""

    distance: float
    """The mean of `||w_j - w*||^2` over j < n."""
    U: float
    """The mean of `||w_j - w_0||^2` over j < n."""
    Z: float
    """`||w_n - w_0||^2`."""
    V: float
    """The mean of `||w_j - w_0||^2` over j = 1, ..., n, which Assumption 5 uses."""


class Coefficients(NamedTuple):
    """These are the constants of Lemma 4 (B) and Lemma 2 (C)."""

    B1: float
    B2: float
    C1: float
    C2: float
    C3: float


class Growing(NamedTuple):
    """These are Theorem 2's steps `eta_t = q**t * eta_0`, t = 1, ..., T, and their guarantee."""

    q: float
    eta_0: float
    bound: float


@dataclass(frozen=True, kw_only=True)
class NguyenTranBounds:
    """These are Nguyen and Tran's bounds, for given constants.

    They hold surely and in every order. `eta` is the step of a whole epoch, so one update has the
    step `eta / n`. What they bound is a mean of `F - F*` over the starts of the epochs, and so the
    best of those iterates, but not the last.

    Parameters
    ----------
    n : int
        The number of components.
    L : float
        The largest smoothness constant of a component.
    M, N : float
        The constants of Assumption 5; see `star_smoothness`.
    mu_pl : float
        The average-PL constant.
    s2 : float
        The mean squared norm of the components' gradients at w*.
    rho, gamma : float, optional
        Free parameters. The paper has `rho = 1`, and its corollary `gamma = 1 / L**2`. The
        defaults, `rho = L` and `gamma = 1`, make the bounds independent of the units of F.

    Examples
    --------
    >>> bounds = NguyenTranBounds(n=2, L=1, M=1, N=0, mu_pl=1, s2=0)
    >>> bounds.corollary_1(target=0.1, r0=1)
    2268
    >>> round(bounds.theorem_2(epochs=250, r0=1).bound, 6)
    0.218332

    References
    ----------
    Nguyen and Tran, "On the Convergence to a Global Solution of Shuffling-Type Gradient
    Algorithms".
    """

    n: int
    L: float
    M: float
    N: float
    mu_pl: float
    s2: float
    rho: float | None = None
    gamma: float = 1.0

    def __post_init__(self) -> None:
        _checks.fields(self, n=whole, L=positive, M=positive, N=non_negative, mu_pl=positive)
        _checks.fields(self, s2=non_negative, rho=optional(positive), gamma=positive)

    @property
    def cap(self) -> float:
        """The largest `eta` allowed is `min(n / (2 M), 1 / (2 L))`."""
        return epoch_cap(self.n, self.L, self.M)

    @property
    def coefficients(self) -> Coefficients:
        """These are B1, B2, C1, C2 and C3."""
        L = self.L
        M = self.M
        N = self.N
        gamma = self.gamma
        rho = self.rho or self.L
        B1 = L**3 * scaled_c1(L, M, N, rho, 0)
        C1 = L**3 * scaled_c1(L, M, N, rho, gamma)
        B2 = 2 / M + 1 / rho + 5 * rho / (6 * L**2) + 8 * N / (3 * M * L**2)
        C2 = B2 + 5 * gamma / (12 * M)
        C3 = gamma / (gamma + 1) * self.mu_pl / M
        return Coefficients(B1, B2, C1, C2, C3)

    @property
    def floor(self) -> float:
        """No number of epochs removes this error from the bounds: `C2 s2 / C3`."""
        return self.coefficients.C2 * self.s2 / self.coefficients.C3

    def lemma_3(self, eta: float, r: float) -> Drift:
        """Bound the drift of an epoch that starts `r` away from w* (with equation 23)."""
        check_cap("eta", positive("eta", eta), "1 / 2L", 1 / (2 * self.L))
        distance = 4 * non_negative("r", r) ** 2 + 8 * self.s2 * eta**2
        Z = (self.L * eta) ** 2 * distance
        U = 2 / 3 * Z + 2 * self.s2 * eta**2
        return Drift(distance, U, Z, U + Z / self.n)

    def lemma_4(self, eta: float, r: float, gradients: float) -> float:
        """Bound the squared distance after an epoch whose `gradients` have this mean square.

        `r'^2 <= (1 + B1 eta^3) r^2 + B2 eta s2 - eta / (2 M) gradients`
        """
        progress = non_negative("gradients", gradients) / (2 * self.M)
        return self._epoch(eta, r, self.coefficients.B1, self.coefficients.B2, progress)

    def lemma_2(self, eta: float, r: float, gap: float) -> float:
        """Return the squared distance after an epoch that starts with `F - F* = gap`.

        `r'^2 <= (1 + C1 eta^3) r^2 + C2 eta s2 - C3 eta gap`
        """
        progress = self.coefficients.C3 * non_negative("gap", gap)
        return self._epoch(eta, r, self.coefficients.C1, self.coefficients.C2, progress)

    def theorem_2(self, epochs: int, r0: float, s: float | None = None) -> Growing:
        """Return the growing steps, and their bound on the mean gap: `r0^2/(C3 eta_0 T) + floor`.

        `s` is the paper's `D sqrt(eps)`; by default Corollary 1's `(C1 T)^(-1/3)`.
        """
        T = whole("epochs", epochs)
        C1 = self.coefficients.C1
        C3 = self.coefficients.C3
        size = (C1 * T) ** (-1 / 3) if s is None else positive("s", s)
        q = 1 + C1 * size**3
        advice = f"{self._fewest_epochs()} epochs" if s is None else f"s = {self.cap!r}"
        check_cap("s / q", size / q, "min(n / 2M, 1 / 2L)", self.cap, advice)
        eta_0 = size / q * math.exp(-T * C1 * size**3)
        start = non_negative("r0", r0) ** 2 / (C3 * T)
        return Growing(q, eta_0, start / eta_0 + self.floor if eta_0 else math.inf)

    def corollary_1(self, target: float, r0: float) -> int:
        """Return the epochs that bring the mean gap to `target`, which must lie above the floor.

        `T = sqrt(C1) (2 e r0^2 / (C3 (target - floor)))^1.5`, or more if the cap demands it.
        """
        C1 = self.coefficients.C1
        C3 = self.coefficients.C3
        if positive("target", target) <= self.floor:
            raise ValueError(
                f"the target {target:g} is not above the error floor C2 s2 / C3: "
                f"ask for more than {self.floor:.6g}"
            )
        ratio = 2 * math.e * non_negative("r0", r0) ** 2 / (C3 * (target - self.floor))
        epochs = math.sqrt(C1 * ratio) * ratio
        if math.isinf(epochs):
            raise ValueError(f"the target {target:g} needs more than 1e308 epochs: ask for less")
        return max(math.ceil(epochs), self._fewest_epochs())

    def capped(self, etas: ArrayLike, r0: float) -> Floats:
        """Bound the best gap so far, after each epoch of any schedule under the cap.

        With `p_t = prod_{j<=t} 1 / (1 + C1 eta_j^3)`, the mean gap weighted by `p_t eta_t` is at
        most `r0^2 / (C3 sum p_t eta_t) + floor`. This is ours: the sum of Lemma 2 over the epochs.
        """
        eta = _checks.floats("etas", etas, np.float64)
        if eta.ndim != 1 or not eta.size or eta[0] <= 0 or eta.min() < 0:
            raise ValueError(
                "etas must list one step for each epoch: none negative, the first not 0"
            )
        check_cap("eta", eta.max(), "min(n / 2M, 1 / 2L)", self.cap)
        C1 = self.coefficients.C1
        C3 = self.coefficients.C3
        weights: Floats = np.cumsum(eta * np.exp(-np.cumsum(np.log1p(C1 * eta**3))))
        return non_negative("r0", r0) ** 2 / (C3 * weights) + self.floor

    def _epoch(self, eta: float, r: float, growth: float, noise: float, progress: float) -> float:
        check_cap("eta", positive("eta", eta), "min(n / 2M, 1 / 2L)", self.cap)
        grown = (1 + growth * eta**3) * non_negative("r", r) ** 2
        return grown + eta * (noise * self.s2 - progress)

    def _fewest_epochs(self) -> int:
        return math.ceil(1 / (self.coefficients.C1 * self.cap**3))
