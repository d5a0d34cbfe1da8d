"""Writes products in int8, as standard ops that onnxruntime fuses into its integer kernels.

A pointwise convolution becomes a matrix product, whose kernel gives floats, so that only its data
is rounded. Integer kernels want the channels last. Images stay so through the elementwise ops
that follow, since moving them back and forth would cost what int8 saves.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from jitserve_engines.compiler.passes.editor import Editor, free_producer
from jitserve_engines.graph.reading import attribute, constant_of, is_guard, kind_of
from jitserve_engines.tensors.signature import Array
from jitserve_engines.tools.int8.products import Product
from jitserve_engines.tools.int8.rounding import Grid, Weights

_ELEMENTWISE = (
    *("Add", "Sub", "Mul", "Div", "Relu", "LeakyRelu", "Clip", "Erf", "Gelu", "Tanh"),
    *("Sigmoid", "HardSigmoid", "HardSwish"),
)


@dataclass(frozen=True)
class Plan:
    product: Product
    data: Grid
    weights: Weights
    result: Grid | None
    """For a convolution that is no matrix product, since its kernel gives only integers."""


def quantised(model: ir.Model, plans: Iterable[Plan]) -> ir.Model:
    """A copy of `model`."""
    model = model.clone()
    writer, by_name = Writer(Editor(model)), {plan.product.name: plan for plan in plans}
    for node in list(model.graph):
        plan = by_name.get(str(node.name))
        if new := writer.product(node, plan) if plan else writer.with_channels_last(node):
            writer.editor.replace(node.outputs[0], new)
    return model


class Writer:
    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        self._moved_back: set[ir.Value] = set()
        self._rounded: dict[tuple[ir.Value, int], ir.Value] = {}

    def product(self, node: ir.Node, plan: Plan) -> ir.Value:
        data, rank = node.inputs[0], len(plan.product.kernel) + 2
        assert data is not None
        key = data, plan.product.channel_axis
        if key not in self._rounded:
            self._rounded[key] = self._round(self._scaled(data, plan.data.gains, rank), plan.data)
        if plan.result is None:
            result = self._matrix_product(self._rounded[key], plan)
        else:
            result = self._convolution(node, self._rounded[key], plan, plan.result)
        return self._channels_first(result, rank)

    def with_channels_last(self, node: ir.Node) -> ir.Value | None:
        """`node` anew, if it is elementwise and reads an image that had its channels last."""
        moved = next((value for value in node.inputs if value in self._moved_back), None)
        if moved is None or is_guard(node) or (mover := moved.producer()) is None:
            return None
        rank = len(attribute(mover, "perm"))
        if kind_of(node) == "BatchNormalization":
            return self._batch_norm(node, rank)
        if kind_of(node) not in _ELEMENTWISE or not all(self._fits(v, rank) for v in node.inputs):
            return None
        operands = [value and self._operand(value, rank) for value in node.inputs]
        return self._channels_first(self.editor.like(node, *operands), rank)

    def _matrix_product(self, integers: ir.Value, plan: Plan) -> ir.Value:
        op, weights = self.editor.op, plan.weights
        matrix = self._stored(weights.integers[:, 0], weights.steps, axis=1)
        result = op("MatMul", self._restore(integers, plan.data), matrix)
        return result if weights.bias is None else op("Add", result, weights.bias)

    def _convolution(self, node: ir.Node, integers: ir.Value, plan: Plan, grid: Grid) -> ir.Value:
        """onnxruntime cancels these two transposes against its own."""
        op, weights, kernel = self.editor.op, plan.weights, plan.product.kernel
        rank, bias = len(kernel) + 2, None
        filters = weights.integers.transpose(2, 0, 1)
        filters = filters.reshape(*filters.shape[:2], *kernel)
        if weights.bias is not None:
            steps = np.asarray(weights.steps * np.float32(plan.data.step))
            bias = self._stored((weights.bias / steps).round().astype(np.int32), steps, axis=0)
        image = self._restore(op("Transpose", integers, perm=_to_first(rank)), plan.data)
        restored = self._stored(filters, weights.steps, axis=0)
        result = self._round(self.editor.like(node, image, restored, bias), grid)
        return self._restore(op("Transpose", result, perm=_to_last(rank)), grid)

    def _batch_norm(self, node: ir.Node, rank: int) -> ir.Value | None:
        known = [array for array in map(constant_of, node.inputs[1:]) if array is not None]
        if len(known) != 4 or len(node.outputs) != 1 or (data := node.inputs[0]) is None:
            return None
        scale, shift, mean, variance = known
        scale = scale / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
        scaled = self.editor.op("Mul", self._channels_last(data, rank), _compact(scale))
        shifted = self.editor.op("Add", scaled, _compact(shift - mean * scale))
        return self._channels_first(shifted, rank)

    def _scaled(self, data: ir.Value, gains: Array | None, rank: int) -> ir.Value:
        """With its channels last. Right after a convolution, loading folds the gains into that."""
        if gains is not None and rank > 2 and free_producer(data, "Conv") and len(data.uses()) == 1:
            data, gains = self.editor.op("Mul", data, gains.reshape(-1, *[1] * (rank - 2))), None
        data = self._channels_last(data, rank)
        return data if gains is None else self.editor.op("Mul", data, gains)

    def _round(self, value: ir.Value, grid: Grid) -> ir.Value:
        return self.editor.op("QuantizeLinear", value, *_operands(grid))

    def _restore(self, integers: ir.Value, grid: Grid) -> ir.Value:
        return self.editor.op("DequantizeLinear", integers, *_operands(grid))

    def _stored(self, integers: Array, steps: Array, axis: int) -> ir.Value:
        along = {"axis": axis} if steps.ndim else {}
        return self.editor.op("DequantizeLinear", integers, steps, **along)

    def _fits(self, value: ir.Value | None, rank: int) -> bool:
        if value is None:
            return True
        if (constant := constant_of(value)) is not None:
            return constant.ndim <= rank
        mover = value.producer() if value in self._moved_back else None
        return len(attribute(mover, "perm") if mover else self.editor.shape(value) or ()) == rank

    def _operand(self, value: ir.Value, rank: int) -> ir.Value:
        if (constant := constant_of(value)) is None:
            return self._channels_last(value, rank)
        if constant.size == 1:
            return value
        whole = constant.reshape((1,) * (rank - constant.ndim) + constant.shape)
        return self.editor.constant(whole.transpose(_to_last(rank)))

    def _channels_last(self, value: ir.Value, rank: int) -> ir.Value:
        if rank == 2:
            return value
        if value in self._moved_back and (mover := value.producer()) and mover.inputs[0]:
            return mover.inputs[0]
        return self.editor.op("Transpose", value, perm=_to_last(rank))

    def _channels_first(self, value: ir.Value, rank: int) -> ir.Value:
        if rank > 2:
            value = self.editor.op("Transpose", value, perm=_to_first(rank))
            self._moved_back.add(value)
        return value


def _operands(grid: Grid) -> tuple[Array, Array]:
    return np.array(grid.step, np.float32), np.array(grid.zero, np.uint8)


def _compact(values: Array) -> Array:
    """One number broadcasts faster than a row of equal ones."""
    return np.asarray(values[0] if (values == values[0]).all() else values, np.float32)


def _to_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def _to_first(rank: int) -> list[int]:
    return [0, rank - 1, *range(1, rank - 1)]
