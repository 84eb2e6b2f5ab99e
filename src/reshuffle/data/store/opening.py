"""This module makes a block store, or finds it in a cache."""

import json
import os
import shutil
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from tempfile import gettempdir
from typing import Any

from reshuffle import __version__, _files
from reshuffle.data.dataset import TrainingSet, gather
from reshuffle.data.encode.encoder import Encoder
from reshuffle.data.encode.infer import Remark, Roles
from reshuffle.data.read.source import Columns, Hints, Source
from reshuffle.data.store import budget
from reshuffle.data.store.files import RowFiles
from reshuffle.data.store.scatter import scatter
from reshuffle.data.store.scratch import clear_abandoned, scratch
from reshuffle.data.store.store import Store

VERSION = 4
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
    exposure: str | int | None = None,
    text: Columns = (),
    max_terms: int | None = None,
    loss: str | None = None,
    bins: int = 0,
    **hints: Any,
) -> Store:
    """Turn a file of any size into blocks on disk, which `Linear` and `MLP` take for `X, y`.

    The file is read once and encoded as by `read`. Its rows are stored in random order, so it does
    not matter how they were sorted.

    Parameters
    ----------
    path : path
        A file, or a folder of files, in any format that `read` takes.
    target, task, drop, categorical, weights, exposure, text, max_terms, loss, bins, **hints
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
    roles = Roles(target, task, drop, categorical, weights, exposure, text, max_terms, loss, bins)
    return _open(Source(path, Hints(**hints)), roles, allowed, cache)


@contextmanager
def training_rows(
    source: Source, roles: Roles, memory: int | str | None, cache: Folder | None, on_disk: bool
) -> Iterator[TrainingSet]:
    """Yield the rows in memory if they fit and nothing asks for a store, and else a store."""
    asked = on_disk or memory is not None or cache is not None
    if asked or budget.exceeds_capacity(_OVERHEAD * source.size):
        with _open(source, roles, budget.parse(memory), cache) as store:
            yield store
    else:
        yield gather(source, roles)


def _open(source: Source, roles: Roles, memory: int, cache: Folder | None) -> Store:
    parent = Path(cache or gettempdir()).resolve()
    parent.mkdir(parents=True, exist_ok=True)
    strays = clear_abandoned(parent)
    if cache is None or not source.paths or roles.seen:
        with scratch(parent) as folder:
            files, index = _build(source, roles, folder, memory)
            weakref.finalize(files, shutil.rmtree, folder, ignore_errors=True)
    else:
        files, index = _cached(source, roles, parent, memory)
    notes = [Remark(note) if is_remark else note for note, is_remark in index["notes"]]
    notes += strays if cache else ()
    encoder = replace(Encoder.from_json(index["encoder"]), peeked=index["peeked"])
    temporary = not files.folder.name.startswith("_store")
    store = Store(encoder, notes, memory, files, index["checksums"], temporary, range(files.n))
    return store.normalised()


def _cached(
    source: Source, roles: Roles, cache: Path, memory: int
) -> tuple[RowFiles, dict[str, Any]]:
    settings = str(Path(source.name).resolve()), roles, source.hints, VERSION, __version__
    # A source that is a folder leaves out names with an underscore, so the cache may lie in it.
    home = cache / f"_store-{sha256(json.dumps(settings, default=str).encode()).hexdigest()[:16]}"
    if not home.exists():
        with scratch(cache) as folder:
            files, index = _build(source, roles, folder, memory)
            _files.write_archive(folder / _INDEX, "store", VERSION, index, {})
            with suppress(OSError):  # another process got there first
                files.folder = folder.rename(home)
                return files, index
            shutil.rmtree(folder)
    index, _ = _files.read_archive(home / _INDEX, "store", VERSION)
    if index["source"] != source.stamps:
        raise ValueError(f"{source.name} has changed since it was cached: delete {home}")
    files = RowFiles(home, *index["files"])
    for name, checksum in files.seal().items():
        if checksum != index["checksums"][name]:
            raise files.damaged(f"the file {name!r} fails its checksum")
    return files, index


def _build(
    source: Source, roles: Roles, folder: Path, memory: int
) -> tuple[RowFiles, dict[str, Any]]:
    files, encoder, notes = scatter(source, roles, folder, memory)
    return files, {
        "source": source.stamps,
        "encoder": encoder.to_json(),
        "peeked": encoder.peeked,
        "notes": [(note, isinstance(note, Remark)) for note in notes],
        "files": [files.features, files.dense, files.vectors, files.n, files.entries],
        "checksums": files.seal(),
    }
