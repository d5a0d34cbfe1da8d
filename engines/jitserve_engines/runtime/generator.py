"""A counter-based random generator in ONNX ops: a number follows from a key and a position alone.

It is Widynski's Squares (arXiv:2004.06278) on signed integers, with sums in place of its bitwise
ops. So it needs only wrapping products, sums and quotients of int64, which every opset has.
"""

import hashlib
import math

import numpy as np
import onnx_ir as ir

from jitserve_engines.runtime.guards import Editor

_STRIDE = 0x5C83E9A1D74B26F3  # Squares wants an odd multiplier with irregular digits.
_HALF = 1 << 32
_TO_UNIT = (1 - 2.0**-52) / 2.0**64  # A little under 1 / 2^64, so that no result rounds to 0 or 1.
_HAS_NON_ZERO, _HAS_RANGE, _HAS_ALLOW_ZERO = 9, 11, 14
_INT64, _DOUBLE = ir.DataType.INT64, ir.DataType.DOUBLE


class Generator(Editor):
    """Keys are int64 scalars. Each call takes a stream of its own from the key that it is given."""

    def __init__(self, opset: int) -> None:
        super().__init__("draw")
        self.opset = opset
        self._streams = 0

    def step_key(self, key: ir.Value, step: ir.Value) -> ir.Value:
        """The key for one step of a loop."""
        return self._bits(key, self.op("Reshape", [step, self.constant([])]))

    def uniform(self, key: ir.Value, shape: ir.Value) -> ir.Value:
        """float64, above 0 and below 1."""
        if self.opset >= _HAS_ALLOW_ZERO:
            return self.op("Reshape", [self._numbers(key, shape), shape], allowzero=1)
        # Here a size of 0 would copy another size, so an empty tensor is made by tiling.
        has_entries = self.cast(self.cast(shape, ir.DataType.BOOL), _INT64)
        sizes = self.op("Add", [self.op("Sub", [shape, has_entries]), self.constant(1)])
        numbers = self.op("Reshape", [self._numbers(key, sizes), sizes])
        return self.op("Tile", [numbers, has_entries])

    def normal(self, key: ir.Value, shape: ir.Value) -> ir.Value:
        """float64, by the Box-Muller transform."""
        radius = self.op("Sqrt", [self.scaled(self.op("Log", [self.uniform(key, shape)]), -2)])
        angle = self.scaled(self.uniform(key, shape), 2 * math.pi)
        return self.op("Mul", [radius, self.op("Sin", [angle])])

    def scaled(self, x: ir.Value, scale: float, shift: float = 0) -> ir.Value:
        x = x if scale == 1 else self.op("Mul", [x, self.constant(scale, _DOUBLE)])
        return x if shift == 0 else self.op("Add", [x, self.constant(shift, _DOUBLE)])

    def cast(self, x: ir.Value, dtype: ir.DataType) -> ir.Value:
        result = self.op("Cast", [x], to=dtype)
        result.dtype = dtype
        return result

    def positions(self, count: ir.Value) -> ir.Value:
        """0, 1, ... up to a scalar."""
        if self.opset >= _HAS_RANGE:
            return self.op("Range", [self.constant(0), count, self.constant(1)])
        if self.opset >= _HAS_NON_ZERO:
            true = self.constant([True], ir.DataType.BOOL)
            filled = self.op("Tile", [true, self.op("Reshape", [count, self.constant([1])])])
            return self.op("NonZero", [filled])
        return self._counted(count)

    def _numbers(self, key: ir.Value, shape: ir.Value) -> ir.Value:
        count = self.op("ReduceProd", [shape], keepdims=0)
        bits = self._bits(key, self.positions(count))
        return self.scaled(self.cast(bits, _DOUBLE), _TO_UNIT, 0.5)

    def _bits(self, key: ir.Value, positions: ir.Value) -> ir.Value:
        self._streams += 1
        digest = hashlib.blake2b(str(self._streams).encode(), digest_size=8).digest()
        start = self.op("Add", [key, self.constant(np.frombuffer(digest, "<i8")[0])])
        stride, half = self.constant(_STRIDE), self.constant(_HALF)
        y = self.op("Add", [self.op("Mul", [positions, stride]), start])
        x, z = y, self.op("Add", [y, stride])
        for addend in (y, z, y, z):
            mixed = self.op("Add", [self.op("Mul", [x, x]), addend])
            x = self.op("Add", [self._upper(mixed, half), self.op("Mul", [mixed, half])])
        last = self.op("Add", [self.op("Mul", [x, x]), y])
        return self.op("Add", [mixed, self._upper(last, half)])

    def _upper(self, x: ir.Value, half: ir.Value) -> ir.Value:
        result = self.op("Div", [x, half])
        result.dtype = _INT64  # The guards would otherwise infer the types of the whole graph.
        return result

    def _counted(self, count: ir.Value) -> ir.Value:
        """The steps of a loop. In these opsets it must carry a value, so it carries a flag."""
        kinds = (_INT64, ir.DataType.BOOL, ir.DataType.BOOL)
        inputs = [ir.val(self.name(), dtype, ir.Shape([])) for dtype in kinds]
        outputs = [ir.val(self.name(), dtype, ir.Shape([])) for dtype in reversed(kinds)]
        pairs = zip(reversed(inputs), outputs, strict=True)
        nodes = [ir.node("Identity", [a], outputs=[b], name=self.name()) for a, b in pairs]
        body = ir.Graph(inputs, outputs, nodes=nodes, name=self.name())
        true = self.constant(True, ir.DataType.BOOL)
        loop = self.op("Loop", [count, true, true], body=body).producer()
        assert loop is not None
        loop.resize_outputs(2)
        loop.outputs[1].name = self.name()
        return loop.outputs[1]
