"""The shipped example, and ranks that do or do not keep to the same epoch."""

import runpy
import shutil
from itertools import islice
from pathlib import Path

import torch._dynamo  # optimizers import it
from launch import ROOT, launch, report
from torch import distributed
from torch.utils.data import DataLoader

from reshuffle.torch import MixtureSampler, ShardStream, ShuffleSampler

N = 48
SENDING = []
# Made before there is a process group.
EARLY = ShuffleSampler(N)


def indexed(sampler, **options):
    return sampler, DataLoader(range(N), batch_size=4, sampler=sampler, **options)


def streamed(**options):
    stream = ShardStream([6] * 8, lambda k: range(6 * k, 6 * k + 6), buffer_shards=2)
    return stream, DataLoader(stream, batch_size=4, **options)


def peek(source, loader):
    next(iter(loader))


def train(made, on_rank_0=None, set_epoch=False, meet=True, steps=None, after=None):
    """Each epoch's samples, or the error. A rank that has one goes on meeting the other."""
    source, loader = made
    if on_rank_0 and distributed.get_rank() == 0:
        on_rank_0(source, loader)
    epochs = []
    errors = []
    for epoch in range(3):
        if set_epoch:
            source.set_epoch(epoch)
        try:
            epochs.append([i for batch in islice(loader, steps) for i in batch.tolist()])
        except RuntimeError as error:
            errors.append(str(error))
        if after:
            after(epoch)
        if meet:
            distributed.barrier()
    distributed.barrier()
    return {"epochs": epochs, "errors": errors}


def send_to_rank_0(epoch):
    """Rank 1 sends after each epoch, and rank 0 receives all after the last."""
    if distributed.get_rank():
        SENDING.append(distributed.isend(torch.zeros(1), 0))
    elif epoch == 2:
        for _ in range(3):
            distributed.recv(torch.zeros(1), 1)


def audit(source, loader):
    with source.keep_position():
        list(loader)


def scenarios():
    def load(source, loader):
        source.load_state_dict(source.state_dict() | {"epoch": 5})

    def fresh():
        return indexed(ShuffleSampler(N))

    return {
        "made early": train(indexed(EARLY)),
        "mixture": train(indexed(MixtureSampler([32, 16], [2, 1]))),
        "stream": train(streamed()),
        "stream with workers": train(streamed(num_workers=2, persistent_workers=True)),
        "peek, then set_epoch": train(fresh(), peek, set_epoch=True),
        "all stop early": train(fresh(), steps=2),
        "sends": train(fresh(), after=send_to_rank_0),
        "audit": train(fresh(), audit),
        "peek": train(fresh(), peek),
        "peek, no collectives": train(fresh(), peek, meet=False),
        "peek, all stop early": train(fresh(), peek, steps=2),
        "peek at a stream": train(streamed(num_workers=1, persistent_workers=True), peek),
        "whole pass": train(fresh(), lambda source, loader: list(loader)),
        "state": train(fresh(), load),
    }


example = runpy.run_path(str(ROOT / "examples" / "torchrun_resume.py"))["train"]
launch(example, Path("unbroken.pt"), None)
launch(example, Path("resumed.pt"), 25, dies=True)
shutil.copy("resumed.pt", "crashed.pt")
shutil.copy("resumed.pt", "alone.pt")
launch(example, Path("resumed.pt"), None)
launch(example, Path("alone.pt"), None, ranks=1)
report(launch(scenarios))
