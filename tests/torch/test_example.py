"""The shipped example, in real processes that talk through gloo on loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import torch

EXAMPLE = Path(__file__).parents[2] / "examples" / "torchrun_resume.py"

# Forking from one interpreter pays for PyTorch's import once, not for every rank of every run.
LAUNCHER = """
import multiprocessing, runpy, shutil, sys
from pathlib import Path
import torch._dynamo
from torch import distributed

train = runpy.run_path(sys.argv[1])["train"]

def work(rank, ranks, name, crash_after):
    store = distributed.FileStore(f"{name}.{crash_after}.store", ranks)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=ranks)
    train(Path(name), crash_after)
    distributed.destroy_process_group()

def launch(ranks, name, crash_after=None):
    fork = multiprocessing.get_context("fork")
    shared = ranks, name, crash_after
    processes = [fork.Process(target=work, args=(rank, *shared)) for rank in range(ranks)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert all(bool(process.exitcode) == bool(crash_after) for process in processes)

launch(2, "unbroken.pt")
launch(2, "resumed.pt", crash_after=25)
shutil.copy("resumed.pt", "crashed.pt")
shutil.copy("resumed.pt", "alone.pt")
launch(2, "resumed.pt")
launch(1, "alone.pt")
"""


def test_training_killed_mid_epoch_resumes_to_the_same_weights(tmp_path):
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-c", LAUNCHER, EXAMPLE]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=300)
    unbroken, crashed, resumed, alone = (
        torch.load(tmp_path / f"{name}.pt") for name in ("unbroken", "crashed", "resumed", "alone")
    )
    assert (crashed["sampler"]["epoch"], crashed["sampler"]["position"]) == (1, 9 * 8 * 2)
    assert not torch.equal(crashed["model"]["0.weight"], unbroken["model"]["0.weight"])
    torch.testing.assert_close(resumed["model"], unbroken["model"], rtol=0, atol=0)
    assert alone["sampler"] == unbroken["sampler"]
    assert alone["scheduler"]["last_epoch"] == 4 * 32
