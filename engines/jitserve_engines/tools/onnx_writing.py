"""Writes functions as standard ONNX files, with large or shared weights in one file beside them."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes import common

from jitserve_engines.compiler.packing import raw_bytes
from jitserve_engines.formats import attributes_to_metadata
from jitserve_engines.formats.exported import ANY_RANK, function_mark
from jitserve_engines.tensors.signature import Attribute

LARGEST_INLINE_BYTES = 1 << 30  # A protobuf message holds 2 GB at most.
_SMALLEST_EXTERNAL = 1024  # Shape inference reads small tensors, and only from the graph.
_ALIGNMENT = 64


def file_name(prefix: str, function: str) -> str:
    return f"{prefix}.onnx" if function == "forward" else f"{prefix}.{function}.onnx"


def write_models(
    models: Mapping[str, ir.Model], attributes: Sequence[Attribute], folder: Path, prefix: str
) -> list[Path]:
    """Returns the new files, the weights first. `models` are left as they were."""
    models = {name: _finished(name, model, attributes) for name, model in models.items()}
    written = _write_weights(list(models.values()), folder, prefix)
    for name, model in models.items():
        written.append(folder / file_name(prefix, name))
        written[-1].write_bytes(ir.to_proto(model).SerializeToString())
    return written


def declare_rank(output: ir.Value, usual_rank: int) -> None:
    if output.shape is None:
        output.shape = ir.Shape([None] * usual_rank)
        output.metadata_props[ANY_RANK] = "1"


def infer_ranks(model: ir.Model) -> None:
    """Declare the ranks that ONNX itself infers, since its checker would refuse others."""
    if any(output.shape is None for output in model.graph.outputs):
        inferred = common.ShapeInferencePass(strict_mode=False)(model.clone()).model
        for output, other in zip(model.graph.outputs, inferred.graph.outputs, strict=True):
            output.type = output.type or other.type
            if other.shape is not None:
                declare_rank(output, len(other.shape))


def _finished(name: str, model: ir.Model, attributes: Sequence[Attribute]) -> ir.Model:
    model = model.clone()
    if common.LiftConstantsToInitializersPass(size_limit=_SMALLEST_EXTERNAL)(model).modified:
        model.ir_version = max(model.ir_version, 4)  # Before, initializers had to be inputs.
    common.DeduplicateHashedInitializersPass()(model)
    model.graph.name = model.graph.name or name
    if not (model.doc_string or "").startswith(mark := function_mark(name)):
        model.doc_string = f"{mark} {model.doc_string or ''}".strip()
    model.metadata_props.clear()
    model.metadata_props.update(attributes_to_metadata(attributes))
    infer_ranks(model)
    for output in model.graph.outputs:
        declare_rank(output, 1)
    return model


def _write_weights(models: Sequence[ir.Model], folder: Path, prefix: str) -> list[Path]:
    """Move the weights into a file of their own, unless each model can hold its own just once."""
    weights = [
        (value, tensor, hashlib.sha256(raw_bytes(tensor)).digest())
        for model in models
        for value, tensor in _large_weights(model)
    ]
    uses = Counter(digest for _, _, digest in weights)
    is_shared = len(models) > 1 and len(uses) < len(weights)
    if not is_shared and sum(tensor.nbytes for _, tensor, _ in weights) <= LARGEST_INLINE_BYTES:
        return []
    # Named after its content, so that a graph can never meet the weights of another export.
    path = folder / f"{prefix}.{hashlib.sha256(b''.join(uses)).hexdigest()[:12]}.weights"
    offsets: dict[bytes, int] = {}
    with path.open("xb") as file:
        for value, tensor, digest in weights:
            if digest not in offsets:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                offsets[digest] = file.tell()
                file.write(raw_bytes(tensor))
            place = path.name, offsets[digest], tensor.nbytes
            shape = ir.Shape(tensor.shape.numpy())
            name = str(value.name)
            value.const_value = ir.ExternalTensor(*place, tensor.dtype, shape=shape, name=name)
    return [path]


def _large_weights(model: ir.Model) -> Iterator[tuple[ir.Value, ir.TensorProtocol]]:
    for graph in model.graphs():
        for value in graph.initializers.values():
            tensor = value.const_value
            is_plain = tensor is not None and tensor.dtype != ir.DataType.STRING
            if tensor is not None and is_plain and tensor.nbytes >= _SMALLEST_EXTERNAL:
                yield value, tensor
