"""This module finds how many bytes a user allows, and how many this process can have."""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

_LEAST = 10**6
_PROCESS = Path("/proc/self")
#: The file that holds a cgroup's limit, for each kind of file system that cgroups are mounted as.
_LIMIT_FILES = {"cgroup2": "memory.max", "cgroup": "memory.limit_in_bytes"}


def parse(memory: int | str | None) -> int:
    """Read a number of bytes, or a size such as 200MB or 1.5GiB. None is the default budget."""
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


def exceeds_capacity(size: float) -> bool:
    """Say whether so many bytes are too many. Asking the system would slow a small fit down."""
    return size > _LEAST and size > capacity()


def capacity() -> int:
    """Return what the machine, its cgroups and `ulimit` leave this process.

    What other programs use is not counted, so that a resumed command chooses as it did before.
    """
    limits, process = [psutil.virtual_memory().total], psutil.Process()
    for path in _limit_files(_PROCESS):
        with suppress(OSError, ValueError):  # there is no limit at this level
            limits.append(int(path.read_text()))
    if psutil.LINUX:
        used = process.memory_info()
        for kind, taken in (psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                limits.append(2 ** (max(limit - taken, 8 * _LEAST).bit_length() - 1))
    return int(min(limits))


@cache
def _limit_files(process: Path) -> list[Path]:
    """Return those of this process's cgroup and of all above it, since the least limit holds.

    A container limits the top one that it shows. SLURM and systemd limit one further down.
    """
    try:
        groups = [line.split(":", 2) for line in (process / "cgroup").read_text().splitlines()]
        mounts = [line.split() for line in (process / "mountinfo").read_text().splitlines()]
    except (OSError, UnicodeError):
        return []
    own = {
        "cgroup" if controllers else "cgroup2": Path(path)
        for _, controllers, path in groups
        if not controllers or "memory" in controllers.split(",")
    }
    files = []
    for fields in mounts:
        root, top, kind = fields[3], fields[4], fields[fields.index("-") + 1]
        if kind in own:
            below = own[kind].relative_to(root) if own[kind].is_relative_to(root) else Path()
            files += [top / level / _LIMIT_FILES[kind] for level in (below, *below.parents)]
    return [file for file in files if file.exists()]
