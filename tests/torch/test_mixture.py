import json
import tracemalloc
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reshuffle.torch import MixtureSampler, ShuffleSampler

share = st.sampled_from([0.0, 1e-320, 1e-4, 1.0, 2.0, 3.0, 5.0]) | st.floats(0.01, 10)
source = st.tuples(st.integers(1, 40), share)


def sources_of(indices, sizes):
    return np.cumsum(sizes).searchsorted(indices, side="right")


def surplus(indices, sizes, shares):
    """By how much each prefix, the empty one included, exceeds each source's share."""
    drawn = sources_of(indices, sizes)[:, None] == np.arange(len(sizes))
    steps = drawn - np.divide(shares, sum(shares))
    return np.vstack([np.zeros(len(sizes)), steps.cumsum(axis=0)])


@given(
    st.lists(source, min_size=1, max_size=12).filter(lambda s: max(x for _, x in s) > 1e-5),
    st.integers(1, 400),
    st.integers(0, 3),
)
def test_shares_hold_in_every_stretch_and_a_source_is_used_up_first(sources, num_samples, seed):
    sizes, shares = zip(*sources, strict=True)
    sampler = MixtureSampler(sizes, shares, num_samples, seed=seed)
    indices = np.concatenate([list(sampler) for _ in range(3)])
    assert len(indices) == 3 * len(sampler) == 3 * num_samples
    assert np.ptp(surplus(indices, sizes, shares), axis=0).max() < 3
    for number, size in enumerate(sizes):
        own = indices[sources_of(indices, sizes) == number]
        rounds = np.split(own, range(size, len(own), size))
        assert all(len(set(drawn)) == len(drawn) for drawn in rounds)
        assert shares[number] or not len(own)


@pytest.mark.parametrize(
    "shares",
    [[900] + [1] * 100, [0.003, 1, 1.01, 1.02, 2.05, 3.1, 5.2, 8.3], 0.5 ** np.arange(12)],
    ids=["one large", "fibonacci", "halving"],
)
def test_shares_hold_far_into_a_run(shares):
    sizes = [10**6] * len(shares)
    sampler = MixtureSampler(sizes, shares, 20_000)
    sampler.set_epoch(10**9)
    assert abs(surplus(list(sampler), sizes, shares)).max() < 3


def test_sources_large_and_small_are_reshuffled_when_used_up():
    indices = np.array(list(MixtureSampler([9000, 0, range(50)], [1, 0, 1], 36_000)))
    large, small = indices[indices < 9000].reshape(2, -1), indices[indices >= 9000].reshape(-1, 50)
    assert (np.sort(large) == range(9000)).all() and (np.sort(small) == range(9000, 9050)).all()
    assert len(np.unique(large, axis=0)) == 2 and len(np.unique(small, axis=0)) == 360


@pytest.mark.parametrize(
    ("shares", "ranks"), [([1, 1], 2), ([1, 1, 1, 1], 4), ([7, 1], 8), ([2, 1, 1], 4), ([1] * 3, 3)]
)
def test_every_rank_meets_every_source_in_its_share(shares, ranks):
    sizes = [100] * len(shares)
    for rank in range(ranks):
        sampler = MixtureSampler(sizes, shares, 3000 * ranks, num_replicas=ranks, rank=rank)
        found = np.bincount(sources_of(list(sampler), sizes)) / 3000
        assert found == pytest.approx(np.divide(shares, sum(shares)), abs=0.03)


def test_ranks_follow_one_order_and_resume_on_any_number():
    def world(ranks):
        return [
            MixtureSampler([7, 9000, 3], [1, 2, 3], 1200, num_replicas=ranks, rank=rank)
            for rank in range(ranks)
        ]

    (one,), two, three = world(1), world(2), world(3)
    for sampler in (one, *two):
        sampler.set_epoch(2)
    head = np.transpose([list(islice(sampler, 6)) for sampler in two])
    for sampler in three:
        sampler.load_state_dict(json.loads(json.dumps(two[0].state_dict())))
    tail, following = (np.transpose([list(sampler) for sampler in three]) for _ in range(2))
    assert [*head.flat, *tail.flat, *following.flat] == [*one, *one]


