"""Estimates the memory that compiling takes at its peak, from the weights that it will hold."""

from collections.abc import Collection, Iterator

import onnx_ir as ir

from jitserve_engines.formats.onnx_file import weights_of

_PACKED_FACTOR = 1.15  # onnxruntime's own copy has padding.


def peak_bytes(originals: Collection[ir.Model], rewritten: Collection[ir.Model]) -> int:
    """The weights as read and as rewritten, onnxruntime's copy, and the one that it is packing."""
    held = {id(each): each.nbytes for m in (*originals, *rewritten) for each in weights_of(m)}
    copied = max((sum(each.nbytes for each in weights_of(m)) for m in rewritten), default=0)
    packing = max((nbytes for model in rewritten for nbytes in _packable(model)), default=0)
    return int(sum(held.values()) + _PACKED_FACTOR * copied + packing)


def _packable(model: ir.Model) -> Iterator[int]:
    """A table of embeddings is often the largest weight, and is used as it is."""
    for value in model.graph.initializers.values():
        if value.const_value is not None and {n.op_type for n in value.consumers()} != {"Gather"}:
            yield value.const_value.nbytes
