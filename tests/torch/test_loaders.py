"""States saved behind loaders that read ahead, and the loaders that save their own."""

import copy
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice

import pytest
import torch
from torch.utils.data import BatchSampler, DataLoader, IterableDataset
from torchdata import nodes
from torchdata.stateful_dataloader import StatefulDataLoader

from reshuffle.orders import Reshuffle
from reshuffle.torch import ResumableLoader, ShardStream, ShuffleSampler
from reshuffle.torch.torchdata import next_epoch

pytestmark = pytest.mark.filterwarnings("ignore:.*(set_vital|worker processes)")


def epoch_of(n, epoch):
    return list(Reshuffle().indices(n, 0, epoch))


def resumed_from(state, n=10):
    sampler = ShuffleSampler(n)
    sampler.load_state_dict(state)
    return list(sampler)


def read(loader):
    return [batch.tolist() for batch in loader]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"drop_last": True},
        {"batch_size": None},
        {"num_workers": 2},
        {"num_workers": 1, "drop_last": True, "snapshot_every_n_steps": 2},
        {"num_workers": 1, "persistent_workers": True},
    ],
    ids=str,
)
def test_stateful_loader_resumes_from_every_kind_of_moment(options):
    def make():
        sampler = ShuffleSampler(21, num_replicas=2, rank=1)
        return StatefulDataLoader(torch.arange(21), sampler=sampler, **{"batch_size": 3} | options)

    loader = make()
    fresh, first = loader.state_dict(), read(loader)
    ended, second, states = loader.state_dict(), [], []
    for batch in loader:
        second.append(batch.tolist())
        states.append(loader.state_dict())
    third = read(loader)
    assert first != second != third
    for state, epoch, expected in [
        (fresh, 0, [first, second]),
        (ended, 1, [second, third]),
        (states[0], 1, [second[1:], third]),
        (states[-1], 1, [[], third]),
    ]:
        resumed = make()
        resumed.load_state_dict(state)
        assert resumed.sampler.next_epoch == epoch
        if not options.get("num_workers") or state is fresh:
            resumed.load_state_dict(resumed.state_dict())  # resumed twice in a row
            resumed.state_dict()
            assert resumed.sampler.next_epoch == epoch
        assert [read(resumed), read(resumed)] == expected


class Wrapper(IterableDataset):
    def __init__(self):
        self.stream = ShardStream([2] * 3, lambda k: [2 * k, 2 * k + 1])
        self.state_dict, self.load_state_dict = self.stream.state_dict, self.stream.load_state_dict

    def __iter__(self):
        yield from self.stream


@pytest.mark.parametrize("batch_size", [3, 4])
def test_a_wrapped_stream_loses_no_epoch_wherever_it_was_saved(batch_size):
    loader = StatefulDataLoader(Wrapper(), batch_size)
    batches, states = [], []
    for _ in range(3):
        for batch in loader:
            batches.append(batch.tolist())
            states.append((len(batches), loader.state_dict()))
        states.append((len(batches), loader.state_dict()))
    for done, state in states:
        resumed = StatefulDataLoader(Wrapper(), batch_size)
        resumed.load_state_dict(state)
        assert [b for _ in range(next_epoch(resumed), 3) for b in read(resumed)] == batches[done:]


