import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2, chisquare

from reshuffle.orders import Permutation, Replacement, Reshuffle
from reshuffle.orders.hashing import epoch_keys, hashes
from reshuffle.orders.permutation import SMALL, shuffles

near_powers = st.builds(lambda bits, off: 2**bits + off, st.integers(1, 18), st.integers(-1, 1))
keys = st.integers(0, 2**80)


def assert_uniform(cells, count):
    """Two-sided: counts that are too even are as suspect as uneven ones."""
    assert 1e-4 < chisquare(np.bincount(cells.ravel(), minlength=count)).pvalue < 1 - 1e-4


@given(st.integers(1, 40_000) | near_powers, keys)
def test_is_a_bijection(n, key):
    np.testing.assert_array_equal(np.sort(Permutation(n, key)), np.arange(n))


@pytest.mark.parametrize("bits", range(1, 20))
def test_is_a_bijection_next_to_every_power_of_two(bits):
    for n in (2**bits - 1, 2**bits, 2**bits + 1):
        np.testing.assert_array_equal(np.sort(Permutation(n, bits)), np.arange(n))


@pytest.mark.parametrize("n", [2**31 + 1, 2**32 - 1, 2**32 + 1, 10**10, 2**61 + 1, 2**62])
def test_huge_sizes_give_distinct_spread_indices_in_little_memory(n):
    tracemalloc.start()
    permutation = Permutation(n, key=1)
    sample = np.concatenate([permutation[:10_000], permutation[-10_000:]])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e6
    assert len(np.unique(sample)) == len(sample) and sample.min() >= 0 and sample.max() < n
    assert_uniform(sample // -(-n // 50), 50)
    assert_uniform(sample % 50, 50)


@given(st.sampled_from([1, 9, SMALL, SMALL + 1, 70_001]), keys, st.data())
def test_indexes_like_the_array_it_stands_for(n, key, data):
    permutation = Permutation(n, key)
    whole = permutation[:]
    part = data.draw(st.slices(n))
    position = data.draw(st.integers(-n, n - 1))
    positions = np.array(data.draw(st.lists(st.integers(0, n - 1), min_size=4, max_size=4)))
    np.testing.assert_array_equal(permutation[part], whole[part])
    np.testing.assert_array_equal(permutation[positions.reshape(2, 2)].ravel(), whole[positions])
    assert permutation[position] == whole[position]
    assert list(permutation) == whole.tolist()


def test_hashes_are_splitmix64():
    first = [6457827717110365317, 3203168211198807973, 9817491932198370423]  # of seed 1234567
    assert hashes(np.array([1234567], np.uint64), range(3)).tolist() == [first]


@pytest.mark.parametrize("n", [1, 2, 100, 1000, SMALL])
def test_small_shuffles_sort_whole_hashes_though_their_top_bits_tie(n):
    some = epoch_keys(0, range(100))
    np.testing.assert_array_equal(shuffles(n, some), hashes(some, range(n)).argsort())


@pytest.mark.parametrize("n", [2, 3, 5])
def test_all_permutations_of_a_few_are_equally_likely(n):
    codes = Reshuffle().stack(n, 0, range(60_000)) @ n ** np.arange(n)
    assert_uniform(np.unique(codes, return_inverse=True)[1], math.factorial(n))


def test_positions_and_adjacent_pairs_are_uniform_for_small_n():
    n, rows = 20, Reshuffle().stack(20, 0, range(20_000))
    for position in range(n - 1):
        assert_uniform(rows[:, position], n)
        distance = (rows[:, position + 1] - rows[:, position]) % n
        assert_uniform(rows[:, position] * (n - 1) + distance - 1, n * (n - 1))


@pytest.mark.parametrize("n", [SMALL + 1, 2**14, 20_011])
def test_positions_and_pairs_are_uniform_in_the_feistel_network(n):
    rows = Reshuffle().stack(n, 0, range(200))
    coarse = rows * 32 // n
    for table in (coarse * 32 + np.arange(n) * 32 // n, coarse[:, :-1] * 32 + coarse[:, 1:]):
        counts = np.bincount(table.ravel()).reshape(32, 32)
        expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
        assert 1e-4 < chi2.sf(((counts - expected) ** 2 / expected).sum(), 31**2) < 1 - 1e-4
    for lag in (1, 2, 64, 128):  # too few rounds leave neighbours in the grid side by side
        assert_uniform((rows[:, lag:] - rows[:, :-lag])[:, ::3] % n - 1, n - 1)


def test_draws_with_replacement_are_uniform_and_independent():
    rows = Replacement().stack(7, 0, range(20_000))
    assert_uniform(rows[:, 0] * 7 + rows[:, 1], 49)
    assert_uniform(rows[::2, 3] * 7 + rows[1::2, 3], 49)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Permutation(0, 1), "n must be"),
        (lambda: Permutation(2**62 + 1, 1), "at most"),
        (lambda: Permutation(5, -1), "key must be"),
        (lambda: Permutation(10**6, 1)[[10**6]], "out of range"),
        (lambda: Permutation(10**6, 1)[[0.5]], "integer"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
