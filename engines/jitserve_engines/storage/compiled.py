"""Compiled functions: all that a back end needs, without the saved files or the ONNX libraries."""

import dataclasses
import logging
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from jitserve_engines.storage.store import Span, Store
from jitserve_engines.tensors.signature import Attribute, TensorSpec, Traits

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
EVERY_OPTIMISER = "every optimiser"
"""In `disabled`, it stands for all of them, also those that a later release adds."""

_log = logging.getLogger(__name__)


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
    for_cpu: Span
    """`portable`, with the edits that only onnxruntime's kernels for the CPU need."""
    optimised: Span | None = None
    """As onnxruntime optimised it for this processor, with packed weights."""
    traits: Traits = dataclasses.field(default_factory=Traits)
    disabled: tuple[str, ...] = ()
    """The optimisers of onnxruntime that no session of it may run, beside the inexact ones."""
    notes: tuple[str, ...] = ()
    """For the log: each optimisation that it does without, and why."""

    @property
    def is_plain(self) -> bool:
        return EVERY_OPTIMISER in self.disabled

    def plain(self) -> "CompiledFunction":
        return self.without((EVERY_OPTIMISER,))

    def without(self, names: tuple[str, ...]) -> "CompiledFunction":
        disabled = tuple(dict.fromkeys(self.disabled + names))
        return dataclasses.replace(self, optimised=None, disabled=disabled)

    def noting(self, note: str) -> "CompiledFunction":
        return dataclasses.replace(self, notes=(*self.notes, note))

    def log_notes(self) -> None:
        for note in self.notes:
            _log.warning("function '%s' runs without %s.", self.name, note)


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

    def log_notes(self) -> None:
        for function in self.functions:
            function.log_notes()


def _describe(function: CompiledFunction) -> dict[str, Any]:
    return {
        "name": function.name,
        "inputs": [(spec.name, spec.dtype.name, spec.shape) for spec in function.inputs],
        "outputs": [(spec.name, spec.dtype.name, spec.shape) for spec in function.outputs],
        "weight_bytes": function.weight_bytes,
        "portable": function.portable,
        "source": function.source,
        "for_cpu": function.for_cpu,
        "optimised": function.optimised,
        "disabled": function.disabled,
        "notes": function.notes,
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
        Span(*described["for_cpu"]),
        Span(*described["optimised"]) if described["optimised"] else None,
        Traits(**described["traits"]),
        tuple(described["disabled"]),
        tuple(described["notes"]),
    )


def _spec(name: str, dtype: str, shape: list[int] | None) -> TensorSpec:
    return TensorSpec(name, np.dtype(dtype), None if shape is None else tuple(shape))
