"""Chung's lemma, and Ahn and Sra's variant of it, turn a recursion into a rate."""

import math
from collections.abc import Iterable

from scipy.special import digamma

from reshuffle._checks import non_negative, positive, whole


def chung(
    K: int, *, xi0: float, A: float, alpha: float, beta: float, k0: float, sharp: bool = False
) -> float:
    """Bound `xi_K`, if `xi_k <= exp(-alpha / (k0 + k)) xi_{k-1} + A / (k0 + k)^(beta + 1)`.

    With `S = k0 + K`, it is (Ahn and Sra's Lemma 1)

        ((k0 + 1) / S)^alpha xi0
            + exp(alpha / (k0 + 1)) A (1 / ((alpha - beta) S^beta) + 1 / S^(beta + 1)).

    Parameters
    ----------
    K : int
        The number of steps of the recursion.
    xi0, A, alpha, beta, k0 : float
        As above, with `alpha > beta > 0` and `k0 > 0`.
    sharp : bool
        Use the smaller first factor of their equation 4.3, `exp(-alpha sum_k 1 / (k0 + k))`.

    Examples
    --------
    >>> round(chung(10, xi0=1, A=1, alpha=2, beta=1, k0=2), 6)
    0.238337
    """
    S = positive("k0", k0) + whole("K", K)
    alpha = positive("alpha", alpha)
    decay = digamma(S + 1) - digamma(k0 + 1) if sharp else math.log(S / (k0 + 1))
    start = math.exp(-alpha * decay) * non_negative("xi0", xi0)
    return start + math.exp(alpha / (k0 + 1)) * _noise(non_negative("A", A), alpha, beta, S, 1)


def chung_variant(
    K: int,
    *,
    n: int,
    xi0: float,
    A1: float,
    noise: Iterable[tuple[float, float]],
    alpha: float,
    k0: float,
    epsilon: float,
) -> float:
    """Bound `xi_K` in a way that is tight in both n and K (Ahn and Sra's Lemma 2).

    With `a_k = exp(-alpha sum_{i=1..n} 1 / (k0 + n (k - 1) + i))`, it assumes

        xi_1     <= a_1 xi0 + A1,
        xi_{k+1} <= a_{k+1} exp(epsilon / k^2) xi_k + sum B / (k0 + n (k + 1))^(beta + 1).

    Parameters
    ----------
    K, n : int
        The number of epochs, and their length.
    xi0, A1, alpha, k0, epsilon : float
        As above.
    noise : iterable of (B, beta)
        The terms of the sum, each with `0 < beta < alpha`.

    Examples
    --------
    >>> round(chung_variant(10, n=4, xi0=1, A1=1, noise=[(1, 2)], alpha=3, k0=3, epsilon=1), 7)
    0.0386461
    """
    S = positive("k0", k0) + whole("n", n) * whole("K", K)
    alpha = positive("alpha", alpha)
    start = math.pow((k0 + 1) / S, alpha) * non_negative("xi0", xi0)
    first = math.pow((k0 + n + 1) / S, alpha) * non_negative("A1", A1)
    rest = sum(_noise(non_negative("B", B), alpha, beta, S, n) for B, beta in noise)
    slack = math.exp(non_negative("epsilon", epsilon) * math.pi**2 / 6)
    return slack * (start + first + math.exp(alpha / (k0 + n + 1)) * rest)


def _noise(size: float, alpha: float, beta: float, S: float, n: int) -> float:
    if alpha <= positive("beta", beta):
        raise ValueError(f"alpha = {alpha:g} must exceed beta: use any alpha above {beta:g}")
    return size * math.pow(S, -beta) * (1 / ((alpha - beta) * n) + 1 / S)
