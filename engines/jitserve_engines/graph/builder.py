"""The graph builder, with control flow and the shape arithmetic that most lowerings need."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir
from numpy.typing import DTypeLike

from jitserve_engines.errors import GraphError
from jitserve_engines.graph.inference import ResultType
from jitserve_engines.graph.nodes import NodeBuilder
from jitserve_engines.graph.tensor import Tensor, TensorArray, TensorLike, common_shape
from jitserve_engines.tensors.signature import DYNAMIC

Sizes: TypeAlias = Tensor | Sequence[int | Tensor]
"""A list of integers, any of which may be known only at run time."""

_STEP = ResultType(np.dtype("int64"), ())
_FLAG = ResultType(np.dtype("bool"), ())


class GraphBuilder(NodeBuilder):
    in_trial = False

    def sizes(self, sizes: Sizes) -> Tensor:
        """Join integers and tensors of integers into one int64 vector."""
        if isinstance(sizes, Tensor):
            flat = self.cast(sizes, "int64")
            is_flat = flat.known_shape is not None and flat.rank == 1
            return flat if is_flat else self.op("Reshape", flat, [-1])
        if not any(isinstance(size, Tensor) for size in sizes):
            return self.constant(list(sizes), "int64")
        parts = [self.sizes(size if isinstance(size, Tensor) else [size]) for size in sizes]
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=0)

    def shape(self, x: Tensor, start: int | None = None, end: int | None = None) -> Tensor:
        return self.op("Shape", x, start=start, end=end)

    def size(self, x: Tensor, axis: int) -> Tensor:
        """The size of one axis, as an int64 scalar."""
        return self.op("Gather", self.shape(x), axis)

    def reshape(self, x: Tensor, sizes: Sizes) -> Tensor:
        """As in numpy: a size of 0 means an empty axis, and one size may be -1."""
        target = self.sizes(sizes)
        is_plain = target.constant is not None and 0 not in target.constant
        return self.op("Reshape", x, target, allowzero=None if is_plain else 1)

    def scalar(self, x: Tensor) -> Tensor:
        """A tensor of one element, as a 0-d tensor."""
        return x if x.known_shape == () else self.op("Reshape", x, [])

    def full(self, sizes: Sizes, value: float, dtype: DTypeLike) -> Tensor:
        return self.op("Expand", self.constant(value, dtype), self.sizes(sizes))

    def arange(self, count: Tensor | int) -> Tensor:
        """0, 1, ... as int64."""
        if isinstance(count, int):
            return self.constant(np.arange(count, dtype="int64"))
        return self.op("Range", 0, self.scalar(self.cast(count, "int64")), 1)

    def require(self, x: Tensor, condition: Tensor, expects: str) -> Tensor:
        """`x`, but the call fails with `expects` as the caller's error where `condition` is false.

        The check runs only if the returned tensor is used.
        """
        if condition.constant is not None and condition.constant.all():
            return x
        # A Gather is ONNX's only assertion: index 1 is out of range.
        zeros = self.op("Gather", [0], self.cast(~condition, "int64"), expects=expects)
        same = self.shape(x) + self.op("ReduceSum", zeros, keepdims=0)
        return self._add_typed("Reshape", [x, same], {"allowzero": 1}, [ResultType.of(x)])[0]

    def sources(self, x: Tensor) -> list[str]:
        """The names of the inputs that `x` is computed from, for messages."""
        seen, pending = {x.value}, [x.value]
        while pending:
            if (node := pending.pop().producer()) is not None:
                fresh = {value for value in node.inputs if value is not None} - seen
                seen |= fresh
                pending += fresh
        return [str(tensor.value.name) for tensor in self._inputs if tensor.value in seen]

    def if_(
        self,
        condition: Tensor,
        then: Callable[[], Sequence[Tensor]],
        otherwise: Callable[[], Sequence[Tensor]],
        adapt: Callable[[int, Tensor, Tensor], Tensor] = lambda position, own, other: own,
    ) -> list[Tensor]:
        """Run one of two branches, which must give results of the same dtypes.

        `adapt` may replace each result, within its branch, on seeing that of the other branch.
        """
        if condition.constant is not None:
            return list(then() if condition.constant.item() else otherwise())
        with self._nested() as then_nodes:
            then_results = then()
        with self._nested() as else_nodes:
            else_results = otherwise()

        def finish(
            nodes: list[ir.Node], own: Sequence[Tensor], other: Sequence[Tensor]
        ) -> list[Tensor]:
            self._nodes += nodes
            return [adapt(n, *pair) for n, pair in enumerate(zip(own, other, strict=True))]

        first, first_types = self._block(
            [], lambda _: finish(then_nodes, then_results, else_results)
        )
        second, second_types = self._block(
            [], lambda _: finish(else_nodes, else_results, then_results)
        )
        types = _common_types("If", first_types, second_types)
        branches = {"then_branch": first, "else_branch": second}
        return self._add_typed("If", [condition], branches, types) if types else []

    def while_(
        self,
        condition: Tensor,
        carried: Sequence[Tensor],
        body: Callable[..., Sequence[Tensor]],
    ) -> list[Tensor]:
        """`body(*carried)` gives the next condition, then the next carried values."""
        return self.loop(None, carried, lambda _, *values: body(*values), condition)

    def loop(
        self,
        count: "TensorLike | None",
        carried: Sequence[Tensor],
        body: Callable[..., Sequence[Tensor]],
        condition: Tensor | None = None,
    ) -> list[Tensor]:
        """Call `body(step, *carried)` up to `count` times.

        It gives the next condition if there is one, the next carried values, and then any values
        to be stacked over the steps. Returns the last carried values, then those stacks.
        `body` may be called more than once, until the carried shapes hold for every step.
        """

        def step(arguments: Sequence[Tensor]) -> list[Tensor]:
            results = list(body(arguments[0], *arguments[2:]))
            going = arguments[1] if condition is None else self.scalar(results.pop(0))
            return [going, *results]

        types = [_growing(ResultType.of(tensor)) for tensor in carried]
        while True:
            graph, (_, *after) = self._block([_STEP, _FLAG, *types], step)
            if (looser := _common_types("Loop", types, after[: len(types)])) == types:
                break
            types = looser
            _detach(graph)
        stacks = [
            kind._replace(shape=None if kind.shape is None else (DYNAMIC, *kind.shape))
            for kind in after[len(types) :]
        ]
        steps = None if count is None else self.scalar(self.sizes([_as_size(count)]))
        start = self.constant(True) if condition is None else self.scalar(condition)
        return self._add_typed("Loop", [steps, start, *carried], {"body": graph}, types + stacks)

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Add ops only to learn their types. They are discarded at the end."""
        before, self.in_trial = self.in_trial, True
        try:
            with self._nested() as nodes:
                yield
        finally:
            self.in_trial = before
        _detach(self._graph([], [], nodes))

    def with_shape(self, x: Tensor, shape: Sequence[int] | None) -> Tensor:
        """`x` as a new tensor, of which only this much is known."""
        return self._copy(x).set_shape(shape)

    def empty_array(self, dtype: DTypeLike) -> TensorArray:
        array = self.op("SequenceEmpty", dtype=np.dtype(dtype))
        assert isinstance(array, TensorArray)
        return array

    def _block(
        self, types: Sequence[ResultType], build: Callable[[Sequence[Tensor]], Sequence[Tensor]]
    ) -> tuple[ir.Graph, list[ResultType]]:
        with self._nested():
            arguments = [self.placeholder(kind) for kind in types]
            results = [self._copy(tensor) for tensor in build(arguments)]
            return self._graph(arguments, results, self._nodes), [*map(ResultType.of, results)]

    @contextmanager
    def _nested(self) -> Iterator[list[ir.Node]]:
        outer, self._nodes = self._nodes, []
        try:
            yield self._nodes
        finally:
            self._nodes = outer


def _as_size(count: Any) -> int | Tensor:
    return count if isinstance(count, Tensor) else int(count)


def _growing(kind: ResultType) -> ResultType:
    """What starts empty will grow. Finding that out would double the work at each nested loop."""
    return kind._replace(shape=kind.shape and tuple(size or DYNAMIC for size in kind.shape))


def _common_types(
    op_type: str, first: Sequence[ResultType], second: Sequence[ResultType]
) -> list[ResultType]:
    kinds = [[(kind.dtype.name, kind.is_array) for kind in side] for side in (first, second)]
    if kinds[0] != kinds[1]:
        names = [[name + " array" * is_array for name, is_array in side] for side in kinds]
        raise GraphError(f"{op_type} has values that are {names[0]} or {names[1]}, by path")
    pairs = zip(first, second, strict=True)
    return [a._replace(shape=common_shape(a.shape, b.shape)) for a, b in pairs]


def _detach(graph: ir.Graph) -> None:
    """Stop a discarded block from counting as a user of the values around it."""
    for node in graph.all_nodes():
        for position in range(len(node.inputs)):
            node.replace_input_with(position, None)
