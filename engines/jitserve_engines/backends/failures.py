"""What all back ends need to word a failure so that a caller can act on it."""

import re
from collections.abc import Sequence

from jitserve_engines.errors import DeadlineError
from jitserve_engines.tensors.signature import Array, TensorSpec, describe_array

_NOISE = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        r"\[ONNXRuntimeError\] : \d+ : \w+ : ",
        r"(?<!\S)\S+\.(?:cc|h|cpp|cu):\d+ .*? was false\. ?",
        r"(?<!\S)\S+\.(?:cc|h|cpp|cu):\d+ [^(]*::[^(]*\(.*?\)(?: const)?(?: \[with .*?\])? ",
        r"(?<!\S)\S+\.(?:cc|h|cpp|cu):\d+ \S+ ",
        r"Stacktrace:.*",
        r" ; GPU=-?\d+ ; .*",  # The host's name, and a line of source code.
    )
]
_LONGEST_REASON = 400
_LONGEST_READ = 4096


def start_of(error: Exception | str) -> str:
    """A message may quote a whole input, and searching it would hold the interpreter for long."""
    return str(error)[:_LONGEST_READ]


def plain(message: str) -> str:
    """A message of onnxruntime's without its source paths and C++ signatures."""
    message = start_of(message)
    for noise in _NOISE:
        message = noise.sub("", message)
    return " ".join(message.split()).rstrip(". ")[:_LONGEST_REASON]


def cancelled() -> DeadlineError:
    return DeadlineError("the call was stopped before it finished.")


def describe(specs: Sequence[TensorSpec], inputs: Sequence[Array]) -> str:
    parts = []
    for spec, array in zip(specs, inputs, strict=False):
        part = f"'{spec.name}': {describe_array(array)}"
        if array.dtype.kind in "iu" and array.size:
            part += f" with values from {array.min()} to {array.max()}"
        parts.append(part)
    return f"Got {', '.join(parts) or 'no inputs'}."
