"""The cache of kernels only saves time."""

import os
from pathlib import Path

import numba
import numpy as np
import pytest

from reshuffle._engine import jit
from reshuffle._engine.streams.steps import restate


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """It runs a kernel as a new process would, and says whether that needed the compiler."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def run():
        announced = []
        monkeypatch.setattr(jit, "_announce", lambda: announced.append(True))
        rest = np.ones((1, 1))
        jit.kernel(restate.__wrapped__)(np.full((1, 1), 2.0), np.full(1, 3.0), rest)
        assert rest == 7
        return bool(announced)

    return run


def test_a_damaged_file_is_compiled_again_and_mended(compiles, tmp_path):
    assert [compiles(), compiles()] == [True, False]
    (path,) = tmp_path.rglob("*.nbc")
    whole = path.read_bytes()
    middle = len(whole) // 2
    for damaged in whole[:middle], whole[:middle] + b"\xcc" * 64 + whole[middle + 64 :]:
        path.write_bytes(damaged)
        assert [compiles(), compiles()] == [True, False]


def test_a_full_disk_costs_a_compilation_and_leaves_nothing(compiles, tmp_path, monkeypatch):
    def full(path, _):
        path.touch()
        raise OSError(28, os.strerror(28))

    monkeypatch.setattr(Path, "write_bytes", full)
    assert compiles()
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
