import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

import reshuffle as rs
from reshuffle.orders import Block


@settings(max_examples=200)
@given(st.integers(1, 200), st.integers(1, 30), st.integers(1, 12), st.integers(0, 99))
def test_buffers_tile_the_epoch_evenly_and_hold_exactly_their_blocks(n, size, most, epoch):
    order = Block(size, most)
    visit, buffers = order.indices(n, 0, epoch)[:], list(order.buffers(n, 0, epoch))
    assert sorted(visit) == list(range(n))
    assert [p for buffer in buffers for p in buffer.positions] == list(range(n))
    for positions, blocks in buffers:
        assert sorted(visit[positions]) == [row for row in range(n) if row // size in blocks]
    counts = [len(buffer.blocks) for buffer in buffers]
    assert max(counts) <= min(most, min(counts) + 1)
    assert len(buffers) == -(-sum(counts) // most)


def test_every_block_is_as_likely_in_any_buffer_the_short_one_too():
    order = Block(4, 1)
    slots = [[b.blocks[0] for b in order.buffers(18, 0, epoch)] for epoch in range(1000)]
    assert min(chisquare(np.bincount(slot)).pvalue for slot in np.transpose(slots)) > 1e-3


def test_the_end_of_an_epoch_mixes_as_well_as_the_middle():
    blocks = Block(10, 100).indices(10_010, 0, 0)[:] // 10  # one block more than ten buffers
    assert len(set(blocks[-50:])) > 30 and len(set(blocks[5000:5050])) > 30


def test_buffers_are_shuffled_independently():
    first, second = Block(50, 1).indices(100, 0, 0)[:].reshape(2, 50) % 50
    assert (first == second).sum() < 10


def test_random_access_in_a_huge_epoch():
    visit = Block(1000, 50).indices(10**13 + 7, 0, 0)
    tail = visit[-1000:]
    assert len(set(tail)) == 1000 and len(set(tail // 1000)) <= 50
    np.testing.assert_array_equal(visit[-1000::7], tail[::7])


@pytest.mark.slow
def test_sorted_classes_are_learnt_as_well_as_under_full_reshuffling(rng):
    y = np.repeat(np.arange(10), 1000)
    centres = 1 + 0.6 * rng.normal(size=(10, 20))
    X, unseen = centres[y] + rng.normal(size=(2, len(y), 20))
    problem = rs.Linear(X, y, loss="multinomial")

    def accuracy(order):
        run = rs.solve(problem, order=order, schedule=0.003, epochs=10)
        return np.mean(problem.predict(run.w, unseen) == y)

    shuffled = accuracy("reshuffle")
    assert abs(accuracy(Block(10, 100)) - shuffled) < 0.01
    assert accuracy("incremental") < shuffled - 0.2
