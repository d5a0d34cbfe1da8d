"""What `--model-memory` costs and saves. Linux only.

    python -m benchmarks.model_memory [turns] [ocr] [fleet]

Each part starts a real server with its default workers. Memory is the proportional set size (PSS)
of all its processes, sampled every 20 ms.
"""

import argparse
import contextlib
import json
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import monotonic, sleep

import numpy as np

from tests import onnx_models
from tests.published import published
from tests.serving import Server, children

MB = 1e6
WIDTH = 4000  # A square matrix of 64 MB.
IDLE_SECONDS = 20


def family(pid: int) -> list[int]:
    return [pid, *(each for child in children(pid) for each in family(child))]


def memory(server: Server) -> int:
    total = 0
    for pid in family(server.process.pid):
        with contextlib.suppress(OSError, TypeError):  # It has just ended.
            totals = Path(f"/proc/{pid}/smaps_rollup").read_text()
            total += int(re.search(r"^Pss: +(\d+)", totals, re.MULTILINE)[1]) << 10
    return total


def cpu_seconds(server: Server) -> float:
    stats = (Path(f"/proc/{pid}/stat").read_text() for pid in family(server.process.pid))
    ticks = sum(int(n) for each in stats for n in each.rpartition(")")[2].split()[11:13])
    return ticks / os.sysconf("SC_CLK_TCK")


@contextlib.contextmanager
def sampled(server: Server) -> Iterator[list[int]]:
    samples, done = [], threading.Event()

    def sample() -> None:
        while not done.wait(0.02):
            samples.append(memory(server))

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def serve(root: Path, *flags: str) -> Server:
    cache = {"JITSERVE_CACHE_DIR": str(root.parent / "cache")}
    return Server(root, "--model-memory", "200MiB", *flags, env=cache)


def turns(root: Path) -> None:
    """Twelve models of 64 MB, in turn."""
    x, answers = np.ones((1, WIDTH), "float32"), {}
    for number in range(12):
        weights = np.random.default_rng(number).random((WIDTH, WIDTH), "float32")
        answers[f"m{number}"] = x @ weights

        def build(g, weights=weights):
            g.output("y", g.op("MatMul", g.input("x", "float32", [-1, WIDTH]), weights))

        onnx_models.save(root / f"m{number}" / "model.onnx", build)
    with serve(root) as server:
        print(f"twelve models, before any call: {memory(server) / MB:.0f} MB")

        def call(model: str) -> None:
            reply = server.post(f"/v1/models/{model}:predict", {"instances": x.tolist()})
            np.testing.assert_allclose(reply.json()["predictions"], answers[model], rtol=1e-4)

        def describe(model: str) -> None:
            server.get(f"/v2/models/{model}").raise_for_status()

        names = list(answers)
        for title, step, models, callers in (
            ("compiling", call, names[:6], 1),
            ("compiling for metadata", describe, names[6:8], 1),
            ("four callers, with some to compile", call, [*names[::2], *names[1::2]], 4),
            ("compiled", call, names, 1),
        ):
            started = monotonic()
            with sampled(server) as samples, ThreadPoolExecutor(callers) as threads:
                list(threads.map(step, models))
            print(
                f"  {title}: {(monotonic() - started) / len(models):.2f} s a model, peak "
                f"{max(samples) / MB:.0f} MB, at the end {memory(server) / MB:.0f} MB"
            )


def ocr(root: Path) -> None:
    """The first and the next call of published models, with a warm compile cache."""
    shapes = {"ppocrv4_det": [1, 3, 320, 320], "ppocrv4_rec": [1, 3, 48, 320]}
    for name in shapes:
        shutil.copytree(published(name), root / name)
    shutil.copy(published("ppocr_alphabet"), root)
    serve(root).stop()
    with serve(root) as server:
        for name, shape in shapes.items():
            body, seconds = np.zeros(shape, "float32").tobytes(), []
            size = {"binary_data_size": len(body)}
            tensor = {"name": "x", "datatype": "FP32", "shape": shape, "parameters": size}
            head = json.dumps({"inputs": [tensor]}).encode()
            headers = {"Inference-Header-Content-Length": str(len(head))}
            for _ in range(2):
                started = monotonic()
                path = f"/v2/models/{name}/infer"
                server.http.post(path, content=head + body, headers=headers).raise_for_status()
                seconds.append(monotonic() - started)
            print(f"{name}: first call {seconds[0]:.2f} s, next {seconds[1]:.2f} s")


def fleet(root: Path) -> None:
    """A thousand small models, with a cold compile cache and `--watch`."""
    for number in range(1000):
        onnx_models.adder(root / f"m{number}", number)
    started = monotonic()
    with serve(root, "--watch") as server:
        server.get("/v2/health/ready").raise_for_status()
        print(f"1,000 models: ready in {monotonic() - started:.1f} s, {memory(server) / MB:.0f} MB")
        sleep(IDLE_SECONDS / 4)
        before = cpu_seconds(server)
        sleep(IDLE_SECONDS)
        print(f"  idle: {(cpu_seconds(server) - before) / IDLE_SECONDS:.1%} of a core")
        started, before = monotonic(), memory(server)
        for number in range(100):
            reply = server.post(f"/v1/models/m{number}:predict", {"instances": [[0]]})
            assert reply.json()["predictions"] == [[number]]
        print(
            f"  the first calls of 100: {(monotonic() - started) / 100:.2f} s and "
            f"{(memory(server) - before) / 100 / MB:.1f} MB each"
        )


def main() -> None:
    parts = {each.__name__: each for each in (turns, ocr, fleet)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    for name in parser.parse_args().parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder) / "models")


if __name__ == "__main__":
    main()
