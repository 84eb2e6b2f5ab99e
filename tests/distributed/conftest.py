import json
import subprocess
import sys
import time

import pytest

from reshuffle.distributed import connect


class Processes:
    """A scheduler and its workers, started as a user would, on loopback."""

    def __init__(self, folder):
        self.folder, self.started = folder, []
        self._start("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        deadline = time.monotonic() + 120
        while not (address := self._address()) and time.monotonic() < deadline:
            time.sleep(0.1)
        self.address = address

    def add_worker(self):
        self._start("worker", self.address, "--nthreads", "1", "--no-nanny")

    def _address(self):
        file = self.folder / "scheduler.json"
        text = file.read_text() if file.exists() else ""
        return json.loads(text)["address"] if text.rstrip().endswith("}") else None

    def _start(self, *command):
        quiet = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        command = [sys.executable, "-m", "dask", *command, *quiet]
        self.started.append(subprocess.Popen(command, cwd=self.folder, stderr=subprocess.DEVNULL))


@pytest.fixture(scope="module")
def processes(tmp_path_factory):
    processes = Processes(tmp_path_factory.mktemp("cluster"))
    try:
        processes.add_worker()
        processes.add_worker()
        yield processes
    finally:
        for process in processes.started:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def client(processes):
    with connect(processes.address) as client:
        client.wait_for_workers(2, timeout=120)
        yield client
