import gc
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

collect_ignore = ["scripts"]


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """Forked workers need not walk all that was imported."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(scope="session")
def run_script(tmp_path_factory):
    """Runs a file of `scripts/`, whose ranks talk on loopback. Gives its folder and findings."""

    def run(name, *arguments):
        folder = tmp_path_factory.mktemp("ranks")
        loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
        settings = {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
        command = [sys.executable, Path(__file__).parent / "scripts" / name, *arguments]
        subprocess.run(command, cwd=folder, env=os.environ | settings, check=True, timeout=580)
        return folder, json.loads((folder / "found.json").read_text())

    return run
