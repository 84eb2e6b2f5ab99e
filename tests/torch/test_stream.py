import json
import weakref
from itertools import chain, islice

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import ChainDataset, DataLoader, IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader

from reshuffle.torch import ShardStream
from reshuffle.torch.passes import Cursor, Reading
from reshuffle.torch.ranks import Place

pytestmark = pytest.mark.filterwarnings("ignore:.*(set_vital|worker processes)")

SIZES = [5, 0, 3, 7, 4, 6, 2, 5, 6]


def make(sizes=SIZES, reads=None, kind=list, **options):
    """Sample i of shard k is `100 k + i`."""

    def read(shard):
        if reads is not None:
            reads.append(shard)
        return kind(100 * shard + row for row in range(sizes[shard]))

    return ShardStream(sizes, read, **{"buffer_shards": 2} | options)


def everything(sizes=SIZES):
    return [100 * shard + row for shard, size in enumerate(sizes) for row in range(size)]


def batches(loader):
    return [batch.tolist() for batch in loader]


def flat(lists):
    return [sample for samples in lists for sample in samples]


@given(
    st.lists(st.integers(1, 20), min_size=5, max_size=30),
    st.integers(1, 5),
    st.integers(1, 4),
    st.sampled_from(["pad", "drop", "exact"]),
)
def test_ranks_get_equal_counts_and_read_only_their_own(sizes, ranks, buffer_shards, uneven):
    reads = []
    options = {"num_replicas": ranks, "buffer_shards": buffer_shards, "uneven": uneven}
    streams = [make(sizes, reads, rank=rank, **options) for rank in range(ranks)]
    shares = [list(stream) for stream in streams]
    assert list(map(len, shares)) == list(map(len, streams))
    each, extra = divmod(sum(sizes), ranks)
    more = {"pad": ranks * (extra > 0), "drop": 0, "exact": extra}[uneven]
    assert list(map(len, shares)) == [each + (rank < more) for rank in range(ranks)]
    assert len(set(flat(shares))) == min(sum(sizes), len(flat(shares)))
    assert len(reads) == sum(len({sample // 100 for sample in share}) for share in shares)
    if uneven != "pad":
        assert len(reads) < len(sizes) + ranks


def test_few_shards_are_held_at_a_time_and_those_are_mixed():
    class Sample:
        def __init__(self, shard):
            self.shard = shard
            alive.add(self)

    def read(shard):
        assert len({sample.shard for sample in alive}) < 3
        return [Sample(shard) for _ in range(50)]

    alive = weakref.WeakSet()
    shards = list(map(vars, ShardStream([50] * 9, read, buffer_shards=3)))
    assert len({sample["shard"] for sample in shards[:20]}) == 3 and len(shards) == 450


def test_a_resumed_stream_reads_only_the_shards_with_samples_left():
    options = {"num_replicas": 2, "rank": 1}
    unbroken = make(**options)
    first, second = list(unbroken), list(unbroken)
    assert first != second
    for done in range(len(first) + 1):
        leader, reads = make(num_replicas=2, rank=0), []
        list(islice(leader, done))
        resumed = make(reads=reads, **options)
        resumed.load_state_dict(json.loads(json.dumps(leader.state_dict())))
        rest = list(resumed)
        assert rest == (first[done:] or second)
        assert sorted(reads) == sorted({sample // 100 for sample in rest})


@pytest.mark.parametrize("persistent", [False, True])
def test_behind_workers_each_pass_is_a_new_epoch_and_set_epoch_arrives(persistent):
    stream = make()
    loader = DataLoader(stream, 4, num_workers=3, persistent_workers=persistent)
    first = batches(loader)
    next(iter(loader))
    third = batches(loader)
    assert list(map(len, first)) == [4] * 9 + [2] and len(loader) == 10
    assert sorted(flat(first)) == sorted(flat(third)) == everything() and first != third
    assert stream.next_epoch == 3
    stream.set_epoch(2)
    assert batches(loader) == third


def test_a_bare_state_behind_workers_resumes_the_same_batches():
    stream = make()
    loader = DataLoader(stream, 4, num_workers=3, persistent_workers=True)
    first, states = [], []
    for done, batch in enumerate(loader, 1):
        first.append(batch.tolist())
        states.append(stream.state_dict())
        assert states[-1] == stream.state_dict(consumed=4 * done)
    second = batches(loader)
    for done, state in enumerate(states, 1):
        stream.load_state_dict(state)
        assert batches(loader) == (first[done:] or second)
    stream.load_state_dict(states[1])
    list(islice(loader, 2))
    assert stream.state_dict() == states[3]


class Doubled(IterableDataset):
    def __init__(self, stream):
        self.stream = stream

    def __iter__(self):
        for sample in self.stream:
            yield 2 * sample

    def state_dict(self):
        return self.stream.state_dict()

    def load_state_dict(self, state):
        self.stream.load_state_dict(state)


@pytest.mark.parametrize(
    ("wrap", "options"),
    [
        (False, {}),
        (False, {"num_workers": 2}),
        (True, {"num_workers": 2, "persistent_workers": True}),
    ],
    ids=str,
)
def test_stateful_loader_resumes_from_every_kind_of_moment(wrap, options):
    def make_loader():
        stream = make(num_replicas=2, rank=1)
        return StatefulDataLoader(Doubled(stream) if wrap else stream, 3, **options)

    loader = make_loader()
    first = batches(loader)
    ended, second, states = loader.state_dict(), [], []
    for batch in loader:
        second.append(batch.tolist())
        states.append(loader.state_dict())
    third = batches(loader)
    assert first != second != third
    for state, expected in [(ended, second), (states[0], second[1:]), (states[-1], [])]:
        resumed = make_loader()
        resumed.load_state_dict(state)
        assert wrap or resumed.dataset.next_epoch == 1
        assert [batches(resumed), batches(resumed)] == [expected, third]


def test_streams_inside_other_data_sets_count_their_epochs():
    streams = [make(), make(seed=1)]
    loader = DataLoader(ChainDataset(streams), 4, num_workers=1)
    for _ in range(2):
        assert flat(batches(loader)) != flat(batches(loader))
    alone = [make(), make(seed=1)]
    for stream in alone:
        stream.set_epoch(4)
    assert flat(batches(loader)) == flat(alone)
    next(iter(loader))
    with pytest.raises(RuntimeError, match="consumed"):
        streams[0].state_dict()


def test_a_worker_that_goes_round_and_round_gets_new_epochs():
    class Endless(Doubled):
        def __iter__(self):
            while True:
                yield from self.stream

    alone = make()
    found = islice(DataLoader(Endless(make()), 38, num_workers=1), 3)
    assert batches(found) == [list(alone) for _ in range(3)]


def test_a_stream_that_a_loader_cannot_reach_asks_for_set_epoch():
    class Hidden(IterableDataset):
        def __iter__(self):
            return iter(stream)

    stream = make()
    loader = DataLoader(Hidden(), 4, num_workers=1)
    failing = iter(loader)
    with pytest.raises(RuntimeError, match="set_epoch"):
        next(failing)
    assert not list(failing)  # which stops its worker
    stream.set_epoch(1)
    assert flat(batches(loader)) == list(stream)


@pytest.mark.slow
def test_spawned_workers_get_their_epochs():
    stream = ShardStream([3] * 4, np.arange(12).reshape(4, 3).__getitem__)
    options = {"num_workers": 2, "persistent_workers": True}
    forked = DataLoader(stream, 2, **options)
    expected = [batches(forked) for _ in range(2)]
    stream.set_epoch(0)
    spawned = DataLoader(stream, 2, multiprocessing_context="spawn", **options)
    assert [batches(spawned) for _ in range(2)] == expected


def read_ranks(sizes, kind, held, state, ranks, workers, batch, steps):
    """What all ranks deliver in so many steps, with the workers taking turns as in a loader."""
    samples = []
    for rank in range(ranks):
        options = {"num_replicas": ranks, "rank": rank, "uneven": "exact", "buffer_shards": held}
        stream = make(sizes, kind=kind, **options)
        place = Place(ranks, rank)
        reading = Reading(place, batch=batch, workers=workers)
        start = stream._laid_out(stream._read(state) if state else Cursor(0), reading)
        own = [chain(*stream._pieces(start, place, worker)) for worker in range(workers)]
        samples += [
            sample for step in range(steps) for sample in islice(own[step % workers], batch)
        ]
        if rank == 0:
            saved = stream._write(stream._after(start, reading, steps * batch))
    return samples, json.loads(json.dumps(saved))


@given(
    st.lists(st.integers(1, 20), min_size=9, max_size=40),
    st.sampled_from([list, iter]),
    st.integers(1, 8),
    st.lists(st.tuples(*[st.integers(1, 3)] * 3, st.integers(0, 7)), min_size=1, max_size=4),
)
def test_an_epoch_has_each_sample_once_however_often_the_readers_change(sizes, kind, held, runs):
    seen, state = [], None
    for readers in [*runs, (2, 2, 4, 500)]:
        samples, state = read_ranks(sizes, kind, held, state, *readers)
        seen += samples
    assert sorted(seen) == everything(sizes)


def test_a_state_from_behind_workers_resumes_on_other_ranks_and_workers():
    stream = make(kind=iter)
    head = flat(batches(islice(DataLoader(stream, 4, num_workers=2), 3)))
    rest = []
    for rank in range(2):  # the state says how its epoch was mixed, whatever `read` returns now
        resumed = make(kind=list, num_replicas=2, rank=rank)
        resumed.load_state_dict(stream.state_dict())
        assert resumed.state_dict().keys() == make().state_dict().keys()
        rest.append(flat(batches(DataLoader(resumed, 3))))
    assert len(rest[0]) == len(rest[1]) and sorted(head + flat(rest)) == everything()


@pytest.mark.parametrize(("shards", "buffer_shards"), [(100, 8), (300, 1), (400, 16)])
def test_lazy_shards_are_read_once_and_few_samples_and_files_are_held(shards, buffer_shards):
    def read(shard):
        nonlocal held
        opened.append(shard)
        files.add(shard)
        for _ in range(50):
            held += 1
            yield shard
        files.remove(shard)

    held, opened, files = 0, [], set()
    for _ in ShardStream([50] * shards, read, buffer_shards):
        assert held <= 50 * buffer_shards and len(files) <= min(16 * buffer_shards, 128)
        held -= 1
    assert sorted(opened) == list(range(shards)) and not files


def test_lazy_shards_mix_well_whether_they_are_sorted_across_or_inside():
    def mixing(labels):
        values = np.eye(labels.max() + 1)[labels[: 64 * 312]]
        means = values.reshape(312, 64, -1).mean(axis=1)
        return 64 * means.var(axis=0).sum() / values.var(axis=0).sum()

    stream = ShardStream([200] * 100, lambda k: iter(range(200 * k, 200 * k + 200)))
    shard, row = np.divmod(list(stream), 200)
    assert mixing(shard // 5) < 2 and mixing(shard % 20) < 2.5
    assert mixing(row // 10) < 2 and mixing(row // 100) < 2.5


def test_a_shard_that_is_too_long_is_not_read_to_its_end():
    samples = iter(range(1000))
    with pytest.raises(ValueError, match="declared size"):
        list(ShardStream([3], lambda shard: samples))
    assert next(samples) == 4


def test_a_stateful_loader_is_refused_on_other_ranks():
    loader = StatefulDataLoader(make(), 4, num_workers=1)
    next(iter(loader))
    resumed = StatefulDataLoader(make(num_replicas=2, rank=0), 4, num_workers=1)
    resumed.load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="ResumableLoader"):
        batches(resumed)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: make([3, 0, 3], num_replicas=3, rank=0), "fewer shards than readers"),
        (lambda: list(DataLoader(make([9]), num_workers=2)), "fewer shards than readers"),
        (lambda: list(ShardStream([3], lambda shard: "ab")), "shard 0 has 2 samples.* 3"),
        (lambda: list(ShardStream([3], lambda shard: "abcd")), "shard 0 has more samples.* 3"),
        (lambda: list(ShardStream([2], lambda shard: {"x": [1, 2], "y": [3, 4]})), "columns"),
        (lambda: list(ShardStream([1], lambda shard: pd.DataFrame({"x": [1]}))), "columns"),
        (lambda: list(ShardStream([3], lambda shard: None)), "NoneType"),
        (lambda: ShardStream([3], ["a.npy"]), "read must be"),
        (lambda: ShardStream(["a.npy"], len), r"sizes\[0\]"),
        (lambda: make([3, -1]), r"sizes\[1\]"),
        (lambda: make(buffer_shards=0), "buffer_shards"),
        (lambda: make().load_state_dict(make(SIZES[::-1]).state_dict()), "shard sizes"),
        (lambda: make().load_state_dict(make(buffer_shards=3).state_dict()), "buffer_shards"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
