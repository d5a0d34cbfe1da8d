"""Loads NVIDIA's libraries, and finds out which one is missing."""

import contextlib
import ctypes
import functools
import importlib
import io
import os
import re
import sys

import onnxruntime

from jitserve_engines.advice import install_advice
from jitserve_engines.backends.gpu import installation
from jitserve_engines.runtime.devices import Device

TF32_VARIABLE = "NVIDIA_TF32_OVERRIDE"

_ON_WINDOWS = sys.platform == "win32"
_NO_DEVICE = 100


def uses_tensorrt(device: Device) -> bool:
    return device.backend == "tensorrt"


def load(device: Device) -> None:
    """Finds the libraries where pip put them. What is missing shows when a session opens."""
    if uses_tensorrt(device):
        # The provider has no option against TF32, which rounds every product's operands to 10 bits.
        os.environ.setdefault(TF32_VARIABLE, "0")
    _load_cuda()
    if uses_tensorrt(device):
        with contextlib.suppress(ImportError):
            importlib.import_module("tensorrt_libs")


def what_is_missing(device: Device) -> str | None:
    """Why `device` cannot work on this machine, with the cure."""
    if (driver := _driver()) is None:
        return "NVIDIA's driver is not installed. Install it, or start the container with --gpus"
    count = ctypes.c_int()
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if status not in (0, _NO_DEVICE):
        return f"NVIDIA's driver fails with error {status}. See what nvidia-smi says"
    if device.index >= count.value:
        return f"NVIDIA's driver shows {count.value} GPUs, and they are numbered from 0"
    if missing := _load_cuda():
        return f"{', '.join(missing)} did not load. {install_advice('gpu')}"
    if uses_tensorrt(device) and _tensorrt() is None:
        major = installation.major("libnvinfer")
        return f"it needs TensorRT {major}, and no other. Run: {installation.tensorrt_command()}"
    return None


def tensorrt_fingerprint(device: Device) -> list[object]:
    """All that a built engine depends on, besides its graph."""
    name, handle = ctypes.create_string_buffer(256), ctypes.c_int()
    if (driver := _driver()) is not None and driver.cuInit(0) == 0:
        driver.cuDeviceGet(ctypes.byref(handle), device.index)
        driver.cuDeviceGetName(name, len(name), handle)
    version = None if (tensorrt := _tensorrt()) is None else tensorrt.getInferLibVersion()
    return [name.value.hex(), version, os.environ.get(TF32_VARIABLE), device.memory_limit]


@functools.cache
def _load_cuda() -> list[str]:
    """The libraries that did not load, which onnxruntime only prints."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        onnxruntime.preload_dlls()
    return re.findall(r"^Failed to load (\S+):", printed.getvalue(), re.MULTILINE)


def _driver() -> ctypes.CDLL | None:
    return _library("nvcuda.dll" if _ON_WINDOWS else "libcuda.so.1")


def _tensorrt() -> ctypes.CDLL | None:
    major = installation.major("libnvinfer")
    return _library(f"nvinfer_{major}.dll" if _ON_WINDOWS else f"libnvinfer.so.{major}")


def _library(name: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(name)
    except OSError:
        return None
