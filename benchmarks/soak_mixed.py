"""The soak's mixed part: checked calls to one model, while others get every fault at once."""

import asyncio
import contextlib
import json
import math
import os
import re
import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from time import monotonic

import numpy as np

from benchmarks.soak_calls import MIB, PROBE, Caller, Row
from benchmarks.soak_faults import BROKEN, CUT, WRONG, Fault, Scene, all_faults, call, save_models
from tests.hungry_models import PeakMemory
from tests.onnx_models import adder
from tests.serving import children

CAP = 1024 * MIB
_CALLERS = 4
_IN_CRASH = "in the crashed worker"
_LONGEST_WAIT_SECONDS = 10  # A server of one worker must start another first.


class Crash:
    """Of one worker."""

    def __init__(self) -> None:
        self._began = self._ended = math.inf

    async def cause(self, supervisor: int) -> None:
        worker = children(supervisor)[0]
        self._began = monotonic()
        os.kill(worker, signal.SIGSEGV)
        while worker in children(supervisor):
            await asyncio.sleep(0.01)
        self._ended = monotonic()

    def name_a_cut(self, asked: float = 0) -> str:
        """For a call whose connection has broken just now."""
        is_explained = asked <= self._ended and self._began <= monotonic() <= self._ended + 1
        return _IN_CRASH if is_explained else CUT


class Watch:
    """Calls that must all be answered, and soon."""

    def __init__(self, port: int, crash: Crash) -> None:
        self.outcomes, self._seconds = Counter(), []
        self._port, self._crash = port, crash

    async def call(self, numbers: Iterator[int], end: float) -> None:
        """No two have the same answer."""
        with contextlib.closing(Caller(self._port)) as caller:
            while monotonic() < end:
                number = next(numbers)
                if body := await self._send(caller, call("good.forward", [[number]])):
                    is_right = json.loads(body)["outputs"]["y"] == [[number + 1]]
                    self.outcomes["right" if is_right else WRONG] += 1
                await asyncio.sleep(0.002)

    async def probe(self, end: float) -> None:
        while monotonic() < end:
            with contextlib.closing(Caller(self._port)) as caller:
                self.outcomes["right"] += await self._send(caller, PROBE) is not None
            await asyncio.sleep(0.05)

    def rows(self, name: str) -> list[Row]:
        median, p99, most = 1e3 * np.percentile(self._seconds, [50, 99, 100])
        times = f"{median:.1f}, {p99:.0f} and {most:,.0f} ms"
        return [
            Row(name, _listed(self.outcomes), {"right"} == self.outcomes.keys() - {_IN_CRASH}),
            Row("Their median, p99 and slowest", times, most < 1e3 * _LONGEST_WAIT_SECONDS),
        ]

    async def _send(self, caller: Caller, request: bytes) -> bytes | None:
        asked = monotonic()
        try:
            status, body = await caller.send(request)
        except BROKEN:
            self.outcomes[self._crash.name_a_cut(asked)] += 1
            caller.close()
            return None
        self._seconds.append(monotonic() - asked)
        if status == 200:
            return body
        self.outcomes[f"{status} {body[:120].decode()}"] += 1
        return None


@contextlib.contextmanager
def _unheard_server(root: Path) -> Iterator[tuple[int, int]]:
    """Its process and its port. Once it has started, nobody reads its output."""
    flags = f"--port 0 --drain-delay 0 --watch --allow-python --max-memory {CAP}"
    command = [sys.executable, "-m", "jitserve", "serve", root, *flags.split()]
    env = {**os.environ, "JITSERVE_CACHE_DIR": str(root / ".cache")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=env, text=True, **pipes) as server:
        try:
            port = next(
                m[1] for line in server.stdout if (m := re.search(r"on http.*?:(\d+)", line))
            )
            next(line for line in server.stdout if "Try it" in line)
            yield server.pid, int(port)
        finally:
            server.terminate()


async def _suffer(fault: Fault, scene: Scene, crash: Crash, seconds: float) -> Row:
    outcomes = Counter()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds), contextlib.aclosing(fault.cause(scene)) as results:
            async for outcome in results:
                outcomes[crash.name_a_cut() if outcome == CUT else outcome] += 1
    holds = outcomes.keys() & fault.due and outcomes.keys() <= {
        *fault.due,
        *fault.allowed,
        _IN_CRASH,
    }
    return Row(fault.name, _listed(outcomes), bool(holds))


def _listed(outcomes: Counter) -> str:
    return ", ".join(f"{outcome}: {times:,}" for outcome, times in outcomes.most_common())


async def mixed(root: Path, seconds: float = 36) -> list[Row]:
    adder(root / "good", 1)
    save_models(root)
    faults, crash, numbers = all_faults(), Crash(), count()

    async def crash_halfway() -> None:
        await asyncio.sleep(seconds / 2)
        await crash.cause(pid)

    with _unheard_server(root) as (pid, port), PeakMemory(pid) as peak:
        calls, probes, end = Watch(port, crash), Watch(port, crash), monotonic() + seconds
        suffered, *_ = await asyncio.gather(
            asyncio.gather(*(_suffer(each, Scene(port, root), crash, seconds) for each in faults)),
            *(calls.call(numbers, end) for _ in range(_CALLERS)),
            probes.probe(end),
            crash_halfway(),
        )
    memory = Row(
        f"Peak memory, of {CAP // MIB:,} MiB", f"{peak.bytes / MIB:,.0f} MiB", peak.bytes <= CAP
    )
    return [*calls.rows("Good calls"), *probes.rows("Probes"), memory, *suffered]
