"""The audit on loaders of NumPy batches. Those of PyTorch are in tests/torch/test_audit.py."""

import itertools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import sparse

import reshuffle as rs
from reshuffle.orders.audit import mixing, reading


class Batches:
    """Batches of `make(indices)`, where `choose(rng, n)` gives each epoch's indices."""

    def __init__(self, make, n, choose=None, size=20, seed=0):
        self.make, self.n, self.size, self.seed = make, n, size, seed
        self.choose = choose or shuffled
        self.epoch = 7

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        indices = self.choose(np.random.default_rng([self.seed, self.epoch]), self.n)
        return (self.make(indices[k : k + self.size]) for k in range(0, len(indices), self.size))


def shuffled(rng, n):
    return rng.permutation(n)


def buffered(rng, n):
    return np.argsort(np.arange(n) + rng.exponential(n / 50, n))


def twice(rng, n):
    return rng.permutation(np.tile(np.arange(n), 2))


N = 800
RNG = np.random.default_rng(0)
LABELS = np.arange(N) * 4 // N
ROWS = RNG.normal(size=(N, 5))
IMAGES = (RNG.integers(0, 100, (N, 3, 12, 12)) + 40 * LABELS[:, None, None, None]).astype(np.uint8)
TOKENS = [RNG.integers(100, 200, RNG.integers(5, 90)) + 100 * label for label in LABELS]
TEXTS = [
    " ".join("abcdefgh"[2 * c :][:2] + str(t) for t in TOKENS[i]) for i, c in enumerate(LABELS)
]


def padded(indices, fill=7):
    rows = np.full((len(indices), max(len(TOKENS[i]) for i in indices)), fill)
    for row, i in zip(rows, indices, strict=True):
        row[: len(TOKENS[i])] = TOKENS[i]
    return {"input_ids": rows, "attention_mask": (rows != fill).astype(int)}


KINDS = {
    "tuple": lambda i: (ROWS[i], LABELS[i]),
    "list of fields": lambda i: [ROWS[i], ROWS[i] + LABELS[i, None]],
    "named labels": lambda i: {"x": ROWS[i], "y": np.array(list("wxyz"))[LABELS[i]], "z": None},
    "images": lambda i: IMAGES[i],
    "list of images": lambda i: list(IMAGES[i]),
    "padded tokens": padded,
    "padded in front": lambda i: {name: rows[:, ::-1] for name, rows in padded(i).items()},
    "ragged tokens": lambda i: {"ids": [TOKENS[k].tolist() for k in i]},
    "text": lambda i: [TEXTS[k] for k in i],
    "bytes": lambda i: [TEXTS[k].encode() for k in i],
    "records": lambda i: [{"x": ROWS[k], "y": int(LABELS[k])} for k in i],
    "frame": lambda i: pd.DataFrame({"x": ROWS[i, 0], "y": LABELS[i].astype(str)}),
    "sparse": lambda i: (sparse.csr_array(ROWS[i]), LABELS[i]),
    "with a remark": lambda i: {"x": ROWS[i], "y": LABELS[i], "split": "train"},
    "gaps": lambda i: (np.where(ROWS[i] > 2, np.nan, ROWS[i]), 1.7e18 + 1e9 * LABELS[i]),
}


def the_finding(report):
    assert len(report.findings) == 1, report
    return report.findings[0]


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_batch_is_read_with_no_option(kind):
    sound = rs.audit(Batches(KINDS[kind], N))
    assert (sound.samples, sound.repeated, sound.same_order, sound.findings) == (N, 0, False, [])
    assert "buffer is too small" in the_finding(rs.audit(Batches(KINDS[kind], N, buffered)))
    doubled = rs.audit(Batches(KINDS[kind], N, twice))
    assert doubled.repeated == N and "not split among its workers" in the_finding(doubled)


@pytest.mark.parametrize(
    "sample", [lambda k: {"x": ROWS[k], "text": TEXTS[k]}, lambda k: {"input_ids": TOKENS[k]}]
)
def test_a_stream_may_yield_single_samples(sample):
    report = rs.audit(Batches(lambda i: sample(i[0]), N, size=1))
    assert (report.samples, report.findings) == (N, [])


def formula(ranks, window):
    every = np.vstack(ranks)
    n, centred = len(every), [rows - every.mean(axis=0) for rows in ranks]
    sums = [r[k : k + window].sum(axis=0) for r in centred for k in range(len(r) - window + 1)]
    variance = every.var(axis=0).sum() * window * (n - window) / (n - 1)
    return np.square(sums).mean(axis=0).sum() / variance


