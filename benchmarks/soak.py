"""Shows that a server can be left alone: reloads, overload, deadlines and flat memory. Linux only.

    python -m benchmarks.soak [--workers N] [PART...]

Each part starts its own server, is bounded in count and time, and prints table rows.
Exits 0 if every row holds.
"""

import argparse
import asyncio
import json
import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import uvloop

from benchmarks.soak_calls import ADMIN, MIB, PROBE, Caller, Row, post, post_tensor, together
from benchmarks.soak_mixed import mixed
from benchmarks.workloads import build
from tests.layers import LAYERS
from tests.onnx_models import ENDLESS, adder, counter, save
from tests.serving import Server, children


def start(root: Path) -> Server:
    variables = {"JITSERVE_ADMIN_KEYS": "soak", "JITSERVE_CACHE_DIR": str(root / ".cache")}
    return Server(root, env=variables)


def family(server: Server) -> list[Path]:
    """Where /proc has the supervisor, its workers, and their decoding processes."""
    decoders = (pid for worker in server.workers for pid in children(worker))
    return [Path("/proc", str(pid)) for pid in (server.process.pid, *server.workers, *decoders)]


def usage(server: Server) -> tuple[float, int, int]:
    """Resident MiB, threads and descriptors of the whole family."""
    processes = family(server)
    pages = sum(int((each / "statm").read_text().split()[1]) for each in processes)
    threads, descriptors = (
        sum(len(list((each / name).iterdir())) for each in processes) for name in ("task", "fd")
    )
    return pages * os.sysconf("SC_PAGESIZE") / MIB, threads, descriptors


def cpu_seconds(server: Server) -> float:
    tasks = (task for process in family(server) for task in process.glob("task/*/schedstat"))
    return sum(int(each.read_text().split()[0]) for each in tasks) / 1e9


def flat(measure: str, early: tuple[float, int, int], late: tuple[float, int, int]) -> Row:
    memory = f"{early[0]:.0f} to {late[0]:.0f} MiB"
    result = f"{memory}, {early[1]} to {late[1]} threads, {early[2]} to {late[2]} descriptors"
    return Row(
        measure,
        result,
        late[0] < 1.1 * early[0] and late[1] <= early[1] + 2 and late[2] <= early[2],
    )


async def reloads(root: Path) -> list[Row]:
    """Version n adds n, so each answer shows which version computed it."""
    adder(root / "m/1", 1)
    outcomes, done = Counter(), False

    async def call() -> None:
        caller, request = (
            Caller(server.port),
            post("/v1/models/m/functions/forward", {"inputs": [[0]]}),
        )
        while not done:
            status, body = await caller.send(request)
            reply = json.loads(body)
            right = status == 200 and reply["outputs"]["y"] == [[int(reply["version"])]]
            outcomes["right" if right else "failed" if status != 200 else "mislabelled"] += 1

    with start(root) as server:
        callers = asyncio.create_task(together(16, call))
        admin, loaded = Caller(server.port), 0
        for number in range(2, 102):
            adder(root / f"m/{number}", number)
            shutil.rmtree(root / f"m/{number - 1}")
            loaded += (await admin.send(post("/v2/repository/models/m/load", b"", ADMIN)))[0] == 200
        done = True
        await callers
    result = f"{outcomes['right']:,} right, {outcomes['failed']} failed, "
    result += f"{outcomes['mislabelled']} mislabelled"
    holds = loaded == 100 and outcomes.keys() == {"right"}
    return [Row(f"{loaded} reloads under 16 callers", result, holds)]


def heavy(folder: Path) -> None:
    """A small request that costs milliseconds, so that the load generator is not the limit."""
    weights = np.random.default_rng(0).normal(0, 0.1, (32, 32, 3, 3)).astype("float32")

    def convolve(g):
        x = g.op("Expand", g.input("x", "float32", [-1, 32, 1, 1]), [1, 1, 96, 96])
        for _ in range(3):
            x = g.op("Relu", g.op("Conv", x, weights, pads=[1] * 4))
        g.output("y", g.op("GlobalAveragePool", x))

    save(folder / "model.onnx", convolve)


class Flooder(asyncio.Protocol):
    """A connection of the open loop. Whatever it costs is taken from the server's cores."""

    def __init__(self, idle: list, statuses: Counter) -> None:
        self._idle, self._statuses = idle, statuses

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._idle.append(transport)

    def data_received(self, data: bytes) -> None:
        self._statuses[int(data[9:12])] += 1  # A reply this small arrives whole.
        self._idle.append(self._transport)


async def capacity_of(server: Server, request: bytes, seconds: float) -> float:
    end, answered = time.monotonic() + seconds, 0

    async def call() -> None:
        nonlocal answered
        caller = Caller(server.port)
        while (await caller.send(request))[0] == 200 and time.monotonic() < end:
            answered += 1

    await together(16, call)
    return answered / seconds


