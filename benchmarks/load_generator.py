"""The rate of `jitserve bench` as a share of wrk's, on the `tiny` model.

    python -m benchmarks.load_generator

Both send the same inputs as JSON to one server. They take turns, so that a busy moment falls on
both. Exits 1 if a share is under the target.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.workloads import build
from benchmarks.wrk import run_wrk
from tests.serving import Server

TARGET = 0.5
CONNECTIONS = (1, 32)
ROUNDS = 3
SECONDS = 2


def our_steps(url: str, request: Path, results: Path) -> list[dict]:
    sweep = ",".join(map(str, CONNECTIONS))
    flags = f"--concurrency {sweep} --duration {SECONDS} --warmup 0 --format json".split()
    files = ["--input", str(request), "--json", str(results)]
    command = [sys.executable, "-m", "jitserve", "bench", url, "tiny", *flags, *files]
    subprocess.run([*command, "--max-error-rate", "0"], check=True, capture_output=True)
    return json.loads(results.read_text())["steps"]


def measure(folder: Path) -> tuple[dict[int, list[float]], list[dict]]:
    tiny = next(load for load in build(folder / "models") if load.name == "tiny")
    body, headers = tiny.request()
    (folder / "request.json").write_bytes(body)
    theirs, ours = {count: [] for count in CONNECTIONS}, []
    with Server(folder / "models" / "tiny") as server:
        url = f"{server.url}/v2/models/tiny/infer"
        run_wrk(url, body, headers, max(CONNECTIONS), 1)
        for _ in range(ROUNDS):
            for count in CONNECTIONS:
                theirs[count].append(run_wrk(url, body, headers, count, SECONDS).rate)
            ours += our_steps(server.url, folder / "request.json", folder / "results.json")
    return theirs, ours


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        theirs, ours = measure(Path(folder))
    print(f"Medians of {ROUNDS} rounds; the target is a ratio of {TARGET}.")
    print("connections     wrk/s   bench/s   ratio   generator busy")
    ratios = []
    for count in CONNECTIONS:
        steps = [step for step in ours if step["concurrency"] == count]
        wrk_rate = statistics.median(theirs[count])
        rate = statistics.median(step["throughput"] for step in steps)
        busy = statistics.median(step["generator_busy"] for step in steps)
        ratios.append(rate / wrk_rate)
        print(f"{count:11}{wrk_rate:10,.0f}{rate:10,.0f}{ratios[-1]:8.2f}{busy:17.0%}")
    sys.exit(min(ratios) < TARGET)


if __name__ == "__main__":
    main()