@pytest.mark.parametrize("window", [1, 7, 64, 301])
def test_mixing_is_its_formula(window, rng):
    rows = 1e9 + rng.normal(size=(800, 3)).cumsum(axis=0) * [1, 5, 0.1]
    ranks = [rows[:300], rows[300:]]
    report = rs.audit(*(np.array_split(own, 9) for own in ranks), values=lambda batch: batch)
    assert report.mixing(window) == approx(formula(ranks, window), rel=1e-4)


def test_values_too_many_to_keep_are_folded_and_keep_their_mixing(monkeypatch, rng):
    monkeypatch.setattr(mixing, "_MEMORY", 2**20)
    rows = rng.normal(size=(6000, 200)) + np.repeat(rng.normal(size=(60, 200)), 100, axis=0)
    report = rs.audit(np.split(rows, 100), values=lambda batch: batch)
    assert report.mixing(50) == approx(formula([rows], 50), rel=0.1)
    assert rs.audit(np.split(rows, 100)).mixing(50) == approx(report.mixing(50), rel=0.15)


def test_of_200_sound_loaders_at_most_2_get_a_finding(rng):
    blamed = 0
    for seed in range(200):
        n, ranks = int(10 ** rng.uniform(0.7, 3.3)), rng.choice([1, 1, 2, 4])
        x = [rng.normal(size=n), rng.standard_cauchy(n), np.exp(3 * rng.normal(size=n))][seed % 3]
        rows = np.sort(x), np.sort(rng.random(n) < rng.choice([0.003, 0.5])).astype(int)

        def share(rank, ranks=ranks):
            return lambda rng, m: np.resize(rng.permutation(m), m + -m % ranks)[rank::ranks]

        def make(i, rows=rows[: 1 + seed % 2]):
            return tuple(column[i] for column in rows)

        loaders = (Batches(make, n, share(rank), 32, seed) for rank in range(ranks))
        blamed += bool(rs.audit(*loaders).findings)
    assert blamed <= 2


def rows(indices):
    return ROWS[indices], LABELS[indices]


def test_a_list_of_batches_repeats_its_order():
    report = rs.audit(list(Batches(rows, N)))
    assert report.same_order and "same order" in the_finding(report)


def test_draws_with_replacement_are_counted():
    loader = Batches(rows, N, lambda rng, n: rng.integers(0, n, n))
    report = rs.audit(loader)
    assert report.repeated == N - len(set(np.random.default_rng([0, 0]).integers(0, N, N)))
    assert "replacement" in the_finding(report)


@pytest.mark.parametrize(
    ("shares", "seeds", "fault"),
    [
        ((slice(None), slice(None)), (0, 0), "800 of the 1,600 samples were repeated across"),
        ((slice(0, None, 2), slice(1, None, 2)), (0, 1), "repeated across ranks"),
        ((slice(0, 500), slice(500, None)), (0, 0), "unequal counts, from 15 to 25 batches"),
    ],
)
def test_faults_among_ranks(shares, seeds, fault):
    loaders = [
        Batches(rows, N, lambda rng, n, share=share: rng.permutation(n)[share], seed=seed)
        for share, seed in zip(shares, seeds, strict=True)
    ]
    assert fault in the_finding(rs.audit(*loaders))


def test_the_cause_of_poor_mixing_is_told_apart():
    halves = [Batches(rows, N, lambda rng, n, k=k: k + rng.permutation(400)) for k in (0, 400)]
    assert "each rank holds its own part" in the_finding(rs.audit(*halves))
    whole = Batches(rows, N, lambda rng, n: rng.permutation(np.arange(n).reshape(-1, 20)).ravel())
    assert "only whole batches" in the_finding(rs.audit(whole))
    assert "stored order" in rs.audit(Batches(rows, N, lambda rng, n: np.arange(n))).findings[1]


def test_a_key_sees_through_augmentation_and_tells_copies_apart(rng):
    augmented = Batches(lambda i: {"x": rng.normal(size=(len(i), 3)), "id": i}, N, twice)
    assert "Pass `key`" in str(rs.audit(augmented))
    assert rs.audit(augmented, key=lambda batch: batch["id"]).repeated == N
    copies = Batches(lambda i: (ROWS[i % 700], [f"row {k}" for k in i]), N)
    assert not rs.audit(copies, values=lambda batch: batch[0], key=lambda batch: batch[1]).findings


def test_bare_labels_are_not_taken_for_repeats():
    report = rs.audit(Batches(LABELS.__getitem__, N))
    assert not report.findings and "too little to tell samples apart" in str(report)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.uint8, np.int64])
