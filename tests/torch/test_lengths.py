import json
from itertools import chain, islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reshuffle.torch import LengthSampler

LOG_NORMAL = np.random.default_rng(0).lognormal(5, 0.8, 20_000).astype(int) + 1


@given(
    st.lists(st.integers(0, 100), min_size=1, max_size=200),
    st.integers(100, 900),
    st.none() | st.integers(1, 9),
    st.lists(st.tuples(st.integers(1, 5), st.integers(0, 3)), max_size=3),
)
def test_budgets_hold_and_an_epoch_resumes_on_any_ranks(lengths, max_tokens, batch_size, runs):
    batches, state = [], None
    for ranks, steps in [*runs, (2, None)]:
        options = {"num_replicas": ranks}
        world = [
            LengthSampler(lengths, max_tokens, batch_size, rank=rank, **options)
            for rank in range(ranks)
        ]
        for sampler in world if state else []:
            sampler.load_state_dict(state)
        if world[0].next_epoch == 0:
            shares = [list(islice(sampler, steps)) for sampler in world]
            assert len(set(map(len, shares))) == 1
            assert state or steps is not None or len(shares[0]) == len(world[0])
            batches += chain(*shares)
            state = json.loads(json.dumps(world[0].state_dict()))
    for batch in batches:
        assert 0 < len(batch) <= (batch_size or len(lengths))
        assert len(batch) * max(lengths[index] for index in batch) <= max_tokens
    counts = np.bincount(list(chain(*batches)), minlength=len(lengths))
    assert counts.min() == 1 or len(lengths) < 20
    assert counts.all() and all(len(batch) == 1 for batch in batches if counts[batch].max() > 1)


@pytest.mark.parametrize("options", [{"max_tokens": 8192}, {"batch_size": 32}])
def test_padding_is_small_and_batches_are_new_and_have_no_trend(options):
    sampler = LengthSampler(LOG_NORMAL, **options)
    first, second = list(sampler), list(sampler)
    longest = np.array([LOG_NORMAL[batch].max() for batch in first])
    assert len(first) == len(second) == len(sampler)
    assert 1 - LOG_NORMAL.sum() / (longest @ list(map(len, first))) < 0.05
    assert len(set(map(frozenset, first)) & set(map(frozenset, second))) < 0.05 * len(first)
    assert abs(np.corrcoef(np.log(longest), range(len(first)))[0, 1]) < 3 / len(first) ** 0.5


def test_ranks_share_each_sample_once():
    world = [LengthSampler(LOG_NORMAL, 8192, num_replicas=7, rank=rank) for rank in range(7)]
    assert sorted(chain(*chain(*world))) == list(range(len(LOG_NORMAL)))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: LengthSampler([3, 11], 10), "sample 1 has length 11"),
        (lambda: LengthSampler([3]), "give max_tokens"),
        (lambda: LengthSampler([], 10), "empty"),
        (lambda: LengthSampler(["a"], 10), "a number for each"),
        (lambda: LengthSampler([1, -1], 10), r"lengths\[1\]"),
        (lambda: LengthSampler([1, np.nan], 10), r"lengths\[1\]"),
        (lambda: LengthSampler([1.5], 10), r"lengths\[0\]"),
        (lambda: LengthSampler([1], batch_size=0), "batch_size"),
        (lambda: LengthSampler([1], 2).load_state_dict(LengthSampler([2], 2).state_dict()), "leng"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
