"""Temporary folders of blocks are named so that a later run can clear those of a crashed one."""

import errno
import os
import platform
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from tempfile import mkdtemp

import psutil

_SCRATCH = "_reshuffle-"


@contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    """Yield a new, private folder, which is removed if the work in it fails or is interrupted."""
    folder = Path(mkdtemp(prefix=f"{_SCRATCH}{_machine()}-{os.getpid()}-", dir=parent))
    try:
        yield folder
    except BaseException as error:
        shutil.rmtree(folder, ignore_errors=True)
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            cause = f"the disk is full ({os.strerror(error.errno)}): put the cache on another"
            raise OSError(error.errno, cause, str(parent)) from None
        raise


def clear_abandoned(parent: Path) -> list[str]:
    """Remove the folders of this machine's dead processes, and name those of other machines."""
    notes = []
    for folder in parent.glob(f"{_SCRATCH}*"):
        owner = re.fullmatch(rf"{_SCRATCH}{_machine()}-(\d{{1,9}})-\w+", folder.name)
        if not owner:
            notes.append(f"{folder} holds another run's blocks: delete it if that run has ended")
        elif not psutil.pid_exists(int(owner[1])):
            shutil.rmtree(folder, ignore_errors=True)
    return notes


def _machine() -> str:
    """Name the host, and on Linux the container, within which a number means one process."""
    namespace = Path("/proc/self/ns/pid").resolve().name
    return sha256(f"{platform.node()} {namespace}".encode()).hexdigest()[:8]
