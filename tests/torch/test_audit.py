"""The audit on loaders of PyTorch and on Hugging Face streams."""

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import (
    DataLoader,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    Subset,
    SubsetRandomSampler,
    TensorDataset,
)
from torchdata.stateful_dataloader import StatefulDataLoader

import reshuffle as rs
from reshuffle.torch import (
    LengthSampler,
    MixtureSampler,
    ResumableLoader,
    ShardStream,
    ShuffleSampler,
)

N = 1003


def table(distinct=N):
    rows = torch.randn(distinct, 6, generator=torch.Generator().manual_seed(0))
    places = torch.arange(N) % distinct
    return TensorDataset(rows[places], places * 5 // distinct)


def ranks(make, count=4, given=None, **options):
    sets = [make() for _ in range(given or count)]
    samplers = [DistributedSampler(data, count, rank) for rank, data in enumerate(sets)]
    return [DataLoader(d, 32, sampler=s, **options) for d, s in zip(sets, samplers, strict=True)]


def parts(data, *spans):
    order = torch.randperm(N).tolist()
    return [DataLoader(Subset(data, order[slice(*span)]), 32, shuffle=True) for span in spans]


class Stream(IterableDataset):
    def __init__(self, data):
        self.data = data

    def __len__(self):
        return len(self.data)

    def __iter__(self):
        return (self.data[k] for k in RandomSampler(self.data))


SOUND = {
    "shuffled": lambda data: [DataLoader(data, 32, shuffle=True)],
    "whole batches": lambda data: [DataLoader(data, 50, shuffle=True, drop_last=True)],
    "lists of samples": lambda data: [DataLoader(data, 2, shuffle=True, collate_fn=list)],
    "padded ranks": lambda data: ranks(lambda: data),
    "a data set on each rank": lambda data: ranks(lambda: Subset(data, range(N)), drop_last=True),
    "split beforehand": lambda data: parts(data, (0, 501), (501, N)),
    "stream": lambda data: [DataLoader(Stream(data), 32)],
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("distinct", [N, 800])
@pytest.mark.parametrize("kind", SOUND)
def test_a_sound_loader_is_not_blamed_even_if_its_data_holds_copies(kind, distinct):
    report = rs.audit(*SOUND[kind](table(distinct)))
    assert not report.findings and report.repeated <= 1 and report.samples > 0.85 * N


FAULTY = {
    "same order": lambda data: [DataLoader(data, 32)],
    "with replacement": lambda data: [DataLoader(data, 32, sampler=RandomSampler(data, True))],
    "103 of the 1,003 samples never came": lambda data: [
        DataLoader(data, 32, sampler=RandomSampler(range(900)))
    ],
    "among 4 ranks and the audit has 2": lambda data: ranks(lambda: data, given=2),
    "not split among the ranks": lambda data: [DataLoader(data, 32, shuffle=True)] * 2,
    "across ranks": lambda data: parts(data, (0, 700), (303, N)),
    "37 of the 1,040": lambda data: [
        DataLoader(data, 32, sampler=SubsetRandomSampler(rows))
        for rows in (range(520), range(483, N))
    ],
    "its own `rank`": lambda data: [
        DataLoader(data, 32, sampler=MixtureSampler([3, N - 3], [1, 4])) for _ in range(2)
    ],
    "unequal counts": lambda data: parts(data, (0, 600), (600, N)),
    "not split among its workers": lambda data: [DataLoader(Stream(data), 32, num_workers=2)],
}


@pytest.mark.parametrize("distinct", [N, 950])
@pytest.mark.parametrize("fault", FAULTY)
def test_a_planted_fault_is_named(fault, distinct):
    report = rs.audit(*FAULTY[fault](table(distinct)))
    assert any(fault in finding for finding in report.findings), report


def stream(data, **ranks):
    shards = [part.tolist() for part in torch.randperm(N, generator=torch.Generator()).chunk(17)]
    return ShardStream(shards, lambda k: (data[row] for row in shards[k]), **ranks)


def by_length(data, **ranks):
    return LengthSampler([10 + 30 * int(label) for _, label in data], max_tokens=600, **ranks)


OURS = {
    "sampler": lambda data, **ranks: {"sampler": ShuffleSampler(data, **ranks)},
    "weights": lambda data, **ranks: {"sampler": ShuffleSampler(data, weights=range(N), **ranks)},
    "mixture": lambda data, **ranks: {"sampler": MixtureSampler([3, N - 3], [1, 4], **ranks)},
    "lengths": lambda data, **ranks: {"batch_sampler": by_length(data, **ranks)},
    "stream": lambda data, **ranks: {"dataset": stream(data, **ranks)},
}


def our_loader(kind, data, **ranks):
    options = {"dataset": data} | OURS[kind](data, **ranks)
    return DataLoader(batch_size=1 if "batch_sampler" in options else 16, **options)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("distinct", [N, 900])
@pytest.mark.parametrize("kind", OURS)
def test_our_samplers_get_no_finding(kind, distinct, count):
    data = table(distinct)
    report = rs.audit(*(our_loader(kind, data, num_replicas=count, rank=k) for k in range(count)))
    assert not report.findings


@pytest.mark.parametrize("kind", OURS)
def test_our_samplers_go_on_from_where_the_audit_found_them(kind):
    def batches(audits):
        loader, seen = our_loader(kind, table()), []
        for _ in range(2):
            for k, (rows, _) in enumerate(loader):
                seen.append(rows)
                if audits and k == 5:
                    rs.audit(loader, limit=300)
            if audits:
                rs.audit(loader)
        return torch.cat(seen)

    assert torch.equal(batches(audits=True), batches(audits=False))


def test_a_resumable_loader_keeps_its_loaded_state():
    loader = ResumableLoader(our_loader("sampler", table()))
    next(_batches := iter(loader))
    loader.load_state_dict(state := loader.state_dict())
    report = rs.audit(loader)
    assert (report.samples, report.findings) == (N, []) and loader.state_dict() == state
    assert sum(len(labels) for _, labels in loader) == N - 16


@pytest.mark.filterwarnings("ignore:.*set_vital")
@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "persistent_workers": True}], ids=str)
def test_a_loader_keeps_its_own_state_and_its_workers(options):
    def make():
        return StatefulDataLoader(range(40), 4, sampler=ShuffleSampler(40), **options)

    loader, resumed = make(), make()
    first = next(batches := iter(loader))
    rs.audit(loader)
    resumed.load_state_dict(loader.state_dict())
    assert rs.audit(resumed).samples == 40
    for rest in (batches, resumed):
        assert torch.cat([first, *rest]).tolist() == list(ShuffleSampler(40))


