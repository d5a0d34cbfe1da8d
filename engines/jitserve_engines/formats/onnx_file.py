"""Reads an ONNX file, with all of its weights in memory."""

import contextlib
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from jitserve_engines.errors import LoadError, UnsupportedError
from jitserve_engines.formats.exported import ANY_RANK
from jitserve_engines.formats.onnx_types import simplify_types, unsupported_in
from jitserve_engines.formats.opening import (
    damaged,
    file_within,
    open_file,
    read_array,
    read_bytes,
    size_of,
)
from jitserve_engines.formats.schema import text
from jitserve_engines.formats.tensor_pool import TensorPool

_LARGE_CONSTANT = 1 << 12  # In elements.


def external_files(path: Path) -> list[Path]:
    locations = {_entries(tensor).get("location", "") for tensor in _external(_parse(path))}
    return [file_within(path, location) for location in sorted(locations)]


def read_onnx(path: Path, pool: TensorPool, function: str = "forward") -> ir.Model:
    """Raises `UnsupportedError` for a valid file that cannot be served, or else `LoadError`."""
    proto = _parse(path)
    try:
        if problems := unsupported_in(proto):
            raise UnsupportedError({function: problems})
        outside = _take_weights(path, proto)
        outside |= _take_constants(proto)
        simplify_types(proto)
        # A copy, because a parsed message frees its memory only as a whole.
        model = ir.from_proto(onnx.ModelProto.FromString(proto.SerializeToString()))
        for name, array in outside.items():
            model.graph.initializers[name].const_value = ir.Tensor(pool.share(array), name=name)
        with contextlib.suppress(ValueError):  # The back end reports a cycle.
            model.graph.sort()  # Back ends take nodes in any order, but copying a graph does not.
        _use_a_locale_that_exists(model)
        for output in model.graph.outputs:
            if ANY_RANK in output.metadata_props:
                output.shape = None
    except LoadError:
        raise
    except Exception as error:  # onnx and onnx-ir document no narrower set.
        if proto.ir_version > onnx.IR_VERSION:
            newer = f"its IR version is {proto.ir_version}, and {onnx.IR_VERSION} is the last known"
            raise UnsupportedError({function: [newer]}) from error
        raise damaged(path, error.__cause__ or error) from error
    return model


def _take_weights(path: Path, proto: onnx.ModelProto) -> dict[str, Any]:
    """The main graph's weights stay out of the message, which can hold 2 GB at most."""
    initializers = {id(tensor): tensor for tensor in proto.graph.initializer}
    outside = {}
    for tensor in _external(proto):
        data = _read_external(path, tensor)
        if id(tensor) in initializers and _is_plain(ir.DataType(tensor.data_type)):
            dtype = ir.DataType(tensor.data_type).numpy()
            outside[tensor.name] = data.view(dtype).reshape(tuple(tensor.dims))
        else:
            tensor.raw_data = data.tobytes()
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    for tensor in proto.graph.initializer:
        if tensor.name not in outside and _is_plain(ir.DataType(tensor.data_type)):
            outside[tensor.name] = onnx.numpy_helper.to_array(tensor)
            tensor.ClearField("raw_data")
    return outside


def _take_constants(proto: onnx.ModelProto) -> dict[str, Any]:
    """paddle2onnx keeps weights in `Constant` ops, which shape inference would copy many times.

    So large ones become initializers, in the IR versions where those need not be inputs.
    """
    graph, outside = proto.graph, {}
    taken = {each.name for each in (*graph.input, *graph.output)}
    taken |= {each.name for each in graph.initializer}
    for position in reversed(range(len(graph.node) if proto.ir_version >= 4 else 0)):
        node = graph.node[position]
        if _is_large_constant(node) and (name := node.output[0]) not in taken:
            tensor = node.attribute[0].t
            outside[name] = onnx.numpy_helper.to_array(tensor)
            graph.initializer.add(name=name, dims=tensor.dims, data_type=tensor.data_type)
            taken.add(name)
            del graph.node[position]
    return outside


