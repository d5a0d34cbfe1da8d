"""Turns a back end's failures into our errors, in words that a caller can act on."""

import re
from collections.abc import Sequence

from jitserve_engines.errors import (
    DeadlineError,
    DeviceError,
    Error,
    InputError,
    LoadError,
    TooLargeError,
    UnsupportedError,
)
from jitserve_engines.runtime.devices import GPU_PROVIDERS
from jitserve_engines.tensors.signature import Array, TensorSpec, describe_array

_NODE = re.compile(r"while running (\S+) node\. Name:'(.*?)' Status Message: ", re.DOTALL)
_GUARD = re.compile(r"expects: (.*) #\d+", re.DOTALL)
_NAMED = re.compile(r"named: (.*?) #\d+", re.DOTALL)
_NO_MEMORY = re.compile(
    r"Failed to allocate|bad_alloc|bad_array_new_length|Integer overflow|[Ss]ize overflow"
    r"|out of memory|ALLOC(?:ATION)?_FAILED|Available memory of|length_error|max_size\(\)"
    r"|CUBLAS failure 3\b"
)
# onnxruntime words a failed call to NVIDIA's libraries as `CUDNN failure 5000: STATUS ; GPU=0 ;`.
_GPU_FAILURE = re.compile(
    r"\b(?:CU[A-Z_]+|NCCL) failure -?\d+: [^;\n]*|\bCUDA error [^;\n]*|\bcudaError[A-Z][^;\n]*"
    r"|\bCU(?:DNN|BLAS)_STATUS_\w+|\bTensorRT EP [^\n]*|Failed to initialize CUDNN Frontend"
    r"|cu(?:DNN|FFT) is unavailable[^\n]*"
)
# Those among them that sizes or values cause. Every other one is the device's.
_REFUSED_BY_GPU = re.compile(
    r"CUDA (?:failure|error) [19]\b|cudaErrorInvalid(?:Value|Configuration)"
    r"|CUBLAS failure (?:7|15)\b|CUBLAS_STATUS_(?:INVALID_VALUE|NOT_SUPPORTED)"
    r"|CUDNN_STATUS_(?:BAD_PARAM|INVALID_VALUE)"
    r"|CUDNN_STATUS_NOT_SUPPORTED(?!_ARCH|_INCOMPATIBLE|_RUNTIME|_SUBLIBRARY)"
    r"|CUDNN_FE failure \d+: (?:SHAPE_DEDUCTION_FAILED|INVALID_VALUE|GRAPH_NOT_SUPPORTED)"
    r"|CUFFT_INVALID_(?:VALUE|SIZE)|::setInputShape\(\)|::setTensorAddress\(\) for shape input"
)
_NOISE = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        r"\[ONNXRuntimeError\] : \d+ : \w+ : ",
        r"\S+\.(?:cc|h|cpp|cu):\d+ .*? was false\. ?",
        r"\S+\.(?:cc|h|cpp|cu):\d+ [^(]*::[^(]*\(.*?\)(?: const)?(?: \[with .*?\])? ",
        r"\S+\.(?:cc|h|cpp|cu):\d+ \S+ ",
        r"Stacktrace:.*",
        r" ; GPU=-?\d+ ; .*",  # The host's name, and a line of source code.
    )
]
_UNSUPPORTED = re.compile(r"NOT_IMPLEMENTED|is not a registered function/op|No Op registered")
_LONGEST_REASON = 400


def plain(message: str) -> str:
    """A message of onnxruntime's without its source paths and C++ signatures."""
    for noise in _NOISE:
        message = noise.sub("", message)
    return " ".join(message.split()).rstrip(". ")[:_LONGEST_REASON]


def load_error(function: str, error: Exception) -> LoadError:
    reason = plain(str(error))
    if _UNSUPPORTED.search(str(error)):
        return UnsupportedError({function: [reason]})
    return LoadError(f"onnxruntime refuses function '{function}': {reason}.")


def run_error(
    error: Exception, specs: Sequence[TensorSpec], inputs: Sequence[Array], device: str
) -> Error:
    """A graph that loaded fails only on its inputs, on memory, or with its device."""
    message = str(error)
    if isinstance(error, MemoryError) or _NO_MEMORY.search(message):
        return too_large(specs, inputs)
    if device.startswith(tuple(GPU_PROVIDERS)) and (fault := _gpu_fault(message)):
        return DeviceError(f"device '{device}' has failed: {plain(fault)}.")
    nodes = list(_NODE.finditer(message))
    if not nodes:
        return refusal("the function", "", plain(message), specs, inputs)
    innermost = nodes[-1]
    return refusal(innermost[1], innermost[2], plain(message[innermost.end() :]), specs, inputs)


def _gpu_fault(message: str) -> str | None:
    """The innermost failure that `message` reports, unless it comes from the inputs."""
    found: list[str] = _GPU_FAILURE.findall(message)
    return found[-1] if found and not _REFUSED_BY_GPU.search(found[-1]) else None


def refusal(
    op: str, node_name: str, reason: str, specs: Sequence[TensorSpec], inputs: Sequence[Array]
) -> InputError:
    if guard := _GUARD.match(node_name):
        return InputError(f"expected {guard[1].rstrip('.')}. {describe(specs, inputs)}")
    if named := _NAMED.match(node_name):
        op = f"op '{named[1]}' ({op})"
    because = f": {reason}" if reason else ""
    return InputError(f"{op} cannot take these inputs{because}. {describe(specs, inputs)}")


def too_large(specs: Sequence[TensorSpec], inputs: Sequence[Array]) -> TooLargeError:
    return TooLargeError(
        f"the call needs more memory than there is. {describe(specs, inputs)} Send less at once."
    )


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
