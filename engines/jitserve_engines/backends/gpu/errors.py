"""Tells a failure of the GPU from one that the inputs caused."""

import re
from collections.abc import Sequence

from jitserve_engines.backends.failures import plain
from jitserve_engines.backends.onnxruntime import errors
from jitserve_engines.errors import (
    DeviceError,
    Error,
    TooLargeError,
)
from jitserve_engines.tensors.signature import Array, TensorSpec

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


def run_error(
    error: Exception, specs: Sequence[TensorSpec], inputs: Sequence[Array], device: str
) -> Error:
    usual = errors.run_error(error, specs, inputs)
    if not isinstance(usual, TooLargeError) and (fault := _gpu_fault(str(error))):
        return DeviceError(f"device '{device}' has failed: {plain(fault)}.")
    return usual


def _gpu_fault(message: str) -> str | None:
    """The innermost failure that `message` reports, unless it comes from the inputs."""
    found: list[str] = _GPU_FAILURE.findall(message)
    return found[-1] if found and not _REFUSED_BY_GPU.search(found[-1]) else None
