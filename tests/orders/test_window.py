import numpy as np
import pytest
from scipy import stats

from reshuffle.orders import FlipFlop, Reshuffle, Window, window


def streamed(n, size, rng):
    """The shuffle buffer, as loaders write it."""
    waiting, left = list(range(size)), []
    for row in range(size, n):
        slot = rng.integers(size)
        left.append(waiting[slot])
        waiting[slot] = row
    return (*left, *rng.permutation(waiting).tolist())


def test_its_orders_are_those_of_a_loaders_buffer_and_equally_likely(rng):
    possible = {streamed(5, 3, rng) for _ in range(1000)}
    drawn, counts = np.unique(Window(3).stack(5, 0, range(1000)), axis=0, return_counts=True)
    assert set(map(tuple, drawn.tolist())) == possible and len(possible) == 3 * 3 * 6
    assert stats.chisquare(counts).pvalue > 0.01


@pytest.mark.parametrize(("n", "size"), [(1000, 2), (1000, 37), (1000, 999), (100, 20), (180, 20)])
def test_pages_and_slices_change_nothing(n, size, monkeypatch):
    whole = Window(size).indices(n, 3, 1)[:]
    assert sorted(whole) == list(range(n)) and (whole - np.arange(n)).max() < size
    monkeypatch.setattr(window, "_SHORTEST_PAGE", 1)
    monkeypatch.setattr(window, "_PAGE_PER_SLOT", 1)
    visit = Window(size).indices(n, 3, 1)
    for part in np.s_[-3:], np.s_[:], np.s_[5:90:7], np.s_[::-3], np.s_[4:4]:
        np.testing.assert_array_equal(visit[part], whole[part])
    np.testing.assert_array_equal(FlipFlop(Window(size)).indices(n, 3, 3)[:], whole[::-1])


def test_the_extremes_are_the_stored_order_and_a_full_reshuffle():
    assert Window(1).indices(9, 0, 0)[:].tolist() == list(range(9))
    for size in (9, 10**12):
        assert (Window(size).stack(9, 4, range(2)) == Reshuffle().stack(9, 4, range(2))).all()


def test_any_part_of_a_huge_epoch_can_be_read():
    rows = Window(100).indices(10**12, 0, 0)[10**11 : 10**11 + 500]
    assert len(set(rows)) == 500 and abs(rows - 10**11).max() < 3000


def test_a_buffer_holds_at_least_one_row():
    with pytest.raises(ValueError, match="size must be"):
        Window(0)
