"""Legacy spellings of the ops that reshape, join, slice, index and sort."""

from dataclasses import replace
from typing import Any

from jitserve_engines.formats.legacy.spelling import LegacyOp, Spelling, apply_rule, never_0d
from jitserve_engines.formats.program import Literal, Op, Variable

_STARTS = "StartsTensor|*StartsTensorList|starts"
_ENDS = "EndsTensor|*EndsTensorList|ends"
_TYPED_VALUES = tuple(
    f"{kind}_values" for kind in ("bool", "fp16", "fp32", "fp64", "int32", "int64")
)


def _with(op: LegacyOp, **attributes: Any) -> LegacyOp:
    return replace(op, attributes={**op.attributes, **attributes})


def _reshape(op: LegacyOp) -> list[Op]:
    rule = "reshape(X, *ShapeTensor|Shape|shape, _=inplace) -> Out"
    return [apply_rule(_with(op, zeros_copy=True), rule)]


def _split(op: LegacyOp) -> list[Op]:
    if op.attributes.get("num", 0) > 0:
        rule = "split_with_num(X, AxisTensor|axis, _=sections, _=SectionsTensorList) -> *Out"
    else:
        rule = "split(X, *SectionsTensorList|sections, AxisTensor|axis, _=num) -> *Out"
    return [apply_rule(op, rule)]


def _triangle(op: LegacyOp) -> list[Op]:
    name = "tril" if op.attributes.get("lower") else "triu"
    return [apply_rule(op, f"{name}(X, _=lower) -> Out")]


def _repeat_interleave(op: LegacyOp) -> list[Op]:
    if "RepeatsTensor" in op.inputs:
        rule = "repeat_interleave_with_tensor_index(X, RepeatsTensor, axis=dim, _=Repeats) -> Out"
    else:
        rule = "repeat_interleave(X, repeats=Repeats, axis=dim) -> Out"
    return [apply_rule(op, rule)]


def _set_value(op: LegacyOp) -> list[Op]:
    """Until Paddle 2.5, each dtype had its own attribute for the values."""
    lists = [op.attributes.get(name) for name in ("values", *_TYPED_VALUES)]
    kept = {name: value for name, value in op.attributes.items() if name not in _TYPED_VALUES}
    op = replace(op, attributes={"starts": [], "ends": [], "steps": [], **kept})
    op = _with(op, values=next(filter(None, lists), []))
    bounds = "*StartsTensorList|starts, *EndsTensorList|ends, *StepsTensorList|steps, _=dtype"
    if "ValueTensor" in op.inputs:
        rule = f"set_value_with_tensor(Input, ValueTensor, {bounds}, _=values, _=shape) -> Out"
    else:
        rule = f"set_value(Input, {bounds}) -> Out"
    return [apply_rule(op, rule)]


def _shape_of(op: LegacyOp, slot: str) -> tuple[Op, Variable]:
    shape = Variable(f"the shape of {op.inputs[slot][0].name}")
    return Op("shape64", op.inputs[slot], (shape,), saved_as=op.name), shape


def _crop(op: LegacyOp) -> list[Op]:
    rule = "crop(X, shape, Offsets|offsets, _=Y) -> Out"
    if "Y" not in op.inputs:
        return [apply_rule(op, rule)]
    measure, shape = _shape_of(op, "Y")
    return [measure, apply_rule(_with(op, shape=shape), rule)]


def _one_hot_of_column(op: LegacyOp) -> list[Op]:
    """The first `one_hot` replaces a last axis of size 1."""
    ids = Variable(f"{op.inputs['X'][0].name}, squeezed")
    squeeze = Op("squeeze", (op.inputs["X"][0], Literal([-1])), (ids,), saved_as=op.name)
    op = replace(op, inputs={**op.inputs, "X": (ids,)})
    return [squeeze, apply_rule(op, "one_hot(X, depth_tensor|depth) -> Out")]


def _unique(op: LegacyOp) -> list[Op]:
    op = _with(op, is_sorted=op.attributes.get("is_sorted", False))
    counts = "Count" if op.name == "unique_with_counts" else "Counts"
    return [apply_rule(op, f"unique(X) -> Out, Indices, Index, {counts}")]


_SQUEEZE = never_0d("squeeze(X, axes, _=inplace) -> Out")
_UNSQUEEZE = "unsqueeze(X, *AxesTensorList|AxesTensor|axes, _=inplace) -> Out"
_TRANSPOSE = "transpose(X, perm=axis, _=data_format) -> Out"
_SEND = "Src_index, Dst_index, Out_size|out_size, reduce_op=pool_type"

