"""Live progress. One rewritten line, since a richer display would pause the load as it draws."""

import shutil
from time import perf_counter
from typing import TextIO

from jitserve.bench.recorder import Recorder
from jitserve.bench.results import Step
from jitserve.bench.wording import number

_BAR = 20
_EVERY_ON_A_TERMINAL = 0.25
_EVERY_IN_A_LOG = 10.0


class Progress:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._is_live = stream.isatty()
        self._every = _EVERY_ON_A_TERMINAL if self._is_live else _EVERY_IN_A_LOG
        self.begin("", 1.0)

    def begin(self, label: str, seconds: float) -> None:
        self._label, self._seconds = label, seconds
        self._shown_at, self._shown_successes = perf_counter(), 0

    def update(self, recorder: Recorder) -> None:
        now = perf_counter()
        if now - self._shown_at < self._every:
            return
        successes = recorder.successes
        rate = (successes - self._shown_successes) / (now - self._shown_at)
        self._shown_at, self._shown_successes = now, successes
        done = min(1.0, (now - recorder.started_at) / self._seconds)
        bar = f"[{'#' * round(done * _BAR):-<{_BAR}}]" if self._is_live else f"{done:.0%}"
        line = f"{bar} {self._label}: {rate:,.0f}/s, {recorder.errors.total():,} errors"
        if self._is_live:
            self._write(f"\r{line[: shutil.get_terminal_size().columns - 1]}\x1b[K")
        else:
            self._write(f"{line}\n")

    def clear(self) -> None:
        if self._is_live:
            self._write("\r\x1b[K")

    def finish(self, step: Step) -> None:
        p99 = f", p99 {number(step.latency_ms.p99)} ms" if step.latency_ms else ""
        held = {None: "", True: ": holds", False: ": does not hold"}[step.held]
        errors = step.requests - step.successes
        self._write(f"{step.load}: {number(step.throughput)}/s{p99}, {errors:,} errors{held}\n")

    def _write(self, text: str) -> None:
        self._stream.write(text)
        self._stream.flush()
