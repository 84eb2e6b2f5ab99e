import io
import json
import pickle
import subprocess
import sys
import tracemalloc
from itertools import islice

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from reshuffle import orders
from reshuffle.torch import ShuffleSampler

sizes = st.integers(1, 60) | st.sampled_from([63, 64, 65, 8191, 8192, 8193, 2**16 + 1])
names = st.sampled_from(["reshuffle", "once", "flipflop", "replacement", orders.Block(50, 40)])
modes = st.sampled_from(["pad", "drop", "exact"])


def world(n, ranks, **options):
    return [ShuffleSampler(n, num_replicas=ranks, rank=rank, **options) for rank in range(ranks)]


def interleave(shares):
    return [share[k] for k in range(len(shares[0])) for share in shares if k < len(share)]


def epoch_of(n, epoch, order="reshuffle"):
    return list(orders.resolve(order).indices(n, 0, epoch))


def shared_out(order, start, ranks, uneven):
    """What all ranks together should read, written the slow way."""
    rest = order[start:]
    if uneven == "pad":
        return rest + (order * ranks)[: -len(rest) % ranks]
    return rest[: len(rest) // ranks * ranks] if uneven == "drop" else rest


def test_three_passes_give_three_orders_agreed_between_ranks():
    ranks = world(22, 2)
    passes = [interleave([list(sampler) for sampler in ranks]) for _ in range(3)]
    assert passes == [epoch_of(22, epoch) for epoch in range(3)]
    assert len(set(map(tuple, passes))) == 3


@pytest.mark.parametrize(
    ("n", "uneven", "lengths"),
    [
        (10, "exact", [3, 3, 2, 2]),
        (10, "pad", [3, 3, 3, 3]),
        (10, "drop", [2, 2, 2, 2]),
        (1, "exact", [1, 0, 0, 0]),
        (1, "pad", [1, 1, 1, 1]),
        (1, "drop", [0, 0, 0, 0]),
    ],
)
def test_uneven_shares(n, uneven, lengths):
    ranks = world(n, 4, uneven=uneven)
    shares = [list(sampler) for sampler in ranks]
    assert list(map(len, shares)) == list(map(len, ranks)) == lengths
    assert len(set(interleave(shares))) == min(n, sum(lengths))


@settings(max_examples=200)
@given(sizes, names, modes, st.integers(1, 9), st.integers(1, 9), st.data())
def test_resuming_on_any_world_repeats_and_skips_nothing(n, order, uneven, before, after, data):
    old, new = (world(n, ranks, order=order, uneven=uneven) for ranks in (before, after))
    steps = data.draw(st.integers(0, max(n // before - 1, 0)))
    for sampler in old:
        sampler.set_epoch(1)
    head = interleave([list(islice(sampler, steps)) for sampler in old])
    state = json.loads(json.dumps(old[-1].state_dict()))
    assert all(sampler.state_dict() == state for sampler in old)
    for sampler in new:
        length = len(sampler)
        sampler.load_state_dict(state)
        assert len(sampler) == length
    second, third = epoch_of(n, 1, order), epoch_of(n, 2, order)
    assert head == second[: len(head)]
    assert interleave(list(map(list, new))) == shared_out(second, len(head), after, uneven)
    assert interleave(list(map(list, new))) == shared_out(third, 0, after, uneven)


@pytest.mark.parametrize("uneven", ["pad", "drop", "exact"])
def test_a_state_from_the_end_starts_the_next_epoch(uneven):
    ranks = world(10, 4, uneven=uneven)
    list(islice(ranks[0], len(ranks[0])))  # every index, but no StopIteration yet
    list(ranks[3])
    for saved in (ranks[0], ranks[3]):
        resumed = ShuffleSampler(10)
        resumed.load_state_dict(saved.state_dict())
        assert resumed.next_epoch == 1 and list(resumed) == epoch_of(10, 1)


def test_a_pass_begins_at_its_first_index_and_a_broken_one_is_over():
    sampler = ShuffleSampler(22)
    iter(sampler), iter(sampler), len(sampler)
    assert next(iter(sampler)) == epoch_of(22, 0)[0]
    assert list(sampler) == epoch_of(22, 1)


@pytest.mark.parametrize("drawn", [5, 22])
def test_set_epoch_keeps_only_a_position_loaded_for_that_epoch(drawn):
    sampler = ShuffleSampler(22)
    list(islice(sampler, drawn))
    state = sampler.state_dict()
    for epoch, expected in [(0, epoch_of(22, 0)[drawn:]), (3, epoch_of(22, 3))]:
        sampler.load_state_dict(state)
        sampler.set_epoch(epoch)
        assert list(sampler) == expected
        sampler.set_epoch(0)
        assert list(sampler) == epoch_of(22, 0)


def test_the_state_is_plain_integers_and_this_version_still_loads():
    sampler = ShuffleSampler(20, seed=2**70)
    next(iter(sampler))
    file = io.BytesIO()
    torch.save(sampler.state_dict(), file)
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert state == {
        "version": 1,
        "size": 20,
        "seed": 2**70,
        "order": 3761748147,
        "epoch": 0,
        "position": 1,
    }
    assert pickle.loads(pickle.dumps(sampler)).state_dict() == state


def test_resuming_deep_in_a_huge_epoch_takes_little_memory():
    sampler = ShuffleSampler(10**10, num_replicas=8, rank=3)
    sampler.load_state_dict(sampler.state_dict() | {"position": 9 * 10**9})
    tracemalloc.start()
    first = next(iter(sampler))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [first] == orders.Reshuffle().indices(10**10, 0, 0)[9 * 10**9 + 3 :: 10**10].tolist()
    assert peak < 10e6


def test_a_new_process_resumes_without_numba():
    sampler = world(20, 2)[1]
    loader = DataLoader(range(20), batch_size=2, sampler=sampler)
    list(loader)
    batches = iter(loader)
    list(islice(batches, 3))
    script = f"""if True:
        import sys
        from reshuffle.torch import MixtureSampler, ShardStream, ShuffleLR, ShuffleSampler
        list(ShuffleSampler(2, weights=[1, 2])), list(MixtureSampler([2, 3], [1, 1]))
        list(ShardStream([2, 2], lambda shard: "ab"))
        sampler = ShuffleSampler(20, num_replicas=2, rank=1)
        sampler.load_state_dict({sampler.state_dict()})
        print([list(sampler) for _ in range(3)])
        assert "numba" not in sys.modules and "scipy" not in sys.modules"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    rest = torch.cat(list(batches)).tolist()
    assert len(rest) == 4 and json.loads(printed) == [rest, list(sampler), list(sampler)]


def test_without_pytorch_the_import_names_the_extra():
    script = "import sys; sys.modules['torch'] = None; import reshuffle.orders, reshuffle.torch"
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "reshuffle[torch]" in error.splitlines()[-1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"num_replicas": 2, "rank": 2}, "rank 2 is out of range"),
        ({"num_replicas": 2, "rank": -1}, "rank must be"),
        ({"num_replicas": 2}, "rank is needed"),
        ({"num_replicas": 0}, "num_replicas"),
        ({"data": iter(())}, "length"),
        ({"data": []}, "length"),
        ({"data": 2.5}, "length"),
        ({"order": "grab"}, "needs gradients"),
        ({"order": [1, 0]}, "length 2"),
        ({"uneven": "even"}, "choose from pad"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_arguments(options, cause):
    with pytest.raises(ValueError, match=cause):
        ShuffleSampler(**{"data": 10} | options)


def test_more_consumed_than_drawn_is_refused_rather_than_skipped():
    sampler = ShuffleSampler(10)
    sampler.load_state_dict(sampler.state_dict() | {"position": 3})
    indices = iter(sampler)
    list(islice(indices, 3))
    with pytest.raises(ValueError, match=r"consumed=6.* only 3"):
        sampler.state_dict(consumed=6)
    list(islice(indices, 4))
    assert sampler.state_dict(consumed=9)["position"] == 10  # a short last batch


def test_a_launched_process_must_know_its_rank(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    sampler = ShuffleSampler(10)  # a trainer may start the group later
    for use in (len, list):
        with pytest.raises(ValueError, match="init_process_group"):
            use(sampler)
    assert len(ShuffleSampler(10, num_replicas=1)) == 10


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        (ShuffleSampler(11).state_dict(), "size"),
        (ShuffleSampler(10, seed=1).state_dict(), "seed"),
        (ShuffleSampler(10, "once").state_dict(), "order"),
        (ShuffleSampler(10).state_dict() | {"version": 3}, "version"),
        (ShuffleSampler(10).state_dict() | {"position": 11}, "position"),
        (ShuffleSampler(10).state_dict() | {"epoch": None}, "epoch"),
        ({}, "not the state"),
    ],
)
def test_a_foreign_state_is_refused_and_changes_nothing(state, cause):
    sampler = ShuffleSampler(10)
    with pytest.raises(ValueError, match=cause):
        sampler.load_state_dict(state)
    assert list(sampler) == epoch_of(10, 0)