async def overload(
    root: Path, seconds: float = 3, rounds: int = 8, connections: int = 900
) -> list[Row]:
    """The machine's speed drifts within seconds, so floods and runs at capacity take turns."""
    heavy(root / "heavy")
    request = post_tensor("heavy", np.ones((1, 32, 1, 1), "float32"))
    statuses, probes, idle, rates = Counter(), [], [], []

    async def probe(end: float) -> None:
        while (asked := time.monotonic()) < end:
            status, _ = await Caller(server.port).send(PROBE)
            probes.append(time.monotonic() - asked if status == 200 else np.inf)
            await asyncio.sleep(0.02)

    async def flood(offered: float) -> float:
        """Returns the rate of answers while it lasts."""
        begin, sent, before = time.monotonic(), 0, statuses[200]
        probing = asyncio.create_task(probe(begin + seconds))
        while (passed := time.monotonic() - begin) < seconds:
            while sent < passed * offered and idle:
                idle.pop().write(request)
                sent += 1
            await asyncio.sleep(0.005)
        answered = statuses[200] - before
        await probing
        while len(idle) < connections:
            await asyncio.sleep(0.02)
        return answered / passed

    with start(root) as server:
        await capacity_of(server, request, 1)  # Until the engines are warm.
        connect = asyncio.get_running_loop().create_connection
        for _ in range(connections):
            await connect(lambda: Flooder(idle, statuses), "127.0.0.1", server.port)
        await Caller(server.port).send(PROBE)  # It is accepted last, so now the others have been.
        capacities = [await capacity_of(server, request, seconds)]
        for _ in range(rounds):
            rates.append(await flood(10 * np.mean(capacities)))
            capacities.append(await capacity_of(server, request, seconds))
    seen, capacity = sorted(statuses), np.mean(capacities)
    goodput = np.mean(rates) / capacity
    offered = statuses.total() / rounds / seconds
    load = f"{offered:,.0f} requests/s against a capacity of {capacity:.0f}"
    return [
        Row(f"Statuses at {load}", " and ".join(map(str, seen)), seen == [200, 503]),
        Row("Goodput meanwhile", f"{goodput:.0%} of capacity", goodput >= 0.8),
        Row(f"Slowest of {len(probes)} probes", f"{max(probes) * 1e3:.0f} ms", max(probes) < 0.1),
    ]


async def deadlines(root: Path) -> list[Row]:
    counter(root / "counter")
    request = post("/v1/models/counter:predict", {"inputs": ENDLESS}, "X-Request-Timeout: 0.2")
    late = []

    async def call() -> None:
        caller = Caller(server.port)
        for _ in range(10):
            asked = time.monotonic()
            status, _ = await caller.send(request)
            late.append(time.monotonic() - asked - 0.2 if status == 504 else np.inf)

    with start(root) as server:
        await together(16, call)
    measure = f"Latest of {len(late)} deadlines, all engines in endless loops"
    return [Row(measure, f"{max(late) * 1e3:.0f} ms late", max(late) < 0.05)]


async def cycles(root: Path) -> list[Row]:
    build(root / ".race")
    shutil.move(root / ".race/wide", root / "m")
    request = post_tensor("m", np.ones((4, 512), "float32"))
    samples = []
    with start(root) as server:
        caller = Caller(server.port)
        for cycle in range(1, 221):
            for step in ("load", None, "unload"):
                sent = post(f"/v2/repository/models/m/{step}", b"", ADMIN) if step else request
                assert (await caller.send(sent))[0] == 200
            if cycle in (20, 220):
                await asyncio.sleep(1)
                samples.append(usage(server))
    return [flat("200 load and unload cycles of a 20 MiB model", *samples)]


def varied_requests(count: int) -> Iterator[bytes]:
    random = np.random.default_rng(0)
    for rows, length in zip(
        random.integers(1, 9, count), random.integers(1, 200, count), strict=True
    ):
        yield post_tensor("norms", np.ones((rows, 4, length, 6), "float32"))


async def shapes(root: Path) -> list[Row]:
    shutil.copytree(LAYERS / "paddle3/norms", root / "norms")
    samples = []

    async def call(caller: Caller) -> None:
        for request in requests:
            assert (await caller.send(request))[0] == 200

    with start(root) as server:
        callers = [Caller(server.port) for _ in range(8)]
        for count in (10_000, 100_000):
            requests = varied_requests(count)
            await asyncio.gather(*map(call, callers))
            samples.append(usage(server))
    return [flat("100,000 requests of varied shapes", *samples)]


async def spike(root: Path) -> list[Row]:
    shutil.copytree(LAYERS / "paddle3/deep_mlp", root / "m")
    large_json = post("/v1/models/m:predict", {"inputs": [[0.123456] * 8] * 200_000})
    with start(root) as server:
        caller = Caller(server.port)
        await caller.send(post_tensor("m", np.ones((1, 8), "float32")))
        before = usage(server)[0]
        for request in (post_tensor("m", np.ones((1_900_000, 8), "float32")), large_json):
            assert (await caller.send(request))[0] == 200
        peak = usage(server)[0]
        await asyncio.sleep(13)
        after, cpu = usage(server)[0], cpu_seconds(server)
        await asyncio.sleep(5)
        idle = (cpu_seconds(server) - cpu) / 5
    memory = f"{before:.0f}, {peak:.0f}, then {after:.0f} MiB"
    return [
        Row(
            "Memory before two huge requests, after them, and 13 s later",
            memory,
            after < 1.2 * before,
        ),
        Row("Idle CPU", f"{idle:.2%} of a core", idle < 0.01),
    ]


PARTS = {
    part.__name__: part for part in (reloads, overload, deadlines, cycles, shapes, spike, mixed)
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--workers", default="", help="instead of the server's default")
    options = parser.parse_args()
    os.environ["JITSERVE_WORKERS"] = options.workers
    names, rows = options.parts, []
    print("| Measure | Result | Holds |\n| --- | --- | --- |")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            for row in uvloop.run(asyncio.wait_for(PARTS[name](Path(folder)), 600)):
                print(
                    f"| {row.measure} | {row.result} | {'yes' if row.holds else 'NO'} |", flush=True
                )
                rows.append(row)
    return 0 if all(row.holds for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
