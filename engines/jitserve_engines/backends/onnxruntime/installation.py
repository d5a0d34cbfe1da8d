"""Notices a broken installation of onnxruntime.

onnxruntime and onnxruntime-gpu own the same files. The last one installed counts, and uninstalling
either breaks the other.
"""

import importlib.metadata
import importlib.util

from jitserve_engines.errors import DeviceError

GPU_BUILD = "onnxruntime-gpu"
REINSTALL = "pip install --force-reinstall --no-deps"


def require_onnxruntime() -> None:
    """Raises `DeviceError` if only leftovers are there, which Python takes for an empty package."""
    if (spec := importlib.util.find_spec("onnxruntime")) is not None and spec.origin is None:
        name = GPU_BUILD if is_installed(GPU_BUILD) else "onnxruntime"
        raise DeviceError(
            "onnxruntime's files are gone, as after uninstalling one of onnxruntime and "
            f"{GPU_BUILD}, which share them. Run: {REINSTALL} {name}"
        )


def is_installed(distribution: str) -> bool:
    return any(True for _ in importlib.metadata.distributions(name=distribution))
