"""Rewrites a layer's functions without giving each its own copy of weights that they share.

Rewrites fold scales into weights. Where functions scale one weight differently, that would store
it once for each, so such weights are hidden from the rewrites.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import onnx_ir as ir
from onnx_ir.passes import common

from jitserve_engines.compiler import blocked_products
from jitserve_engines.compiler.packing import KEEPS_WEIGHTS, SHARES_LARGE_WEIGHTS
from jitserve_engines.compiler.passes.rewrite import rewrite
from jitserve_engines.tensors.contents import bytes_of
from jitserve_engines.tensors.signature import Array

_SMALLEST_BYTES = 16 << 10
_TOLERATED_GROWTH = 0.1


def rewrite_together(models: Mapping[str, ir.Model]) -> dict[str, ir.Model]:
    """The rewritten models. Those given may be changed."""
    if len(models) == 1:
        (only,) = models.values()
        rewrite(only)
        return dict(models)
    for model in models.values():
        common.LiftConstantsToInitializersPass(size_limit=_SMALLEST_BYTES // 8)(model)
    before = _distinct_by_size(models.values())
    folded = {name: model.clone() for name, model in models.items()}
    for model in (*models.values(), *folded.values()):
        model.meta[SHARES_LARGE_WEIGHTS] = max(before, default=0) >= blocked_products.SMALLEST_BYTES
    for model in folded.values():
        rewrite(model)
    after = _distinct_by_size(folded.values())
    copies = {size: after[size] - n for size, n in before.items() if after.get(size, 0) > n}
    if _total_bytes(copies) <= _TOLERATED_GROWTH * _total_bytes(before):
        return folded
    for model in models.values():
        copied = [value for value, array in _weights(model) if array.nbytes in copies]
        _rewrite_around(copied, model)
    return dict(models)


def _rewrite_around(weights: list[ir.Value], model: ir.Model) -> None:
    """To the rewrites, `weights` look like inputs, whose values they cannot know."""
    graph = model.graph
    hidden = [(value, value.const_value) for value in weights if value not in graph.inputs]
    for value, tensor in hidden:
        assert value.name is not None and tensor is not None
        del graph.initializers[value.name]
        value.const_value = None
        value.dtype, value.shape = tensor.dtype, ir.Shape(tensor.shape.numpy())
        graph.inputs.append(value)
    rewrite(model)
    for value, tensor in hidden:
        graph.inputs.remove(value)
        value.const_value = tensor
        graph.register_initializer(value)
    model.meta[KEEPS_WEIGHTS] = True


def _distinct_by_size(models: Iterable[ir.Model]) -> dict[int, int]:
    """How many different weights there are of each size in bytes."""
    digests: dict[int, set[bytes]] = defaultdict(set)
    for model in models:
        for _, array in _weights(model):
            digests[array.nbytes].add(hashlib.sha256(bytes_of(array).data).digest())
    return {size: len(different) for size, different in digests.items()}


def _total_bytes(counts: Mapping[int, int]) -> int:
    return sum(size * count for size, count in counts.items())


def _weights(model: ir.Model) -> Iterator[tuple[ir.Value, Array]]:
    for value in model.graph.initializers.values():
        tensor = value.const_value
        if tensor is None or not tensor.dtype.is_floating_point():
            continue
        if tensor.nbytes >= _SMALLEST_BYTES:
            yield value, tensor.numpy()
