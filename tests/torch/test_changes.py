"""Weights, data and settings that change while a run is under way."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from reshuffle.torch import LengthSampler, MixtureSampler, ShuffleSampler
from reshuffle.torch.loader import Batches
from reshuffle.torch.passes import Cursor


@pytest.mark.parametrize("ones", [np.ones, torch.ones])
def test_weights_that_are_changed_in_place_take_effect_at_the_next_epoch(ones):
    weights = ones(100)
    sampler = ShuffleSampler(100, weights=weights)
    indices = iter(sampler)
    first = next(indices)
    weights[:50] = 0
    assert sorted([first, *indices]) == list(range(100))
    assert set(sampler) == set(range(50, 100))


def test_an_adapter_saves_the_weights_that_the_epoch_began_with():
    sampler = ShuffleSampler(40, weights=np.ones(40))
    batches, start = Batches(DataLoader(range(40), 4, sampler=sampler)), Cursor(0)
    reading = batches.read(start, 0)
    next(reading)
    sampler.weights = np.arange(40)
    resumed = ShuffleSampler(40, weights=np.ones(40))
    resumed.load_state_dict(batches.state(start, 1))
    assert list(resumed) == torch.cat(list(reading)).tolist()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda data: MixtureSampler([data, 5], [1, 1]), "further source"),
        (lambda data: LengthSampler(data, 6), "new LengthSampler"),
    ],
)
def test_growth_that_cannot_be_followed_is_refused(make, cause):
    data = [1, 2, 3]
    sampler = make(data)
    list(sampler)
    data.append(2)
    with pytest.raises(ValueError, match=cause):
        list(sampler)


def test_the_seed_is_fixed_as_states_rely_on_it():
    with pytest.raises(AttributeError, match="seed"):
        ShuffleSampler(10).seed = 4