SPELLINGS: dict[str, Spelling] = {
    # Shapes.
    "shape": "shape(Input) -> Out",
    "size": never_0d("numel(Input) -> Out"),
    "reshape": _reshape,
    "reshape2": _reshape,
    "flatten": "flatten2(X) -> Out",
    "flatten_contiguous_range": "flatten(X) -> Out",
    "squeeze": _SQUEEZE,
    "squeeze2": _SQUEEZE,
    "unsqueeze": _UNSQUEEZE,
    "unsqueeze2": _UNSQUEEZE,
    "transpose": _TRANSPOSE,
    "transpose2": _TRANSPOSE,
    # Joining and repeating.
    "concat": "concat(*X, AxisTensor|axis) -> Out",
    "stack": "stack(*X) -> Y",
    "split": _split,
    "unbind": never_0d("unbind(X) -> *Out"),
    "unstack": never_0d("unstack(X) -> *Y"),
    "partial_concat": "partial_concat(*X) -> Out",
    "partial_sum": "partial_sum(*X) -> Out",
    "tile": "tile(X, RepeatTimes|*repeat_times_tensor|repeat_times) -> Out",
    "expand": "tile(X, ExpandTimes|*expand_times_tensor|expand_times) -> Out",
    "expand_v2": "expand(X, Shape|*expand_shapes_tensor|shape) -> Out",
    "expand_as": "tile_as(X, target_tensor) -> Out",
    "expand_as_v2": "expand_as(X, Y|target_tensor) -> Out",
    "broadcast_tensors": "broadcast_tensors(*X) -> *Out",
    "meshgrid": "meshgrid(*X) -> *Out",
    "repeat_interleave": _repeat_interleave,
    # Regions.
    "slice": never_0d(f"slice(Input, {_STARTS}, {_ENDS}) -> Out"),
    "strided_slice": never_0d(
        f"strided_slice(Input, {_STARTS}, {_ENDS}, StridesTensor|*StridesTensorList|strides) -> Out"
    ),
    "set_value": _set_value,
    "flip": "flip(X, axis=dims) -> Out",
    "reverse": "reverse(X, axis) -> Out",
    "roll": "roll(X, ShiftsTensor|shifts, axis=dims) -> Out",
    "crop": _crop,
    "crop_tensor": "crop(X, *ShapeTensor|Shape|shape, *OffsetsTensor|Offsets|offsets) -> Out",
    # Diagonals.
    "tril_triu": _triangle,
    "diag": "diag(Diagonal) -> Out",
    "diag_v2": "diag(X) -> Out",
    "diag_embed": "diag_embed(Input) -> Out",
    "diagonal": "diagonal(Input) -> Out",
    # Gathering.
    "gather": "gather(X, Index, Axis|axis, _=overwrite) -> Out",
    "gather_nd": never_0d("gather_nd(X, Index) -> Out"),
    "index_select": "index_select(X, Index, axis=dim) -> Out",
    "index_sample": "index_sample(X, Index) -> Out",
    "take_along_axis": "take_along_axis(Input, Index, axis=Axis) -> Result",
    "masked_select": "masked_select(X, Mask) -> Y",
    "multiplex": "multiplex(*X, Ids) -> Out",
    "one_hot": _one_hot_of_column,
    "one_hot_v2": "one_hot(X, depth_tensor|depth) -> Out",
    "sequence_mask": "sequence_mask(X, MaxLenTensor|maxlen) -> Y",
    # Scattering.
    "scatter": "scatter(X, Ids, Updates) -> Out",
    "scatter_nd_add": "scatter_nd_add(X, Index, Updates) -> Out",
    "index_add": "index_add(X, Index, AddValue) -> Out",
    "index_put": "index_put(x, *indices, value) -> out",
    "put_along_axis": (
        "put_along_axis(Input, Index, Value, axis=Axis, reduce=Reduce, include_self=Include_self)"
        " -> Result"
    ),
    "segment_pool": "segment_pool(X, SegmentIds) -> Out",
    "graph_send_recv": f"send_u_recv(X, {_SEND}) -> Out",
    "graph_send_ue_recv": f"send_ue_recv(X, Y, {_SEND}) -> Out",
    "graph_send_uv": "send_uv(x, y, src_index, dst_index) -> out",
    # Searching and sorting.
    "arg_max": never_0d("argmax(X, axis) -> Out"),
    "arg_min": never_0d("argmin(X, axis) -> Out"),
    "argsort": "argsort(X) -> Out, Indices",
    "top_k": "topk(X, K|k) -> Out, Indices",
    "top_k_v2": "topk(X, K|k) -> Out, Indices",
    "kthvalue": never_0d("kthvalue(X) -> Out, Indices"),
    "mode": never_0d("mode(X) -> Out, Indices"),
    "where_index": "nonzero(Condition) -> Out",
    "searchsorted": "searchsorted(SortedSequence, Values) -> Out",
    "unique": _unique,
    "unique_with_counts": _unique,
    "unique_consecutive": "unique_consecutive(X) -> Out, Index, Counts",
}
