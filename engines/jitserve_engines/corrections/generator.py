"""A counter-based random generator in ONNX ops: a number follows from a key and a position alone.

It is Widynski's Squares (arXiv:2004.06278) on signed integers, with sums in place of its bitwise
ops. So it needs only wrapping products, sums and quotients of int64, which every opset has.
"""

import hashlib
import math
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from jitserve_engines.corrections.editor import Editor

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
        return self._shaped(shape, lambda n: self._unit(self._bits(key, self.positions(n))))

    def normal(self, key: ir.Value, shape: ir.Value) -> ir.Value:
        """float64, by the Box-Muller transform, which makes two numbers from each 64 bits."""

        def numbers(count: ir.Value) -> ir.Value:
            pairs = self._quotient(self.op("Add", [count, self.constant(1)]), self.constant(2))
            bits = self._bits(key, self.positions(pairs))
            radius = self.op("Sqrt", [self.scaled(self.op("Log", [self._unit(bits)]), -2)])
            lower_half = self.op("Mul", [bits, self.constant(_HALF)])
            angle = self.scaled(self.cast(lower_half, _DOUBLE), 2 * math.pi / 2**64)
            sides = [self.op("Mul", [radius, self.op(op, [angle])]) for op in ("Sin", "Cos")]
            return self.op("Gather", [self.op("Concat", sides, axis=0), self.positions(count)])

        return self._shaped(shape, numbers)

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
            return self.op("Reshape", [self.op("NonZero", [filled]), self.constant([-1])])
        return self._counted(count)

    def _shaped(self, shape: ir.Value, numbers: Callable[[ir.Value], ir.Value]) -> ir.Value:
        """`numbers` makes a vector of the length that it is given."""

        def filled(sizes: ir.Value, **options: int) -> ir.Value:
            flat = numbers(self.op("ReduceProd", [sizes], keepdims=0))
            return self.op("Reshape", [flat, sizes], "", **options)

        if self.opset >= _HAS_ALLOW_ZERO:
            return filled(shape, allowzero=1)
        # Here a size of 0 would copy another size, so an empty tensor is made by tiling.
        has_entries = self.cast(self.cast(shape, ir.DataType.BOOL), _INT64)
        sizes = self.op("Add", [self.op("Sub", [shape, has_entries]), self.constant(1)])
        return self.op("Tile", [filled(sizes), has_entries])

    def _unit(self, bits: ir.Value) -> ir.Value:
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
            x = self.op("Add", [self._quotient(mixed, half), self.op("Mul", [mixed, half])])
        last = self.op("Add", [self.op("Mul", [x, x]), y])
        return self.op("Add", [mixed, self._quotient(last, half)])

    def _quotient(self, x: ir.Value, divisor: ir.Value) -> ir.Value:
        result = self.op("Div", [x, divisor])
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