def test_a_plain_loader_with_workers_resumes_from_the_batches_consumed():
    sampler = ShuffleSampler(10)
    loader = DataLoader(range(10), batch_size=3, sampler=sampler, num_workers=1, prefetch_factor=9)
    resumed = []
    for done, _ in enumerate(loader, 1):
        other = ShuffleSampler(10)
        other.load_state_dict(sampler.state_dict(consumed=3 * done))
        resumed.append(list(other))
    order = epoch_of(10, 0)
    assert resumed == [order[3:], order[6:], order[9:], epoch_of(10, 1)]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (DataLoader, {"num_workers": 0}),
        (DataLoader, {"num_workers": 2, "persistent_workers": True}),
        (DataLoader, {"num_workers": 1, "drop_last": True}),
        (DataLoader, {"num_workers": 1, "batch_size": None}),
        (StatefulDataLoader, {"num_workers": 1}),
    ],
)
def test_a_bare_state_counts_only_the_batches_delivered(kind, options):
    sampler = ShuffleSampler(10)
    loader = kind(range(10), sampler=sampler, **{"batch_size": 3} | options)
    for epoch in range(2):
        rest = epoch_of(10, epoch)
        for done, batch in enumerate(loader, 1):
            rest = rest[torch.as_tensor(batch).numel() :]
            expected = rest if done < len(loader) else epoch_of(10, epoch + 1)
            assert resumed_from(sampler.state_dict()) == expected
        assert resumed_from(sampler.state_dict()) == epoch_of(10, epoch + 1)


def test_a_bare_state_is_exact_after_a_break_and_in_a_copy():
    sampler = ShuffleSampler(10)
    next(iter(DataLoader(range(10), 3, sampler=sampler, num_workers=1, prefetch_factor=9)))
    for saved in (sampler, copy.deepcopy(sampler)):
        assert resumed_from(saved.state_dict()) == epoch_of(10, 0)[3:]


class OwnBatches(BatchSampler):
    """Its batches might be of any size."""


def test_a_bare_state_is_refused_while_an_unknown_amount_is_read_ahead():
    sampler = ShuffleSampler(10)
    options = {"batch_sampler": OwnBatches(sampler, 3, False)}
    batches = iter(DataLoader(range(10), num_workers=1, **options))
    next(batches)
    with pytest.raises(RuntimeError, match=r"state_dict\(consumed="):
        sampler.state_dict()
    assert resumed_from(sampler.state_dict(consumed=3)) == epoch_of(10, 0)[3:]
    list(batches)
    assert resumed_from(sampler.state_dict()) == epoch_of(10, 1)


@pytest.mark.parametrize("prefetch", [False, True])
def test_nodes_resume_at_every_batch_and_at_an_epochs_end(prefetch):
    def make():
        node = nodes.Batcher(nodes.SamplerWrapper(ShuffleSampler(6)), 2)
        return nodes.Loader(nodes.Prefetcher(node, 2) if prefetch else node)

    def following(loader, count):
        return list(islice((batch for _ in range(4) for batch in loader), count))

    loader = make()
    states = []
    for epoch in range(2):
        states += [(3 * epoch + done, loader.state_dict()) for done, _ in enumerate(loader, 1)]
        states.append((3 * epoch + 3, loader.state_dict()))
    order = [index for epoch in range(5) for index in epoch_of(6, epoch)]
    for done, state in states:
        resumed = make()
        resumed.load_state_dict(state)
        assert sum(following(resumed, 7), []) == order[2 * done :][:14]  # noqa: RUF017


def test_a_bare_state_is_refused_behind_a_prefetching_node():
    sampler = ShuffleSampler(6)
    loader = nodes.Loader(nodes.Prefetcher(nodes.SamplerWrapper(sampler), 2))
    next(iter(loader))
    with pytest.raises(RuntimeError, match="torchdata"):
        sampler.state_dict()


def test_a_bare_state_is_refused_while_another_thread_reads():
    sampler = ShuffleSampler(10)
    indices = iter(sampler)
    with ThreadPoolExecutor(1) as prefetcher:
        prefetcher.submit(next, indices).result()
        with pytest.raises(RuntimeError, match="consumed"):
            sampler.state_dict()
        prefetcher.submit(list, indices).result()
    assert resumed_from(sampler.state_dict()) == epoch_of(10, 1)


@pytest.mark.parametrize("remedy", ["set_epoch", "state"])
def test_a_stateful_loader_over_a_plain_batch_sampler_must_be_told_the_epoch(remedy):
    def make(state):
        sampler = ShuffleSampler(10)
        loader = StatefulDataLoader(range(10), batch_sampler=BatchSampler(sampler, 3, False))
        loader.load_state_dict(state)
        return sampler, loader

    saved, loader = make({})
    read(loader)
    batches = iter(loader)
    next(batches)
    state = loader.state_dict()
    with pytest.raises(RuntimeError, match="set_epoch"):
        read(make(state)[1])
    sampler, resumed = make(state)
    if remedy == "set_epoch":
        sampler.set_epoch(1)
    else:
        sampler.load_state_dict(saved.state_dict())
    assert read(resumed) == read(batches)


