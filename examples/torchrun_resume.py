"""Distributed training that can be killed at any moment and resumed, on any number of ranks.

Run it until it crashes, then again without `--crash-after`:

    torchrun --standalone --nproc-per-node 2 examples/torchrun_resume.py run.pt --crash-after 25
    torchrun --standalone --nproc-per-node 2 examples/torchrun_resume.py run.pt

On the same number of ranks, it ends with the weights of an unbroken run.
"""

import argparse
import os
from pathlib import Path

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, TensorDataset

from reshuffle.schedules import Cosine
from reshuffle.torch import ShuffleLR, ShuffleSampler

EPOCHS, BATCH = 4, 8


def train(checkpoint, crash_after):
    torch.manual_seed(0)
    X = torch.randn(250, 4)
    data = TensorDataset(X, X.prod(dim=1, keepdim=True).tanh() + X[:, :1])
    model = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1))

    sampler = ShuffleSampler(data)
    loader = DataLoader(data, BATCH, sampler=sampler, num_workers=1)
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
    scheduler = ShuffleLR(optimizer, Cosine(0.02, EPOCHS), steps_per_epoch=len(loader))

    parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "sampler": sampler}
    if checkpoint.exists():
        for name, state in torch.load(checkpoint, weights_only=True).items():
            parts[name].load_state_dict(state)
    parallel = DistributedDataParallel(model)
    leader = distributed.get_rank() == 0

    for epoch in range(sampler.next_epoch, EPOCHS):
        for x, y in loader:
            optimizer.zero_grad()
            nn.functional.mse_loss(parallel(x), y).backward()
            optimizer.step()
            scheduler.step()
            if leader:
                states = {name: part.state_dict() for name, part in parts.items()}
                torch.save(states, checkpoint.with_suffix(".new"))
                checkpoint.with_suffix(".new").replace(checkpoint)
                if scheduler.last_epoch == crash_after:
                    os._exit(1)
        if leader:
            print(f"epoch {epoch}: loss {nn.functional.mse_loss(model(X), data.tensors[1]):.6f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("checkpoint", type=Path, help="written after each update; resumed from")
    parser.add_argument("--crash-after", type=int, metavar="UPDATES", help="die without warning")
    arguments = parser.parse_args()
    distributed.init_process_group("gloo")
    train(arguments.checkpoint, arguments.crash_after)
    distributed.destroy_process_group()
