"""The file of stored samples. docs/internals/file-formats.md describes it.

Users keep these files, so every version of the format that was ever written must stay readable.
"""

import io
import json
import math
import os
import uuid
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from jitserve_engines.errors import LoadError
from jitserve_engines.formats import LayerFiles
from jitserve_engines.formats.listing import BARE_PROGRAM
from jitserve_engines.formats.opening import open_file
from jitserve_engines.layer import Function
from jitserve_engines.tensors.signature import Array

_FORMAT = "jitserve-samples"
_VERSION = 1
_MANIFEST = "manifest.json"

EMPTY_LIST = np.dtype("V1")
"""The dtype of an expected output that is a list without tensors, whose type Paddle leaves open."""


@dataclass(frozen=True)
class Tolerance:
    """A float matches if it is within `atol + rtol * abs(expected)`."""

    rtol: float = 1e-3
    atol: float = 1e-4


@dataclass(frozen=True)
class Sample:
    """One call of a function, and what it must return. Tensors are in saved order."""

    function: str
    inputs: Mapping[str, Array]
    outputs: Sequence[Array]
    tolerance: Tolerance
    source: str
    """What computed the outputs, such as `Paddle 3.3.1`."""
    spreads: tuple[float, ...] = ()
    """For a random function, how far each output was from those of further calls: see `spread`."""

    def bound_to(self, function: Function) -> list[Array]:
        """Its inputs go by name if the function has just those names, and else by position."""
        if self.inputs.keys() == {spec.name for spec in function.inputs}:
            return function.bind(**self.inputs)
        return function.bind(*self.inputs.values())


def samples_path(files: LayerFiles) -> Path:
    program = min(files.programs.values(), key=lambda path: len(path.parts))
    # A bare program's layer is named after its folder, which changes when it is copied.
    prefix = BARE_PROGRAM if program.stem == BARE_PROGRAM else Path(files.stem).name
    return program.parent / f"{prefix}.samples.npz"


def read_samples(path: Path) -> list[Sample]:
    """None are stored if there is no such file. Raises `LoadError` if it is damaged."""
    if not os.path.lexists(path):
        return []
    try:
        with open_file(path) as file, zipfile.ZipFile(file) as archive:
            manifest = json.loads(archive.read(_MANIFEST))
            if manifest["format"] != _FORMAT or not manifest["samples"]:
                raise ValueError("it lists no samples")
            if manifest["version"] != _VERSION:
                raise LoadError(
                    f"the stored samples in {path} have format version {manifest['version']}, and "
                    f"this jitserve reads version {_VERSION}. Upgrade it, or store them again."
                )
            return [_read_sample(archive, entry) for entry in manifest["samples"]]
    except LoadError:
        raise
    except Exception as error:  # zipfile, zlib, json and numpy each have their own kinds.
        raise LoadError(
            f"the stored samples in {path} are damaged ({type(error).__name__}: {error}). Copy the "
            "file again, store them again with `jitserve verify --store`, or delete it."
        ) from error


def write_samples(path: Path, samples: Sequence[Sample]) -> None:
    """Replace the file at once, since a server may be watching it."""
    partial = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with zipfile.ZipFile(partial, "x", zipfile.ZIP_DEFLATED) as archive:
            entries = [_write_sample(archive, n, sample) for n, sample in enumerate(samples)]
            manifest = {"format": _FORMAT, "version": _VERSION, "samples": entries}
            archive.writestr(_MANIFEST, json.dumps(manifest, indent=1))
        partial.replace(path)
    except OSError as error:
        raise LoadError(f"cannot write {path}: {error.strerror}.") from error
    finally:
        if os.path.lexists(partial):
            partial.unlink()


def as_plain(array: Array) -> Array:
    """numpy's files do not know bfloat16, so it travels as its bits, as it does in Paddle."""
    return array.view(np.uint16) if array.dtype == ml_dtypes.bfloat16 else array


def _read_sample(archive: zipfile.ZipFile, entry: Mapping[str, Any]) -> Sample:
    def tensor(described: Mapping[str, str]) -> Array:
        # Reading the member whole is what checks its CRC.
        array: Array = np.lib.format.read_array(
            io.BytesIO(archive.read(described["file"])), allow_pickle=False
        )
        return array.view(ml_dtypes.bfloat16) if described["dtype"] == "bfloat16" else array

    tolerance = Tolerance(float(entry["rtol"]), float(entry["atol"]))
    if not (0 <= tolerance.rtol < math.inf and 0 <= tolerance.atol < math.inf):
        raise ValueError("a tolerance is negative or not finite")
    inputs = {str(each["name"]): tensor(each) for each in entry["inputs"]}
    outputs = [tensor(each) for each in entry["outputs"]]
    spreads = tuple(math.inf if each is None else float(each) for each in entry.get("spreads", ()))
    if len(spreads) not in (0, len(outputs)) or not all(each >= 0 for each in spreads):
        raise ValueError("the spreads do not fit the outputs")
    return Sample(str(entry["function"]), inputs, outputs, tolerance, str(entry["source"]), spreads)


def _write_sample(archive: zipfile.ZipFile, number: int, sample: Sample) -> dict[str, Any]:
    def tensor(name: str, array: Array) -> dict[str, str]:
        file = f"{number}/{name}.npy"
        with archive.open(file, "w", force_zip64=True) as member:
            np.save(member, as_plain(array), allow_pickle=False)
        return {"file": file, "dtype": array.dtype.name}

    spreads = [None if each == math.inf else each for each in sample.spreads]
    return {
        "function": sample.function,
        "source": sample.source,
        "rtol": sample.tolerance.rtol,
        "atol": sample.tolerance.atol,
        "inputs": [
            {"name": name, **tensor(f"in{n}", array)}
            for n, (name, array) in enumerate(sample.inputs.items())
        ],
        "outputs": [tensor(f"out{n}", array) for n, array in enumerate(sample.outputs)],
        **({"spreads": spreads} if spreads else {}),
    }
