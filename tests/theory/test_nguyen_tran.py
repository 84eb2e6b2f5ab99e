from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from reshuffle.schedules import NguyenTran
from reshuffle.theory import NguyenTranBounds

PIN = NguyenTranBounds(n=2, L=1, M=1, N=0, mu_pl=1, s2=0)


def mean_gap(etas):
    """On two copies of w^2 / 2, from 1."""
    return np.mean(np.cumprod([1, *(1 - np.asarray(etas[:-1]) / 2) ** 2]) ** 2 / 2)


def test_lemma_pins():
    assert replace(PIN, s2=1).lemma_3(0.5, r=1) == approx((6, 1.5, 1.5, 2.25))
    bounds = NguyenTranBounds(n=2, L=2, M=2, N=1, mu_pl=1, s2=0)
    assert bounds.coefficients[2:] == approx((60, 2.458333, 0.25), rel=1e-6)
    printed = replace(bounds, rho=1, gamma=1 / 4).coefficients
    assert printed == approx((38.66667, 2.541667, 41.33333, 2.59375, 0.1), rel=1e-6)


def test_the_last_iterate_drifts_further_than_printed():
    drift, truth = replace(PIN, n=100).lemma_3(0.5, r=1), (1 - (1 - 0.005) ** 100) ** 2
    assert (drift.Z / 100, truth) == approx((0.01, 0.155417), rel=1e-5)
    assert truth <= drift.Z


def test_theorem_2_pins():
    q, eta_0, bound = PIN.theorem_2(250, r0=1, s=0.1)
    etas = eta_0 * q ** np.arange(1, 251)
    assert PIN.coefficients[2:] == approx((4, 4.25, 0.5))
    assert (q, eta_0, bound) == approx((1.004, 0.0366414, 0.218332), rel=1e-5)
    assert (etas[0], etas[-1], mean_gap(etas)) == approx((0.0367879, 0.0994031, 0.026669), rel=2e-5)
    assert etas == approx([NguyenTran(250, 1, 1, 0).steps(t, 2).sum() for t in range(250)])
    assert PIN.capped(etas, r0=1)[-1] == approx(0.141491, rel=1e-5)
    assert PIN.capped([0.1] * 250, r0=1)[-1] == approx(0.126705, rel=1e-5)


def test_corollary_1_pins():
    assert (PIN.corollary_1(0.1, r0=1), PIN.corollary_1(0.004, r0=1)) == (2268, 283447)
    q, eta_0, _ = PIN.theorem_2(283447, r0=1)
    assert mean_gap(eta_0 * q ** np.arange(1, 283448)) == approx(2.5e-4, rel=0.02)
    assert PIN.corollary_1(1e9, r0=1) == 2  # the cap decides


def test_the_printed_constants_depend_on_the_units_of_f():
    c = 0.01
    printed = NguyenTranBounds(n=2, L=c, M=c, N=0, mu_pl=c, s2=0, rho=1, gamma=1 / c**2)
    assert printed.theorem_2(250, r0=1).bound / c == approx(1.641690, rel=1e-6)
    invariant = replace(printed, rho=None, gamma=1)
    assert invariant.theorem_2(250, r0=1).bound / c == approx(0.218332, rel=1e-5)


@pytest.mark.parametrize("c", [1e-6, 0.01, 100, 1e6])
def test_every_bound_scales_with_f(c):
    def everything(c):
        bounds = NguyenTranBounds(n=3, L=2 * c, M=5 * c, N=c**2, mu_pl=c / 2, s2=0.01 * c**2)
        return [
            *bounds.lemma_3(0.1 / c, 2),
            bounds.lemma_4(0.1 / c, 2, gradients=c**2),
            bounds.lemma_2(0.1 / c, 2, gap=c),
            bounds.floor / c,
            bounds.theorem_2(100, r0=2).bound / c,
            bounds.corollary_1(c, r0=2),
            *bounds.capped([0.2 / c, 0.1 / c], r0=2) / c,
        ]

    assert everything(c) == approx(everything(1), rel=1e-10)


@given(st.integers(1, 8), st.floats(0.01, 1), st.floats(-3, 2), st.integers(0, 999))
def test_the_lemmas_hold_on_a_real_epoch(n, share, spread, seed):
    rng = np.random.default_rng(seed)
    a, centres = rng.uniform(0.1, 3, n), 10**spread * rng.normal(size=n)
    star = a @ centres / a.sum()  # f_i = a_i (w - centre_i)^2 / 2
    s2 = np.mean((a * (star - centres)) ** 2)
    bounds = NguyenTranBounds(n=n, L=a.max(), M=a.max(), N=0, mu_pl=a.min(), s2=s2)
    eta, path, gradients = share * bounds.cap, [star + 1], []
    for i in range(n):
        gradients.append(a[i] * (path[-1] - centres[i]))
        path.append(path[-1] - eta / n * gradients[-1])
    distance, drift = (np.array(path) - star) ** 2, (np.array(path) - path[0]) ** 2
    truth = distance[:-1].mean(), drift[:-1].mean(), drift[-1], drift[1:].mean()
    assert np.less_equal(truth, bounds.lemma_3(eta, r=1)).all()
    assert distance[-1] <= bounds.lemma_4(eta, 1, np.mean(np.square(gradients)))
    assert distance[-1] <= bounds.lemma_2(eta, 1, gap=a.mean() / 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: replace(PIN, s2=1).corollary_1(8.5, r0=1), "floor.*more than 8.5"),
        (lambda: PIN.corollary_1(1e-300, r0=1), "more than 1e308"),
        (lambda: PIN.lemma_2(0.6, 1, 0), "at most 0.5"),
        (lambda: PIN.lemma_3(0.6, 1), "at most 0.5"),
        (lambda: PIN.capped([0.1, 0.6], 1), "at most 0.5"),
        (lambda: PIN.capped([], 1), "one step for each epoch"),
        (lambda: replace(PIN, M=10).theorem_2(5, r0=1), "use 358 epochs"),
        (lambda: replace(PIN, M=10).theorem_2(5, r0=1, s=0.2), "use s = 0.1"),
        (lambda: replace(PIN, mu_pl=0), "mu_pl must be a positive"),
    ],
)
def test_refusals_name_the_nearest_value(call, message):
    with pytest.raises(ValueError, match=message):
        call()
