"""Rounds channels up to whole blocks, so that images stay in onnxruntime's blocked layout.

It leaves that layout to pool or join images whose last block is not full, and before a convolution
that reads less than a block. Its kernels write whole blocks anyway, so spare channels cost little.
They repeat the last real channel, and the convolutions that mix channels give them no weight.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, numpy_helper

from jitserve_engines.compiler.blocked_layout import attributes_of, block_size, names_read
from jitserve_engines.compiler.passes.op_kinds import ACTIVATIONS
from jitserve_engines.tensors.signature import Array

_BY_CHANNEL = ACTIVATIONS | {
    *("Clip", "Erf", "Identity", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool"),
}
_ARITHMETIC = ("Add", "Div", "Mul", "Sub")
_MOST_WEIGHTS = 1 << 20  # Each is copied.
_PRODUCTS_A_MOVE = 64
"""Taking a number out of the layout, joining it and putting it back costs so many multiply-adds."""


@dataclass(eq=False)
class _Region:
    """Images whose channels correspond, from the convolutions that make them to those that mix."""

    channels: int
    images: list[str] = field(default_factory=list)
    makers: list[NodeProto] = field(default_factory=list)
    """Their parameters have an entry for each channel, along the first axis."""


def fill_blocks(graph: bytes, read: Callable[[TensorProto], bytes]) -> bytes:
    """`read` gives an external weight's contents."""
    if block_size() == 1:
        return graph
    model = onnx.load_model_from_string(graph)
    survey = _Survey(model.graph)
    if not (spare := survey.spare_channels(block_size())):
        return graph
    _widen(model.graph, survey, spare, read)
    return bytes(model.SerializeToString())


class _Survey:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.constants = {each.name: each for each in graph.initializer}
        self.regions: dict[str, _Region] = {}
        self.mixers: list[tuple[NodeProto, list[str]]] = []
        """Each convolution that mixes channels, with the images whose join it reads."""
        self.joins: dict[str, list[str]] = {}
        self._other_uses = Counter(names_read(graph))
        for each in graph.input:  # A run can replace it.
            self.constants.pop(each.name, None)
        for node in graph.node:
            if not node.domain and len(node.output) == 1:
                self._visit(node)

    def spare_channels(self, block: int) -> dict[_Region, int]:
        """For the regions whose every use is known, and that gain by it."""
        spare = {
            region: -region.channels % block
            for region in dict.fromkeys(self.regions.values())
            if region.channels % block and not any(self._other_uses[x] for x in region.images)
        }
        refused = [parts for name, parts in self.joins.items() if self._other_uses[name]]
        refused += [parts for node, parts in self.mixers if not self._pays(node, parts, block)]
        for parts in refused:
            for part in parts:
                spare.pop(self.regions[part], None)
        return spare

    def _pays(self, mixer: NodeProto, parts: Sequence[str], block: int) -> bool:
        outputs, inputs, *kernel = self.constants[mixer.input[1]].dims
        if len(parts) == 1:
            return bool(2 * inputs > block or math.prod(kernel) == 1)
        spare = sum(-self.regions[part].channels % block for part in parts)
        taps = math.prod(kernel) / max(1, math.prod(attributes_of(mixer).get("strides", ())))
        return bool(spare * outputs * taps <= inputs * _PRODUCTS_A_MOVE)

    def _visit(self, node: NodeProto) -> None:
        attributes = attributes_of(node)
        if node.op_type == "Constant" and "value" in attributes:
            self.constants[node.output[0]] = attributes["value"]
        elif not node.input:
            return
        elif node.op_type == "Conv":
            self._visit_convolution(node, attributes.get("group", 1))
        elif node.op_type in _ARITHMETIC:
            self._visit_arithmetic(node)
        elif node.op_type == "Concat":
            if attributes.get("axis") in (1, -3) and all(x in self.regions for x in node.input):
                self.joins[node.output[0]] = list(node.input)
                self._other_uses.subtract(node.input)
        elif (region := self.regions.get(node.input[0])) is None:
            return
        elif node.op_type == "BatchNormalization" and self._has_parameters(node, region.channels):
            self._pass_on(node, region)
            region.makers.append(node)
        elif node.op_type in _BY_CHANNEL or self._only_changes_pixels(node):
            self._pass_on(node, region)

    def _visit_convolution(self, node: NodeProto, groups: int) -> None:
        weight = self.constants.get(node.input[1]) if len(node.input) > 1 else None
        if weight is None or len(weight.dims) != 4 or not all(weight.dims):
            return
        (outputs, inputs, *_), x = weight.dims, node.input[0]
        if not self._has_parameters(node, outputs):
            return
        if groups == 1:
            parts = [x] if x in self.regions else self.joins.get(x, [])
            if sum(self.regions[part].channels for part in parts) == inputs:
                self.mixers.append((node, parts))
                self._other_uses[x] -= 1
            self.regions[node.output[0]] = _Region(outputs, [node.output[0]], [node])
        elif (
            inputs == 1 and (region := self.regions.get(x)) and region.channels == groups == outputs
        ):
            self._pass_on(node, region)
            region.makers.append(node)

    def _visit_arithmetic(self, node: NodeProto) -> None:
        images = [name for name in node.input if not self._is_number(name)]
        regions = [self.regions[name] for name in images if name in self.regions]
        if len(regions) != len(images) or len({each.channels for each in regions}) != 1:
            return
        region, other = regions[0], regions[-1]
        if other is not region:
            region.images += other.images
            region.makers += other.makers
            self.regions.update(dict.fromkeys(other.images, region))
        self._pass_on(node, region, images)

    def _pass_on(self, node: NodeProto, region: _Region, read: Sequence[str] = ()) -> None:
        self._other_uses.subtract(read or node.input[:1])
        self.regions[node.output[0]] = region
        region.images.append(node.output[0])

    def _has_parameters(self, node: NodeProto, channels: int) -> bool:
        return all(
            each is not None
            and each.data_type == TensorProto.FLOAT
            and each.dims[:1] == [channels]
            and math.prod(each.dims) <= _MOST_WEIGHTS
            for each in map(self.constants.get, filter(None, node.input[1:]))
        )

    def _is_number(self, name: str) -> bool:
        tensor = self.constants.get(name)
        return tensor is not None and len(tensor.dims) <= 4 and math.prod(tensor.dims) == 1

    def _only_changes_pixels(self, node: NodeProto) -> bool:
        attributes = attributes_of(node)
        if node.op_type == "ReduceMean":
            axes = attributes.get("axes") or self._entries(node, 1)
            return bool(axes and {2, 3, -1, -2}.issuperset(axes) and attributes.get("keepdims", 1))
        if node.op_type != "Resize" or "axes" in attributes or any(node.input[3:]):
            return False
        is_nearest = attributes.get("mode", b"nearest") == b"nearest"
        is_whole = attributes.get("coordinate_transformation_mode") == b"asymmetric"
        return is_nearest and is_whole and self._entries(node, 2)[:2] == [1, 1]

    def _entries(self, node: NodeProto, position: int) -> list[float]:
        tensor = self.constants.get(node.input[position]) if position < len(node.input) else None
        if tensor is None or tensor.external_data:
            return []
        return list(numpy_helper.to_array(tensor).ravel())


