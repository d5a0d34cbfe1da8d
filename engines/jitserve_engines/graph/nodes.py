"""The core of the builder: inputs, constants, ops and outputs."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import onnx_ir as ir
from numpy.typing import DTypeLike
from onnx_ir.passes.common import RemoveUnusedNodesPass

from jitserve_engines.errors import GraphError
from jitserve_engines.graph.folding import SMALL, fold
from jitserve_engines.graph.inference import Inference, ResultType
from jitserve_engines.graph.reading import GUARD_PREFIX
from jitserve_engines.graph.schemas import (
    IR_VERSION,
    OPSET,
    runnable_dtype,
    schema_of,
    type_variables,
)
from jitserve_engines.graph.tensor import Tensor, TensorArray, TensorLike
from jitserve_engines.tensors.signature import Array, DType

SAVED_NAME = "jitserve.name"
"""Metadata key: an output's real name, where another value of the graph already has it."""

ORIGIN = "jitserve.op"
"""Metadata key: the saved op that a node was lowered from."""


class NodeBuilder:
    """Not thread-safe. Constants are shared, never copied, so do not change them afterwards."""

    def __init__(self, name: str = "forward") -> None:
        self.name = name
        self._inputs: list[Tensor] = []
        self._outputs: list[Tensor] = []
        self._nodes: list[ir.Node] = []
        self._constants: dict[object, Tensor] = {}
        self._numbers = itertools.count()
        self._inference = Inference()
        self.is_frozen = False
        self.origin = ""
        """The saved op that the next nodes compute, for messages."""

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int] | None = None) -> Tensor:
        """Declare the next input. A size of -1 is dynamic."""
        if any(tensor.value.name == name for tensor in self._inputs):
            raise GraphError(f"there is already an input named '{name}'")
        tensor = self.placeholder(ResultType(np.dtype(dtype), None)).set_shape(shape)
        tensor.value.name = name
        self._inputs.append(tensor)
        return tensor

    def output(self, name: str, tensor: Tensor) -> Tensor:
        """Mark the next output."""
        marked = self._copy(tensor)
        if any(other.value.name == name for other in self._inputs + self._outputs):
            marked.value.metadata_props[SAVED_NAME] = name
        else:
            marked.value.name = name
        self._outputs.append(marked)
        return marked

    def constant(self, contents: Any, dtype: DTypeLike | None = None) -> Tensor:
        """Without `dtype`, Python's integers are int64 and its floats float32."""
        array = _as_array(contents, dtype)
        is_small = array.size <= SMALL
        key = (array.dtype, array.shape, array.tobytes()) if is_small else id(array)
        if key not in self._constants:
            tensor = self.placeholder(ResultType(array.dtype, array.shape))
            tensor.constant = array
            tensor.value.const_value = ir.Tensor(array, name=tensor.value.name)
            self._constants[key] = tensor
        return self._constants[key]

    def op(self, op_type: str, /, *operands: "TensorLike | None", **attributes: Any) -> Tensor:
        """Add an ONNX op and return its first result. See `ops`."""
        return self.ops(op_type, 1, *operands, **attributes)[0]

    def ops(
        self,
        op_type: str,
        results: int,
        /,
        *operands: "TensorLike | None",
        expects: str = "",
        **attributes: Any,
    ) -> list[Tensor]:
        """Add an ONNX op with several results.

        Plain numbers and lists take the type of the tensors beside them. An operand or attribute
        that is None is left out. A type without a kernel is widened exactly and the result cast
        back. `expects` completes "expected ...", which the caller is told if this op fails to run.
        """
        tensors = self._as_tensors(op_type, operands)
        attributes = {
            name: _plain(value) for name, value in attributes.items() if value is not None
        }
        narrow = self._widen(op_type, tensors)
        node = self._node(op_type, tensors, attributes, results, expects)
        types = self._inference.results_of(node, tensors, attributes)
        made = [self._wrap(value, kind) for value, kind in zip(node.outputs, types, strict=True)]
        if results == 1 and (contents := fold(op_type, tensors, attributes, made[0])) is not None:
            for position in range(len(tensors)):
                node.replace_input_with(position, None)
            made = [self.constant(contents)]
        else:
            self._nodes.append(node)
        variables = type_variables(op_type, results, of_results=True)
        return [
            self.cast(tensor, narrow.get(variable, tensor.dtype))
            for tensor, variable in zip(made, variables, strict=True)
        ]

    def cast(self, x: Tensor, dtype: DTypeLike) -> Tensor:
        target = np.dtype(dtype)
        return x if x.dtype == target else self.op("Cast", x, to=target)

    def placeholder(self, kind: ResultType) -> Tensor:
        """A tensor that no op makes: a graph's argument, or a stand-in after a mistake."""
        return self._wrap(self._value(), kind)

    def model(self) -> ir.Model:
        """Finish, leaving out what no output needs. Call it once."""
        graph = self._graph(self._inputs, self._outputs, self._nodes)
        graph.name = self.name
        for tensor in self._constants.values():
            if tensor.value.uses():
                graph.register_initializer(tensor.value)
        model = ir.Model(graph, ir_version=IR_VERSION, producer_name="jitserve")
        RemoveUnusedNodesPass()(model)
        return model

    def _graph(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], nodes: Sequence[ir.Node]
    ) -> ir.Graph:
        return ir.Graph(
            [tensor.value for tensor in inputs],
            [tensor.value for tensor in outputs],
            nodes=nodes,
            opset_imports={"": OPSET},
            name=f"block#{next(self._numbers)}",
        )

    def _value(self) -> ir.Value:
        return ir.Value(name=f"#{next(self._numbers)}")

    def _wrap(self, value: ir.Value, kind: ResultType) -> Tensor:
        make = TensorArray if kind.is_array else Tensor
        return make(self, value, kind.dtype, kind.shape)

    def _node(
        self,
        op_type: str,
        operands: Sequence[Tensor | None],
        attributes: Mapping[str, Any],
        results: int,
        expects: str = "",
    ) -> ir.Node:
        return ir.Node(
            "",
            op_type,
            [None if tensor is None else tensor.value for tensor in operands],
            [_attribute(op_type, name, value) for name, value in attributes.items()],
            outputs=[self._value() for _ in range(results)],
            name=f"{GUARD_PREFIX + expects if expects else op_type} #{next(self._numbers)}",
            metadata_props={ORIGIN: self.origin} if self.origin else None,
        )

    def _add_typed(
        self,
        op_type: str,
        operands: Sequence[Tensor | None],
        attributes: Mapping[str, Any],
        types: Sequence[ResultType],
    ) -> list[Tensor]:
        """Add an op whose result types are known, without inferring or folding it."""
        node = self._node(op_type, operands, attributes, len(types))
        self._nodes.append(node)
        return [self._wrap(value, kind) for value, kind in zip(node.outputs, types, strict=True)]

    def _copy(self, tensor: Tensor) -> Tensor:
        """A graph's results must be made by its own nodes, one each."""
        return self._add_typed("Identity", [tensor], {}, [ResultType.of(tensor)])[0]

    def _as_tensors(
        self, op_type: str, operands: Sequence["TensorLike | None"]
    ) -> list[Tensor | None]:
        given = list(operands)
        while given and given[-1] is None:
            given.pop()
        pairs = list(zip(given, type_variables(op_type, len(given)), strict=True))
        dtypes = {key: operand.dtype for operand, key in pairs if isinstance(operand, Tensor)}
        dtypes["tensor(int64)"] = np.dtype("int64")
        if any(isinstance(operand, Tensor) and operand.graph is not self for operand in given):
            raise GraphError(f"{op_type} was given a tensor of another graph")
        return [
            operand
            if operand is None or isinstance(operand, Tensor)
            else self.constant(operand, dtypes.get(key))
            for operand, key in pairs
        ]

    def _widen(self, op_type: str, tensors: list[Tensor | None]) -> dict[str, DType]:
        """Cast operands in place to types that have a kernel. Returns the types to go back to."""
        narrow = {}
        for position, variable in enumerate(type_variables(op_type, len(tensors))):
            tensor = tensors[position]
            if tensor is None or isinstance(tensor, TensorArray):
                continue
            if (dtype := runnable_dtype(op_type, variable, tensor.dtype)) != tensor.dtype:
                narrow[variable] = tensor.dtype
                tensors[position] = self.cast(tensor, dtype)
        return narrow


