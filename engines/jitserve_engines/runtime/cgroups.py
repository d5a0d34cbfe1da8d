"""The limits that a container, or any other control group, puts on this process."""

import os
from collections.abc import Iterator
from pathlib import Path

ROOT = Path("/")


def memory_limit(root: Path = ROOT) -> int:
    """The lowest limit of the process's groups, or else the machine's memory, in bytes."""
    names = ("memory.max", "memory.limit_in_bytes")
    limits = [read(folder / name) for folder in folders("memory", root) for name in names]
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([machine, *(int(limit) for limit in limits if limit.isdigit())])


def cpu_quotas(root: Path = ROOT) -> Iterator[float]:
    """In cores."""
    for folder in folders("cpu", root):
        words = read(folder / "cpu.max").split() or [
            read(folder / "cpu.cfs_quota_us"),
            read(folder / "cpu.cfs_period_us"),
        ]
        if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
            yield int(words[0]) / int(words[1])


def folders(controller: str, root: Path) -> Iterator[Path]:
    """Where the process's group and all groups above it may be, in either version of cgroups."""
    mount = root / "sys/fs/cgroup"
    groups = [line.split(":", 2) for line in read(root / "proc/self/cgroup").splitlines()]
    for _, controllers, name in groups or [["0", "", "/"]]:
        if controllers and controller not in controllers.split(","):
            continue
        group = Path(name.lstrip("/"))
        # A container sees its own group at the top of the mount, whatever its name.
        for level in (group, *group.parents):
            yield from {mount / controllers / level, mount / controller / level}


def read(path: Path) -> str:
    """One of the kernel's files, or nothing where the system lacks it."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""