def test_out_of_order_batches_are_saved_only_once_the_epoch_has_ended():
    sampler = ShuffleSampler(20)
    options = {"sampler": sampler, "num_workers": 2, "in_order": False}
    plain = DataLoader(range(20), 2, **options)
    for epoch in range(2):
        saved, loader = [ResumableLoader(plain)] * 2 if epoch else (sampler, plain)
        batches = iter(loader)
        next(batches)
        for save in (saved.state_dict, lambda: sampler.state_dict(consumed=2)):
            with pytest.raises(RuntimeError, match="in_order") as refusal:
                save()
            assert "consumed" not in str(refusal.value)
        list(batches)
        assert resumed_from(saved.state_dict(), 20) == epoch_of(20, epoch + 1)


@pytest.mark.parametrize("wrap", [lambda loader: loader, ResumableLoader])
def test_a_look_moves_neither_the_loop_nor_a_loaded_state(wrap):
    sampler = ShuffleSampler(10)
    sampler.load_state_dict(sampler.state_dict() | {"epoch": 2, "position": 2})
    loader = wrap(DataLoader(range(10), 2, sampler=sampler))
    next(iter(loader))
    rest = epoch_of(10, 2)[2:]
    for batch in loader:
        assert batch.tolist() == rest[:2]
        rest = rest[2:]
        next(iter(loader))
        assert resumed_from(sampler.state_dict()) == (rest or epoch_of(10, 3))
    assert not rest and list(chain(*read(loader))) == epoch_of(10, 3)


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "persistent_workers": True}], ids=str)
def test_no_number_of_looks_uses_up_the_short_rest_of_a_resumed_epoch(options):
    sampler = ShuffleSampler(10)
    sampler.load_state_dict(sampler.state_dict() | {"position": 6})
    loader = DataLoader(range(10), 2, sampler=sampler, **options)
    for _ in range(3):
        next(iter(loader))
    assert list(chain(*read(loader))) == epoch_of(10, 0)[6:]
    assert list(chain(*read(loader))) == epoch_of(10, 1)


def test_a_pass_over_the_loader_inside_never_counts_even_before_the_loop():
    inside = DataLoader(range(10), 2, sampler=ShuffleSampler(10))
    loader = ResumableLoader(inside)
    loader.load_state_dict(loader.state_dict() | {"position": 4})
    read(inside)
    assert list(chain(*read(loader))) == epoch_of(10, 0)[4:]


def test_two_passes_under_way_are_refused_unless_one_keeps_the_position():
    sampler = ShuffleSampler(10)
    loader = DataLoader(range(10), 2, sampler=sampler)
    batches = iter(loader)
    list(islice(batches, 2))
    with sampler.keep_position():
        sampler.set_epoch(5)
        assert list(chain(*read(loader))) == epoch_of(10, 5)
    assert sampler.state_dict()["position"] == 4
    read(loader)
    with pytest.raises(RuntimeError, match="keep_position"):
        sampler.state_dict()
    next(batches)
    assert resumed_from(sampler.state_dict()) == epoch_of(10, 0)[6:]


def test_a_resumable_loader_resumes_batches_of_the_users_own_making():
    def make(size=3):
        batches = OwnBatches(ShuffleSampler(10), size, False)
        return ResumableLoader(DataLoader(range(10), batch_sampler=batches))

    loader = make()
    keys = loader.state_dict().keys()
    read(loader)
    batches, states = zip(*((batch.tolist(), loader.state_dict()) for batch in loader), strict=True)
    for done, state in enumerate(states, 1):
        resumed = make()
        resumed.load_state_dict(state)
        assert state.keys() == keys and resumed.state_dict() == state
        assert resumed.next_epoch == 1 and read(resumed) == list(batches[done:])


