import numba
import numpy as np
import pytest

from reshuffle._engine.networks import layers
from reshuffle._engine.vectors import aligned_zeros, lanes, load, store, store_lanes, totals

precisions = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@precisions
def test_arrays_start_on_a_cache_line(dtype):
    for length in range(1, 20):
        array = aligned_zeros(length, dtype)
        assert array.ctypes.data % 64 == 0
        np.testing.assert_array_equal(array, np.zeros(length, dtype), strict=True)


@precisions
def test_sums_and_lists_of_lanes_equal_numpy(rng, dtype):
    def survey(x, listed):
        n, count = lanes(x), 0
        for at in range(0, 4 * n, n):
            count += store_lanes(listed, count, load(x, at) > 0, at)
        return n, count, totals(load(x, 0), load(x, n), load(x, 2 * n), load(x, 3 * n))

    x, listed = rng.integers(-99, 99, 64).astype(dtype), np.zeros(80, np.uint32)
    n, count, sums = numba.njit(survey)(x, listed)
    np.testing.assert_array_equal(sums, x[: 4 * n].reshape(4, n).sum(axis=1))
    np.testing.assert_array_equal(listed[:count], np.flatnonzero(x[: 4 * n] > 0))


@precisions
def test_tanh_is_correct_to_a_few_units_in_the_last_place(dtype):
    sizes = np.r_[np.linspace(0, 25, 5000), np.geomspace(1e-30, 1e30, 998), np.inf, np.nan]
    x = np.r_[sizes, -sizes].astype(dtype)
    truth = np.tanh(x.astype(np.longdouble))
    numba.njit(lambda x: layers.activate(layers.TANH, x, 0, len(x)))(x)
    np.testing.assert_allclose(x, truth, rtol=6 * np.finfo(dtype).eps)


@precisions
def test_the_exponential_is_as_exact_as_its_argument(dtype):
    def apply(x):
        for at in range(0, len(x), lanes(x)):
            store(x, at, np.exp(load(x, at)))

    x = np.r_[np.linspace(-45, 0, 4093), 1000, -np.inf, np.nan].astype(dtype)
    truth, allowed = np.exp(x.astype(np.longdouble)), (2 - x[:-3]) * np.finfo(dtype).eps
    numba.njit(apply)(x)
    assert (abs(x[:-3] / truth[:-3] - 1) < allowed).all()
    np.testing.assert_array_equal(x[-3:], [np.inf, 0, np.nan])
