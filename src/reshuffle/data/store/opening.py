"""Making a block store, or finding it in a cache."""

import errno
import json
import os
import shutil
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from reshuffle import __version__, _files
from reshuffle.data.dataset import Dataset, gather
from reshuffle.data.encode.encoder import Encoder
from reshuffle.data.encode.infer import Roles
from reshuffle.data.read.formats import Hints
from reshuffle.data.read.source import Columns, Source
from reshuffle.data.store import budget
from reshuffle.data.store.pile import Pile
from reshuffle.data.store.scatter import scatter
from reshuffle.data.store.store import Store

VERSION = 1
_INDEX = "index.zip"
#: A fit in memory holds several times the matrix: the parsed text, and a copy for held-out scores.
_OVERHEAD = 6
Folder = str | os.PathLike[str]


def open(
    path: Any,
    target: str | int | None = None,
    *,
    memory: int | str | None = None,
    cache: Folder | None = None,
    task: str | None = None,
    drop: Columns = (),
    categorical: Columns = (),
    weights: str | int | None = None,
    **hints: Any,
) -> Store:
    """Turn a file of any size into blocks on disk, which `Linear` and `MLP` take for `X, y`.

    The file is read once and encoded as by `read`. Its rows are stored in random order, so it does
    not matter how they were sorted.

    Parameters
    ----------
    path : path
        A file, or a folder of files, in any format that `read` takes.
    target, task, drop, categorical, weights, **hints
        As for `read`.
    memory : str or int, optional
        The budget for reading and for each fit: a size such as "200MB", or a number of bytes.
        By default an eighth of the machine's memory, up to 1GB.
    cache : path, optional
        A folder in which to keep the blocks, for later calls on the same file. Without one they go
        to a temporary folder, which is removed with the store or at exit.

    Returns
    -------
    Store

    Examples
    --------
    >>> import reshuffle as rs
    >>> store = rs.data.open("diabetes", memory="20MB")
    >>> fit = rs.solve(rs.Linear(store, l2=1e-4))
    >>> fit.status, round(fit.value, 4)
    ('converged', 0.2412)
    """
    allowed = budget.parse(memory)
    roles = Roles(target, task, drop, categorical, weights)
    return _open(Source(path, Hints(**hints)), roles, allowed, cache)


@contextmanager
def training_rows(
    source: Source, roles: Roles, memory: int | str | None, cache: Folder | None, on_disk: bool
) -> Iterator[Dataset | Store]:
    """The rows in memory if they fit and nothing asks for a store; otherwise a store."""
    allowed, rows = budget.parse(memory), None
    if not on_disk and memory is None and cache is None:
        with suppress(MemoryError):
            rows = gather(source, roles, limit=budget.capacity() // _OVERHEAD)
    if rows is not None:
        yield rows
        return
    with _open(source, roles, allowed, cache) as store:
        yield store


def _open(source: Source, roles: Roles, memory: int, cache: Folder | None) -> Store:
    if cache is not None:
        cache = Path(cache).resolve()
        cache.mkdir(parents=True, exist_ok=True)
    if cache is None or not source.paths:
        with _scratch(cache) as folder:
            store = _store(*_build(source, roles, folder, memory), memory, temporary=True)
            weakref.finalize(store._pile, shutil.rmtree, folder, ignore_errors=True)
            return store
    settings = str(Path(source.name).resolve()), roles, source.hints, VERSION, __version__
    # A source that is a folder leaves out names with an underscore, so the cache may lie in it.
    home = cache / f"_store-{sha256(json.dumps(settings, default=str).encode()).hexdigest()[:16]}"
    if not home.exists():
        with _scratch(cache) as folder:
            pile, index = _build(source, roles, folder, memory)
            _files.write_archive(folder / _INDEX, "store", VERSION, index, {})
            with suppress(OSError):  # another process got there first
                pile.folder = folder.rename(home)
                return _store(pile, index, memory, temporary=False)
            shutil.rmtree(folder)
    return _store(*_reopen(source, home), memory, temporary=False)


@contextmanager
def _scratch(parent: Path | None) -> Iterator[Path]:
    """A new, private folder, which is removed if the work in it fails or is interrupted."""
    folder = Path(mkdtemp(prefix="_reshuffle-", dir=parent)).resolve()
    try:
        yield folder
    except BaseException as error:
        shutil.rmtree(folder, ignore_errors=True)
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            cause = f"the disk is full ({os.strerror(error.errno)}): put the cache on another"
            raise OSError(error.errno, cause, str(folder.parent)) from None
        raise


def _build(source: Source, roles: Roles, folder: Path, memory: int) -> tuple[Pile, dict[str, Any]]:
    stamps = _stamps(source)
    try:
        pile, encoder, notes = scatter(source, roles, folder, memory)
    finally:  # a change also explains any fault that the reader met
        if _stamps(source) != stamps:
            raise ValueError(f"{source.name} changed while it was being read")
    return pile, {
        "source": stamps,
        "encoder": encoder.to_json(),
        "notes": notes,
        "pile": [pile.features, pile.dense, pile.weighted, pile.n, pile.entries],
        "checksums": pile.seal(),
    }


def _reopen(source: Source, home: Path) -> tuple[Pile, dict[str, Any]]:
    index, _ = _files.read_archive(home / _INDEX, "store", VERSION)
    if index["source"] != _stamps(source):
        raise ValueError(f"{source.name} has changed since it was cached: delete {home}")
    pile = Pile(home, *index["pile"])
    for name, checksum in pile.seal().items():
        if checksum != index["checksums"][name]:
            raise pile.damaged(f"the file {name!r} fails its checksum")
    return pile, index


def _store(pile: Pile, index: dict[str, Any], memory: int, temporary: bool) -> Store:
    encoder, rows = Encoder.from_json(index["encoder"]), range(pile.n)
    store = Store(encoder, index["notes"], memory, pile, index["checksums"], temporary, rows)
    return store.normalised()


def _stamps(source: Source) -> list[list[object]]:
    found = ((path.name, path.stat()) for path in source.paths)
    return [[name, s.st_size, s.st_mtime_ns, s.st_ctime_ns] for name, s in found]
