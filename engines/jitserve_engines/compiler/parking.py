"""Moves large weights out of memory and into the store, before onnxruntime makes its own copies."""

from collections.abc import Iterable, Iterator
from typing import TypeGuard

import onnx_ir as ir

from jitserve_engines.graph.reading import all_graphs
from jitserve_engines.storage.store import Span, Store
from jitserve_engines.tensors.contents import bytes_of
from jitserve_engines.tensors.signature import Array

_SMALLEST_BYTES = 256 << 10


class ParkedTensor(ir.LazyTensor):
    """Its values are mapped from the store, and only while somebody holds them."""

    def __init__(self, like: ir.TensorProtocol, store: Store, span: Span) -> None:
        dtype, shape = like.dtype, like.shape.numpy()

        def mapped() -> ir.Tensor[Array]:
            array = store.view()[span.offset :][: span.length].view(dtype.numpy()).reshape(shape)
            array.flags.writeable = False
            return ir.Tensor(array, dtype)

        super().__init__(mapped, dtype, ir.Shape(shape), name=like.name)
        self.store, self.span = store, span


def park_weights(models: Iterable[ir.Model], originals: Iterable[ir.Model], store: Store) -> None:
    """Those of `models`, which the store needs anyway, and the same ones in `originals`."""
    if store.in_memory:
        return
    weights, others = list(_weights(models)), list(_weights(originals))
    spans: dict[int, Span] = {}
    for _, tensor in weights:
        if id(tensor.raw) not in spans:
            spans[id(tensor.raw)] = store.add(bytes_of(tensor.numpy()).data)
    for value, tensor in (*weights, *others):
        if (span := spans.get(id(tensor.raw))) is not None:
            value.const_value = ParkedTensor(tensor, store, span)


def _weights(models: Iterable[ir.Model]) -> Iterator[tuple[ir.Value, ir.Tensor[Array]]]:
    for graph in (graph for model in models for graph in all_graphs(model)):
        for value in graph.initializers.values():
            if _is_large(tensor := value.const_value):
                yield value, tensor


def _is_large(tensor: object) -> TypeGuard[ir.Tensor[Array]]:
    if not isinstance(tensor, ir.Tensor) or tensor.dtype == ir.DataType.STRING:
        return False
    return tensor.dtype.bitwidth >= 8 and tensor.nbytes >= _SMALLEST_BYTES
