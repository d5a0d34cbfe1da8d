"""Reads the files of a layer into its functions, weights and attributes."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from jitserve_engines.errors import LoadError
from jitserve_engines.formats.attributes import attributes_from_metadata, read_meta
from jitserve_engines.formats.binding import WeightBinder
from jitserve_engines.formats.layer_files import LayerFiles
from jitserve_engines.formats.overwriting import refuse_overwritten
from jitserve_engines.formats.program import Program
from jitserve_engines.formats.programs import read_program
from jitserve_engines.formats.redeclaring import redeclared
from jitserve_engines.formats.tensor_pool import TensorPool
from jitserve_engines.tensors.signature import Array, Attribute

if TYPE_CHECKING:
    import onnx_ir as ir


@dataclass(frozen=True)
class PaddleFunction:
    program: Program
    weights: Mapping[str, Array]
    """A read-only array for each of the program's parameters."""


@dataclass(frozen=True)
class OnnxFunction:
    model: "ir.Model"


@dataclass(frozen=True)
class SavedLayer:
    """A layer in memory. It refers to no file, and equal tensors are one array."""

    functions: Mapping[str, PaddleFunction | OnnxFunction]
    attributes: tuple[Attribute, ...]
    parameter_bytes: int


def read_layer(files: LayerFiles, exclude: Collection[str] = ()) -> SavedLayer:
    """Read all functions but the excluded ones, with the signatures that their owner declares.

    Raises LoadError if any cannot be read.
    """
    refuse_overwritten(files, exclude)
    for key, by_function in (
        ("shapes", files.declared.shapes),
        ("outputs", files.declared.outputs),
    ):
        if unknown := by_function.keys() - files.programs.keys():
            raise LoadError(
                f"`{key}` is set for function '{min(unknown)}', but the saved functions are: "
                f"{', '.join(files.programs)}."
            )
    names = [name for name in files.programs if name not in exclude]
    if not names:
        raise LoadError(
            f"Every function of '{files.stem}' is excluded: {', '.join(files.programs)}. "
            "Leave at least one."
        )
    return _read_onnx(files, names) if files.kind == "onnx" else _read_paddle(files, names)


def _read_paddle(files: LayerFiles, names: list[str]) -> SavedLayer:
    programs = {}
    for name, path in files.programs.items():
        try:  # An excluded function still helps to name the tensors of a combined file.
            programs[name] = read_program(path)
        except LoadError:
            if name in names:
                raise
    binder = WeightBinder(files, programs)
    shapes, outputs = files.declared.shapes, files.declared.outputs
    functions = {
        name: PaddleFunction(
            redeclared(name, programs[name], shapes.get(name, {}), outputs.get(name)),
            binder.bind(name),
        )
        for name in names
    }
    arrays = (array for function in functions.values() for array in function.weights.values())
    attributes = read_meta(files.attributes) if files.attributes else ()
    return SavedLayer(functions, attributes, _distinct_bytes(arrays))


def _read_onnx(files: LayerFiles, names: list[str]) -> SavedLayer:
    from jitserve_engines.formats.onnx_file import read_onnx, weights_of  # Slow to import.
    from jitserve_engines.formats.onnx_maps import unzip_maps
    from jitserve_engines.formats.onnx_signature import redeclare

    pool = TensorPool()
    models = {name: read_onnx(files.programs[name], pool, name) for name in names}
    attributes: dict[str, Attribute] = {}
    for name, model in models.items():
        labels = unzip_maps(model)
        redeclare(
            name, model, files.declared.shapes.get(name, {}), files.declared.outputs.get(name)
        )
        for attribute in attributes_from_metadata(model.metadata_props):
            attributes.setdefault(attribute.name, attribute)
        for attribute in labels:
            if attributes.setdefault(attribute.name, attribute) != attribute:
                own = f"{name}.{attribute.name}"
                attributes[own] = replace(attribute, name=own, full_name=own)
    return SavedLayer(
        {name: OnnxFunction(model) for name, model in models.items()},
        tuple(attributes.values()),
        _distinct_bytes(weight for model in models.values() for weight in weights_of(model)),
    )


def _distinct_bytes(tensors: Iterable["Array | ir.TensorProtocol"]) -> int:
    return sum({id(tensor): tensor.nbytes for tensor in list(tensors)}.values())