def test_sequences_may_have_time_first_or_share_a_long_prompt():
    texts = [torch.cat([torch.arange(300), torch.tensor([k] * (1 + k % 9))]) for k in range(N)]
    report = rs.audit(DataLoader(texts, 32, shuffle=True, collate_fn=pad_sequence))
    assert (report.samples, report.findings) == (N, [])
    assert rs.audit(DataLoader(texts, 32, collate_fn=pad_sequence)).mixing(64) > 2
    assert rs.audit(DataLoader(torch.randn(20, 32), 32, shuffle=True)).samples == 20


def test_tensors_that_numpy_cannot_hold_and_collated_lists_are_read():
    rows = torch.randn(300, 9).bfloat16()
    data = [{"x": row, "text": f"row {k}", "ids": [k, k % 7, 3]} for k, row in enumerate(rows)]
    report = rs.audit(DataLoader(data, 3, shuffle=True))
    assert (report.samples, report.findings) == (300, [])


def test_a_hugging_face_stream_is_judged_by_its_buffer_and_its_epochs():
    datasets = pytest.importorskip("datasets")
    columns = {"text": [f"row {k}" for k in range(1200)], "label": [k // 300 for k in range(1200)]}
    stream = datasets.Dataset.from_dict(columns).to_iterable_dataset()
    for wrap in (lambda stream: stream, lambda stream: DataLoader(stream, 16)):
        assert not rs.audit(wrap(stream.shuffle(seed=0, buffer_size=1200))).findings
        (finding,) = rs.audit(wrap(stream.shuffle(seed=0, buffer_size=20))).findings
        assert "buffer is too small" in finding
    assert rs.audit(stream.batch(16)).same_order
    assert rs.audit(datasets.concatenate_datasets([stream] * 2).batch(16)).repeated == 1200
