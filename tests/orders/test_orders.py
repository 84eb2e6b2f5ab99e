import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reshuffle import orders
from reshuffle.orders import (
    Block,
    FlipFlop,
    Function,
    Given,
    GraB,
    Order,
    Reshuffle,
    checked,
    checked_stack,
)

EVERY = [
    *(make() for make in orders.NAMED.values()),
    FlipFlop("once"),
    FlipFlop("replacement"),
    FlipFlop(FlipFlop()),
    FlipFlop(Block(700, 2)),
    Block(64, 20),
]


@pytest.mark.parametrize("order", EVERY, ids=repr)
@given(n=st.integers(1, 70) | st.just(9001), seed=st.integers(0, 2**70), data=st.data())
def test_stacks_and_slices_agree_with_whole_epochs(order, n, seed, data):
    epochs = range(6)[data.draw(st.slices(6))]
    stack = checked_stack(order, n, seed, epochs)
    assert stack.shape == (len(epochs), n)
    for row, epoch in zip(stack, epochs, strict=True):
        part = data.draw(st.slices(n))
        piece = checked(order, n, seed, epoch)[part]
        np.testing.assert_array_equal(piece, row[part])
        assert piece.dtype == np.int64 and piece.flags.c_contiguous and piece.flags.writeable
        assert "replacement" in order.name or sorted(row) == list(range(n))


def test_a_seed_gives_the_same_orders_in_every_release():
    """Saved sampler states depend on these. Do not update them."""
    assert Reshuffle().indices(10, 0, 0)[:].tolist() == [6, 2, 1, 9, 5, 0, 8, 3, 7, 4]
    assert Reshuffle().indices(8192, 2**70, 3)[:4].tolist() == [3150, 2086, 2589, 1682]
    assert Reshuffle().indices(8193, 1, 2)[:4].tolist() == [2700, 7852, 3871, 1204]
    assert Reshuffle().indices(10**10, 1, 2)[-2:].tolist() == [2568027174, 3320255624]
    assert orders.Replacement().indices(1000, 1, 2)[:4].tolist() == [388, 817, 531, 44]
    assert Block(3, 2).indices(11, 1, 2)[:].tolist() == [1, 8, 7, 6, 2, 0, 4, 9, 3, 5, 10]
    assert orders.Permutation(10**6, 5)[:4].tolist() == [822423, 785181, 52794, 504610]


@pytest.mark.parametrize("n", [20, 10_000])
def test_neighbouring_seeds_share_no_orders(n):
    rows = np.concatenate([Reshuffle().stack(n, seed, range(10)) for seed in range(5)])
    assert len({row.tobytes() for row in rows}) == 50


def test_repeats_tells_the_truth():
    for order in EVERY:
        rows = order.stack(30, 1, range(4))
        assert order.needs_gradients or order.repeats == (rows == rows[0]).all()


def test_flipflop_runs_each_epoch_of_its_base_there_and_back():
    base, rows = Reshuffle().stack(9, 4, range(3)), FlipFlop().stack(9, 4, range(6))
    np.testing.assert_array_equal(rows[::2], base)
    np.testing.assert_array_equal(rows[1::2], base[:, ::-1])


def test_resolve_names_and_reprs():
    assert orders.resolve("flipflop") == FlipFlop(Reshuffle()) != GraB(Reshuffle())
    assert [FlipFlop().name, FlipFlop("once").name] == ["flipflop", "flipflop-once"]
    assert repr(FlipFlop(Block(np.int64(2), 3))) == (
        "FlipFlop(base=Block(block_size=2, buffer_blocks=3))"
    )
    assert repr(orders.resolve(range(3))) == repr(Given([0, 1, 2])) != repr(Given([0, 2, 1]))
    assert "0x" not in repr(orders.resolve(lambda epoch: [0]))


def test_a_function_is_called_once_an_epoch_and_its_array_is_copied():
    calls, shared = [], np.array([1, 1, 0])
    visit = checked(Function(lambda epoch: calls.append(epoch) or shared), 3, 0, 7)
    shared[:] = 99
    assert [visit[:2].tolist(), visit[2:].tolist(), calls] == [[1, 1], [0], [7]]


def test_a_given_permutation_is_copied_and_left_writable():
    mine = np.array([1, 0])
    order = Given(mine)
    mine[:] = 7
    assert order.indices(2, 0, 0)[:].tolist() == [1, 0]


def test_a_subclass_does_not_inherit_shortcuts_for_other_indices():
    for parent in (Reshuffle, orders.Once):

        class Rotate(parent):
            def indices(self, n, seed, epoch):
                return np.roll(np.arange(n), epoch)

        assert checked_stack(Rotate(), 2, 0, range(2)).tolist() == [[0, 1], [1, 0]]
        assert (Rotate().name, Rotate().repeats) == ("rotate", False)


def test_a_lazy_visit_of_a_user_is_checked_slice_by_slice():
    class Shifted(Order):
        def __init__(self, shift):
            self.shift = shift

        def indices(self, n, seed, epoch):
            return range(self.shift, n + self.shift)

    visit = checked(Shifted(1), 10**12, 0, 0)
    assert visit[:2].tolist() == [1, 2] and repr(Shifted(1)) == "Shifted(shift=1)"
    with pytest.raises(ValueError, match="out of range"):
        visit[-2:]


@pytest.mark.parametrize("wrap", [Function, FlipFlop, GraB])
@pytest.mark.parametrize(
    ("returned", "cause"),
    [
        ([0, 1, 3], "index 3, out of range"),
        ([0, -1, 2], "index -1, out of range"),
        (np.array([0, 1, 2**63], np.uint64), "out of range"),
        ([0, 1], "length 2"),
        (orders.Permutation(4, 0), "length 4"),
        ([0.0, 1.0, 2.0], "integer"),
        ([True, False, True], "integer"),
        ([[0], [1], [2]], "shape"),
        (None, "NoneType"),
        ({0, 1, 2}, "set"),
    ],
)
def test_bad_indices_from_users_are_refused(wrap, returned, cause):
    order = wrap(lambda epoch: returned)
    with pytest.raises(ValueError, match=cause):
        checked(order, 3, 0, 1)[:]
    with pytest.raises(ValueError, match=cause):
        checked_stack(order, 3, 0, range(2))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: orders.resolve("random"), "choose from incremental, once"),
        (lambda: orders.resolve(None), "NoneType"),
        (lambda: orders.resolve(Reshuffle), "call it"),
        (lambda: Given([0, 0, 1]), "0 is repeated"),
        (lambda: Given([1, 2, 3]), "out of range"),
        (lambda: Given([1, 0]).indices(3, 0, 0), "length 2"),
        (lambda: FlipFlop("grab"), "needs gradients"),
        (lambda: GraB("replacement").indices(50, 0, 0), "misses some"),
        (lambda: GraB(lambda epoch: [0, 0, 1]).indices(3, 0, 0), "misses some"),
        (lambda: Block(0, 1), "block_size"),
        (lambda: Reshuffle().indices(3, -1, 0), "seed"),
        (lambda: Reshuffle().indices(3, 0, -1), "epoch"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
