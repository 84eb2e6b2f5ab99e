"""This module holds both papers' Table 1. These are orders of growth, never bounds."""

from typing import NamedTuple


class Rate(NamedTuple):
    """A row gives the `rate` that `source` proves in a `setting`, under a `condition`."""

    setting: str
    sampling: str
    source: str
    rate: str
    condition: str = ""


_GRADIENT = "for ||grad F||^2, not F - F*"
_SHUFFLING = "Mishchenko et al.; Nguyen et al."

NGUYEN_TRAN_TABLE = (
    Rate("convex", "replacement", "Nemirovski et al.; Shamir and Zhang", "(Delta0^2 + G^2)/eps^2"),
    Rate("convex", "any order", _SHUFFLING, "n/eps^1.5"),
    Rate("PL", "any order", "Nguyen et al.", "n sigma^2/eps^0.5", "up to logarithms"),
    Rate("star-convex", "replacement", "Gower et al.", "1/eps^2"),
    Rate("non-convex", "replacement", "Ghadimi and Lan", "sigma^2/eps^2", _GRADIENT),
    Rate("non-convex", "any order", _SHUFFLING, "n sigma/eps^1.5", _GRADIENT),
    Rate("average PL", "any order", "Nguyen and Tran", "n max(N, 1)^1.5/eps^1.5", "s2 = 0"),
)
"""Nguyen and Tran's Table 1: the gradients needed for the accuracy eps."""

_LOWER = "a lower bound, for a constant step"

AHN_SRA_TABLE = (
    Rate("strongly convex", "replacement", "the baseline", "1/(nK)"),
    Rate("strongly convex", "reshuffle", "Nagaraj et al.", "l^2/(nK^2)", "K >= kappa^2 l"),
    Rate("strongly convex", "reshuffle", "Rajput et al.", "1/(nK^2)", _LOWER),
    Rate("strongly convex", "reshuffle", "Ahn and Sra", "1/(nK^2)"),
    Rate("quadratic", "reshuffle", "Gurbuzbalaban et al.", "1/(nK)^2 + o(1/K^2)", "asymptotic"),
    Rate("quadratic", "reshuffle", "HaoChen and Sra", "l^3/(nK)^2 + l^4/K^3", "K >= kappa l"),
    Rate("quadratic", "reshuffle", "Rajput et al.", "l^2/(nK)^2 + l^3/(nK^3)", "K >= kappa^2 l"),
    Rate("quadratic", "reshuffle", "Safran and Shamir", "1/(nK)^2 + 1/(nK^3)", _LOWER),
    Rate("quadratic", "reshuffle", "Ahn and Sra", "1/(nK)^2 + 1/(nK^3)"),
)
"""Ahn and Sra's Table 1: the expected squared distance after K epochs, with l = ln(nK)."""
