"""Serves the same three ONNX models from jitserve and its peers, and loads each in turn.

    python -m benchmarks.race [--rounds 3] [--chart docs/race.svg]

Every server's answer is checked before and after its load. Exits 0 if every target is met.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
import urllib.request
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import grpc
import numpy as np
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

from benchmarks import servers
from benchmarks.h2load import run_h2load
from benchmarks.race_chart import draw
from benchmarks.workloads import Workload, build, over_grpc
from benchmarks.wrk import Result, run_wrk
from tests.service import grpc_calls

# The least ratio to the better of Triton and mosec, at each number of connections.
CONNECTIONS = (1, 32)
TARGETS = {
    "tiny": (2.5, 2.5),
    "tiny-traced": (2.2, 2.2),
    "wide": (3.0, 1.8),
    "image": (2.3, 2.3),
    "image-binary": (1.6, 1.15),
    "tiny-grpc": (1.0, 1.0),
    "wide-grpc": (1.0, 1.0),
    "image-grpc": (1.0, 1.0),
}
FASTAPI_TARGET = 3.0  # For `tiny` at 32 connections.
SERVERS = ("jitserve", "triton", "mosec", "fastapi")
WITH_GRPC = ("jitserve", "triton")

Results = dict[tuple[str, int], dict[str, Result]]


def check(url: str, body: bytes, headers: dict[str, str], expected: np.ndarray) -> None:
    """Wait for the server to answer, and insist on the right answer."""
    deadline = time.monotonic() + 90
    while True:
        try:
            request = urllib.request.Request(url, body, headers)
            with urllib.request.urlopen(request, timeout=30) as reply:
                answer = json.load(reply)["outputs"][0]["data"]
            break
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)
    np.testing.assert_allclose(np.ravel(answer), expected.ravel(), rtol=1e-3, atol=1e-4)


def measure(server: str, port: int, load: Workload, seconds: int) -> dict[int, Result]:
    url = f"http://127.0.0.1:{port}/v2/models/{load.model}/infer"
    # mosec has no binary protocol, so it gets bare bytes.
    request = (load.x.tobytes(), {}) if load.binary and server == "mosec" else load.request()
    check(url, *request, load.expected)
    run_wrk(url, *request, 4, 1, load.traced)
    results = {}
    for connections in CONNECTIONS:
        check(url, *request, load.expected)
        results[connections] = run_wrk(url, *request, connections, seconds, load.traced)
    check(url, *request, load.expected)
    return results


def measure_grpc(port: int, load: Workload, seconds: int) -> dict[int, Result]:
    call = grpc_calls.request(load.model, x=load.x)
    with grpc.insecure_channel(f"127.0.0.1:{port}", grpc_calls.OPTIONS) as channel:

        def checked_reply_bytes() -> int:
            reply = GRPCInferenceServiceStub(channel).ModelInfer(call, 90, wait_for_ready=True)
            answer = grpc_calls.outputs(reply)["y"]
            np.testing.assert_allclose(answer, load.expected, rtol=1e-3, atol=1e-4)
            return reply.ByteSize()

        run = partial(run_h2load, port, call.SerializeToString(), checked_reply_bytes())
        run(4, 1)
        results = {connections: run(connections, seconds) for connections in CONNECTIONS}
        checked_reply_bytes()
    return results


def one_round(
    server: str, models: Path, workloads: list[Workload], seconds: int
) -> Iterator[tuple[str, dict[int, Result]]]:
    port, log = servers.free_port(), models.parent / "log"
    grpc_port = [servers.free_port()] if server in WITH_GRPC else []
    with servers.running(getattr(servers, server)(models, port, *grpc_port), log):
        for load in workloads if server != "fastapi" else workloads[:1]:
            try:
                if not load.grpc:
                    yield load.name, measure(server, port, load, seconds)
                elif grpc_port:
                    url = f"http://127.0.0.1:{port}/v2/models/{load.model}/infer"
                    check(url, *load.request(), load.expected)  # Until the model has loaded.
                    yield load.name, measure_grpc(*grpc_port, load, seconds)
            except OSError as error:
                sys.exit(f"{log.read_text()[-2000:]}\n{server}: {error}")


def race(names: list[str], only: list[str] | None, seconds: int, rounds: int) -> Results:
    """The median of the rounds, which take the servers in turn."""
    runs = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as folder:
        models = Path(folder, "models")
        workloads = build(models)
        workloads += over_grpc(workloads)
        workloads = [load for load in workloads if not only or load.name in only]
        for name in names * rounds:
            for workload, measured in one_round(name, models, workloads, seconds):
                for connections, result in measured.items():
                    runs[workload, connections][name].append(result)
    return {
        row: {
            name: Result(*map(statistics.median, zip(*results, strict=True)))
            for name, results in by_server.items()
        }
        for row, by_server in runs.items()
    }


def report(results: Results, names: list[str]) -> bool:
    print(f"| Workload | Connections | {' | '.join(names)} | Ratio | Target | p99, ms | Peer's |")
    print("| --- " * (len(names) + 6) + "|")
    verdicts = []
    for (workload, connections), row in results.items():
        cells = [f"{row[name].rate:,.0f}" if name in row else "" for name in names]
        peers = [row[name] for name in ("triton", "mosec") if name in row]
        if peers and "jitserve" in row:
            ours, peer = row["jitserve"], max(peers)
            target = TARGETS[workload][CONNECTIONS.index(connections)]
            cells += [f"{ours.rate / peer.rate:.2f}", f"{target}"]
            cells += [f"{ours.p99_ms:.1f}", f"{peer.p99_ms:.1f}"]
            verdicts.append(ours.rate >= target * peer.rate and ours.p99_ms <= peer.p99_ms)
        print(f"| `{workload}` | {connections} | {' | '.join(cells)} |")
    if {"jitserve", "fastapi"} <= (tiny := results.get(("tiny", 32), {})).keys():
        ratio = tiny["jitserve"].rate / tiny["fastapi"].rate
        print(f"\n`tiny` at 32 connections: {ratio:.1f} times plain FastAPI")
        verdicts.append(ratio >= FASTAPI_TARGET)
    print(f"{sum(verdicts)} of {len(verdicts)} targets met")
    return all(verdicts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--servers", nargs="+", choices=SERVERS, default=list(SERVERS))
    parser.add_argument("--workloads", nargs="+", choices=list(TARGETS))
    parser.add_argument("--seconds", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--chart", type=Path, help="write the rates as an SVG chart")
    options = parser.parse_args()
    results = race(options.servers, options.workloads, options.seconds, options.rounds)
    if options.chart:
        options.chart.write_text(draw(results))
    return 0 if report(results, options.servers) else 1


if __name__ == "__main__":
    sys.exit(main())
