"""Compiled functions: all that a back end needs, without the saved files or the ONNX libraries."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from jitserve_engines.runtime.store import Span, Store
from jitserve_engines.signature import Attribute, TensorSpec, Traits

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


@dataclass(frozen=True)
class CompiledFunction:
    """Its graphs lie in `store` and refer to their weights there.

    They take and give float32 where the specs say bfloat16, which numpy bindings cannot pass.
    """

    name: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    store: Store
    weight_bytes: int
    portable: Span
    """Standard ONNX, for any back end."""
    source: Span
    """The same without the edits of `guards.py`, for saving it."""
    optimised: Span | None = None
    """As onnxruntime optimised it for this processor, with packed weights."""
    traits: Traits = dataclasses.field(default_factory=Traits)
    keeps_weights: bool = False
    """Whether optimising must leave its weights as they are. Only matters while compiling."""


@dataclass(frozen=True)
class CompiledLayer:
    functions: tuple[CompiledFunction, ...]
    attributes: tuple[Attribute, ...]
    parameter_bytes: int

    def manifest(self) -> dict[str, Any]:
        return {
            "functions": [_describe(function) for function in self.functions],
            "attributes": [dataclasses.asdict(attribute) for attribute in self.attributes],
            "parameter_bytes": self.parameter_bytes,
        }

    @classmethod
    def from_store(cls, store: Store) -> "CompiledLayer":
        return cls(
            tuple(_restore(function, store) for function in store.manifest["functions"]),
            tuple(Attribute(**attribute) for attribute in store.manifest["attributes"]),
            store.manifest["parameter_bytes"],
        )


def _describe(function: CompiledFunction) -> dict[str, Any]:
    return {
        "name": function.name,
        "inputs": [(spec.name, spec.dtype.name, spec.shape) for spec in function.inputs],
        "outputs": [(spec.name, spec.dtype.name, spec.shape) for spec in function.outputs],
        "weight_bytes": function.weight_bytes,
        "portable": function.portable,
        "source": function.source,
        "optimised": function.optimised,
        "traits": dataclasses.asdict(function.traits),
    }


def _restore(described: dict[str, Any], store: Store) -> CompiledFunction:
    return CompiledFunction(
        described["name"],
        tuple(_spec(*spec) for spec in described["inputs"]),
        tuple(_spec(*spec) for spec in described["outputs"]),
        store,
        described["weight_bytes"],
        Span(*described["portable"]),
        Span(*described["source"]),
        Span(*described["optimised"]) if described["optimised"] else None,
        Traits(**described["traits"]),
    )


def _spec(name: str, dtype: str, shape: list[int] | None) -> TensorSpec:
    return TensorSpec(name, np.dtype(dtype), None if shape is None else tuple(shape))
