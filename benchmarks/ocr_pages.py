"""Whole pages: `ocr.read` over HTTP against RapidOCR with OpenVINO in process, on PP-OCRv6 small.

    python -m benchmarks.ocr_pages [--pages N] [--seed N] [--fonts DIR] [--scans DIR]

The first run installs RapidOCR under `.cache/`. For one caller it gets a thread for each core, and
for four a process for each core. Exits 1 if a target is missed.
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
from benchmarks.ocr_samples import render, scans, words
from benchmarks.servers import PEERS
from tests.published import published
from tests.serving import Server

CORES = len(os.sched_getaffinity(0))
PACKAGES = ("rapidocr==3.10.0", "openvino")
LEAST_RATIOS = {1: 1.7, 4: 2.0}
"""By the number of callers."""


def cpu_seconds(pids):
    fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
    return sum(int(each[11]) + int(each[12]) for each in fields) / os.sysconf("SC_CLK_TCK")


@contextlib.contextmanager
def jitserve(models):
    def read(path):
        reply = server.post("/v1/models/ocr/functions/read", files={"image": path.read_bytes()})
        return [line["text"] for line in reply.raise_for_status().json()["outputs"]["result"]]

    with Server(models) as server:
        yield read, [server.process.pid, *server.workers]


@contextlib.contextmanager
def rapidocr(python, processes):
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
                [python, "-W", "ignore", PEERS / "rapidocr_worker.py", threads],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            idle.put(stack.enter_context(worker))
            pids.append(worker.pid)
        yield read, pids


def measure(name, contender, kinds, callers):
    """Prints a row for each kind of page. Returns the words found and the pages a second."""
    figures = {}
    with contender as (read, pids), ThreadPoolExecutor(callers) as pool:
        list(pool.map(read, [next(iter(kinds["rendered"]))] * min(callers, CORES)))
        for kind, pages in kinds.items():
            cpu, started = cpu_seconds(pids), time.perf_counter()
            found = list(pool.map(read, pages))
            rate = len(pages) / (time.perf_counter() - started)
            cpu = (cpu_seconds(pids) - cpu) / len(pages)
            wanted = list(map(words, pages.values()))
            right = sum((w & words(f)).total() for w, f in zip(wanted, found, strict=True))
            share = f"{right:,} of {sum(each.total() for each in wanted):,}"
            print(f"| {kind} | {callers} | {name} | {share} | {rate:.2f} | {cpu:.2f} |", flush=True)
            figures[kind] = right, rate
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--pages", type=int, default=12, help="of each kind")
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--fonts", type=Path, default=Path("/usr/share/fonts"))
    parser.add_argument("--scans", type=Path, help="SROIE's JPEGs, each beside its CSV file")
    parser.add_argument("--callers", type=int, choices=LEAST_RATIOS, action="append")
    parser.add_argument("--set-up-only", action="store_true")
    arguments = parser.parse_args()
    python, models = venv_python("rapidocr-3.10.0", *PACKAGES), published("ppocrv6")
    if arguments.set_up_only:
        return 0
    verdicts, is_met = [], True
    with tempfile.TemporaryDirectory() as scratch:
        kinds = {
            "rendered": render(Path(scratch), arguments.fonts, arguments.pages, arguments.seed)
        }
        if arguments.scans:
            kinds["scanned"] = scans(arguments.scans, arguments.pages)
        print(f"{arguments.pages} pages of each kind, on {CORES} cores\n")
        print("| Pages | Callers | Reader | Words found | Pages/s | CPU s a page |")
        print("| --- | --- | --- | --- | --- | --- |")
        for callers in arguments.callers or LEAST_RATIOS:
            ours = measure("jitserve", jitserve(models), kinds, callers)
            theirs = measure("RapidOCR", rapidocr(python, min(callers, CORES)), kinds, callers)
            for kind in kinds:
                ratio, target = ours[kind][1] / theirs[kind][1], LEAST_RATIOS[callers]
                verdicts.append(f"{kind}, {callers} at once: {ratio:.2f} times (target {target})")
                is_met &= ratio >= target and ours[kind][0] >= theirs[kind][0]
    print("", *verdicts, sep="\n")
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
