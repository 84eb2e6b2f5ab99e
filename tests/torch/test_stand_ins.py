"""What the trainers do to a sampler, acted by small stand-ins under their modules' names.

`test_trainers.py` checks the same with the real ones, which take long to import.
"""

from itertools import islice
from types import SimpleNamespace

import pytest
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler

from reshuffle.orders import Reshuffle
from reshuffle.torch import ShardStream, ShuffleSampler

pytestmark = pytest.mark.filterwarnings("ignore:.*worker processes")


def module(name, source):
    names = {"__name__": name, "islice": islice}
    exec(source, names)
    return SimpleNamespace(**names)


accelerate = module(
    "accelerate.data_loader",
    """
class BatchSamplerShard:
    split_batches = drop_last = even_batches = False

    def __init__(self, batch_sampler, num_processes, rank):
        self.batch_sampler, self.num_processes, self.rank = batch_sampler, num_processes, rank

    def __iter__(self):
        for group in zip(*[iter(self.batch_sampler)] * self.num_processes):
            yield group[self.rank]

class SkipBatchSampler:
    def __init__(self, batch_sampler, skip_batches):
        self.batch_sampler, self.skip_batches = batch_sampler, skip_batches

    def __iter__(self):
        yield from islice(self.batch_sampler, self.skip_batches, None)

class DataLoaderShard:
    def __init__(self, source, loader, **attributes):
        vars(self).update(source=source, loader=loader, dataset=loader.dataset, iteration=0)
        vars(self).update(attributes)

    def fetch(self, batches):
        return [batch.tolist() for batch in islice(batches, 1)]

    def __iter__(self):
        self.end_of_dataloader = False
        self.source.set_epoch(self.iteration)
        batches = iter(self.loader)
        held = self.fetch(batches)
        while held:
            current, held = held, self.fetch(batches)
            self.end_of_dataloader = not held
            yield sum(current, [])
        self.iteration += 1

class DataLoaderDispatcher(DataLoaderShard):
    def fetch(self, batches):
        return [batch.tolist() for batch in islice(batches, self.state.num_processes)]
""",
)
transformers = module("transformers.trainer", "def run_epoch(loader): return list(loader)")
wrapper = module(
    "lightning.fabric.utilities.distributed",
    """
class Wrapper:
    def __init__(self, inner):
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __iter__(self):
        return reversed(list(self.inner))
""",
)
fetchers = module(
    "pytorch_lightning.loops.fetchers",
    """
class Fetcher:
    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        self.batches = iter(self.loader)
        return self

    def __next__(self):
        return next(self.batches).tolist()
""",
)
fit_loop = module(
    "pytorch_lightning.loops.fit_loop",
    """
def fit(self, fetcher, epochs, steps):
    epoch, batches = self.epoch_progress.current, self.epoch_loop.batch_progress
    for _ in range(epochs):
        fetcher.__iter__()  # workers start before the epoch is named
        fetcher.loader.sampler.set_epoch(epoch.processed)
        yield [next(fetcher) for _ in range(steps - batches.current.processed)]
        epoch.processed += 1
        batches.current.processed = 0
""",
)


def batches_of(epoch, size=2):
    return list(BatchSampler(list(Reshuffle().indices(12, 0, epoch)), size, False))


def loaded(epoch, position):
    sampler = ShuffleSampler(12)
    sampler.load_state_dict(sampler.state_dict() | {"epoch": epoch, "position": position})
    return sampler


def prepared(sampler, rank=0, skip=0, **attributes):
    batches = accelerate.BatchSamplerShard(BatchSampler(sampler, 2, False), 2, rank)
    loader = DataLoader(range(12), batch_sampler=accelerate.SkipBatchSampler(batches, skip))
    return accelerate.DataLoaderShard(sampler, loader, **attributes)


def fit(sampler, epoch, done=0, epochs=2, steps=6, **options):
    batches = SimpleNamespace(processed=done, completed=done)
    progress = SimpleNamespace(current=batches, total=batches, is_last_batch=False)
    loop = SimpleNamespace(
        restarting=done > 0,
        epoch_progress=SimpleNamespace(current=SimpleNamespace(processed=epoch)),
        epoch_loop=SimpleNamespace(batch_progress=progress),
    )
    fetcher = fetchers.Fetcher(DataLoader(range(12), 2, sampler=sampler, **options))
    return list(fit_loop.fit(loop, fetcher, epochs, steps))


