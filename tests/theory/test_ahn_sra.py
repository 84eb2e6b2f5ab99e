import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from reshuffle.schedules import AhnSra, Schedule
from reshuffle.theory import AhnSraBounds, ahn_sra_bound

PIN = AhnSraBounds(n=4, L=2, mu=1, G=1, r0=1)


def test_progress_pins():
    assert PIN.proposition_1(1, 0.01) == approx(0.995316, rel=1e-6)
    assert PIN.proposition_2(1, 0.01) == approx(0.977693, rel=1e-6)
    assert PIN.proposition_2(1, 0.01, gap=0.5) == approx(0.977693 - 0.04 * 0.36, rel=1e-6)
    assert PIN.proposition_4(1, 0.01) == approx(0.980746, rel=1e-6)
    assert PIN.unrolled(0.01, 1) == approx([0.961586], rel=1e-6)


def test_closed_form_pins():
    assert PIN.noise(3) == approx((6.108256, 684, 1115.583, 81.25, 3120.1875, 128), rel=1e-6)
    assert PIN.constant_step(1000) == approx(0.100292, rel=1e-5)
    assert PIN.theorem_2(1000, alpha=5) == approx(34.06302, rel=1e-5)


@pytest.mark.parametrize(
    ("alpha", "K", "expected"),
    [
        (3, 10, (11.91259, 6798.802, 0.414868, 0.401462, 0.401462)),
        (3, 1000, (0.131117, 0.800064, 4.49607e-3, 1.84600e-3, 2.85042e-4)),
        (5, 1000, (0.186805, 35.19369, 6.93491e-3, 3.95147e-3, 7.58865e-4)),
    ],
)
def test_the_table_of_pins(alpha, K, expected):
    found = (
        PIN.corollary_1(K, alpha),
        PIN.theorem_1(K, alpha),
        PIN.unrolled(AhnSra(alpha, variant="per-iteration"), K)[-1],
        PIN.unrolled(AhnSra(alpha), K)[-1],
        ahn_sra_bound(AhnSra(alpha), n=4, epochs=K, L=2, mu=1, G=1, r0=1, quadratic=True)[-1],
    )
    assert found == approx(expected, rel=1e-5)


def test_proposition_1_fails_for_varying_steps_where_our_form_holds():
    # x^2 + x and -x from -1.5, steps 1 then 0.01, over both permutations.
    bounds = AhnSraBounds(n=2, L=2, mu=1, G=2.1, r0=1.5)
    truth = np.mean([(0.5 + 0.01) ** 2, (-0.5 - 0.01 * 0) ** 2])
    assert (truth, bounds.proposition_1(0.25, 0.01)) == approx((0.25505, 0.250144), rel=1e-5)
    assert truth <= bounds.proposition_1_varying(0.25, 0.01, earlier=1)


class Listed(Schedule):
    def __init__(self, table):
        self.table = table

    def size(self, epoch, update, n):
        return self.table[epoch.astype(int), update.astype(int)]


@given(st.integers(1, 6), st.floats(-13, 0), st.booleans(), st.integers(0, 99))
def test_unrolling_is_the_least_of_the_propositions(n, exponent, quadratic, seed):
    bounds = AhnSraBounds(n=n, L=2, mu=1.5, G=3, r0=1e-7)
    table = 10**exponent * np.random.default_rng(seed).random((5, n))
    table[1:4] = table[1:4, :1]
    for schedule, rows in [(Listed(table), table), (table[0, 0], np.full((5, n), table[0, 0]))]:
        xi, expected = bounds.r0**2, []
        for steps in rows:
            options = [xi]
            for i, h in enumerate(steps):
                options[0] = bounds.proposition_1_varying(options[0], h, steps[:i].sum())
            if len(set(steps)) == 1:
                options += [bounds.proposition_4(xi, h)] if quadratic else []
                options += [bounds.proposition_2(xi, h)] if 8 * n * h * bounds.kappa <= 1 else []
            expected.append(xi := min(options))
        np.testing.assert_allclose(bounds.unrolled(schedule, 5, quadratic), expected, rtol=1e-6)


@given(st.integers(1, 3000), st.floats(1, 30), st.floats(4.1, 8), st.integers(1, 100))
def test_unrolling_stays_below_the_closed_forms(n, kappa, alpha, K):
    bounds = AhnSraBounds(n=n, L=kappa, mu=1, G=2, r0=1)
    each_update = AhnSra(alpha, variant="per-iteration")
    assert bounds.unrolled(each_update, K)[-1] <= bounds.corollary_1(K, alpha)
    assert bounds.unrolled(AhnSra(alpha), K)[-1] <= bounds.theorem_1(K, alpha)
    assert bounds.unrolled(AhnSra(alpha), K, quadratic=True)[-1] <= bounds.theorem_2(K, alpha)


@pytest.mark.parametrize("c", [1e-6, 0.01, 100, 1e6])
def test_no_bound_depends_on_the_units_of_f(c):
    def everything(c):
        bounds, h = AhnSraBounds(n=4, L=2 * c, mu=c, G=3 * c, r0=1.5), 0.01 / c
        return [
            bounds.proposition_1(2, h),
            bounds.proposition_1_varying(2, h, 3 * h),
            bounds.proposition_2(2, h, gap=c),
            bounds.proposition_4(2, h),
            bounds.corollary_1(50),
            bounds.theorem_1(50),
            bounds.theorem_2(50),
            bounds.constant_step(1000),
            *bounds.unrolled(AhnSra(), 300, quadratic=True),
        ]

    assert everything(c) == approx(everything(1), rel=1e-10)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PIN.corollary_1(10, alpha=1), "any above 1"),
        (lambda: PIN.theorem_1(10, alpha=2), "any above 2"),
        (lambda: PIN.theorem_2(10, alpha=3), "any above 4"),
        (lambda: PIN.constant_step(10**6, alpha=2), "at least 3"),
        (lambda: PIN.constant_step(771), "at least 772 epochs"),
        (lambda: PIN.proposition_1(1, 1.01), "cap 2 / L = 1: use at most 1.0"),
        (lambda: PIN.proposition_2(1, 0.1), "at most 0.015625"),
        (lambda: PIN.unrolled(AhnSra(L=1), 5), "cap 2 / L"),
        (lambda: PIN.unrolled(Listed(-np.ones((5, 4))), 5), "negative"),
        (lambda: PIN.unrolled(0.1, 0), "epochs"),
        (lambda: AhnSraBounds(n=4, L=2, mu=0, G=1, r0=1), "mu must be a positive"),
        (lambda: AhnSraBounds(n=4, L=2, mu=3, G=1, r0=1), "at most mu = 2"),
        (lambda: AhnSraBounds(n=4, L=2, mu=1, G=np.nan, r0=1), "G must"),
    ],
)
def test_refusals_name_the_nearest_value(call, message):
    with pytest.raises(ValueError, match=message):
        call()
