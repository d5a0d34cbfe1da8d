"""Request bodies that a function accepts, for `/docs` and the start-up message."""

import math
from collections.abc import Sequence

from jitserve.api.codecs.json_writing import dumps, tensor_json
from jitserve.repository.served import ServedFunction
from jitserve_engines.samples import invent_inputs
from jitserve_engines.signature import Array


def example_size(function: ServedFunction) -> int:
    """About how many elements the example has."""
    if function.example is not None:
        return sum(array.size for array in function.example)
    return sum(abs(math.prod(spec.shape or ())) for spec in function.signature.inputs)


def example_body(function: ServedFunction) -> bytes:
    specs = function.signature.inputs
    arrays: Sequence[Array] = invent_inputs(specs) if function.example is None else function.example
    inputs = {spec.name: tensor_json(array) for spec, array in zip(specs, arrays, strict=True)}
    return dumps({"inputs": inputs})
