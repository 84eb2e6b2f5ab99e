import errno
import os
import resource
import subprocess
import sys
import tempfile

import numpy as np
import psutil
import pytest

import reshuffle as rs
from reshuffle.data.read.source import Source
from reshuffle.data.store import budget, opening, scratch
from reshuffle.data.store.files import RowFiles
from tests.data.sorted_files import table, write_libsvm


@pytest.fixture
def path(tmp_path):
    table(300).to_csv(tmp_path / "data.csv", index=False)
    return tmp_path / "data.csv"


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def value(store):
    problem = rs.Linear(store)
    return problem.value(np.ones(problem.dim))


def overwrite(file, data):
    with file.open("r+b") as opened:
        opened.seek(8)
        opened.write(data)


@pytest.mark.parametrize(
    ("text", "size"),
    [("200MB", 2 * 10**8), ("1.5 GiB", 3 * 2**29), ("2g", 2 * 10**9), (10**7, 10**7), (2e7, 2e7)],
)
def test_sizes(text, size):
    assert budget.parse(text) == size


@pytest.mark.parametrize("memory", ["lots", "-5MB", "", "nan", True, "20", "1KB", 0])
def test_a_bad_budget_is_refused_before_the_file_is_opened(memory):
    with pytest.raises(ValueError, match=r"memory must be a size|budget .* is too small"):
        rs.data.open("absent.csv", memory=memory)


def test_capacity_respects_containers_and_ulimit(tmp_path, monkeypatch):
    (limit := tmp_path / "memory.max").write_text("123456789\n")
    monkeypatch.setattr(budget, "_limit_files", lambda process: [limit])
    assert budget.capacity() == 123456789
    limit.write_text("max\n")
    assert budget.capacity() > 2**29
    before = resource.getrlimit(resource.RLIMIT_AS)
    allowed = psutil.Process().memory_info().vms + 3 * 2**27
    resource.setrlimit(resource.RLIMIT_AS, (allowed, before[1]))
    try:
        assert budget.capacity() == 2**28
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def test_the_source_is_read_once_and_a_cache_spares_even_that(path, tmp_path, monkeypatch):
    batches, passes = Source.batches, []
    monkeypatch.setattr(Source, "batches", lambda *args: passes.append(1) or batches(*args))
    with rs.data.open(path, cache=tmp_path / "cache", weights="weight") as first:
        pass
    again = rs.data.open(path, cache=tmp_path / "cache", weights="weight")
    assert len(passes) == 1
    assert (value(again), again.classes) == (value(first), ["0", "1"])
    other = rs.data.open(path, "x0", cache=tmp_path / "cache")
    assert (other.classes, len(passes)) == ([], 2)


def test_a_cache_may_lie_in_the_folder_that_it_holds(path):
    first, again = (rs.data.open(path.parent, cache=path.parent) for _ in range(2))
    assert first.folder == again.folder


def test_of_two_that_build_one_cache_the_slower_uses_the_other(path, tmp_path, monkeypatch):
    build, rivals = opening._build, []

    def slowly(*args):
        monkeypatch.setattr(opening, "_build", build)
        rivals.append(rs.data.open(path, cache=tmp_path / "cache"))
        return build(*args)

    monkeypatch.setattr(opening, "_build", slowly)
    assert value(rs.data.open(path, cache=tmp_path / "cache")) == value(rivals[0])
    assert len(list((tmp_path / "cache").iterdir())) == 1


def test_a_source_that_changed_since_it_was_cached_is_refused(path, tmp_path):
    rs.data.open(path, cache=tmp_path / "cache")
    before = path.stat()
    path.write_text(path.read_text().replace(",1\n", ",0\n", 1))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(ValueError, match=r"data\.csv has changed since it was cached"):
        rs.data.open(path, cache=tmp_path / "cache")


def test_a_source_that_changes_while_it_is_read_is_refused(path, temporary, monkeypatch):
    batches = Source.batches

    def truncating(*args):
        for batch in batches(*args):
            os.truncate(path, 999)
            yield batch

    monkeypatch.setattr(Source, "batches", truncating)
    with pytest.raises(ValueError, match="changed while it was being read"):
        rs.data.open(path)
    assert not list(temporary.iterdir())


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: overwrite(folder / "values", b"\1"),
        lambda folder: os.truncate(folder / "y", 80),
        lambda folder: (folder / "values").unlink(),
    ],
)
def test_damaged_blocks_are_refused_in_use_and_in_the_cache(path, tmp_path, damage):
    store = rs.data.open(path, cache=tmp_path / "cache")
    problem = rs.Linear(store)
    for file in store.folder.iterdir():  # a write within the clock's tick would keep the time
        os.utime(file, ns=(0, 0))
    store._files.seal()
    damage(store.folder)
    for attempt in (
        lambda: problem.value(np.zeros(problem.dim)),
        lambda: problem.gradient(np.zeros(problem.dim), 5),
        lambda: rs.data.open(path, cache=tmp_path / "cache"),
    ):
        with pytest.raises(ValueError, match="are damaged"):
            attempt()


@pytest.mark.parametrize("name", ["columns", "starts", "y"])
def test_indices_out_of_range_never_reach_compiled_code(tmp_path, name):
    store = rs.data.open(write_libsvm(tmp_path / "data", 100, 50))
    overwrite(store.folder / name, b"\x7f" * 8)
    store._files.seal()
    with pytest.raises(ValueError, match="out of range"):
        value(store)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(OSError(errno.ENOSPC, "No space"), "the disk is full"), (KeyboardInterrupt("^C"), "C")],
)
@pytest.mark.parametrize("cached", [False, True])
def test_a_failed_build_leaves_nothing(path, temporary, monkeypatch, fault, cause, cached):
    append = RowFiles.append

    def failing(files, block):
        append(files, block)
        raise fault

    monkeypatch.setattr(RowFiles, "append", failing)
    with pytest.raises(type(fault), match=cause):
        rs.data.open(path, cache=temporary if cached else None)
    assert not list(temporary.iterdir())


def test_temporary_blocks_last_as_long_as_something_uses_them(path, temporary):
    problem = rs.Linear(rs.data.open(path))
    assert rs.solve(problem, schedule=0.01, epochs=1).value < 0.2
    (folder,) = temporary.iterdir()
    assert folder.stat().st_mode & 0o077 == 0
    del problem
    assert not folder.exists()
    with rs.data.open(path) as store:
        assert store.folder.exists()
    assert not list(temporary.iterdir())


def test_blocks_of_a_killed_run_are_cleared_and_those_of_others_are_kept(path, tmp_path):
    ended = subprocess.Popen([sys.executable, "-S", "-c", ""])
    ended.wait()
    owners = f"{scratch._machine()}-{ended.pid}", f"{scratch._machine()}-{os.getpid()}", "far-1"
    dead, alive, foreign = (tmp_path / "cache" / f"_reshuffle-{owner}-x" for owner in owners)
    for folder in dead, alive, foreign:
        folder.mkdir(parents=True)
    (note,) = rs.data.open(path, cache=tmp_path / "cache").notes
    assert (dead.exists(), alive.exists(), foreign.exists()) == (False, True, True)
    assert str(foreign) in note
