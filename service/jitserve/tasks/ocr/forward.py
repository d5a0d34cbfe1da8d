"""Calls a part's layer, and keeps several cores busy with such calls."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from jitserve.functions.context import Context
from jitserve.scheduling.running import thread_pool
from jitserve_engines.runtime.cores import usable_cores
from jitserve_engines.tensors.signature import Array

Forward = Callable[[Array], Array]
"""From a batch to the layer's first output. Any thread may call it."""

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 12


def forward_of(context: Context, name: str = "forward") -> Forward:
    return lambda batch: context.call(name, batch)[0]


def side_by_side(work: Callable[[T], R], jobs: Sequence[T]) -> list[R]:
    """Each job prepares an input, waits for a layer and digests its large output. With a thread
    more than there are cores, none idles meanwhile, and few outputs exist at once."""
    if len(jobs) < 2:
        return list(map(work, jobs))
    with thread_pool(min(usable_cores() + 1, _MOST_THREADS), "ocr") as threads:
        return list(threads.map(work, jobs))
