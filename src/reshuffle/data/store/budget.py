"""Sizes in bytes: what a user allows, and what this process can have."""

import re
from contextlib import suppress
from pathlib import Path

import psutil

_LEAST = 10**6
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def parse(memory: int | str | None) -> int:
    """A number of bytes, or a size such as 200MB or 1.5GiB. None is the default budget."""
    if memory is None:
        return min(max(capacity() // 8, _LEAST), 10**9)
    found = re.fullmatch(r"(\d{1,15}\.?\d*) ?(?:([kmgt])(i?))?b?", str(memory).strip().lower())
    if not found:
        raise ValueError(f"memory must be a size such as 200MB or 2GiB, not {memory!r}")
    number, prefix, binary = found.groups()
    size = int(float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " "))
    require(size, _LEAST, "reading any file")
    return size


def require(memory: int, needed: int, purpose: str) -> None:
    if memory < needed:
        raise ValueError(
            f"the memory budget of {memory:,} bytes is too small for {purpose}: "
            f"allow at least {-(-needed // 10**6)}MB"
        )


def capacity() -> int:
    """What the machine, a container and `ulimit` leave this process.

    What other programs use is not counted, so that a resumed command chooses as it did before.
    """
    limits, process = [psutil.virtual_memory().total], psutil.Process()
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # no container, or no limit
            limits.append(int(Path(path).read_text()))
    if psutil.LINUX:
        used = process.memory_info()
        for kind, taken in (psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                limits.append(2 ** (max(limit - taken, 8 * _LEAST).bit_length() - 1))
    return int(min(limits))
