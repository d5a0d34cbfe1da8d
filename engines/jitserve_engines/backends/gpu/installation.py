"""Says what to install for a GPU."""

import importlib.util
import re
from pathlib import Path

from jitserve_engines.advice import install_advice
from jitserve_engines.backends.onnxruntime.installation import GPU_BUILD, REINSTALL, is_installed

PINNED_MAJORS = {"libcudart": 13, "libnvinfer": 10}
"""The versions of CUDA and TensorRT that the pinned onnxruntime-gpu links to."""


def missing_gpu_build(backend: str) -> str:
    """What a GPU needs, where onnxruntime has no provider for it."""
    last_steps = f"{REINSTALL} {GPU_BUILD}" + f" && {tensorrt_command()}" * (backend == "tensorrt")
    if is_installed(GPU_BUILD):
        return f"{GPU_BUILD}, whose files onnxruntime has overwritten. Run: {last_steps}"
    return f"{GPU_BUILD}. {install_advice('gpu')} && {last_steps}"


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
