"""Whose fault a failure on a GPU is. The messages have the forms of onnxruntime's source."""

import numpy as np
import pytest

from jitserve_engines.backends.gpu import errors
from jitserve_engines.backends.onnxruntime import errors as cpu_errors
from jitserve_engines.errors import DeviceError, InputError, TooLargeError
from tests.engines.runtime.graphs import engine_for, random
from tests.layers import assert_matches

SUM = "(float[n] a, float[m] b) => (float[n] y) { y = Add(a, b) }"
ENQUEUE = "TensorRT EP execution context enqueue failed."
DEVICES_FAULTS = [
    "CUDA failure 700: an illegal memory access was encountered",
    "CUDA failure 209: no kernel image is available for execution on the device",
    "CUDA error cudaErrorECCUncorrectable:uncorrectable ECC error encountered",
    "CUDNN failure 5000: CUDNN_STATUS_EXECUTION_FAILED",
    "CUDNN failure 5003: CUDNN_STATUS_EXECUTION_FAILED_CUDART",
    "CUDNN failure 4000: CUDNN_STATUS_INTERNAL_ERROR",
    "CUDNN failure 1001: CUDNN_STATUS_NOT_INITIALIZED",
    "CUDNN failure 3007: CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH",
    "CUDNN_FE failure 11: CUDNN_BACKEND_API_FAILED",
    "CUBLAS failure 13: the function failed to launch on the GPU",
    "CUBLAS failure 1: CUBLAS_STATUS_NOT_INITIALIZED",
    "CUFFT failure 5: CUFFT_INTERNAL_ERROR",
    "cuDNN is unavailable for CUDA Execution Provider: libcudnn.so.9",
    "TensorRT EP failed to create engine from network",
    ENQUEUE.rstrip("."),
]


def reported(failure):
    return (
        "[ONNXRuntimeError] : 1 : FAIL : Non-zero status code returned while running Conv node. "
        f"Name:'Conv #1' Status Message: {failure} ; GPU=0 ; hostname=secret ; "
        "file=/src/cuda/nn/conv.cc ; line=455 ; expr=cudnnConvolutionForward(handle); "
    )


def error_for(failure):
    error = errors.run_error(RuntimeError(reported(failure)), [], [], "cuda:0")
    assert "secret" not in str(error)
    return error


@pytest.mark.parametrize("failure", DEVICES_FAULTS)
def test_a_failure_of_the_device_is_not_the_callers(failure):
    error = error_for(failure)
    assert type(error) is DeviceError
    assert failure in str(error)


@pytest.mark.parametrize(
    ("failure", "kind"),
    [
        ("CUDA failure 2: out of memory", TooLargeError),
        ("CUBLAS failure 3: the resource allocation failed", TooLargeError),
        ("CUDNN failure 4004: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", TooLargeError),
        ("CUDNN failure 2000: CUDNN_STATUS_BAD_PARAM", InputError),
        ("CUDNN failure 3000: CUDNN_STATUS_NOT_SUPPORTED", InputError),
        ("CUBLAS failure 7: an unsupported value or parameter was passed", InputError),
        ("CUDA error cudaErrorInvalidConfiguration:invalid configuration argument", InputError),
        ("Failed to initialize CUDNN Frontend CUDNN_FE failure 3: INVALID_VALUE", InputError),
        ("TensorRT EP failed to call nvinfer1::IExecutionContext::setInputShape() ", InputError),
        ("left operand cannot broadcast on dim 0", InputError),
    ],
)
def test_lack_of_memory_and_bad_sizes_are_the_callers(failure, kind):
    assert type(error_for(failure)) is kind


def test_a_callers_text_cannot_pose_as_a_device_failure():
    failure = RuntimeError(reported("cannot parse 'CUDA failure 700: '"))
    assert type(cpu_errors.run_error(failure, [], [])) is InputError


def test_only_a_valid_call_can_show_that_the_device_has_failed(opened):
    engine = engine_for(SUM, "tensorrt:0")
    for session in opened:
        session.fault = reported(DEVICES_FAULTS[3])
    with pytest.raises(InputError, match=r"^Add cannot take"):
        engine.run([random(2), random(3)])
    with pytest.raises(DeviceError, match="'tensorrt:0' has failed: CUDNN failure 5000"):
        engine.run([random(2), random(2)])


@pytest.mark.parametrize(
    ("device", "fault", "stand_in"),
    [
        ("tensorrt:0", ENQUEUE, "CUDA"),
        ("cuda:0", reported("CUDNN failure 3000: CUDNN_STATUS_NOT_SUPPORTED"), "the CPU"),
    ],
)
def test_a_valid_call_that_a_library_refuses_is_answered(opened, caplog, device, fault, stand_in):
    engine, x = engine_for(SUM, device), np.ones(2, "float32")
    opened[-1].fault = fault
    for _ in range(2):
        assert_matches(engine.clone().run([x, x]), [2 * x])
    assert caplog.text.count(f"{stand_in} answered a call") == 1


def test_a_call_that_is_too_large_for_the_gpu_is_not_tried_on_the_cpu(opened):
    engine = engine_for(SUM, "cuda:0")
    opened[0].fault = reported("CUDA failure 2: out of memory")
    with pytest.raises(TooLargeError):
        engine.run([random(2), random(2)])
