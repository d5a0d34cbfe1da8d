"""A model server for saved Paddle jit layers and ONNX models.

Names are imported on first use, so that a client does not pay for onnxruntime.
"""

import importlib
from typing import TYPE_CHECKING, Any

from jitserve.version import __version__ as __version__
from jitserve_engines.errors import (
    DeadlineError,
    DeviceError,
    Error,
    ForbiddenError,
    GraphError,
    InputError,
    LoadError,
    NotFoundError,
    ToleranceError,
    TooLargeError,
    UnauthorizedError,
    UnavailableError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from jitserve.client import AsyncClient, Client
    from jitserve.core.errors import CallError
    from jitserve.functions.context import Context
    from jitserve.functions.marking import function
    from jitserve_engines.layer import Function, Layer
    from jitserve_engines.loading import load
    from jitserve_engines.runtime.engine import Engine
    from jitserve_engines.tensors.signature import TensorSpec
    from jitserve_engines.tools.building import Graph
    from jitserve_engines.tools.exporting import export
    from jitserve_engines.tools.splitting import split
    from jitserve_engines.tools.summary import summarize

__all__ = [
    "AsyncClient",
    "CallError",
    "Client",
    "Context",
    "DeadlineError",
    "DeviceError",
    "Engine",
    "Error",
    "ForbiddenError",
    "Function",
    "Graph",
    "GraphError",
    "InputError",
    "Layer",
    "LoadError",
    "NotFoundError",
    "TensorSpec",
    "ToleranceError",
    "TooLargeError",
    "UnauthorizedError",
    "UnavailableError",
    "UnsupportedError",
    "export",
    "function",
    "load",
    "split",
    "summarize",
]

_HOMES = {
    "AsyncClient": "jitserve.client",
    "CallError": "jitserve.core.errors",
    "Client": "jitserve.client",
    "Context": "jitserve.functions.context",
    "Engine": "jitserve_engines.runtime.engine",
    "Function": "jitserve_engines.layer",
    "Graph": "jitserve_engines.tools.building",
    "Layer": "jitserve_engines.layer",
    "TensorSpec": "jitserve_engines.tensors.signature",
    "export": "jitserve_engines.tools.exporting",
    "function": "jitserve.functions.marking",
    "load": "jitserve_engines.loading",
    "split": "jitserve_engines.tools.splitting",
    "summarize": "jitserve_engines.tools.summary",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jitserve' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
