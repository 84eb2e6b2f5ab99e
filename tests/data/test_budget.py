"""The default memory budget heeds the cgroups of the process."""

import pytest

from reshuffle.data.store import budget

MB = 10**6
V1 = "memory.limit_in_bytes"


@pytest.mark.parametrize(
    ("group", "mount", "limits"),
    [
        # SLURM limits the job, and not its steps or their tasks.
        (
            "0::/job/step/task",
            "/ cgroup2",
            {"job/memory.max": 80 * MB, "job/step/memory.max": "max"},
        ),
        ("4:cpu,memory:/job/step\n3:pids:/", "/ cgroup", {f"job/step/{V1}": 80 * MB, V1: 2**63}),
        # A container sees only its own part of the tree.
        ("0::/", "/ cgroup2", {"memory.max": 80 * MB}),
        ("4:memory:/box/1/in", "/box/1 cgroup", {V1: 90 * MB, f"in/{V1}": 80 * MB}),
        ("4:memory:/elsewhere", "/box/1 cgroup", {V1: 80 * MB, f"elsewhere/{V1}": MB}),
    ],
)
def test_the_least_limit_above_the_process_holds(group, mount, limits, tmp_path, monkeypatch):
    root, kind = mount.split()
    (tmp_path / "cgroup").write_text(group)
    (tmp_path / "mountinfo").write_text(
        f"37 36 0:33 {root} {tmp_path}/fs rw shared:9 - {kind} x rw"
    )
    for name, limit in limits.items():
        (tmp_path / "fs" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "fs" / name).write_text(f"{limit}\n")
    monkeypatch.setattr(budget, "_PROCESS", tmp_path)
    assert budget.parse(None) == 10 * MB
