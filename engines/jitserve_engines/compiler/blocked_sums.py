"""Lets a convolution add a residual itself, where onnxruntime has lost track of the sizes.

Its optimiser cannot see that an image of any size keeps that size through a gate. So it leaves
the sum as an op that may broadcast, between three reshapes of its blocked layout.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import onnx

from jitserve_engines.compiler.blocked_layout import DOMAIN, attributes_of, names_read, producers_of

# Only the optimiser's and the gates' own reshapes and expansions read a blocked tensor.
_KEEPING = ("Expand", "HardSigmoid", "HardSwish", "Relu", "Reshape", "Sigmoid")


class _Extent(NamedTuple):
    """A blocked tensor has the batch of `source`, and its plane unless that is pooled."""

    source: str
    is_pooled: bool = False


def fuse_sums(graph: onnx.GraphProto) -> None:
    """`graph` is what onnxruntime has optimised."""
    extents = _extents(graph)
    for node in [each for each in graph.node if each.op_type == "Add" and not each.domain]:
        first, second = (extents.get(name) for name in node.input)
        if first is not None and first == second:
            _fuse(graph, node)


def _extents(graph: onnx.GraphProto) -> dict[str, _Extent]:
    dims = {each.name: each.dims for each in graph.initializer}
    extents: dict[str, _Extent] = {}
    for node in graph.node:
        given = [extents.get(name) for name in node.input]
        if node.domain == DOMAIN and node.op_type != "ReorderOutput":
            extent = given[0] or _Extent(node.input[0])
            if node.op_type == "GlobalAveragePool":
                extent = extent._replace(is_pooled=True)
            elif node.op_type != "Conv" or not _keeps_plane(node, dims.get(node.input[1], ())):
                extent = _Extent(node.output[0])
            extents[node.output[0]] = extent
        elif node.domain or not given or given[0] is None:
            continue
        elif node.op_type in _KEEPING:
            extents[node.output[0]] = given[0]
        elif node.op_type in ("Add", "Mul") and given[1] and given[0].source == given[1].source:
            extents[node.output[0]] = min(given[0], given[1])
    return extents


def _keeps_plane(conv: onnx.NodeProto, weight_dims: Sequence[int]) -> bool:
    settings = attributes_of(conv)
    if len(weight_dims) != 4 or set(settings.get("strides", [1])) != {1}:
        return False
    if settings.get("auto_pad", b"NOTSET") != b"NOTSET":
        return bool(settings["auto_pad"].startswith(b"SAME"))
    pads, dilations = settings.get("pads", [0] * 4), settings.get("dilations", [1, 1])
    return all(pads[n] + pads[n + 2] == dilations[n] * (weight_dims[n + 2] - 1) for n in range(2))


def _fuse(graph: onnx.GraphProto, add: onnx.NodeProto) -> None:
    producers, uses = producers_of(graph), Counter(names_read(graph))
    before = [producers[name] for name in add.input]
    after = [node for node in graph.node if add.output[0] in node.input]
    if [node.op_type for node in before + after] != ["Reshape"] * 3:
        return
    for own, other in (before, before[::-1]):
        conv = producers[own.input[0]]
        if _can_add(conv, uses) and uses[own.output[0]] == 1:
            add.CopyFrom(conv)  # In this place, the other term has been computed.
            add.input[2:] = conv.input[2] if len(conv.input) > 2 else "", other.input[0]
            add.output[0] = after[0].output[0]
            unused = [other] if uses[other.output[0]] == 1 else []
            for node in (conv, own, *after, *unused):
                graph.node.remove(node)
            return


def _can_add(node: onnx.NodeProto, uses: Mapping[str, int]) -> bool:
    """A convolution adds before its activation."""
    is_bare = len(node.input) < 4 and "activation" not in attributes_of(node)
    is_conv = (node.domain, node.op_type) == (DOMAIN, "Conv")
    return is_conv and is_bare and uses[node.output[0]] == 1
