"""Runs products with large weights as 1x1 convolutions in onnxruntime's blocked layout.

With AVX-512, that kernel reads a weight in one stream for each block of outputs, and is faster than
the one for matrices. It edits the graph that onnxruntime has optimised, so no other device sees it.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from jitserve_engines.compiler.blocked_layout import DOMAIN, attributes_of, block_size, names_read
from jitserve_engines.storage.store import Store
from jitserve_engines.tensors.contents import bytes_of

NAME = "BlockedProducts"
"""Among a function's disabled optimisers, it keeps its products as they are."""
SMALLEST_BYTES = 4 << 20
"""With a smaller weight, neither kernel is faster."""

_BLOCK = 16
_PRODUCTS = {("", "Gemm"), ("com.microsoft", "FusedGemm")}
_PLAIN = {"alpha": 1, "beta": 1, "transA": 0, "activation": b"Relu"}


def convolve_products(
    model: onnx.ModelProto, store: Store, read: Callable[[TensorProto], bytes]
) -> None:
    """`read` gives an external weight's contents. The new weights go into `store`."""
    graph = model.graph
    weights = {each.name: each for each in graph.initializer}
    uses = Counter(names_read(graph))
    for place, node in reversed(list(enumerate(graph.node))):
        if (node.domain, node.op_type) not in _PRODUCTS or uses[node.input[1]] != 1:
            continue
        weight = weights.get(node.input[1])
        if weight is None or not _suits(node, weight, weights) or block_size() != _BLOCK:
            continue
        matrix = np.frombuffer(read(weight), np.float32).reshape(weight.dims)
        matrix = matrix if attributes_of(node).get("transB") else matrix.T
        _store_in_blocks(weight, matrix, store)
        steps = _as_convolution(node, len(matrix), matrix.shape[1], graph)
        del graph.node[place]
        for step in reversed(steps):
            graph.node.insert(place, step)
        if all(each.domain != DOMAIN for each in model.opset_import):
            model.opset_import.append(helper.make_opsetid(DOMAIN, 1))


def _suits(node: onnx.NodeProto, weight: TensorProto, weights: dict[str, TensorProto]) -> bool:
    attributes = attributes_of(node)
    if any(attributes.get(name, plain) != plain for name, plain in _PLAIN.items()):
        return False
    if weight.data_type != TensorProto.FLOAT or len(weight.dims) != 2 or not weight.external_data:
        return False
    inputs, outputs = weight.dims[:: -1 if attributes.get("transB") else 1]
    biases = [weights.get(name) for name in node.input[2:] if name]
    has_plain_bias = all(each is not None and list(each.dims) == [outputs] for each in biases)
    is_whole = not inputs % _BLOCK and not outputs % _BLOCK
    return has_plain_bias and is_whole and 4 * inputs * outputs >= SMALLEST_BYTES


def _store_in_blocks(weight: TensorProto, matrix: Any, store: Store) -> None:
    """From [outputs, inputs]. Within a pair of blocks, the outputs are the last axis."""
    blocks = matrix.reshape(len(matrix) // _BLOCK, _BLOCK, -1, _BLOCK).transpose(0, 2, 3, 1)
    offset, length = store.add(bytes_of(blocks).data)
    weight.dims[:] = *matrix.shape, 1, 1
    del weight.external_data[:]
    for key, value in {"location": store.name, "offset": offset, "length": length}.items():
        weight.external_data.add(key=key, value=str(value))


def _as_convolution(
    node: onnx.NodeProto, outputs: int, inputs: int, graph: onnx.GraphProto
) -> list[onnx.NodeProto]:
    """The rows become the pixels of an image that is one pixel high.

    No rows must become no images, since a convolution refuses a width of 0. They do, because a 0 in
    a reshape's target keeps the operand's size, which is 1.
    """
    x, *parameters = node.input
    names = (f"{node.output[0]}#blocked.{n}" for n in itertools.count())
    pixels, shape, as_image, image, blocked, mixed, result = itertools.islice(names, 7)
    as_pixels, leading, as_rows = itertools.islice(names, 3)
    targets = {as_pixels: [-1, 1, 1, inputs], leading: [-1, 1], as_rows: [-1, outputs]}
    for name, sizes in targets.items():
        graph.initializer.append(numpy_helper.from_array(np.array(sizes, np.int64), name))
    activation = {key: each for key, each in attributes_of(node).items() if key == "activation"}
    step = functools.partial(helper.make_node, domain=DOMAIN)
    return [
        helper.make_node("Reshape", [x, as_pixels], [pixels], pixels),
        helper.make_node("Shape", [x], [shape], shape),
        helper.make_node("Concat", [leading, shape], [as_image], as_image, axis=0),
        helper.make_node("Reshape", [pixels, as_image], [image], image),
        step("ReorderInput", [image], [blocked], blocked, channels_last=1),
        step("Conv", [blocked, *parameters], [mixed], node.name, **activation),
        step("ReorderOutput", [mixed], [result], result, channels=outputs, channels_last=1),
        helper.make_node("Reshape", [result, as_rows], node.output, as_rows),
    ]
