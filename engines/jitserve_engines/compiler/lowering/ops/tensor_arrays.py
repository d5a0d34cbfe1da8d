"""Tensor arrays, which are what a Python list becomes when a loop changes it."""

from collections.abc import Sequence

from jitserve_engines.compiler.lowering.operands import IntArray
from jitserve_engines.compiler.lowering.registry import Refusal, lowers
from jitserve_engines.formats.program import Variable
from jitserve_engines.graph import GraphBuilder, Tensor, TensorArray
from jitserve_engines.graph.tensor import Shape, common_shape
from jitserve_engines.tensors.signature import DYNAMIC, DType

_IN_RANGE = "an index within the list"


def is_new(array: Tensor) -> bool:
    """Whether the array is certainly empty, so that it can take on any type."""
    node = array.value.producer()
    return node is not None and node.op_type == "SequenceEmpty"


def empty_like(g: GraphBuilder, dtype: DType, element_shape: Shape) -> Tensor:
    return g.empty_array(dtype).set_shape(element_shape)


@lowers("create_array")
def create_array(
    g: GraphBuilder, *, dtype: DType | None = None, declared: Sequence[Variable]
) -> Tensor:
    known = [each for each in (declared[0].dtype, dtype) if each is not None]
    return g.empty_array(known[0] if known else "float32")


@lowers("array_length")
def array_length(g: GraphBuilder, array: TensorArray) -> Tensor:
    return g.op("Unsqueeze", _length(g, array), [0])


@lowers("array_read")
def array_read(g: GraphBuilder, array: TensorArray, index: Tensor) -> Tensor:
    return _item(g, array, _position(g, index))


@lowers(
    "array_write",
    limits="all items have one dtype; a write past the end also fills the gap before it, "
    "which Paddle refuses to read",
)
def array_write(g: GraphBuilder, array: TensorArray, x: Tensor, index: Tensor) -> Tensor:
    old = empty_like(g, x.dtype, x.known_shape) if is_new(array) else array
    if old.dtype != x.dtype:
        raise Refusal(f"it puts {x.dtype.name} into a list of {old.dtype.name}")
    shape = common_shape(old.known_shape, x.known_shape)

    def append(items: Tensor) -> Tensor:
        return g.op("SequenceInsert", items, x).set_shape(shape)

    if _is_length_of(index, array):
        return append(old)
    position = _position(g, index)
    missing = position + 1 - _length(g, old)

    def overwrite() -> list[Tensor]:
        # Paddle leaves a gap before a position past the end, which must be written before use.
        (filled,) = g.loop(g.op("Max", missing, 0), [old], lambda _, items: [append(items)])
        rest = g.op("SequenceErase", filled, position)
        return [g.op("SequenceInsert", rest, x, position).set_shape(shape)]

    return g.if_(g.op("Equal", missing, 1), lambda: [append(old)], overwrite)[0]


@lowers("array_pop")
def array_pop(g: GraphBuilder, array: TensorArray, *, index: int = -1) -> tuple[Tensor, Tensor]:
    position = g.constant(index)
    rest = g.op("SequenceErase", array, position, expects=_IN_RANGE)
    return rest.set_shape(array.known_shape), _item(g, array, position)


@lowers("slice_array_dense")
def slice_array_dense(g: GraphBuilder, array: TensorArray, starts: IntArray) -> Tensor:
    return _item(g, array, _bound(g, array, starts))


@lowers("slice_array")
def slice_array(g: GraphBuilder, array: TensorArray, starts: IntArray, ends: IntArray) -> Tensor:
    start = _bound(g, array, starts)
    end = g.op("Min", _bound(g, array, ends), _length(g, array))
    is_last = g.op("Equal", g.scalar(starts), -1) & g.op("Equal", end, 0)  # Written as [-1:0].
    count = g.op("Where", is_last, 1, g.op("Max", end - start, 0))

    def copy(step: Tensor, items: Tensor) -> list[Tensor]:
        grown = g.op("SequenceInsert", items, _item(g, array, start + step))
        return [grown.set_shape(array.known_shape)]

    return g.loop(count, [empty_like(g, array.dtype, array.known_shape)], copy)[0]


@lowers("array_to_tensor")
def array_to_tensor(
    g: GraphBuilder, array: TensorArray, *, axis: int = 0, use_stack: bool = False
) -> tuple[Tensor, Tensor]:
    """The joined items, and the size of each along `axis`."""
    expects = "a list that is not empty, of tensors whose shapes agree"
    joined = g.op("ConcatFromSequence", array, axis=axis, new_axis=use_stack, expects=expects)
    if array.known_shape is not None:
        shape = list(array.shape)
        position = axis % (len(shape) + use_stack)
        shape[position : position + (not use_stack)] = [DYNAMIC]
        joined.set_shape(shape)

    def size(step: Tensor) -> list[Tensor]:
        sizes = g.op("Concat", g.shape(_item(g, array, step)), [1], axis=0)
        return [g.op("Gather", sizes, axis - (axis < 0))]

    is_beyond = array.known_shape is not None and axis < -array.rank
    (sizes,) = g.loop(_length(g, array), [], (lambda step: [step]) if is_beyond else size)
    return joined, g.cast(sizes, "int32")


def stacked(g: GraphBuilder, array: TensorArray, name: str) -> Tensor:
    """A returned list, as one tensor with a new first axis. If it is empty, dynamic sizes are 0."""
    item = array.known_shape
    shape = None if item is None else (DYNAMIC, *item)

    def empty() -> list[Tensor]:
        return [g.full([0, *(max(size, 0) for size in item or ())], 0, array.dtype)]

    def joined() -> list[Tensor]:
        expects = f"the items of the list '{name}' to have one shape, as they are returned stacked"
        return [_stack(g, array, expects)]

    return g.if_(g.op("Equal", _length(g, array), 0), empty, joined)[0].set_shape(shape)


def _stack(g: GraphBuilder, array: TensorArray, expects: str) -> Tensor:
    """onnxruntime passes over an empty item among others, and leaves its place unwritten."""
    stack = g.op("ConcatFromSequence", array, axis=0, new_axis=1, expects=expects)

    def add_size(step: Tensor, total: Tensor) -> list[Tensor]:
        return [total + g.op("Size", _item(g, array, step))]

    (entries,) = g.loop(_length(g, array), [g.constant(0)], add_size)
    return g.require(stack, g.op("Equal", entries, g.op("Size", stack)), expects)


def _length(g: GraphBuilder, array: Tensor) -> Tensor:
    return g.op("SequenceLength", array)


def _item(g: GraphBuilder, array: Tensor, position: Tensor) -> Tensor:
    return g.op("SequenceAt", array, position, expects=_IN_RANGE).set_shape(array.known_shape)


def _position(g: GraphBuilder, index: Tensor) -> Tensor:
    """Paddle refuses a negative index here, where ONNX would count from the end."""
    position = g.scalar(g.cast(index, "int64"))
    return g.require(position, position >= 0, _IN_RANGE)


def _bound(g: GraphBuilder, array: Tensor, bounds: Tensor) -> Tensor:
    bound = g.scalar(bounds)
    return g.op("Where", bound < 0, g.op("Max", bound + _length(g, array), 0), bound)


def _is_length_of(index: Tensor, array: Tensor) -> bool:
    """Recognises `append`, which writes at the array's own length."""
    value = index.value
    for op_type in ("Unsqueeze", "SequenceLength"):
        node = value.producer()
        if node is None or node.op_type != op_type or node.inputs[0] is None:
            return False
        value = node.inputs[0]
    return value is array.value
