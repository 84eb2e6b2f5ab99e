"""States as they were saved, each with what its run went on to give. Never remake them."""

import json
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from numpy.testing import assert_allclose
from torchdata.stateful_dataloader import StatefulDataLoader

from reshuffle.schedules import Polynomial
from reshuffle.torch import LengthSampler, MixtureSampler, ShardStream, ShuffleLR, ShuffleSampler

pytestmark = pytest.mark.filterwarnings("ignore:.*(set_vital|worker processes|single process)")

FILES = (Path(__file__).parents[1] / "stored").glob("torch-*.json")
STORED = {name: saved for file in FILES for name, saved in json.loads(file.read_text()).items()}
SOURCES = {
    "sampler": lambda: ShuffleSampler(9, seed=3, num_replicas=2, rank=1),
    "weights": lambda: ShuffleSampler(4, weights=[1, 2, 3, 4], num_samples=7, seed=3),
    "num_samples": lambda: ShuffleSampler(4, num_samples=7, seed=3),
    "mixture": lambda: MixtureSampler([3, 9000], [1, 2], 9, seed=3),
    "stream": lambda: ShardStream(
        [3, 2, 4], [[0, 1, 2], [3, 4], [5, 6, 7, 8]].__getitem__, 2, seed=3
    ),
    "released_lazy_stream": lambda: ShardStream([3] * 5, lazy_shard, 2, seed=3),
    "lazy_stream": lambda: ShardStream([3] * 5, lazy_shard, 2, seed=3, num_replicas=2, rank=1),
    "grown": lambda: ShuffleSampler(7, seed=3),
    "stages": lambda: MixtureSampler([3, 9000, 4], {0: [1, 2], 5: [1, 1, 3]}, 9, seed=3),
    "lengths": lambda: LengthSampler([1, 2, 3] * 4, 6, seed=3, num_replicas=2, rank=1),
}


def lazy_shard(number):
    yield from range(3 * number, 3 * number + 3)


@pytest.mark.parametrize("name", SOURCES)
def test_a_sampler_or_stream(name):
    source = SOURCES[name]()
    source.load_state_dict(STORED[name]["state"])
    where = ("epoch", "position")
    assert all(source.state_dict()[key] == STORED[name]["state"][key] for key in where)
    assert [list(source), list(source)] == STORED[name]["then"]


@pytest.mark.parametrize(("name", "workers"), [("loader", 0), ("loader_with_worker", 1)])
def test_a_stateful_loader(name, workers):
    loader = StatefulDataLoader(range(9), 2, sampler=ShuffleSampler(9, seed=3), num_workers=workers)
    loader.load_state_dict(STORED[name]["state"])
    assert [[batch.tolist() for batch in loader] for _ in range(2)] == STORED[name]["then"]


def make_scheduler():
    optimizer = torch.optim.SGD([{"params": [torch.zeros(1)]} for _ in range(2)])
    return ShuffleLR(optimizer, Polynomial(1.0), steps_per_epoch=2)


def assert_goes_on(scheduler, expected):
    for rates in expected:
        assert_allclose([group["lr"] for group in scheduler.optimizer.param_groups], rates)
        scheduler.optimizer.step()
        scheduler.step()


@pytest.mark.parametrize("name", ["scheduler", "scheduler_with_factor", "scheduler_3"])
def test_a_scheduler(name):
    scheduler = make_scheduler()
    scheduler.load_state_dict(STORED[name]["state"])
    assert_goes_on(scheduler, STORED[name]["then"])


def load_through_dcp(name, target, folder):
    dcp.save({name: STORED[name]["state"]}, checkpoint_id=folder, no_dist=True)
    planner = dcp.DefaultLoadPlanner(allow_partial_load=True)
    dcp.load({name: target}, checkpoint_id=folder, planner=planner, no_dist=True)


@pytest.mark.parametrize("name", ["stream", "released_lazy_stream"])
def test_a_released_stream_through_a_distributed_checkpoint(name, tmp_path):
    stream = SOURCES[name]()
    load_through_dcp(name, stream, tmp_path)
    assert [list(stream), list(stream)] == STORED[name]["then"]


@pytest.mark.parametrize("name", ["scheduler", "scheduler_with_factor"])
def test_a_released_scheduler_through_a_distributed_checkpoint(name, tmp_path):
    scheduler = make_scheduler()
    load_through_dcp(name, scheduler, tmp_path)
    assert_goes_on(scheduler, STORED[name]["then"])
