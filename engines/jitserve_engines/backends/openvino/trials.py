"""Compares OpenVINO with onnxruntime at load, on invented inputs of several shapes and ranges."""

from collections.abc import Iterator

import numpy as np

from jitserve_engines.backends.openvino.limits import same_answers
from jitserve_engines.runtime.engine import Engine
from jitserve_engines.runtime.trial_runs import time_limit
from jitserve_engines.tensors.inventing import REALISTIC_SIZES, Distribution, candidates, normal
from jitserve_engines.tensors.signature import Array, describe_array

_SECONDS = 10.0
_ROWS_AND_SCALES = ((1, 2.0), (2, 30.0), (3, 1e-3))


def first_difference(reference: Engine, other: Engine) -> str | None:
    """The inputs on which both answer and differ, in words. One such input is enough."""
    with time_limit(_SECONDS) as limit:
        for seed, (rows, scale) in enumerate(_ROWS_AND_SCALES):
            tried = candidates(reference.inputs, rows, REALISTIC_SIZES, seed)
            accepted = (each for each in tried if limit.attempt(reference, each) is not None)
            if (usual := next(accepted, None)) is None:
                continue
            for inputs in (usual, list(_spread(usual, scale, seed))):
                if (got := limit.attempt(other, inputs)) is None:
                    continue
                expected = limit.attempt(reference, inputs)
                if limit.expired:
                    return None
                if expected is None or not same_answers(expected, got):
                    return _described(reference, inputs)
    return None


def _spread(inputs: list[Array], scale: float, seed: int) -> Iterator[Array]:
    """Invented floats lie between 0 and 1, where many faults do not show."""
    random, values = np.random.default_rng(seed), Distribution(normal(scale))
    for array in inputs:
        yield values.draw(array.dtype, array.shape, random) if array.dtype.kind == "f" else array


def _described(engine: Engine, inputs: list[Array]) -> str:
    pairs = zip(engine.inputs, inputs, strict=False)
    specs = (f"{spec.name}: {describe_array(array)}" for spec, array in pairs)
    return ", ".join(specs) or "no inputs"
