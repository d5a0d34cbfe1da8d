"""The cores that this process may really use: its affinity, its cgroup quota, its NUMA nodes."""

import itertools
import math
import os
from collections.abc import Sequence
from pathlib import Path

from jitserve_engines.runtime.cgroups import ROOT, cpu_quotas, read


def allowed_cpus() -> tuple[int, ...]:
    if hasattr(os, "sched_getaffinity"):
        # By process id, which names the main thread: the calling one may be pinned.
        return tuple(sorted(os.sched_getaffinity(os.getpid())))
    return tuple(range(os.cpu_count() or 1))


def usable_cores(root: Path = ROOT) -> int:
    """How many threads can compute at once. A fractional quota rounds down, to at least 1."""
    limit = min([len(allowed_cpus()), *cpu_quotas(root)])
    return max(1, math.floor(limit))


def partition(cpus: Sequence[int], count: int, root: Path = ROOT) -> list[tuple[int, ...]]:
    """`count` disjoint sets: whole NUMA nodes if there are enough, else equal shares."""
    nodes = [
        members
        for path in sorted(root.glob("sys/devices/system/node/node[0-9]*"), key=_node_number)
        if (members := sorted(_cpu_list(path / "cpulist") & set(cpus)))
    ]
    if len(nodes) < count:
        # Neighbours in this order share a node, and the threads of one core stay together.
        node_of = {cpu: number for number, members in enumerate(nodes) for cpu in members}
        order = sorted(cpus, key=lambda cpu: (node_of.get(cpu, 0), _first_sibling(cpu, root), cpu))
        nodes = [[cpu] for cpu in order]
    bounds = [len(nodes) * index // count for index in range(count + 1)]
    return [
        tuple(sorted(cpu for members in nodes[start:stop] for cpu in members))
        for start, stop in itertools.pairwise(bounds)
    ]


def _node_number(path: Path) -> int:
    return int(path.name.removeprefix("node"))


def _first_sibling(cpu: int, root: Path) -> int:
    siblings = root / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"
    return min(_cpu_list(siblings), default=cpu)


def _cpu_list(path: Path) -> set[int]:
    """Read a list such as `0-3,8`."""
    cpus: set[int] = set()
    for part in filter(None, read(path).split(",")):
        first, _, last = part.partition("-")
        cpus.update(range(int(first), int(last or first) + 1))
    return cpus