def _is_large_constant(node: onnx.NodeProto) -> bool:
    if node.op_type != "Constant" or node.domain or len(node.attribute) != 1:
        return False
    tensor = node.attribute[0].t
    return math.prod(tensor.dims) >= _LARGE_CONSTANT and _is_plain(ir.DataType(tensor.data_type))


def _use_a_locale_that_exists(model: ir.Model) -> None:
    """onnxruntime's default is missing from most images. This one changes case in the same way."""
    for node in model.graph.all_nodes() if sys.platform == "linux" else ():
        if node.op_type == "StringNormalizer" and not node.attributes.get_string("locale"):
            node.attributes["locale"] = ir.AttrString("locale", "C.UTF-8")


def _parse(path: Path) -> onnx.ModelProto:
    try:
        proto = onnx.ModelProto.FromString(read_bytes(path))
    except DecodeError as error:
        raise damaged(path, "it is not a complete ONNX model") from error
    for entry in proto.metadata_props:
        entry.key, entry.value = text(entry.key), text(entry.value)
    if proto.ir_version in (1, 2) and not proto.opset_import:  # They came with version 3.
        proto.opset_import.add(version=1)
    if not proto.HasField("graph") or not proto.opset_import:
        raise damaged(path, "it has no graph or no opset")
    for opsets in (proto.opset_import, *(each.opset_import for each in proto.functions)):
        _drop_the_domains_alias(opsets)
    return proto


def _drop_the_domains_alias(opsets: Any) -> None:
    """`ai.onnx` is the standard domain, which all that follows knows as "". That spelling wins."""
    for position in reversed(range(len(opsets))):
        if opsets[position].domain == "ai.onnx":
            if any(not each.domain for each in opsets):
                del opsets[position]
            else:
                opsets[position].domain = ""


def _is_plain(dtype: ir.DataType) -> bool:
    """Whether an element fills whole bytes, so that numpy lays it out as the file does."""
    return dtype != ir.DataType.STRING and dtype.bitwidth >= 8


def _external(message: Any) -> Iterator[onnx.TensorProto]:
    """Every tensor whose data is in another file: in attributes, subgraphs and functions too."""
    if isinstance(message, onnx.TensorProto):
        if message.data_location == onnx.TensorProto.EXTERNAL:
            yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None and not isinstance(message, onnx.ValueInfoProto):
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from _external(child)


def _entries(tensor: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: str(entry.value) for entry in tensor.external_data}


def _read_external(model: Path, tensor: onnx.TensorProto) -> Any:
    entries = _entries(tensor)
    path = file_within(model, entries.get("location", ""))
    offset = int(entries.get("offset", 0))
    length = -(-math.prod(tensor.dims) * ir.DataType(tensor.data_type).bitwidth // 8)
    if min(offset, *tensor.dims, 0) < 0 or int(entries.get("length", length)) != length:
        raise ValueError(f"the place of {tensor.name!r} does not fit its shape")
    with open_file(path, may_be_empty=length == 0) as file:
        if offset + length > size_of(file):
            raise damaged(path, f"it ends before {tensor.name!r} does")
        return read_array(file, offset, np.dtype(np.uint8), (length,))


def weights_of(model: ir.Model) -> Iterator[Any]:
    """The arrays or tensors of all initializers and constants, which exporters use alike."""
    tensors = [value.const_value for value in model.graph.initializers.values()]
    for node in model.graph:
        value = node.attributes.get("value") if node.op_type == "Constant" else None
        if value is not None and value.type == ir.AttributeType.TENSOR:
            tensors.append(value.value)
    for tensor in tensors:
        if tensor is not None and tensor.dtype != ir.DataType.STRING:
            yield tensor.raw if isinstance(tensor, ir.Tensor) else tensor
