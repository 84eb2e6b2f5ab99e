import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from reshuffle.theory import chung, chung_variant


def recursion(K, xi0, A, alpha, beta, k0):
    for k in range(1, K + 1):
        xi0 = math.exp(-alpha / (k0 + k)) * xi0 + A / (k0 + k) ** (beta + 1)
    return xi0


def variant_recursion(K, n, xi0, A1, noise, alpha, k0, epsilon):
    def a(k):
        return math.exp(-alpha * sum(1 / (k0 + n * (k - 1) + i) for i in range(1, n + 1)))

    xi = a(1) * xi0 + A1
    for k in range(1, K):
        xi *= a(k + 1) * math.exp(epsilon / k**2)
        xi += sum(B / (k0 + n * (k + 1)) ** (beta + 1) for B, beta in noise)
    return xi


def test_the_lemma_pin():
    case = {"xi0": 1, "A": 1, "alpha": 2, "beta": 1, "k0": 2}
    assert (recursion(10, **case), chung(10, **case)) == approx((0.115393, 0.238337), rel=1e-5)
    case["A"] = 0
    assert chung(10, **case, sharp=True) == approx(recursion(10, **case), rel=1e-12)


@pytest.mark.parametrize(
    ("K", "case", "expected"),
    [
        (10, (4, 1, 1, [(1, 2)], 3, 3, 1), (0.0265443, 0.0386461)),
        # Equation A.7 as printed gives 2.51799e-8 here, which is below the recursion.
        (100, (2, 0, 0, [(0, 1), (1, 3)], 4, 10, 0), (5.18726e-8, 7.41409e-8)),
    ],
)
def test_the_variant_pins(K, case, expected):
    case = dict(zip(["n", "xi0", "A1", "noise", "alpha", "k0", "epsilon"], case, strict=True))
    found = variant_recursion(K, **case), chung_variant(K, **case)
    assert found == approx(expected, rel=1e-5, abs=0)


@given(st.integers(1, 60), st.integers(1, 9), *[st.floats(0.05, 6)] * 6)
def test_the_bounds_exceed_their_recursions(K, n, xi0, A, beta, excess, k0, epsilon):
    shared = {"xi0": xi0, "alpha": beta + excess, "k0": k0}
    one = {"A": A, "beta": beta, **shared}
    assert recursion(K, **one) <= chung(K, **one, sharp=True) <= chung(K, **one)
    two = {"n": n, "A1": A, "noise": [(A, beta), (1, beta / 2)], "epsilon": epsilon, **shared}
    assert variant_recursion(K, **two) <= chung_variant(K, **two)


def test_alpha_must_exceed_beta():
    with pytest.raises(ValueError, match="any alpha above 2"):
        chung(10, xi0=1, A=1, alpha=2, beta=2, k0=2)
