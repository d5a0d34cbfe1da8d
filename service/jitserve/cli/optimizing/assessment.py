"""Runs a task on some samples, and compares its answers with the original's."""

import random
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from jitserve.cli.optimizing.measures import Accuracy, Measure
from jitserve.cli.optimizing.pipeline import Listener, Pipeline
from jitserve.cli.optimizing.samples import TaskInput
from jitserve_engines.errors import InputError
from jitserve_engines.runtime.engine import Engine
from jitserve_engines.tensors.signature import Array

_KEPT_CALLS = 300
_KEPT_BYTES = 512 << 20
_TIMING_SECONDS = 3.0


class Assessment:
    def __init__(self, original: Pipeline, measure: Measure, samples: Sequence[TaskInput]) -> None:
        """Raises `InputError` for a sample that the original refuses, or if it finds nothing."""
        self.calls: dict[str, list[list[Array]]] = defaultdict(list)
        """By part, the inputs that the original's layers got: all, or a fair choice."""
        self._original, self._measure, self._samples = original, measure, samples
        self._heard: dict[str, int] = defaultdict(int)
        self._random = random.Random(0)
        self._expected = [self._answer(original, each, {}, self._keep) for each in samples]
        measure.compare([(each, each) for each in self._expected])

    def accuracy(self, pipeline: Pipeline, engines: Mapping[str, Engine]) -> Accuracy:
        got = (self._answer(pipeline, each, engines) for each in self._samples)
        return self._measure.compare(list(zip(self._expected, got, strict=True)))

    def seconds(self, other: Pipeline) -> tuple[float, float]:
        """Processor time for a sample, in the original and in `other`. They take turns."""
        rounds: list[list[float]] = []
        end = time.monotonic() + _TIMING_SECONDS
        for sample in self._samples:
            turns = [[self._time(p, sample) for p in (self._original, other)] for _ in range(2)]
            rounds.append([min(each) for each in zip(*turns, strict=True)])
            if time.monotonic() > end:
                break
        before, after = (sum(each) / len(rounds) for each in zip(*rounds, strict=True))
        return before, after

    def _time(self, pipeline: Pipeline, sample: TaskInput) -> float:
        start = time.process_time()
        self._answer(pipeline, sample, {})
        return time.process_time() - start

    def _answer(
        self,
        pipeline: Pipeline,
        sample: TaskInput,
        engines: Mapping[str, Engine],
        listener: Listener | None = None,
    ) -> Any:
        arguments = {**self._measure.options, **sample.arguments()}
        try:
            return pipeline.run(self._measure.function, arguments, engines, listener)
        except InputError as error:
            raise InputError(f"{sample.place}: {error}") from error

    def _keep(self, part: str, inputs: list[Array]) -> None:
        """Once there is no room, each call has the same chance of a place."""
        kept = self.calls[part]
        self._heard[part] += 1
        nbytes = sum(array.nbytes for call in kept for array in call)
        if len(kept) < _KEPT_CALLS and nbytes < _KEPT_BYTES:
            kept.append([array.copy() for array in inputs])
        elif (place := self._random.randrange(self._heard[part])) < len(kept):
            kept[place] = [array.copy() for array in inputs]
