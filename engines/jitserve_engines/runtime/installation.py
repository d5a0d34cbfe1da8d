"""Says what to install.

onnxruntime and onnxruntime-gpu own the same files. The last one installed counts, and uninstalling
either breaks the other.
"""

import importlib.metadata
import importlib.util
import re
from pathlib import Path

from jitserve_engines.errors import DeviceError

PINNED_MAJORS = {"libcudart": 13, "libnvinfer": 10}
"""The versions of CUDA and TensorRT that the pinned onnxruntime-gpu links to."""

_GPU_BUILD = "onnxruntime-gpu"
_REINSTALL = "pip install --force-reinstall --no-deps"


def require_onnxruntime() -> None:
    """Raises `DeviceError` if only leftovers are there, which Python takes for an empty package."""
    if (spec := importlib.util.find_spec("onnxruntime")) is not None and spec.origin is None:
        name = _GPU_BUILD if _is_installed(_GPU_BUILD) else "onnxruntime"
        raise DeviceError(
            "onnxruntime's files are gone, as after uninstalling one of onnxruntime and "
            f"{_GPU_BUILD}, which share them. Run: {_REINSTALL} {name}"
        )


def missing_gpu_build(kind: str) -> str:
    """What a device of `kind` needs, where onnxruntime has no provider for it."""
    last_steps = f"{_REINSTALL} {_GPU_BUILD}" + f" && {tensorrt_command()}" * (kind == "tensorrt")
    if _is_installed(_GPU_BUILD):
        return f"{_GPU_BUILD}, whose files onnxruntime has overwritten. Run: {last_steps}"
    return f"{_GPU_BUILD}. In jitserve's clone, run: pip install '.[gpu]' && {last_steps}"


def tensorrt_command() -> str:
    return f"pip install 'tensorrt-cu{major('libcudart')}=={major('libnvinfer')}.*'"


def major(library: str) -> int:
    return linked_majors().get(library, PINNED_MAJORS[library])


def linked_majors() -> dict[str, int]:
    """The libraries that the installed TensorRT provider links to, if there is one."""
    spec = importlib.util.find_spec("onnxruntime")
    assert spec is not None and spec.origin is not None
    files = (Path(spec.origin).parent / "capi").glob("*onnxruntime_providers_tensorrt.*")
    content = b"".join(file.read_bytes() for file in files)
    found = re.findall(rb"(cudart|nvinfer)(?:\.so\.|(?:64)?_)(\d+)(?:\.dll)?\0", content)
    return {f"lib{name.decode()}": int(version) for name, version in found}


def _is_installed(distribution: str) -> bool:
    return any(True for _ in importlib.metadata.distributions(name=distribution))