@pytest.mark.parametrize("rank", [0, 1])
def test_accelerate_gets_the_whole_order_to_split(rank):
    loader = prepared(ShuffleSampler(12, num_replicas=2, rank=rank), rank)
    assert [list(loader), list(loader)] == [batches_of(0)[rank::2], batches_of(1)[rank::2]]


def test_a_state_leaves_out_the_batch_that_accelerate_holds_and_survives_its_count():
    sampler = loaded(1, 0)
    states = [sampler.state_dict() for _ in prepared(sampler)]
    assert [state["position"] for state in states] == [4, 8, 12]
    loader = prepared(loaded(1, 4))
    assert [list(loader), list(loader)] == [batches_of(1)[2::2], batches_of(2)[::2]]


def test_going_back_to_an_earlier_state_leaves_accelerates_count_behind():
    loader = prepared(loaded(1, 4), iteration=7)
    assert [list(loader), list(loader)] == [batches_of(1)[2::2], batches_of(2)[::2]]
    assert list(prepared(ShuffleSampler(12), skip=1, iteration=7)) == batches_of(7)[2::2]


def test_batches_are_not_skipped_twice():
    assert list(prepared(loaded(1, 4), skip=1)) == batches_of(1)[2::2]
    with pytest.raises(ValueError, match=r"skips 8 samples.* finished 4"):
        list(prepared(loaded(1, 4), skip=2))


def test_a_dispatched_stream_is_read_whole_and_resumes():
    def make():
        stream = ShardStream([5, 5], lambda k: range(5 * k, 5 * k + 5), num_replicas=2, rank=0)
        options = {"state": SimpleNamespace(num_processes=2), "split_batches": False}
        return stream, accelerate.DataLoaderDispatcher(stream, DataLoader(stream, 2), **options)

    stream, loader = make()
    steps, states = zip(*((step, stream.state_dict()) for step in loader), strict=True)
    assert sorted(sample for step in steps for sample in step) == list(range(10))
    for done in (1, 2):
        stream, loader = make()
        stream.load_state_dict(states[done - 1])
        assert tuple(loader) == steps[done:]


def test_the_hugging_face_trainer_names_the_epoch_whatever_was_read_before():
    sampler = loaded(5, 0)
    next(iter(sampler))
    assert transformers.run_epoch(prepared(sampler, skip=1, iteration=2)) == batches_of(2)[2::2]


def test_lightning_finds_a_distributed_sampler_and_names_the_epoch():
    sampler = ShuffleSampler(12)
    assert isinstance(sampler, DistributedSampler)
    next(iter(sampler))
    assert fit(sampler, epoch=0, epochs=1, num_workers=1) == [batches_of(0)]
    assert fit(sampler, epoch=0) == [batches_of(0), batches_of(1)]


@pytest.mark.parametrize(
    ("state", "counts", "first"),
    [
        ((1, 4), (1, 2), (1, 2)),  # killed in mid-epoch
        ((1, 12), (1, 6), (1, 6)),  # it enters the finished epoch again
        ((1, 12), (2, 0), (2, 0)),  # killed at an epoch's end
        ((1, 8), (2, 0), (2, 0)),  # the epoch was cut short
        ((1, 4), (2, 2), (1, 2)),  # `max_steps` counted the epoch as finished
        ((3, 12), (0, 0), (4, 0)),  # a new trainer
        (None, (1, 2), (1, 2)),
    ],
)
def test_lightning_resumes(state, counts, first):
    epoch, done = first
    sampler = loaded(*state) if state else ShuffleSampler(12)
    assert fit(sampler, *counts) == [batches_of(epoch)[done:], batches_of(epoch + 1)]


def test_a_sampler_that_lightning_wraps_is_not_split_twice():
    sampler = ShuffleSampler(12, num_replicas=2, rank=1)
    wrapped = wrapper.Wrapper(BatchSampler(sampler, 2, False))
    batches = iter(DataLoader(range(12), batch_sampler=wrapped))
    first = next(batches)
    with pytest.raises(RuntimeError, match="use_distributed_sampler"):
        sampler.state_dict(consumed=2)
    assert [batch.tolist() for batch in (first, *batches)] == batches_of(0)[::-1]
    assert sampler.state_dict()["position"] == 12
