"""Real ranks. Forking from one interpreter pays for the imports once, not for every rank."""

import gc
import json
import multiprocessing
import os
import tempfile
from datetime import timedelta
from pathlib import Path

from torch import distributed

ROOT = Path(__file__).parents[3]


def _rank(function, arguments, folder, ranks, rank):
    os.environ.update(WORLD_SIZE=str(ranks), LOCAL_WORLD_SIZE=str(ranks))
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), MASTER_ADDR="127.0.0.1")
    store = distributed.FileStore(str(folder / "store"), ranks)
    wait = timedelta(seconds=60)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=ranks, timeout=wait)
    (folder / str(rank)).write_text(json.dumps(function(*arguments)))
    distributed.barrier()


def launch(function, *arguments, ranks=2, dies=False):
    """What `function` returns on each rank. It runs in a process group."""
    gc.freeze()  # or every rank would copy the heap at its first collection
    fork = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory(dir=".") as name:
        shared = function, arguments, Path(name), ranks
        processes = [fork.Process(target=_rank, args=(*shared, rank)) for rank in range(ranks)]
        for process in processes:
            process.start()
        for process in processes:
            process.join(200)
            process.kill()
        assert all(bool(process.exitcode) == dies for process in processes), processes
        return None if dies else [json.loads(Path(name, str(r)).read_text()) for r in range(ranks)]


def report(found):
    Path("found.json").write_text(json.dumps(found))
