"""The graph builder that the lowering uses, with a public face. See docs/reference/graphs.md."""

import contextlib
import os
import weakref
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal, Self, overload

import numpy as np
import onnx_ir as ir
from numpy.typing import DTypeLike

from jitserve_engines.backends.registry import as_device
from jitserve_engines.compiler.compiling import compile_model
from jitserve_engines.errors import GraphError, InputError, LoadError
from jitserve_engines.graph import GraphBuilder, Tensor, TensorArray, TensorLike
from jitserve_engines.graph.inference import ResultType
from jitserve_engines.graph.nodes import ORIGIN
from jitserve_engines.graph.reading import is_guard, subgraphs
from jitserve_engines.layer import Function, Layer
from jitserve_engines.runtime.devices import Device
from jitserve_engines.runtime.engine import Engine, Run
from jitserve_engines.tensors.signature import DYNAMIC, Array
from jitserve_engines.tools import precision as precisions
from jitserve_engines.tools.deviation import answers_of
from jitserve_engines.tools.exporting import export


class Graph(GraphBuilder):
    """One function, built op by op. Each mistake raises `GraphError` at once. Not thread-safe."""

    def __init__(self, name: str = "forward") -> None:
        if not isinstance(name, str) or not name.isidentifier():
            raise GraphError(f"got the function name {name!r}, expected one like 'forward'.")
        super().__init__(name)
        self._model: ir.Model | None = None
        self._tensors: dict[ir.Value, Tensor] = {}

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int] | None = None) -> Tensor:
        """Declare the next input. A size of -1 is dynamic; `set_shape` may give the shape later."""
        with self._step(f"input '{name}'"):
            self._check_name(name)
            is_text = dtype in (str, "string")
            return super().input(name, object if is_text else dtype, shape)

    def output(self, name: str, tensor: Tensor) -> Tensor:
        with self._step(f"output '{name}'"):
            self._check_name(name)
            if not isinstance(tensor, Tensor) or isinstance(tensor, TensorArray):
                raise GraphError(f"got a {type(tensor).__name__}, expected a tensor")
            if tensor.graph is not self:
                raise GraphError("its tensor belongs to another graph")
            return super().output(name, tensor)

    def constant(self, contents: Any, dtype: DTypeLike | None = None) -> Tensor:
        """A weight or other constant. It is copied, so the array may change afterwards."""
        with self._step(""):
            is_array = isinstance(contents, np.ndarray)
            return super().constant(contents.copy() if is_array else contents, dtype)

    def ops(
        self,
        op_type: str,
        results: int,
        /,
        *operands: "TensorLike | None",
        name: str = "",
        **attributes: Any,
    ) -> list[Tensor]:
        """As `op`, for an op with several results. Errors and profiles show its `name`."""
        with self._step(f"op '{name}'" if name else ""):
            outer, self.origin = self.origin, name or self.origin
            try:
                return super().ops(op_type, results, *operands, **attributes)
            finally:
                self.origin = outer

    def freeze(self) -> Self:
        """Check the graph, drop what no output needs, and refuse any further change."""
        if self._model is None:
            if not self._outputs:
                raise GraphError("the graph has no outputs. Mark one with `output`.")
            for tensor in self._inputs:
                if tensor.known_shape is None or min(tensor.shape, default=0) < DYNAMIC:
                    raise GraphError(
                        f"input '{tensor.value.name}' has no valid shape. Give its sizes, -1 where "
                        "they vary, to `input` or `set_shape`."
                    )
            self._check_shapes()
            self._model = super().model()
            self.is_frozen = True
        return self

    def model(self) -> ir.Model:
        """The frozen graph as an ONNX model, which the caller owns."""
        model = self.freeze()._model
        assert model is not None
        return model.clone()

    def optimize(
        self,
        device: str = "cpu",
        precision: str = "fp32",
        *,
        samples: Sequence[Sequence[Any] | Mapping[str, Any]] = (),
        tolerance: float = precisions.DEFAULT_TOLERANCE,
    ) -> "GraphEngine":
        """Freeze the graph and compile it. Each of `samples` is the inputs of one call.

        int8 needs them. An error beyond `tolerance` on them raises `ToleranceError`.
        """
        place = as_device(device)
        precisions.check_request(precision, tolerance)
        model = self.model()
        try:
            if precision != "fp32":
                model = self._converted(model, precision, samples, tolerance)
            return GraphEngine(self.name, compile_model(model, place, name=self.name), place)
        except LoadError as error:
            raise GraphError(str(error)) from error

    def _converted(
        self, model: ir.Model, precision: str, samples: Sequence[Any], tolerance: float
    ) -> ir.Model:
        if precision == "int8" and not len(samples):
            raise InputError("int8 needs `samples`: the inputs of some typical calls.")
        original = Function(self.name, compile_model(model, name=self.name))
        calls = [original.bind_all(inputs) for inputs in samples]
        expected = answers_of(original.engine, calls)
        conversion = precisions.convert(self.name, model, precision, calls, expected, tolerance)
        precisions.require_within(self.name, conversion, precision, tolerance)
        return conversion.model

    def _check_name(self, name: str) -> None:
        if not isinstance(name, str) or not name or name.startswith("#"):
            raise GraphError("a name must be a string that does not start with #")
        if any(tensor.value.name == name for tensor in self._inputs + self._outputs):
            raise GraphError("another input or output has that name")

    def _check_shapes(self) -> None:
        """An input's shape may have been set after the ops that read it were added."""
        for node in self._nodes:
            if any(subgraphs(node)):
                continue
            operands = [None if value is None else self._tensors[value] for value in node.inputs]
            with self._step(f"op '{name}'" if (name := node.metadata_props.get(ORIGIN)) else ""):
                kinds = self._inference.results_of(node, operands, node.attributes)
            for value, kind in zip(node.outputs, kinds, strict=True):
                if kind.shape is not None:
                    self._tensors[value].set_shape(kind.shape)

    def _wrap(self, value: ir.Value, kind: ResultType) -> Tensor:
        self._tensors[value] = super()._wrap(value, kind)
        return self._tensors[value]

    def _node(self, op_type: str, *arguments: Any) -> ir.Node:
        """A run that fails tells only the node's own name."""
        with self._step(""):
            node = super()._node(op_type, *arguments)
        if self.origin and not is_guard(node):
            node.name = f"named: {self.origin} #{next(self._numbers)}"
        return node

    @contextlib.contextmanager
    def _step(self, label: str) -> Iterator[None]:
        """Refuse a change to a frozen graph, and say where any mistake was made."""
        start = f"{label}: " if label else ""
        try:
            if self.is_frozen:
                raise GraphError("the graph is frozen. Build a new one")
            yield
        except (GraphError, TypeError, ValueError, OverflowError) as error:
            raise GraphError(f"{start}{str(error).rstrip('.')}.") from error


