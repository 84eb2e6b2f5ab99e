"""Files are written atomically here, and models and checkpoints as archives of JSON and arrays."""

import io
import json
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from reshuffle._types import Array

_HEADER = "header.json"
_REFERENCE = "$array"


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Write beside `path`, then rename over it: a reader sees the old file or the whole new one."""
    path = Path(path).resolve()
    partial = _beside(path)
    try:
        with partial.open("xb") as file:
            if path.exists():
                partial.chmod(path.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def buffered(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Gather in memory what is then written atomically, for writers that garble a failed write."""
    content = io.BytesIO()
    yield content
    with atomic(path) as file:
        file.write(content.getbuffer())


def _beside(path: Path) -> Path:
    """Return a new, hidden name that is short enough wherever the path's own is."""
    return path.with_name(f".{path.name[:40]}.{os.urandom(4).hex()}.partial")


def check_writable(path: str | os.PathLike[str]) -> None:
    """Find out now, not after the work, that `atomic(path)` would fail."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot write {path}: it is not a regular file")
    probe = _beside(target)
    try:
        probe.touch(exist_ok=False)
        probe.unlink()
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror}") from None


def check_outputs(inputs: Iterable[str | Path], **outputs: Path | None) -> None:
    """Refuse, before any work, files that cannot be written or that would replace one in use."""
    taken = {Path(path).resolve(): "an input" for path in inputs if Path(path).exists()}
    for option, path in outputs.items():
        if path is None:
            continue
        for other, role in taken.items():
            same = path.exists() and other.exists() and path.samefile(other)
            if same or path.resolve().is_relative_to(other):
                raise ValueError(f"--{option} {path} would write over or into {role}")
        check_writable(path)
        taken[path.resolve()] = f"the file of --{option}"


def write_archive(
    path: str | os.PathLike[str],
    kind: str,
    version: int,
    header: Mapping[str, Any],
    arrays: Mapping[str, Array],
) -> None:
    """Write a zip file of `header.json` and one `.npy` member for each array.

    An array within the header becomes a member too, and `{"$array": its name}` takes its place.
    """
    inner: dict[str, Array] = {}

    def refer(array: object) -> dict[str, str]:
        if not isinstance(array, np.ndarray):
            raise TypeError(f"a header cannot hold a {type(array).__name__}")
        name = f"header/{len(inner)}"
        inner[name] = array
        return {_REFERENCE: name}

    with atomic(path) as file, zipfile.ZipFile(file, "w") as archive:
        described = {"format": f"reshuffle {kind}", "version": version, **header}
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(described, default=refer))
        for name, array in {**arrays, **inner}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_archive(
    path: str | os.PathLike[str], kind: str, version: int
) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the header and arrays of an archive of this kind, written at `version` or before."""
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                if any(member.compress_type for member in archive.infolist()):
                    raise ValueError("its members are compressed")
                header = json.loads(archive.read(_HEADER))
                found, newer = header["format"], header["version"] > version
                arrays = {
                    name.removesuffix(".npy"): _read_array(archive, name)
                    for name in archive.namelist()
                    if name != _HEADER and not newer
                }
                if not newer and any(name.startswith("header/") for name in arrays):
                    header = json.loads(archive.read(_HEADER), object_hook=partial(_fetch, arrays))
        except Exception as error:  # damage surfaces as any of a dozen types from zip, JSON or npy
            raise ValueError(f"{path} is damaged or is not a reshuffle {kind} ({error})") from None
    if found != f"reshuffle {kind}":
        raise ValueError(f"{path} is not a reshuffle {kind}: its format is {found!r}")
    if newer:
        raise ValueError(
            f"{path} has {kind} format version {header['version']}, newer than the version "
            f"{version} that this reshuffle reads: upgrade reshuffle"
        )
    return header, arrays


def _fetch(arrays: dict[str, Array], item: dict[str, Any]) -> Any:
    return arrays.pop(item[_REFERENCE]) if _REFERENCE in item else item


def _read_array(archive: zipfile.ZipFile, name: str) -> Array:
    with archive.open(name) as member:
        array: Array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read(1):
            raise ValueError(f"{name} is longer than its header says")
        return array
