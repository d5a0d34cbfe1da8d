"""Time and memory with ten times the request size, op count or number of models. Linux only.

    python -m benchmarks.scaling

Each figure comes from a fresh server with the compile cache off. Memory is the peak above a server
that has one small model.
"""

import copy
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import jitserve
from benchmarks.soak import family, heavy
from tests.layers import LAYERS
from tests.onnx_models import adder
from tests.serving import Server

Cost = tuple[float, float]
"""Seconds and MiB."""


def start(root: Path) -> Server:
    return Server(root, env={"JITSERVE_CACHE_DIR": "off"})


def peak_mib(server: Server) -> float:
    statuses = ((process / "status").read_text() for process in family(server))
    return sum(int(status.split("VmHWM:")[1].split()[0]) for status in statuses) / 1024


def median_seconds(work: Callable[[], object], times: int) -> float:
    seconds = []
    for _ in range(times):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


def request_size(root: Path, numbers: int) -> Cost:
    body = json.dumps({"inputs": [[0.123456] * 100] * (numbers // 100)})
    with start(root) as server:

        def call() -> None:
            server.post("/v1/models/small:predict", content=body).raise_for_status()

        return median_seconds(call, 7), peak_mib(server)


def op_count(root: Path, count: int) -> Cost:
    """A saved Paddle program, with its two ops repeated in a chain."""
    document = json.loads((LAYERS / "paddle3/no_params/model.json").read_text())
    ops = document["program"]["regions"][0]["blocks"][0]["ops"]
    data, *body, fetch = ops
    ops[:] = [data]
    for number in range(count):
        op = copy.deepcopy(body[number % 2])
        op["I"][0]["%"], op["O"][0]["%"] = ops[-1]["O"][0]["%"], 1000 + number
        ops.append(op)
    fetch["I"][0]["%"] = ops[-1]["O"][0]["%"]
    ops.append(fetch)
    (root / "tall").mkdir()
    (root / "tall/model.json").write_text(json.dumps(document))
    return load_cost(root)


def model_count(root: Path, count: int) -> Cost:
    for number in range(count):
        adder(root / f"t{number}", number)
    return load_cost(root)


def load_cost(root: Path) -> Cost:
    """`small` loads first, and so pays for the imports."""
    with start(root) as server:
        assert server.get("/v2/health/ready").is_success, server.log
        first = server.metric("jitserve_load_seconds", model="small")
        return server.metric("jitserve_load_seconds") - first, peak_mib(server)


def measure(part: Callable[[Path, int], Cost], size: int) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        adder(Path(folder, "small"), 1)
        return part(Path(folder), size)


def chain_ratio() -> float:
    """Three layers called in turn, against each by itself. Spinning threads would raise it."""
    with tempfile.TemporaryDirectory() as folder:
        heavy(Path(folder))
        layers = [jitserve.load(folder) for _ in range(3)]
    x, ratios = np.ones((1, 32, 1, 1), "float32"), []
    for _ in range(9):
        apart = sum(median_seconds(lambda each=each: each(x), 9) for each in layers)
        ratios.append(median_seconds(lambda: [each(x) for each in layers], 9) / apart)
    return statistics.median(ratios)


def main() -> None:
    idle = measure(model_count, 0)[1]
    print("| From | To ten times as many: time | Memory |\n| --- | --- | --- |")
    for part, size, unit in (
        (request_size, 400_000, "numbers in a JSON request and its reply"),
        (op_count, 500, "ops in a Paddle program, to load"),
        (model_count, 30, "models, to load"),
    ):
        (seconds, mib), (more_seconds, more_mib) = measure(part, size), measure(part, 10 * size)
        ratios = f"{more_seconds / seconds:.1f}x | {(more_mib - idle) / (mib - idle):.1f}x"
        print(f"| {size:,} {unit} | {ratios} |", flush=True)
    print(f"\nA chain of three layers takes {chain_ratio():.2f} times the sum of its parts.")


if __name__ == "__main__":
    main()