class GraphEngine:
    """An `Engine` that also takes inputs as a function does. Thread-safe."""

    def __init__(self, name: str, engine: Engine, place: Device) -> None:
        self.inputs, self.outputs = engine.inputs, engine.outputs
        self.device, self.provider = engine.device, engine.provider
        self.compiled = getattr(engine, "compiled", None)
        self.place = place
        self._engine = engine
        self._function = Function(name, engine)
        self._worker = ThreadPoolExecutor(1, "jitserve-graph")  # Starts at the first call.
        weakref.finalize(self, self._worker.shutdown, wait=False)

    @overload
    def execute(
        self, /, *positional: Any, wait: Literal[False], **named: Any
    ) -> Future[list[Array]]: ...

    @overload
    def execute(
        self, /, *positional: Any, wait: Literal[True] = True, **named: Any
    ) -> list[Array]: ...

    def execute(self, /, *positional: Any, wait: bool = True, **named: Any) -> Any:
        """The outputs, or with `wait=False` a future of them. A clone runs its futures in turn."""
        inputs = self._function.bind(*positional, **named)
        if wait:
            return self._engine.run(inputs, Run())
        # The caller may fill its arrays again at once.
        return self._worker.submit(self._engine.run, [array.copy() for array in inputs], Run())

    def save(self, out: str | os.PathLike[str], *, overwrite: bool = False) -> list[Path]:
        """Write a model that `jitserve serve` and `load` accept, as `export` does."""
        return export(Layer([self._function], self.place), out, overwrite=overwrite)

    def clone(self) -> "GraphEngine":
        return GraphEngine(self._function.name, self._engine.clone(), self.place)

    def run(self, inputs: Sequence[Array], run: Run | None = None) -> list[Array]:
        return self._engine.run(inputs, run)

    @property
    def scratch_bytes(self) -> int:
        return self._engine.scratch_bytes

    def drop_scratch(self) -> None:
        self._engine.drop_scratch()

    def __repr__(self) -> str:
        return f"<engine on {self.device}: {self._function!r}>"
