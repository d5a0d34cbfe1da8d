"""Invented inputs, for warm-ups, probes and examples. Running them is bounded in time."""

import contextlib
import math
import threading
import time
from collections.abc import Iterator, Sequence

import numpy as np

from jitserve_engines.errors import DeadlineError, InputError
from jitserve_engines.runtime.engine import Engine, Run
from jitserve_engines.tensors.signature import DYNAMIC, Array, TensorSpec

SIZES = (4, 32, 48, 1, 3, 64, 224)
"""Sizes to try for dynamic axes. Image models often need a multiple of 32, or a height of 48."""

REALISTIC_SIZES = (48, 64, 32, 224, 4, 1, 3)
"""The same, for when it matters more to be near real inputs than to be quick."""

MOST_ELEMENTS = 1 << 24


def invent_inputs(
    specs: Sequence[TensorSpec], rows: int = 1, size: int = SIZES[0], seed: int = 0
) -> list[Array]:
    """Arrays that fit `specs`: a dynamic first axis has `rows`, other dynamic axes have `size`.

    Floats lie in [0.05, 1) and integers are 0 or 1, which most tables and domains accept.
    """
    random = np.random.default_rng(seed)
    return [_invent(spec, _shape(spec, rows, size), random) for spec in specs]


def warm(engine: Engine, seconds: float) -> list[Array] | None:
    """Run `engine` on invented inputs for at most about `seconds`.

    Returns the inputs that ran, or None if it accepted none in time. Only a failing device raises.
    """
    with time_limit(seconds) as limit:
        for inputs in candidates(engine.inputs):
            if limit.attempt(engine, inputs) is not None:
                limit.attempt(engine, inputs, all_cores=True)
                return inputs
    return None


def accepted_inputs(
    engine: Engine, sizes: Sequence[int] = SIZES, seconds: float = 10.0
) -> list[Array] | None:
    """The first invented inputs that `engine` accepts in time, if any."""
    with time_limit(seconds) as limit:
        tried = candidates(engine.inputs, sizes=sizes)
        return next((each for each in tried if limit.attempt(engine, each) is not None), None)


def candidates(
    specs: Sequence[TensorSpec], rows: int = 1, sizes: Sequence[int] = SIZES, seed: int = 0
) -> Iterator[list[Array]]:
    """Different inputs that a function might accept, likeliest first."""
    seen = []
    for size in sizes:
        shapes = [_shape(spec, rows, size) for spec in specs]
        if shapes in seen or sum(map(math.prod, shapes)) > MOST_ELEMENTS:
            continue
        seen.append(shapes)
        inputs = invent_inputs(specs, rows, size, seed)
        yield inputs
        if any(array.dtype.kind in "iu" for array in inputs):  # Sizes and divisors refuse 0.
            yield [np.ones_like(array) if array.dtype.kind in "iu" else array for array in inputs]


class TimeLimit:
    """Runs engines until a deadline, and stops the run that crosses it. See `time_limit`."""

    def __init__(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds
        self._run = Run()

    @property
    def expired(self) -> bool:
        return time.monotonic() >= self._deadline

    def attempt(
        self, engine: Engine, inputs: Sequence[Array], all_cores: bool = False
    ) -> list[Array] | None:
        """The outputs, or None if the inputs are refused or the time is up.

        The seed is fixed, so that a function that draws gives equal outputs for equal inputs.
        """
        self._run = Run(all_cores, seed=0, trial=True)
        if self.expired:
            return None
        try:
            return engine.run(inputs, self._run)
        except (InputError, DeadlineError):
            return None

    def expire(self) -> None:
        self._deadline = -math.inf
        self._run.cancel()


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[TimeLimit]:
    limit = TimeLimit(seconds)
    timer = threading.Timer(seconds, limit.expire)
    timer.daemon = True
    timer.start()
    try:
        yield limit
    finally:
        timer.cancel()
        timer.join()


def _shape(spec: TensorSpec, rows: int, size: int) -> tuple[int, ...]:
    declared = (DYNAMIC,) if spec.shape is None else spec.shape
    return tuple(
        (size if axis else rows) if length == DYNAMIC else length
        for axis, length in enumerate(declared)
    )


def _invent(spec: TensorSpec, shape: tuple[int, ...], random: np.random.Generator) -> Array:
    if spec.dtype.kind == "O":
        return np.asarray(random.choice(["text", "more text"], shape)).astype(object)
    if spec.dtype.kind in "biu":
        return np.asarray(random.integers(0, 2, shape)).astype(spec.dtype)
    # Two decimals keep examples short.
    return np.asarray(random.integers(5, 100, shape) / 100).astype(spec.dtype)
