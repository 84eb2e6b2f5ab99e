import runpy
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from reshuffle.torch import ShuffleSampler

weight = st.sampled_from([0.0, 0.1, 1 / 3, 1.0, 1e-300, 1e300]) | st.floats(0, 100)


def counts(sampler):
    return np.bincount(list(sampler), minlength=sampler.n)


@given(st.lists(weight, min_size=1, max_size=30).filter(any), st.integers(1, 500), st.booleans())
def test_each_count_is_the_due_rounded_up_or_down(weights, num_samples, weighted):
    weights = np.array(weights) if weighted else np.ones(len(weights))
    options = {"weights": weights if weighted else None, "num_samples": num_samples}
    sampler = ShuffleSampler(len(weights), **options)
    due = weights / weights.max()
    due *= num_samples / due.sum()
    for _ in range(3):
        found = counts(sampler)
        assert found.sum() == len(sampler) == num_samples
        assert (abs(found - due) < 1 - 1e-9).all() and not found[weights == 0].any()


@pytest.mark.parametrize("weights", [[0.05, 3, 0.7, 0, 1.25], None])
def test_the_mean_count_is_the_due(weights):
    sampler = ShuffleSampler(5, weights=weights, num_samples=7)
    due = 7 / 5 * np.array(weights or [1] * 5)
    assert_allclose(np.mean([counts(sampler) for _ in range(1500)], axis=0), due, atol=0.04)


def test_a_large_epoch_is_exact_and_its_rounding_ignores_the_stored_order():
    labels = np.arange(40_000) % 2
    assert (counts(ShuffleSampler(40_000, weights=torch.full((40_000,), 0.1))) == 1).all()
    drawn = list(ShuffleSampler(40_000, weights=np.ones(40_000), num_samples=20_000))
    assert len(set(drawn)) == 20_000 and labels[drawn].mean() == pytest.approx(0.5, abs=0.02)
    assert abs(np.corrcoef(drawn, range(20_000))[0, 1]) < 0.03


@pytest.mark.parametrize(("n", "weights"), [(3, [1, 0, 3]), (10**12, None)])
def test_a_huge_epoch_starts_at_once(n, weights):
    head = list(islice(ShuffleSampler(n, weights=weights, num_samples=10**11), 4000))
    assert np.mean(head) / (n - 1) == pytest.approx(0.75 if weights else 0.5, abs=0.03)


@pytest.mark.parametrize("weights", [[1, 1, 1], None])
def test_the_order_arranges_an_epoch_of_any_length(weights):
    def two_epochs(order):
        sampler = ShuffleSampler(3, order, weights=weights, num_samples=6)
        return list(sampler), list(sampler)

    assert two_epochs("incremental") == ([0, 0, 1, 1, 2, 2],) * 2
    first, second = two_epochs("once")
    assert second == first
    first, second = two_epochs("flipflop")
    assert second == first[::-1]


def test_ranks_follow_one_order_and_resume_on_any_number():
    def world(ranks):
        options = {"weights": np.arange(9), "num_samples": 30, "num_replicas": ranks}
        return [ShuffleSampler(9, rank=rank, **options) for rank in range(ranks)]

    two, three = world(2), world(3)
    head = np.transpose([list(islice(sampler, 6)) for sampler in two])
    for sampler in three:
        sampler.load_state_dict(two[0].state_dict())
    tail = np.transpose([list(sampler) for sampler in three])
    assert [*head.flat, *tail.flat] == list(world(1)[0])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"weights": [1, -1, 1]}, r"negative, but weights\[1\]"),
        ({"weights": [1, np.nan, 1]}, "NaN"),
        ({"weights": [1, np.inf, 1]}, "infinity"),
        ({"weights": [0, 0, 0]}, "all zero"),
        ({"weights": [1, 1]}, r"shape \(3,\)"),
        ({"weights": "abc"}, "real numbers"),
        ({"num_samples": 0}, "num_samples"),
        ({"num_samples": 2.5}, "num_samples"),
        ({"num_samples": 10**15}, "at most"),
    ],
)
def test_bad_arguments(options, cause):
    with pytest.raises(ValueError, match=cause):
        ShuffleSampler(3, **options)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"weights": [1, 2, 4]}, "weights"),
        ({"weights": None}, "weights"),
        ({"num_samples": 4}, "num"),
    ],
)
def test_a_state_from_other_settings_is_refused_both_ways(other, cause):
    samplers = [ShuffleSampler(3, **{"weights": [1, 2, 3]} | change) for change in ({}, other)]
    for saved, loading in (samplers, samplers[::-1]):
        with pytest.raises(ValueError, match=cause):
            loading.load_state_dict(saved.state_dict())


@pytest.mark.slow
def test_the_example_finds_exact_counts_closer_to_the_optimum():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "weighted_epochs.py"))
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 5)).astype(np.float32)
    y = (X[:, 0] + 2 * rng.normal(size=5000) > 3).astype(int)
    found = np.mean([example["scores"](X, y, seed) for seed in range(3)], axis=0)
    exact, replaced = found[:, :, 0].min(axis=1)
    assert 0 < exact < replaced


def test_changes_take_effect_at_the_next_epoch_and_resume():
    data = list(range(6))
    sampler = ShuffleSampler(data, weights=torch.ones(6))
    keys = sampler.state_dict().keys()
    indices = iter(sampler)
    head = [next(indices)]
    data += [6, 7]
    sampler.weights = torch.arange(8.0) > 5
    sampler.num_samples = 4
    assert sorted(head + list(indices)) == list(range(6)) and len(sampler) == 4
    indices = iter(sampler)
    head = [next(indices)]
    state = sampler.state_dict()
    rest = list(indices)
    assert state.keys() == keys and sorted(head + rest) == [6, 6, 7, 7]

    resumed = ShuffleSampler(data, weights=torch.ones(8))
    resumed.load_state_dict(state)
    with pytest.raises(ValueError, match="other weights"):
        list(resumed)
    resumed.weights[:6] = 0
    resumed.num_samples = 4
    assert [list(resumed), list(resumed)] == [rest, list(sampler)]


def test_an_epoch_that_began_before_the_data_grew_resumes_at_its_old_size():
    data = list(range(6))
    sampler = ShuffleSampler(data)
    head = list(islice(sampler, 2))
    data.append(6)
    resumed = ShuffleSampler(data)
    resumed.load_state_dict(sampler.state_dict())
    assert sorted(head + list(resumed)) == data[:6] and sorted(resumed) == data
