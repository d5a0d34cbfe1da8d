"""Whole pages: `ocr.read` over HTTP against RapidOCR with OpenVINO in process, on PP-OCRv6 small.

    python -m benchmarks.ocr_pages [--pages N] [--seed N] [--fonts DIR] [--scans DIR] [--fp32]

The first run installs RapidOCR under `.cache/`. For one caller it gets a thread for each core, and
for four a process for each core. The readers take turns, and each figure is the median of the
rounds. Exits 1 if a target is missed.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from statistics import median
from typing import NamedTuple

from benchmarks.environments import venv_python
from benchmarks.ocr_samples import render, scans, words
from benchmarks.servers import PEERS
from tests.published import published
from tests.serving import Server

CORES = len(os.sched_getaffinity(0))
PACKAGES = ("rapidocr==3.10.0", "openvino")
LEAST_RATIOS = {1: 1.7, 4: 2.0}
"""By the number of callers."""


class Reader(NamedTuple):
    read: Callable[[Path], list[str]]
    pids: list[int]
    engine_seconds: Callable[[], float] = lambda: 0.0


class Turn(NamedTuple):
    words: int
    rate: float
    cpu_seconds: float
    """A page."""
    engine_share: float
    """Of the cores' time."""


def cpu_seconds(pids):
    fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
    return sum(int(each[11]) + int(each[12]) for each in fields) / os.sysconf("SC_CLK_TCK")


@contextlib.contextmanager
def jitserve(models):
    def read(path):
        reply = server.post("/v1/models/ocr/functions/read", files={"image": path.read_bytes()})
        return [line["text"] for line in reply.raise_for_status().json()["outputs"]["result"]]

    def engine_seconds():
        return server.metric("jitserve_compute_seconds_sum", function="forward")

    with Server(models) as server:
        yield Reader(read, [server.process.pid, *server.workers], engine_seconds)


@contextlib.contextmanager
def rapidocr(python, processes, *options):
    def read(path):
        worker = idle.get()
        print(path, file=worker.stdin, flush=True)
        answer = next((line for line in worker.stdout if line.startswith("lines:")), None)
        idle.put(worker)
        if answer is None:
            raise SystemExit("RapidOCR has stopped; its message is above.")
        return json.loads(answer.removeprefix("lines:"))

    idle, pids, threads = SimpleQueue(), [], str(CORES // processes)
    with contextlib.ExitStack() as stack:
        for _ in range(processes):
            worker = subprocess.Popen(
                [python, "-W", "ignore", PEERS / "rapidocr_worker.py", threads, *options],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            idle.put(stack.enter_context(worker))
            pids.append(worker.pid)
        yield Reader(read, pids)


def turn(reader, pages, callers):
    cpu, engine, started = cpu_seconds(reader.pids), reader.engine_seconds(), time.perf_counter()
    with ThreadPoolExecutor(callers) as pool:
        found = list(pool.map(reader.read, pages))
    seconds, cpu = time.perf_counter() - started, cpu_seconds(reader.pids) - cpu
    right = sum((words(w) & words(f)).total() for w, f in zip(pages.values(), found, strict=True))
    share = (reader.engine_seconds() - engine) / seconds / CORES
    return Turn(right, len(pages) / seconds, cpu / len(pages), share)


def compare(readers, kind, pages, callers, rounds):
    """Prints a row for each reader. Returns whether the target is met."""
    turns = {name: [] for name in readers}
    for _ in range(rounds):
        for name, reader in readers.items():
            turns[name].append(turn(reader, pages, callers))
    total, ratios = sum(words(lines).total() for lines in pages.values()), {}
    for name, own in turns.items():
        right, rate, cpu, share = map(median, zip(*own, strict=True))
        ratios[name] = median(a.rate / b.rate for a, b in zip(turns["jitserve"], own, strict=True))
        last = f" | {share:.0%}" if name == "jitserve" else f"{ratios[name]:.2f} | "
        figures = f"{right:,.0f} of {total:,} | {rate:.2f} | {cpu:.2f} | {last}"
        print(f"| {kind} | {callers} | {name} | {figures} |", flush=True)
    is_as_right = turns["jitserve"][0].words >= turns["RapidOCR"][0].words
    return is_as_right and ratios["RapidOCR"] >= LEAST_RATIOS[callers]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--pages", type=int, default=12, help="of each kind")
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--fonts", type=Path, default=Path("/usr/share/fonts"))
    parser.add_argument("--scans", type=Path, help="SROIE's JPEGs, each beside its CSV file")
    parser.add_argument("--callers", type=int, choices=LEAST_RATIOS, action="append")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--fp32", action="store_true", help="also RapidOCR without bfloat16")
    parser.add_argument("--set-up-only", action="store_true")
    arguments = parser.parse_args()
    python, models = venv_python("rapidocr-3.10.0", *PACKAGES), published("ppocrv6")
    if arguments.set_up_only:
        return 0
    is_met = True
    with tempfile.TemporaryDirectory() as scratch:
        kinds = {
            "rendered": render(Path(scratch), arguments.fonts, arguments.pages, arguments.seed)
        }
        if arguments.scans:
            kinds["scanned"] = scans(arguments.scans, arguments.pages)
        print(f"{arguments.pages} pages of each kind, on {CORES} cores\n")
        head = "Pages | Callers | Reader | Words found | Pages/s | CPU s a page | Ratio | In engine"
        print(f"| {head} |\n{'| --- ' * 8}|")
        for callers in arguments.callers or LEAST_RATIOS:
            processes = min(callers, CORES)
            contenders = {"jitserve": jitserve(models), "RapidOCR": rapidocr(python, processes)}
            if arguments.fp32:
                contenders["RapidOCR, fp32"] = rapidocr(python, processes, "fp32")
            with contextlib.ExitStack() as stack:
                readers = {name: stack.enter_context(each) for name, each in contenders.items()}
                for reader in readers.values():
                    turn(reader, dict(list(kinds["rendered"].items())[:processes]), callers)
                for kind, pages in kinds.items():
                    is_met &= compare(readers, kind, pages, callers, arguments.rounds)
    print(f"\nThe targets by callers, {LEAST_RATIOS}, are {'met' if is_met else 'missed'}.")
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
