"""Gives each parameter its tensor, where that is certain.

A weights file has no names. Its tensors are in the order of their names, and belong either to
one function or, with `combine_params=True`, to the whole layer.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

from jitserve_engines.errors import LoadError
from jitserve_engines.formats.layer_files import LayerFiles
from jitserve_engines.formats.opening import damaged, file_within
from jitserve_engines.formats.program import Program, Variable
from jitserve_engines.formats.tensor_file import read_tensors
from jitserve_engines.formats.tensor_pool import TensorPool
from jitserve_engines.tensors.signature import Array, TensorSpec, describe_array


class WeightBinder:
    """Reads each file of a layer once. `programs` has all functions that could be read."""

    def __init__(self, files: LayerFiles, programs: Mapping[str, Program]) -> None:
        self._files = files
        self._programs = programs
        self._pool = TensorPool()
        self._tensors: dict[Path, list[Array]] = {}
        self._union = {k: v for program in programs.values() for k, v in program.parameters.items()}

    def bind(self, function: str) -> dict[str, Array]:
        wanted = self._programs[function].parameters
        if not wanted:
            return {}
        bound: Mapping[str, Array]
        if self._files.separate_parameters:
            bound = {name: self._own_file(function, name) for name in wanted}
        else:
            bound = self._from_one_file(function)
        return {name: _shaped(bound[name], variable) for name, variable in wanted.items()}

    def _read(self, path: Path) -> list[Array]:
        if path not in self._tensors:
            self._tensors[path] = read_tensors(path, self._pool)
        return self._tensors[path]

    def _own_file(self, function: str, name: str) -> Array:
        path = file_within(self._files.programs[function], name)
        if not path.exists():
            raise LoadError(
                f"{self._files.programs[function]} needs weights, but neither __params__ nor a "
                f"file for its parameter {name!r} is beside it. Copy all of the model's files."
            )
        wanted = {name: self._programs[function].parameters[name]}
        if difference := _difference(wanted, self._read(path)):
            raise damaged(path, difference)
        return self._read(path)[0]

    def _from_one_file(self, function: str) -> Mapping[str, Array]:
        wanted = self._programs[function].parameters
        program = self._files.programs[function]
        path = self._files.weights.get(function, self._files.combined_weights)
        if path is None:
            raise _missing_weights(program, len(wanted))
        tensors = self._read(path)
        # Another function's weights may have the same shapes, so only its own file can be `wanted`.
        layouts = [wanted] if function in self._files.weights else []
        if len(self._programs) == len(self._files.programs):
            layouts.append(self._union)
        for parameters in layouts:
            if not _difference(parameters, tensors):
                return dict(zip(sorted(parameters), tensors, strict=True))
        if path == self._files.combined_weights and len(tensors) > len(self._union):
            return self._among_unnamed(function, path)
        if function not in self._files.weights:
            raise _missing_weights(program, len(wanted))
        raise LoadError(
            f"{path} does not hold the weights of {program.name}: {_difference(wanted, tensors)}. "
            "It is cut off, or comes from another save. Copy both files from the same save."
        )

    def _among_unnamed(self, function: str, path: Path) -> dict[str, Array]:
        """Bind from a combined file that also holds parameters which no program mentions."""
        tensors, names = self._read(path), sorted(self._union)
        known = self._known_from_other_files(path)

        def fits(name: str, tensor: Array) -> bool:
            return known[name] is tensor if name in known else _fits(self._union[name], tensor)

        # Each name lies between where it lands when all go as early, and as late, as they can.
        bounds = []
        for step in (1, -1):
            places = iter(range(len(tensors))[::step])
            found = [next((n for n in places if fits(k, tensors[n])), -1) for k in names[::step]]
            if -1 in found:
                raise damaged(path, "it lacks some of the layer's parameters")
            bounds.append(found[::step])
        bound = {}
        for name, first, last in zip(names, *bounds, strict=True):
            bound[name] = tensors[first]
            others = (t for t in tensors[first : last + 1] if t is not bound[name])
            if name in self._programs[function].parameters and any(fits(name, t) for t in others):
                raise LoadError(
                    f"The weights in {path} are ambiguous: it holds {len(tensors)} unnamed "
                    f"tensors for {len(names)} parameters, and several fit '{name}'. With "
                    "combine_params=True, Paddle 3 also saves sublayers that no function uses. "
                    "Remove those sublayers, or save without combine_params."
                )
        return bound

    def _known_from_other_files(self, combined: Path) -> dict[str, Array]:
        known: dict[str, Array] = {}
        for function, path in self._files.weights.items():
            if path != combined and function in self._programs:
                parameters = self._programs[function].parameters
                if not _difference(parameters, self._read(path)):
                    known.update(zip(sorted(parameters), self._read(path), strict=True))
        return known


def _missing_weights(program: Path, count: int) -> LoadError:
    name = program.with_suffix(".pdiparams").name if program.suffix else "params"
    return LoadError(
        f"{program} has {count} parameters, but its weights file {name} is missing. "
        "Copy it beside the program."
    )


def _fits(variable: Variable, tensor: Array) -> bool:
    # Quantisation stores weights as int8, and leaves the program declaring their old type.
    is_quantized = tensor.dtype == "int8" and variable.dtype == "float32"
    if variable.dtype is None or (variable.dtype != tensor.dtype and not is_quantized):
        return False
    if {variable.shape, tensor.shape} == {(), (1,)}:  # Paddle had no 0-d tensors before 2.5.
        return True
    if variable.name.endswith("@scale") and variable.shape == (tensor.size,):  # Stored as a row.
        return True
    return TensorSpec(variable.name, variable.dtype, variable.shape).accepts_shape(tensor.shape)


def _shaped(tensor: Array, variable: Variable) -> Array:
    return tensor if variable.shape != () or tensor.ndim == 0 else tensor.reshape(())


def _difference(parameters: Mapping[str, Variable], tensors: Sequence[Array]) -> str | None:
    if len(parameters) != len(tensors):
        return f"it has {len(tensors)} tensors where {len(parameters)} are expected"
    for name, tensor in zip(sorted(parameters), tensors, strict=True):
        want = parameters[name]
        if not _fits(want, tensor):
            return (
                f"it has {describe_array(tensor)} where '{name}' should be "
                f"{want.dtype}{list(want.shape or ())}"
            )
    return None