def _widen(
    graph: onnx.GraphProto,
    survey: _Survey,
    spare: dict[_Region, int],
    read: Callable[[TensorProto], bytes],
) -> None:
    changed: dict[str, Array] = {}

    def own_copy(node: NodeProto, position: int) -> str:
        """Other nodes may read the same constant."""
        name = f"{node.output[0]}#filled.{position}"
        if name not in changed:
            changed[name] = _contents(survey.constants[node.input[position]], read)
            node.input[position] = name
        return name

    for region, count in spare.items():
        for node in region.makers:
            for name in [own_copy(node, n) for n, given in enumerate(node.input) if n and given]:
                changed[name] = np.concatenate([changed[name], *[changed[name][-1:]] * count])
            for attribute in node.attribute:
                if attribute.name == "group" and attribute.i > 1:
                    attribute.i += count
    for node, parts in survey.mixers:
        regions = [survey.regions[part] for part in parts]
        ends = np.cumsum([region.channels for region in regions])
        if len(places := np.repeat(ends, [spare.get(region, 0) for region in regions])):
            name = own_copy(node, 1)
            changed[name] = np.insert(changed[name], places, 0, axis=1)
    graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in changed.items())
    for each in graph.value_info:
        parts = survey.joins.get(each.name, [each.name])
        count = sum(spare.get(survey.regions[part], 0) for part in parts if part in survey.regions)
        for size in each.type.tensor_type.shape.dim[1:2] if count else ():
            size.Clear()


def _contents(tensor: TensorProto, read: Callable[[TensorProto], bytes]) -> Array:
    if not tensor.external_data:
        return numpy_helper.to_array(tensor)
    return np.frombuffer(read(tensor), np.float32).reshape(tensor.dims)