def test_large_samples_that_differ_in_one_cell_are_no_repeats(dtype):
    assert rs.audit(Batches(np.eye(N, dtype=dtype).__getitem__, N)).repeated == 0


def test_a_loader_may_write_each_batch_over_the_last():
    buffer = np.empty((20, 5))
    report = rs.audit(Batches(lambda i: np.take(ROWS, i, axis=0, out=buffer), N))
    assert not report.findings


def test_the_epoch_is_told_and_put_back():
    report = rs.audit(loader := Batches(rows, N))
    assert loader.epoch == 7 and "set_epoch" in str(report)


def test_an_iterator_is_refused_untouched_or_read_once():
    iterator = iter(Batches(rows, N))
    with pytest.raises(ValueError, match=r"one-shot iterator.*epochs=1"):
        rs.audit(iterator)
    assert rs.audit(iterator, epochs=1).samples == N


class Iterated:
    def __init__(self, make):
        self.make = make

    def __iter__(self):
        return iter(self.make())


def test_a_loader_around_a_used_up_iterator_is_named():
    iterator = iter(Batches(rows, N))
    assert "used up" in the_finding(rs.audit(Iterated(lambda: iterator)))


def test_an_endless_loader_is_read_to_the_limit(rng):
    fresh = Iterated(lambda: (rng.normal(size=(32, 2)) for _ in itertools.count()))
    report = rs.audit(fresh, limit=1000)
    assert (report.samples, report.findings) == (1000, []) and "`limit`" in str(report)
    report = rs.audit(Iterated(lambda: itertools.cycle(Batches(rows, N))), limit=5000)
    assert report.repeated == 5000 - N and "endless" in report.findings[0]


@pytest.mark.parametrize(
    ("loaders", "options", "cause"),
    [
        ((), {}, "needs a loader"),
        ((3,), {}, "must yield batches"),
        (([],), {}, "empty"),
        (([np.empty((0, 3))],), {}, "empty"),
        ((Iterated(lambda: itertools.repeat([])),), {}, "empty batches"),
        (([object(), object()],), {}, "nothing to measure"),
        (([{"x": [None, None]}],), {}, "nothing to measure"),
        (([np.zeros((5, 3))],), {}, "nothing to measure"),
        (([np.zeros((5, 0))],), {}, "nothing to measure"),
        (([(ROWS[:5], LABELS[:4])],), {}, r"lengths \[4, 5\]"),
        (([{"x": ROWS}, {"y": ROWS}],), {}, "not laid out like the first"),
        (([ROWS],), {"values": lambda batch: batch[:3]}, "values for 3 samples"),
        (([ROWS],), {"values": lambda batch: batch * np.nan}, "NaN"),
        (([ROWS],), {"key": "id"}, "key must be a function"),
        (([ROWS],), {"epochs": 0}, "epochs must be"),
        (([ROWS],), {"limit": 0.5}, "limit must be"),
    ],
)
def test_bad_input_is_refused(loaders, options, cause):
    with pytest.raises(ValueError, match=cause):
        rs.audit(*loaders, **options)


def test_a_window_must_fit_and_the_plot_is_saved(tmp_path):
    report = rs.audit(Batches(rows, N))
    with pytest.raises(ValueError, match="at most 799"):
        report.mixing(N)
    line = report.plot(tmp_path / "mixing.png").axes[0].lines[0]
    assert line.get_ydata() == approx([report.mixing(size) for size in line.get_xdata()])
    assert (tmp_path / "mixing.png").read_bytes().startswith(b"\x89PNG")


def test_only_a_long_audit_shows_progress(monkeypatch, capsys):
    rs.audit(Batches(rows, N))
    assert not capsys.readouterr().err
    monkeypatch.setattr(reading, "_PATIENCE", 0.0)
    rs.audit(Batches(rows, N))
    assert "epoch 1/2" in capsys.readouterr().err


def test_it_needs_numpy_alone():
    heavy = "{'torch', 'numba', 'scipy', 'matplotlib'} & set(sys.modules)"
    script = f"import sys, reshuffle; reshuffle.audit([[1, 2], [3, 4]]); assert not {heavy}"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize("fill", [0, 7])
def test_a_sample_is_known_under_any_padding_on_either_side(side, fill):
    def batch(indices):
        return {name: rows[:, ::side] for name, rows in padded(indices, fill).items()}

    drawn = np.random.default_rng(0).integers(0, N, N)
    report = rs.audit(map(batch, np.array_split(drawn, N // 8)), epochs=1)
    assert report.repeated == N - len(set(drawn))