def test_a_stateful_loader_that_is_out_of_sight_names_its_adapter():
    def make():
        return [StatefulDataLoader(range(8), 4, sampler=ShuffleSampler(8))]

    saved, hidden = make(), make()
    read(saved[0])
    next(iter(saved[0]))
    hidden[0].load_state_dict(saved[0].state_dict())
    assert next_epoch(hidden[0]) == 1
    guessed = hidden[0].sampler.next_epoch
    assert guessed == 0
    with pytest.raises(RuntimeError, match=r"torchdata\.next_epoch"):
        read(hidden[0])


def prepared_without_the_adapter(source, **options):
    from accelerate.data_loader import prepare_data_loader

    streamed = isinstance(source, ShardStream)
    loader = DataLoader(source, 2) if streamed else DataLoader(range(20), 2, sampler=source)
    return prepare_data_loader(loader, **{"num_processes": 1, "process_index": 0} | options)


@pytest.mark.parametrize("streamed", [False, True])
def test_accelerate_without_its_adapter_saves_only_between_epochs(streamed):
    def make():
        shards = torch.arange(20).view(4, 5).tolist()
        return ShardStream(shards, shards.__getitem__) if streamed else ShuffleSampler(20)

    source, alone = make(), make()
    loader = prepared_without_the_adapter(source)
    for _ in islice(loader, 9):
        with pytest.raises(RuntimeError, match=r"reshuffle\.torch\.accelerate\.prepare"):
            source.state_dict()
    read(loader)
    resumed = make()
    resumed.load_state_dict(source.state_dict())
    alone.set_epoch(2)
    assert list(chain(*read(prepared_without_the_adapter(resumed)))) == list(alone)


def test_a_loop_that_means_to_resume_under_accelerate_stops_at_its_first_batch():
    sampler = ShuffleSampler(20)
    loader = prepared_without_the_adapter(sampler)
    assert sampler.next_epoch == 0
    with pytest.raises(RuntimeError, match=r"reshuffle\.torch\.accelerate\.prepare"):
        next(iter(loader))


def test_a_sampler_that_accelerate_is_to_save_stops_at_its_first_batch():
    from accelerate import Accelerator

    sampler = ShuffleSampler(20)
    Accelerator(cpu=True).register_for_checkpointing(sampler)
    with pytest.raises(RuntimeError, match=r"reshuffle\.torch\.accelerate\.prepare"):
        next(iter(prepared_without_the_adapter(sampler)))


def test_accelerate_may_neither_split_nor_skip_what_an_adapter_counts():
    from accelerate import skip_first_batches

    stream = ShardStream([2, 2], lambda shard: [shard] * 2)
    with pytest.raises(ValueError, match=r"accelerator\.prepare"):
        ResumableLoader(prepared_without_the_adapter(stream))
    sampler = ShuffleSampler(20)
    counted = ResumableLoader(DataLoader(range(20), 2, sampler=sampler))
    for loader in (skip_first_batches(counted, 1), prepared_without_the_adapter(sampler)):
        with pytest.raises(RuntimeError, match="skip_first_batches"):
            next(iter(loader))


def test_accelerate_goes_on_from_mid_epoch_only_if_it_neither_splits_nor_skips():
    from accelerate import skip_first_batches

    sampler = ShuffleSampler(20)
    batches = iter(prepared_without_the_adapter(sampler))
    next(batches)
    state = sampler.state_dict(consumed=2)
    rest = read(batches)
    sampler.load_state_dict(state)
    loader = prepared_without_the_adapter(sampler)
    next(iter(loader))
    assert read(loader) == rest
    for other in (
        skip_first_batches(loader, 1),
        prepared_without_the_adapter(sampler, num_processes=2),
    ):
        sampler.load_state_dict(state)
        with pytest.raises(RuntimeError, match=r"reshuffle\.torch\.accelerate\.prepare"):
            next(iter(other))
