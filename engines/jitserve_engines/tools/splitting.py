"""Runs one large call on several devices at once, each on a share of its rows."""

import itertools
import weakref
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from jitserve_engines.backends.optional_inputs import move, optional_of
from jitserve_engines.backends.registry import parse_devices
from jitserve_engines.errors import InputError
from jitserve_engines.layer import Function
from jitserve_engines.runtime.engine import Engine, Run
from jitserve_engines.tensors.signature import Array


def split(function: Function, devices: str | Sequence[str]) -> "SplitFunction":
    """`function` on all of `devices`. Raises `InputError` unless its rows are independent."""
    if not isinstance(function, Function):
        raise InputError(f"got a {type(function).__name__}, expected layer.function(name).")
    reason = "it draws random numbers" if function.traits.random else function.traits.mixes_rows
    if reason is not None:
        raise InputError(
            f"function '{function.name}' cannot be split by rows: {reason.rstrip('.')}. "
            "Call it on one device."
        )
    engines = [move(function.engine, device) for device in parse_devices(devices)]
    return SplitFunction(function, _SplitEngine(engines))


class SplitFunction(Function):
    """Its calls give merged results, equal to those of one device."""

    def __init__(self, function: Function, engine: "_SplitEngine") -> None:
        super().__init__(function.name, engine, function.traits)
        self.inputs, self.outputs = function.inputs, function.outputs
        self._split = engine

    def run_each(
        self, inputs: Any = None, *, samples: Any = None, outputs: Sequence[str] | None = None
    ) -> dict[str, list[Array]]:
        """As `run`, but by device, in the order of the rows. Idle devices are left out."""
        chosen = self.positions(outputs)
        parts = self._split.run_each(self.bind_all(inputs, samples), Run())
        return {device: [part[n] for n in chosen] for device, part in parts.items()}


class _SplitEngine:
    def __init__(self, engines: Sequence[Engine]) -> None:
        self.inputs, self.outputs = engines[0].inputs, engines[0].outputs
        self.device = ",".join(engine.device for engine in engines)
        self.provider = ",".join(dict.fromkeys(engine.provider for engine in engines))
        self.optional = optional_of(engines[0])
        self._engines = engines
        self._workers = [ThreadPoolExecutor(1, f"jitserve-{each.device}") for each in engines]
        for worker in self._workers:
            weakref.finalize(self, worker.shutdown, wait=False)

    def run(self, inputs: Sequence[Array], run: Run | None = None) -> list[Array]:
        parts = list(self.run_each(inputs, run or Run(all_cores=False)).values())
        if len(parts) == 1:
            return parts[0]
        return [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]

    def run_each(self, inputs: Sequence[Array], run: Run) -> dict[str, list[Array]]:
        gives_optional = len(inputs) > len(self.inputs)  # The proof took those for constants.
        shares = [inputs] if gives_optional else _shares(inputs, len(self._engines))
        runs = [Run(run.all_cores, run.seed) for _ in shares]

        def stop() -> None:
            for each in runs:
                each.cancel()

        run.on_cancel(stop)
        jobs = zip(self._engines, self._workers, shares, runs, strict=False)
        futures = {
            engine.device: worker.submit(engine.run, share, own)
            for engine, worker, share, own in jobs
        }
        try:
            finished, _ = wait(futures.values(), return_when=FIRST_EXCEPTION)
            for future in finished:
                future.result()
            return {device: future.result() for device, future in futures.items()}
        except BaseException:
            stop()
            raise

    def clone(self) -> "_SplitEngine":
        return _SplitEngine([engine.clone() for engine in self._engines])

    @property
    def scratch_bytes(self) -> int:
        return sum(engine.scratch_bytes for engine in self._engines)

    def drop_scratch(self) -> None:
        for engine in self._engines:
            engine.drop_scratch()


def _shares(inputs: Sequence[Array], devices: int) -> list[Sequence[Array]]:
    """The proof of independent rows covers only inputs that are not empty and have equal rows."""
    rows = {len(array) if array.ndim and array.size else 0 for array in inputs}
    if len(rows) != 1 or not (count := rows.pop()):
        return [inputs]
    parts = min(count, devices)
    bounds = [-(-count * n // parts) for n in range(parts + 1)]
    return [[array[start:end] for array in inputs] for start, end in itertools.pairwise(bounds)]
