"""What onnxruntime's kernels take from the heap, beside what a run reserves for them. Linux only.

    python -m benchmarks.heap_use

Run it for each new release of onnxruntime. Exits 1 if a kernel takes more than is reserved.
"""

import ctypes
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import onnx

import jitserve
from jitserve_engines.backends.onnxruntime.engine import OrtEngine
from jitserve_engines.errors import TooLargeError
from jitserve_engines.runtime import heap, ledger
from jitserve_engines.runtime.memory import release_heap
from tests.heap_cases import CASES

MMAP_THRESHOLD = -3


def status_bytes(name):
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{name}:")[1].split()[0])


class Use(NamedTuple):
    """In bytes."""

    reserved: int
    taken: int
    in_arena: int


def measure(engine: OrtEngine, inputs) -> Use:
    """What a run takes once its arena is warm is from the heap."""
    peaks, asked = [], 1
    while len(peaks) < 3:
        release_heap()
        Path("/proc/self/clear_refs").write_text("5")
        before = status_bytes("VmRSS")
        try:
            engine._execute(inputs, None, 0, engine._session, asked)
        except TooLargeError as error:
            if (refused := heap.refused_bytes(error.__cause__)) is None:
                raise
            asked = refused * 1001 // 1000 + 1
        else:
            peaks.append(status_bytes("VmHWM") - before)
    return Use(asked + heap.copied_bytes(inputs), min(peaks), max(peaks) - min(peaks))


def main():
    ctypes.CDLL(None).mallopt(MMAP_THRESHOLD, 64 << 10)
    print("| Op | Reserved, MB | Taken, MB |\n| --- | --- | --- |")
    is_covered = True
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(case.model(), path := Path(folder, "model.onnx"))
            engine = jitserve.load(path).function("forward").engine
            asked, taken, _ = measure(engine, list(case.feed().values()))
        is_covered &= taken <= asked + ledger.TRIFLE_BYTES // 2
        print(f"| {name} | {asked / 1e6:.1f} | {taken / 1e6:.1f} |")
    return int(not is_covered)


if __name__ == "__main__":
    sys.exit(main())
