"""Serves the same three ONNX models from jitserve and its peers, and loads each in turn.

    python -m benchmarks.race [--rounds 5] [--chart docs/race.svg]

Every server's answer is checked before and after its load. Exits 0 if every target is met.
"""

import argparse
import contextlib
import json
import statistics
import sys
import tempfile
import time
import urllib.request
from collections import defaultdict
from pathlib import Path

import grpc
import numpy as np
from google.protobuf.message import Message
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


class Entrant:
    """A server, which `stack` stops."""

    def __init__(self, name: str, models: Path, stack: contextlib.ExitStack) -> None:
        self.name, self.log = name, models.parent / f"{name}.log"
        self._ports = [servers.free_port() for _ in range(1 + (name in WITH_GRPC))]
        stack.enter_context(servers.running(getattr(servers, name)(models, *self._ports), self.log))

    def takes(self, load: Workload) -> bool:
        if self.name == "fastapi":
            return load.name == "tiny"
        return self.name in WITH_GRPC or not load.grpc

    def measure(self, load: Workload, connections: int, seconds: int) -> Result:
        try:
            if load.grpc:
                return self._over_grpc(load, connections, seconds)
            return self._over_http(load, connections, seconds)
        except OSError as error:
            sys.exit(f"{self.log.read_text()[-2000:]}\n{self.name}: {error}")

    def _url(self, load: Workload) -> str:
        return f"http://127.0.0.1:{self._ports[0]}/v2/models/{load.model}/infer"

    def _over_http(self, load: Workload, connections: int, seconds: int) -> Result:
        # mosec has no binary protocol, so it gets bare bytes.
        request = (load.x.tobytes(), {}) if load.binary and self.name == "mosec" else load.request()
        check(self._url(load), *request, load.expected)
        result = run_wrk(self._url(load), *request, connections, seconds, load.traced)
        check(self._url(load), *request, load.expected)  # This also waits for what is left.
        return result

    def _over_grpc(self, load: Workload, connections: int, seconds: int) -> Result:
        check(self._url(load), *load.request(), load.expected)  # Until the model has loaded.
        call, port = grpc_calls.request(load.model, x=load.x), self._ports[1]
        reply_bytes = check_grpc(port, call, load.expected)
        result = run_h2load(port, call.SerializeToString(), reply_bytes, connections, seconds)
        check_grpc(port, call, load.expected)
        return result


def check_grpc(port: int, call: Message, expected: np.ndarray) -> int:
    """Insist on the right answer, and return its size."""
    with grpc.insecure_channel(f"127.0.0.1:{port}", grpc_calls.OPTIONS) as channel:
        reply = GRPCInferenceServiceStub(channel).ModelInfer(call, 90, wait_for_ready=True)
    np.testing.assert_allclose(grpc_calls.outputs(reply)["y"], expected, rtol=1e-3, atol=1e-4)
    return reply.ByteSize()


def one_row(
    entrants: list[Entrant], load: Workload, connections: int, seconds: int, rounds: int
) -> dict[str, Result]:
    """The medians. Turns are short, so that a drift in the machine's speed touches all alike."""
    runs = defaultdict(list)
    for each in entrants * rounds:
        runs[each.name].append(each.measure(load, connections, seconds))
    return {
        name: Result(*map(statistics.median, zip(*results, strict=True)))
        for name, results in runs.items()
    }


def race(names: list[str], only: list[str] | None, seconds: int, rounds: int) -> Results:
    results = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        models = Path(folder, "models")
        workloads = build(models)
        everyone = [Entrant(name, models, stack) for name in names]
        for load in workloads + over_grpc(workloads):
            if only and load.name not in only:
                continue
            entrants = [each for each in everyone if each.takes(load)]
            one_row(entrants, load, 4, 1, 1)  # To warm them.
            for count in CONNECTIONS:
                results[load.name, count] = one_row(entrants, load, count, seconds, rounds)
    return results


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
    parser.add_argument("--seconds", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="write the rates as an SVG chart")
    options = parser.parse_args()
    results = race(options.servers, options.workloads, options.seconds, options.rounds)
    if options.chart:
        options.chart.write_text(draw(results))
    return 0 if report(results, options.servers) else 1


if __name__ == "__main__":
    sys.exit(main())
