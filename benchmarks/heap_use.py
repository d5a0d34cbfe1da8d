"""What onnxruntime's kernels take from the heap, beside what a run reserves for them. Linux only.

    python -m benchmarks.heap_use

Run it for each new release of onnxruntime. Exits 1 if a kernel takes more than is reserved.
"""

import ctypes
import sys
import tempfile
from pathlib import Path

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


def measure(engine: OrtEngine, inputs):
    """The bytes that the graph asks for, and those that a run in a warm arena takes."""
    asked = 0
    try:
        engine._execute(inputs, None, None, engine._session, 1)
    except TooLargeError as error:
        asked = heap.refused_bytes(error.__cause__)
    for _ in range(3):
        release_heap()
        Path("/proc/self/clear_refs").write_text("5")
        before = status_bytes("VmRSS")
        engine.run(inputs)
    return asked, status_bytes("VmHWM") - before


def main():
    ctypes.CDLL(None).mallopt(MMAP_THRESHOLD, 64 << 10)
    print("| Op | Reserved, MB | Taken, MB |\n| --- | --- | --- |")
    is_covered = True
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(case.model(), path := Path(folder, "model.onnx"))
            engine = jitserve.load(path).function("forward").engine
            asked, taken = measure(engine, list(case.feed().values()))
        is_covered &= taken <= asked + ledger.TRIFLE_BYTES // 2
        print(f"| {name} | {asked / 1e6:.1f} | {taken / 1e6:.1f} |")
    return int(not is_covered)


if __name__ == "__main__":
    sys.exit(main())
