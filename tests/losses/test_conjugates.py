"""Each loss's slack and dual step, against its definition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from sklearn import metrics

from reshuffle import losses
from tests import naive

SCALAR = [name for name in naive.LOSSES if name != "multinomial"] + ["tweedie:1.01", "tweedie:1.99"]


def sample(rng, name):
    loss = losses.resolve(name, naive.EPSILON)
    y = naive.data(rng, "tweedie:1.5" if "tweedie" in name else name, n=12)[1].astype(float)
    return loss, 2 * rng.standard_normal(12), y


@pytest.mark.parametrize("name", SCALAR)
def test_the_slack_covers_every_margin_and_is_tight_near_the_slope(rng, name):
    loss, z, y = sample(rng, name)
    grid = z + np.linspace(-12, 12, 24001)[:, None]

    def least_slack(u):
        return np.max(loss.value(z, y) - loss.value(grid, y) + u * (grid - z), axis=0)

    far = loss.feasible(3 * rng.standard_normal(12), y)
    assert (loss.slack(z, y, far) >= least_slack(far) - 1e-12).all()
    near = loss.slope(z + 0.05, y)
    assert_allclose(loss.slack(z, y, near), least_slack(near), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", SCALAR)
def test_the_curvature_is_the_slope_of_the_slope(rng, name):
    loss, z, y = sample(rng, name)
    for part in [loss] + ([loss.smoothed(0.1)] if loss.is_kinked(10.0) else []):
        for higher, lower in (part.slope, part.value), (part.curvature, part.slope):
            difference = (lower(z + 1e-6, y) - lower(z - 1e-6, y)) / 2e-6
            assert_allclose(higher(z, y), difference, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("power", [1, 1.01, 1.5, 1.99, 2])
@pytest.mark.parametrize("q", [1e-6, 1, 1e6])
def test_the_dual_step_of_a_tweedie_loss_from_any_margin(power, q):
    loss = losses.Tweedie(power)

    def residual(t, z, y):
        return t + q * loss.slope(t, y) - z

    for z in -300, -5, 0.3, 40, 300:
        for y in [1e-9, 3.0, 1e9] + [0.0] * (power < 2):
            with np.errstate(over="ignore"):
                root = optimize.bisect(residual, -2000, 700, (z, y), xtol=1e-15)
            noise = 1e-12 * loss.curvature(root, y)
            assert loss.ascend(z, y, 0.0, q) == pytest.approx(loss.slope(root, y), 1e-9, noise)


@pytest.mark.parametrize("power", [1, 1.3, 2])
def test_a_tweedie_loss_is_half_the_deviance(rng, power):
    _, z, y = sample(rng, "gamma" if power == 2 else "poisson")
    deviance = metrics.mean_tweedie_deviance(y, np.exp(z), power=power)
    assert losses.Tweedie(power).value(z, y).mean() == pytest.approx(deviance / 2)


def test_the_deviance_of_a_huge_count_keeps_its_digits():
    value = losses.Tweedie(1).value(np.log(1e14) + 1e-7, 1e14)
    assert value == pytest.approx(0.5, rel=1e-6)