def _as_array(contents: Any, dtype: DTypeLike | None) -> Array:
    array = np.asarray(contents)
    if dtype is None:
        is_plain = not isinstance(contents, np.ndarray | np.generic)
        plain_float = np.float32 if array.size else np.int64
        dtype = plain_float if is_plain and array.dtype.kind == "f" else array.dtype
    with np.errstate(all="ignore"):
        converted = array.astype(dtype, order="C", copy=False)
    if converted.dtype.kind in "iu" and converted is not array and (converted != array).any():
        raise GraphError(f"{contents} does not fit {converted.dtype.name}")
    return converted


def _plain(value: Any) -> Any:
    if isinstance(value, np.dtype):
        return int(ir.DataType.from_numpy(value))
    return ir.Tensor(value) if isinstance(value, np.ndarray) else value


def _attribute(op_type: str, name: str, value: Any) -> ir.Attr:
    formal = schema_of(op_type).attributes.get(name)
    if formal is None:
        known = ", ".join(schema_of(op_type).attributes) or "none"
        raise GraphError(f"{op_type} has no attribute '{name}'; it has: {known}")
    kinds = ir.AttributeType
    kind = kinds(int(cast(int, formal.type)))
    try:
        if kind in (kinds.INT, kinds.FLOAT):
            value = int(value) if kind == kinds.INT else float(value)
        elif kind in (kinds.INTS, kinds.FLOATS):
            value = [int(item) if kind == kinds.INTS else float(item) for item in value]
        return ir.convenience.convert_attribute(name, value, kind)
    except (TypeError, ValueError) as error:
        expected = kind.name.lower()
        raise GraphError(f"{op_type} takes {expected} for '{name}', not {value!r}") from error
