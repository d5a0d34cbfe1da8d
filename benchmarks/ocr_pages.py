"""Whole pages: examples/ocr over HTTP against rapidocr-paddle in process, on the same weights.

    python -m benchmarks.ocr_pages [--pages N] [--set-up-only]

The first run installs rapidocr-paddle under `.cache/`. For one page at a time it gets a thread for
each core, and for pages side by side a process for each core. Exits 1 if a target is missed.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue

from benchmarks.environments import venv_python
from benchmarks.servers import PEERS
from tests.pages import accuracy, draw, encoded, sentences, turned
from tests.published import published
from tests.serving import Server

ROOT = Path(__file__).resolve().parent.parent
CORES = len(os.sched_getaffinity(0))
PACKAGES = ("rapidocr-paddle==1.4.5", "paddlepaddle==3.3.1", "setuptools")
LEAST_ACCURACY, LEAST_RATIO = 0.98, 1.5
LINES = 10
LAYOUTS = (
    lambda lines: draw(lines, 24, 900, 700),
    lambda lines: draw(lines, 20, 850, 1100),
    lambda lines: turned(draw(lines, 28, 1000, 700), 3),
    lambda lines: draw(lines, 26, 1240, 1754),
)


def write_pages(folder, count):
    pages = {}
    for number in range(count):
        lines = sentences(LINES, seed=1000 + number)
        path = folder / f"{number}.png"
        path.write_bytes(encoded(LAYOUTS[number % len(LAYOUTS)](lines)))
        pages[path] = lines
    return pages


def cpu_seconds(pids):
    fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
    return sum(int(each[11]) + int(each[12]) for each in fields) / os.sysconf("SC_CLK_TCK")


@contextlib.contextmanager
def jitserve(models):
    def read(path):
        reply = server.post("/v1/models/ocr/functions/read", files={"image": path.read_bytes()})
        return [line["text"] for line in reply.raise_for_status().json()["outputs"]["result"]]

    with Server(models, "--allow-python") as server:
        yield read, [server.process.pid, *server.workers]


@contextlib.contextmanager
def rapidocr(python, processes):
    def read(path):
        worker = idle.get()
        print(path, file=worker.stdin, flush=True)
        answer = next((line for line in worker.stdout if line.startswith("lines:")), None)
        idle.put(worker)
        if answer is None:
            raise SystemExit("rapidocr-paddle has stopped; its message is above.")
        return json.loads(answer.removeprefix("lines:"))

    idle, pids, threads = SimpleQueue(), [], str(CORES // processes)
    with contextlib.ExitStack() as stack:
        for _ in range(processes):
            worker = subprocess.Popen(
                [python, "-W", "ignore", PEERS / "rapidocr_worker.py", threads],
                env={**os.environ, "GLOG_minloglevel": "2"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            idle.put(stack.enter_context(worker))
            pids.append(worker.pid)
        yield read, pids


def measure(name, contender, pages, callers):
    """Prints a row. Returns the accuracy and the pages per second."""
    with contender as (read, pids), ThreadPoolExecutor(callers) as pool:
        list(pool.map(read, list(pages)[:callers]))
        cpu, started = cpu_seconds(pids), time.perf_counter()
        found = list(pool.map(read, pages))
        rate = len(pages) / (time.perf_counter() - started)
        cpu = (cpu_seconds(pids) - cpu) / len(pages)
    right = sum(map(accuracy, pages.values(), found)) / len(pages)
    print(f"| {name} | {callers} | {right:.2%} | {rate:.2f} | {cpu:.2f} |", flush=True)
    return right, rate


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--pages", type=int, default=8)
    parser.add_argument("--set-up-only", action="store_true")
    arguments = parser.parse_args()
    python, weights = venv_python("rapidocr", *PACKAGES), published("ppocrv4_det").parents[1]
    if arguments.set_up_only:
        return 0
    ratios, accuracies = {}, []
    with tempfile.TemporaryDirectory() as scratch:
        pages, models = write_pages(Path(scratch), arguments.pages), Path(scratch, "models")
        set_up = [sys.executable, ROOT / "examples/ocr/set_up.py", weights, models]
        subprocess.run(set_up, check=True, stdout=subprocess.DEVNULL)
        print(f"{len(pages)} pages of {LINES} lines, on {CORES} cores\n")
        print("| Reader | Pages at once | Characters right | Pages/s | CPU s a page |")
        print("| --- | --- | --- | --- | --- |")
        for callers in sorted({1, CORES}):
            right, ours = measure("jitserve", jitserve(models), pages, callers)
            _, theirs = measure("rapidocr-paddle", rapidocr(python, callers), pages, callers)
            ratios[callers] = ours / theirs
            accuracies.append(right)
    print()
    for callers, ratio in ratios.items():
        print(f"{callers} at once: {ratio:.2f} times as fast (target {LEAST_RATIO})")
    return int(min(ratios.values()) < LEAST_RATIO or min(accuracies) < LEAST_ACCURACY)


if __name__ == "__main__":
    sys.exit(main())
