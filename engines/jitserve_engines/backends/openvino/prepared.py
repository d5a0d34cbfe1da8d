"""A function's graph as OpenVINO gets it, and its place in the compile cache."""

import importlib.metadata
import math
from dataclasses import dataclass
from typing import NamedTuple

from jitserve_engines.errors import DeviceError
from jitserve_engines.storage import cache
from jitserve_engines.storage.compiled import CompiledFunction
from jitserve_engines.storage.store import Span, Store
from jitserve_engines.tensors.signature import Array


class Incompatible(DeviceError):
    """Why a function is left to onnxruntime, in words that follow "because"."""


class Weight(NamedTuple):
    """An input of the graph that stands for a float32 tensor in the function's store."""

    name: str
    offset: int
    shape: tuple[int, ...]

    def mapped(self, store: Array) -> Array:
        return store[self.offset :][: 4 * math.prod(self.shape)].view("float32").reshape(self.shape)


@dataclass(frozen=True)
class PreparedGraph:
    serialized: bytes
    """Its last output says whether the others can be trusted."""
    input_names: tuple[str, ...]
    weights: tuple[Weight, ...]


def cache_key(function: CompiledFunction, *topic: object) -> str | None:
    """None for a function that is itself not in the cache."""
    version = importlib.metadata.version("openvino")
    return cache.key_beside(function.store, function.name, version, topic)


def recall(function: CompiledFunction) -> PreparedGraph | Incompatible | None:
    """The verdict of an earlier load, if there was one."""
    key = cache_key(function, "verdict")
    if key is None or (store := cache.find(key)) is None:
        return None
    kept = store.manifest
    if "incompatible" in kept:
        return Incompatible(kept["incompatible"])
    weights = tuple(Weight(name, offset, tuple(shape)) for name, offset, shape in kept["weights"])
    return PreparedGraph(store.read(Span(*kept["graph"])), tuple(kept["inputs"]), weights)


def remember(function: CompiledFunction, verdict: PreparedGraph | Incompatible) -> None:
    def fill(store: Store) -> None:
        if isinstance(verdict, Incompatible):
            store.seal({"incompatible": str(verdict)})
        else:
            graph = store.add(verdict.serialized)
            store.seal({"graph": graph, "inputs": verdict.input_names, "weights": verdict.weights})

    if key := cache_key(function, "verdict"):
        cache.build(key, fill)