def test_resuming_deep_in_a_huge_mixture_takes_little_memory():
    tracemalloc.start()
    sampler = MixtureSampler([9 * 10**9, 10**9, 100], [5, 3, 2], num_replicas=512, rank=3)
    sampler.load_state_dict(sampler.state_dict() | {"epoch": 7, "position": 9 * 10**9})
    head = list(islice(sampler, 1000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6 and 0 <= min(head) < max(head) < 10**10 + 100


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sizes": [3, 0]}, "source 1 is empty"),
        ({"sizes": [3, -1]}, r"sizes\[1\]"),
        ({"sizes": [3, 2.5]}, r"sizes\[1\]"),
        ({"sizes": 7}, "list of lengths"),
        ({"sizes": []}, "add up"),
        ({"shares": [1]}, "shares must have shape"),
        ({"shares": [1, -1]}, "negative"),
        ({"shares": [1, np.nan]}, "NaN"),
        ({"shares": [0, 0]}, "all zero"),
        ({"shares": {5: [1, 1]}}, "begin with one at 0"),
        ({"shares": {0: [1, 1], -2: [1, 1]}}, "start of a stage"),
        ({"shares": {0: [1, 1, 1]}}, "shape"),
        ({"num_samples": 0}, "num_samples"),
    ],
)
def test_bad_arguments(options, cause):
    with pytest.raises(ValueError, match=cause):
        MixtureSampler(**{"sizes": [3, 4], "shares": [1, 1]} | options)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (MixtureSampler([4, 3], [1, 1]), "sizes"),
        (MixtureSampler([3, 4], [1, 2]), "shares"),
        (MixtureSampler([3, 4], [1, 1], 8), "num_samples"),
        (MixtureSampler([3, 4], [1, 1], seed=1), "seed"),
        (ShuffleSampler(7), "from a ShuffleSampler, not a MixtureSampler"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_state_from_other_settings_is_refused(other, cause):
    with pytest.raises(ValueError, match=cause):
        MixtureSampler([3, 4], [1, 1]).load_state_dict(other.state_dict())


@given(
    st.lists(source, min_size=2, max_size=8).filter(lambda s: s[0][1] > 1e-5),
    st.integers(1, 150),
    st.sampled_from([None, 50]),
    st.booleans(),
)
def test_a_stage_and_a_source_are_added_with_no_repeat_or_skip(sources, done, length, listed):
    sizes, shares = zip(*sources, strict=True)
    old = MixtureSampler(sizes[:-1], shares[:-1] if listed else {0: shares[:-1]}, length)
    head = list(islice((index for _ in range(done) for index in old), done))
    later = np.arange(1, len(sizes) + 1)
    new = MixtureSampler(sizes, {0: [*shares[:-1], 0], done: later}, length)
    new.load_state_dict(json.loads(json.dumps(old.state_dict())))
    tail = list(islice((index for _ in range(300) for index in new), 300))
    assert abs(surplus(tail, sizes, later)).max() < 3
    indices = np.array(head + tail)
    for number, size in enumerate(sizes):
        own = indices[sources_of(indices, sizes) == number]
        assert all(
            len(set(drawn)) == len(drawn) for drawn in np.split(own, range(size, len(own), size))
        )
    assert new.state_dict().keys() == old.state_dict().keys()


@pytest.mark.parametrize(
    "stages", [{0: [1, 1]}, {0: [1, 1], 5: [1, 3]}, {0: [1, 1], 5: [1, 2], 7: [1, 0]}]
)
def test_a_stage_that_would_rewrite_the_past_is_refused(stages):
    saved = MixtureSampler([30, 40], {0: [1, 1], 5: [1, 2], 9: [5, 1]})
    list(islice(saved, 8))
    with pytest.raises(ValueError, match=r"rewrite the past.* at 8 or later"):
        MixtureSampler([30, 40], stages).load_state_dict(saved.state_dict())
