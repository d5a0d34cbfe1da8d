"""What workers gain and cost: the race's rows, memory, and the time to replace one. Linux only.

    python -m benchmarks.workers [--counts 1 2] [--against CHECKOUT] [PART...]

`--against` adds the server of another checkout to the rows, as the one to compare with. All
servers stay up, and take turns within each row.
"""

import argparse
import os
import signal
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks import servers as launches
from benchmarks.race import check
from benchmarks.soak import family
from benchmarks.workloads import build
from benchmarks.wrk import run_wrk
from tests.onnx_models import save
from tests.published import published
from tests.serving import Server, wait_until

MB = 1_000_000


def rows(root: Path, options: argparse.Namespace) -> None:
    workloads = [w for w in build(root) if not options.workloads or w.name in options.workloads]
    with ExitStack() as stack:
        servers = {}
        if options.against:
            paths = os.pathsep.join(str(options.against / name) for name in ("service", "engines"))
            servers["other"] = stack.enter_context(Server(root, env={"PYTHONPATH": paths}))
        for count in options.counts:
            servers[f"workers: {count}"] = stack.enter_context(Server(root, "--workers", count))
        print(f"| Workload | Connections | {' | '.join(servers)} |")
        print("| --- " * (2 + len(servers)) + "|")
        for load in workloads:
            urls = [f"{server.url}/v2/models/{load.model}/infer" for server in servers.values()]
            for url in urls:
                check(url, *load.request(), load.expected)
                run_wrk(url, *load.request(), 4, 1, load.traced)
            for connections in (1, 32):
                rounds = [
                    [
                        run_wrk(url, *load.request(), connections, 1, load.traced).rate
                        for url in urls
                    ]
                    for _ in range(options.rounds)
                ]
                cells = [_cell(rounds, place) for place in range(len(urls))]
                print(f"| `{load.name}` | {connections} | {' | '.join(cells)} |", flush=True)


def _cell(rounds: list[list[float]], place: int) -> str:
    """The median rate, and the median of its ratios to the first server's."""
    rate = statistics.median(rates[place] for rates in rounds)
    ratio = statistics.median(rates[place] / rates[0] for rates in rounds)
    return f"{rate:,.0f}" + f" ({ratio:.2f})" * bool(place)


def asgi(root: Path, options: argparse.Namespace) -> None:
    """What uvicorn would cost before any work is done, against a whole call in one worker."""
    tiny, port = build(root / "models")[0], launches.free_port()
    with (
        launches.running(launches.empty_asgi(port), root / "log"),
        Server(root / "models", "--workers", 1) as server,
    ):
        urls = [f"{server.url}/v2/models/tiny/infer", f"http://127.0.0.1:{port}/"]
        wait_until(lambda: "running on" in (root / "log").read_text())
        rounds = [
            [run_wrk(url, *tiny.request(), 32, 1).rate for url in urls]
            for _ in range(options.rounds)
        ]
    print(f"Requests a second: `tiny` {_cell(rounds, 0)}; an empty ASGI app {_cell(rounds, 1)}")


def memory(root: Path, options: argparse.Namespace) -> None:
    weights = np.random.default_rng(0).standard_normal((2, 4000, 4000), "float32")
    save(
        root / "m/model.onnx",
        lambda g: g.output("y", g.input("x", "f4", [-1, 4000]) @ weights[0] @ weights[1]),
    )
    body = b'{"inputs": [[%b]]}' % b",".join([b"1"] * 4000)
    for count in options.counts:
        with Server(root, "--workers", count, env={"JITSERVE_CACHE_DIR": "off"}) as server:
            for connections in (1, 8):
                run_wrk(f"{server.url}/v1/models/m:predict", body, {}, connections, 1)
            sizes = [_pss(process) / MB for process in family(server)]
        shown = f"{sum(sizes):.0f} MB, of which the supervisor has {sizes[0]:.0f}"
        print(f"{weights.nbytes / MB:.0f} MB of weights, workers: {count}: {shown}", flush=True)


def _pss(process: Path) -> int:
    return int((process / "smaps_rollup").read_text().split("\nPss:")[1].split()[0]) << 10


def replacement(root: Path, options: argparse.Namespace) -> None:
    seconds = []
    models = [published(name) for name in ("ppocrv4_det", "ppocrv4_rec", "ppocrv2_cls")]
    with Server(*models, "--workers", max(options.counts)) as server:
        for deaths in range(1, 6):
            started = time.monotonic()
            os.kill(server.workers[0], signal.SIGKILL)
            wait_until(lambda deaths=deaths: server.log.count("is back") == deaths)
            seconds.append(time.monotonic() - started)
    print(
        f"Replacing a worker with three PP-OCR models: {min(seconds):.2f} to {max(seconds):.2f} s"
    )


PARTS = {part.__name__: part for part in (rows, asgi, memory, replacement)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--counts", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--workloads", nargs="+")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--against", type=Path)
    options = parser.parse_args()
    for name in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](Path(folder), options)


if __name__ == "__main__":
    main()
