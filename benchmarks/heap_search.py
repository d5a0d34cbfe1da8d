"""Looks for kernels that take memory from the heap which no run has reserved. Linux only.

    python -m benchmarks.heap_search [PATTERN]

It stretches each axis and each number of the calls that `tests.extremes` starts from, while the
other axes are as thin as the op allows. Run it for each new release of onnxruntime. It prints the
worst call of each such op, and then exits 1.
"""

import contextlib
import ctypes
import itertools
import logging
import os
import pickle
import re
import signal
import sys
import tempfile
import time
from pathlib import Path

os.environ["JITSERVE_CACHE_DIR"] = "off"

import numpy as np
import onnx

import jitserve_engines.compiler.overriding  # noqa: F401  Each child would import the compiler.
from benchmarks.heap_use import MMAP_THRESHOLD, measure
from jitserve_engines.corrections.heap.amounts import COVERED_SHARE
from jitserve_engines.errors import Error
from jitserve_engines.loading import load
from jitserve_engines.runtime.ledger import TRIFLE_BYTES
from tests.extremes.inputs import axis_groups, filled, resized
from tests.extremes.memory import cap_memory
from tests.extremes.onnx_cases import standard_seeds
from tests.extremes.onnx_trials import with_open_shapes
from tests.extremes.seeds import written_seeds

LENGTHS = (1 << 10, 1 << 18)  # The first is for ops whose work grows with its square.
SHORT = 9
QUICK_SECONDS, MOST_SECONDS, MOST_BYTES = 0.003, 2, 1 << 30


def apart(work, *arguments):
    """What `work` returns in a child process. None if it is refused, crashes or takes too long."""
    reader, writer = os.pipe()
    if not (pid := os.fork()):
        try:
            cap_memory(MOST_BYTES)
            with contextlib.suppress(Error, MemoryError):
                os.write(writer, pickle.dumps(work(*arguments)))
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        data = pipe.read()
    os.waitpid(pid, 0)
    return pickle.loads(data) if data else None


def with_length(inputs, axes, length):
    inputs = list(inputs)
    for position, axis in axes:
        inputs[position] = resized(inputs[position], axis, length)
    return inputs


def with_number(inputs, position, place, number):
    return [filled(each, place, number) if n == position else each for n, each in enumerate(inputs)]


def stretches(inputs):
    """Yield the axes that must stay, and a function from inputs and a length to other inputs."""
    for axes in axis_groups(inputs):
        yield axes, lambda given, length, axes=axes: with_length(given, axes, length)
    for n, array in enumerate(inputs):
        if array.dtype.kind == "i" or (array.dtype.kind == "f" and array.size <= 8):
            for place in (..., *(range(array.size) if 1 < array.size <= 8 else ())):
                yield (), lambda given, length, at=(n, place): with_number(given, *at, length)


def accepts(engine, inputs):
    with contextlib.suppress(Error):
        return engine.run(inputs) is not None
    return False


def thinned(engine, inputs, kept, length):
    """With as many other axes at `length`, and as many sizes among its values, as it accepts."""
    for axes in axis_groups(inputs):
        if not set(axes) & set(kept) and accepts(
            engine, trial := with_length(inputs, axes, length)
        ):
            inputs = trial
    for n, array in enumerate(inputs):
        if array.dtype.kind == "i" and accepts(engine, trial := with_number(inputs, n, ..., 1)):
            inputs = trial
    return inputs


def described(inputs):
    shown = (a.tolist() if a.dtype.kind == "i" and 0 < a.size <= 8 else a.shape for a in inputs)
    return " ".join(str(each).replace(" ", "") for each in shown)


def excess(engine, stretch, inputs):
    """The bytes that nothing covers, with the call's description."""
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    given, started = stretch(inputs, LENGTHS[0]), time.thread_time()
    engine.run(given)
    if time.thread_time() - started < QUICK_SECONDS:
        given = stretch(inputs, LENGTHS[1])
    use = measure(engine, given)
    counted = use.in_arena + sum(array.nbytes for array in given)
    words = f"took {use.taken / 1e6:.1f} MB, reserved {use.reserved / 1e6:.1f}"
    words += f", beside {counted / 1e6:.1f}, for {described(given)}"
    return use.taken - use.reserved - COVERED_SHARE * counted, words[:300]


def worst_call(model, inputs):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(with_open_shapes(model), path := Path(folder, "model.onnx"))
        engine = load(path).function("forward").engine
    found = {}
    for (kept, stretch), length in itertools.product(stretches(inputs), (1, 0)):
        thin = thinned(engine, stretch(inputs, SHORT), kept, length)
        if (words := repr(short := stretch(thin, SHORT))) not in found:
            found[words] = accepts(engine, short) and apart(excess, engine, stretch, thin)
    return max(filter(None, found.values()), default=None)


def main():
    ctypes.CDLL(None).mallopt(MMAP_THRESHOLD, 64 << 10)
    np.seterr(all="ignore")
    logging.getLogger().addHandler(logging.NullHandler())
    pattern, faults = " ".join(sys.argv[1:]), 0
    for name, model, inputs in itertools.chain(written_seeds(), standard_seeds()):
        worst = re.search(pattern, name) and apart(worst_call, model, inputs)
        if worst and worst[0] > TRIFLE_BYTES // 4:
            faults += 1
            print(name, worst[1], flush=True)
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
