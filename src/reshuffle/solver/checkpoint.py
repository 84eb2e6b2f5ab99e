"""A checkpoint is one file from which the same call resumes, and ends with the same bits."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from reshuffle import _files
from reshuffle._migrations import checkpoints, paths

_VERSION = 3
_PROBLEM = "data or problem"
_SECONDS_BETWEEN_SAVES = 10.0
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def fingerprint(thing: Any) -> str:
    """Return a digest of arrays, plain values or objects made of them, equal in every process."""
    digest = sha256()
    if isinstance(thing, np.ndarray) and thing.dtype != object:
        digest.update(f"{thing.dtype.str}{thing.shape}".encode())
        digest.update(np.ascontiguousarray(thing).data)
    elif isinstance(thing, str | bytes | int | float | np.generic | None):
        plain = thing.item() if isinstance(thing, np.generic) else thing
        whole = isinstance(plain, float) and plain.is_integer()
        digest.update(repr(int(plain) if whole else plain).encode())  # type: ignore[arg-type]
    elif isinstance(thing, Mapping):
        return fingerprint(sorted(thing.items(), key=lambda item: str(item[0])))
    elif isinstance(thing, Iterable):
        return _joined(map(fingerprint, thing))
    else:
        name = getattr(thing, "__qualname__", type(thing).__qualname__)
        return fingerprint((name, {} if callable(thing) else getattr(thing, "__dict__", {})))
    return digest.hexdigest()


def _joined(digests: Iterable[str]) -> str:
    return sha256("".join(digests).encode()).hexdigest()


def _shapes(saved: Mapping[str, Any]) -> dict[str, list[int]]:
    return {name: list(getattr(item, "shape", ())) for name, item in saved.items()}


def _check_shapes(saved: Mapping[str, Any], expected: Mapping[str, list[int]]) -> None:
    """Compiled code would write past the end of an array that is too short."""
    found = _shapes(saved)
    for name, shape in expected.items():
        if found.get(name) != shape:
            raise KeyError(name)


class OutdatedCheckpointError(ValueError):
    """An earlier release saved the checkpoint for other rows, or for rows encoded otherwise."""


class Checkpoint:
    """It saves a flat dictionary of arrays and JSON values, under the settings of its call.

    The setting "data or problem" lists the entries of the problem's identity.
    """

    def __init__(self, path: str | os.PathLike[str], settings: Mapping[str, Any]) -> None:
        _files.check_writable(path)
        self._path = Path(path)
        self._entries = [fingerprint(entry) for entry in settings[_PROBLEM]]
        self._settings = {_PROBLEM: _joined(self._entries)}
        self._settings |= {
            name: fingerprint(settings[name]) for name in settings if name != _PROBLEM
        }
        self._saved_at = time.monotonic()
        self._pending: int | None = None
        self._handlers: dict[int, Any] = {}
        #: What a `SearchCheckpoint` left in the file, to be written back with each save.
        self._search: dict[str, Any] = {}

    def load(self) -> dict[str, Any] | None:
        if not self._path.exists():
            return None
        header, arrays = _files.read_archive(self._path, "checkpoint", _VERSION)
        if "search" in header:
            self._search = {"search": header["search"]}
            if "settings" not in header:
                return None
        try:
            settings = header["settings"]
            saved = {**header["values"], **arrays}
            if header["version"] == 1:
                saved = checkpoints.checkpoint_from_version_1(saved)
            else:
                _check_shapes(saved, header["shapes"])
        except KeyError as error:
            raise self.damaged(error) from None
        self._check(settings, header["version"])
        return saved

    def _check(self, settings: Mapping[str, str], version: int = _VERSION) -> None:
        settings = checkpoints.with_one_digest(settings, version, self._entries)
        # A setting that the file lacks is one that its version did not know of.
        ours = self._settings.items()
        different = [name for name, digest in ours if settings.get(name, digest) != digest]
        if version < _VERSION and _PROBLEM in different:
            raise OutdatedCheckpointError(*self.mismatch(different).args)
        if different:
            raise self.mismatch(different)

    def damaged(self, missing: KeyError) -> ValueError:
        return ValueError(f"the checkpoint {self._path} is damaged: {missing} is missing or cut")

    def mismatch(self, different: Iterable[str]) -> ValueError:
        return ValueError(
            f"the checkpoint {self._path} belongs to a run with other settings or data "
            f"(different: {', '.join(different)}): delete it, or choose another path"
        )

    def save(self, snapshot: Mapping[str, Any]) -> None:
        arrays = {name: item for name, item in snapshot.items() if isinstance(item, np.ndarray)}
        values = {
            name: item.item() if isinstance(item, np.generic) else item
            for name, item in snapshot.items()
            if name not in arrays
        }
        header = {"settings": self._settings, "values": values, "shapes": _shapes(snapshot)}
        _files.write_archive(self._path, "checkpoint", _VERSION, header | self._search, arrays)
        self._saved_at = time.monotonic()

    def offer(self, snapshot: Callable[[], Mapping[str, Any]]) -> None:
        """Save if it is time, or if a signal is waiting. The run must be consistent here."""
        if self._pending or time.monotonic() - self._saved_at >= _SECONDS_BETWEEN_SAVES:
            self.save(snapshot())
            self._deliver()

    @contextmanager
    def deferring_signals(self) -> Iterator[None]:
        """Hold Ctrl-C and SIGTERM back until the next `offer`. A second signal is not held."""
        if threading.current_thread() is threading.main_thread():
            handlers = {int(number): signal.getsignal(number) for number in _SIGNALS}
            self._handlers = {n: h for n, h in handlers.items() if h not in (None, signal.SIG_IGN)}
        self._install(held=True)
        try:
            yield
        finally:
            self._deliver()
            self._install(held=False)

    def _hold(self, number: int, frame: object) -> None:
        self._pending = number
        self._install(held=False)

    def _deliver(self) -> None:
        number = self._pending
        self._pending = None
        if number:
            signal.raise_signal(number)
            self._install(held=True)  # the caller's own handler chose to go on

    def _install(self, held: bool) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, self._hold if held else handler)


def header_of(path: Path) -> dict[str, Any]:
    """Return a checkpoint's header, which is empty if there is no such file."""
    return _files.read_archive(path, "checkpoint", _VERSION)[0] if path.exists() else {}


class SearchCheckpoint(Checkpoint):
    """This one is for the search that chooses a fit's penalty. The fit saves to the same file."""

    _has_fit = False

    def load(self) -> dict[str, Any] | None:
        if not (header := header_of(self._path)):
            return None
        if "search" not in header:
            raise ValueError(
                f"the checkpoint {self._path} belongs to a run with other settings, whose alpha "
                "was given: pass that to resume it (--alpha 1e-4 was the default), or delete it"
            )
        try:
            saved: dict[str, Any] = header["search"]["values"]
            if paths.is_released_search(saved):
                return None
            self._check(header["search"]["settings"])
        except KeyError as error:
            raise self.damaged(error) from None
        self._has_fit = "settings" in header
        return saved

    def save(self, snapshot: Mapping[str, Any]) -> None:
        if not self._has_fit:
            header = {"search": {"settings": self._settings, "values": snapshot}}
            _files.write_archive(self._path, "checkpoint", _VERSION, header, {})
        self._saved_at = time.monotonic()
