"""Inputs and outputs in `.json`, `.npy` and `.npz` files, for the commands."""

import json
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jitserve.transports.http.codecs.messages import Envelope
from jitserve.transports.http.codecs.v1 import decode_call
from jitserve.transports.http.codecs.v2 import decode_inference
from jitserve.wire.json_writing import dumps, tensor_json
from jitserve.wire.signature import Signature
from jitserve_engines.errors import InputError
from jitserve_engines.tensors.conversion import fit
from jitserve_engines.tensors.feeding import required_of
from jitserve_engines.tensors.signature import Array, TensorSpec
from jitserve_engines.text import decode_text

if TYPE_CHECKING:
    from jitserve_engines.layer import Function

SUFFIXES = (".json", ".npy", ".npz")
_NUMBERED = ("arr_", "in")
"""How an archive names arrays that go by position. The first is `numpy.savez`'s own."""


def read_inputs(signature: Signature, arguments: Sequence[str]) -> dict[str, Array]:
    """The inputs that `FILE` and `NAME=FILE` arguments give, which need not be all of them."""
    specs = {spec.name: spec for spec in signature.inputs}
    inputs: dict[str, Array] = {}
    unnamed = []
    for argument in arguments:
        name, _, path = argument.partition("=")
        if path and name in inputs:
            raise InputError(f"input '{name}' is given twice. Give each input once.")
        if path and name in specs:
            inputs |= _read(path, signature.name, [specs[name]])
        elif path and not Path(argument).exists():
            raise signature.no_such_input(name)
        else:
            unnamed.append(argument)
    for path in unnamed:
        wanted = [spec for spec in signature.inputs if spec.name not in inputs]
        if signature.inputs and not wanted:
            raise InputError(f"{path} is one file too many. {signature.describe_inputs()}")
        inputs |= _read(path, signature.name, wanted)
    return inputs


def read_calls(
    signature: Signature,
    arguments: Sequence[str],
    read: Callable[[Signature, Sequence[str]], dict[str, Any]] = read_inputs,
) -> Iterator[tuple[list[str], dict[str, Any]]]:
    """Each call's arguments and inputs. It takes as many files as it needs to have them all."""
    taken: list[str] = []
    for position, argument in enumerate(arguments, 1):
        taken.append(argument)
        inputs = read(signature, taken)
        if all(each.name in inputs for each in signature.required) or position == len(arguments):
            yield taken, inputs
            taken = []


def read_call(function: "Function", arguments: Sequence[str]) -> list[Array]:
    """All inputs of one call, as its engine takes them."""
    signature = Signature.of_tensors(function.name, function.inputs, function.outputs)
    inputs = read_inputs(signature, arguments)
    try:
        return function.bind(**inputs)
    except InputError as error:
        raise InputError(f"{', '.join(arguments)}: {error}") from error


def check_output_path(path: Path, names: Sequence[str]) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"cannot write {path}: expected a {', '.join(SUFFIXES)} file.")
    if path.suffix.lower() == ".npy" and len(names) != 1:
        raise InputError(f"{path} holds one array, but the outputs are {list(names)}. Use .npz.")


def outputs_json(outputs: Mapping[str, Array]) -> bytes:
    return dumps({"outputs": {name: tensor_json(each) for name, each in outputs.items()}}) + b"\n"


def write_outputs(path: Path, outputs: Mapping[str, Array]) -> None:
    try:
        if path.suffix.lower() == ".json":
            path.write_bytes(outputs_json(outputs))
        elif path.suffix.lower() == ".npy":
            with path.open("wb") as file:
                np.save(file, _portable(*outputs.values()))
        else:
            # `numpy.savez` takes names as keywords, and so fails on an output named `file`.
            with zipfile.ZipFile(path, "w") as archive:
                for name, array in outputs.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, _portable(array))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from error


def _portable(array: Array) -> Array:
    """numpy's files hold objects only as pickles, and do not know bfloat16."""
    if array.dtype.kind == "O":
        return array.astype(str)
    return array.astype(np.float32) if array.dtype.kind == "V" else array


def _read(path: str, function: str, wanted: Sequence[TensorSpec]) -> dict[str, Array]:
    suffix = Path(path).suffix.lower()
    is_whole = path != "-" and suffix not in SUFFIXES
    if is_whole and not (wanted and wanted[0].dtype.kind == "O"):
        raise InputError(
            f"cannot read {path}: expected a {', '.join(SUFFIXES)} file, or -, since function "
            f"'{function}' takes tensors. An image goes to a task's function, such as "
            "MODEL.predict, or to `jitserve predict`."
        )
    try:
        if is_whole:  # Such as an image for a Python function.
            return {wanted[0].name: fit(wanted[0], [Path(path).read_bytes()])}
        if path == "-" or suffix == ".json":
            data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
            return _from_json(decode_text(data).encode(), function, wanted)
        with Path(path).open("rb") as file:
            if not file.peek(6).startswith((b"\x93NUMPY", b"PK")):
                raise ValueError("numpy did not write it")
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                loaded = {f"{_NUMBERED[0]}0": loaded}
            return _from_archive(loaded, wanted)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (OSError, ValueError, EOFError, RecursionError, zipfile.BadZipFile, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {path}: {cause}.") from error


def _from_archive(arrays: Mapping[str, Array], wanted: Sequence[TensorSpec]) -> dict[str, Array]:
    keys = {spec: spec.name for spec in wanted if spec.name in arrays}
    for stem in _NUMBERED:
        keys = keys or {s: f"{stem}{n}" for n, s in enumerate(wanted) if f"{stem}{n}" in arrays}
    if not keys and len(arrays) == len(required_of(wanted) or wanted) == 1:
        keys = {wanted[0]: next(iter(arrays))}
    if wanted and not keys:
        raise InputError(f"it has the arrays {list(arrays)}, expected {[s.name for s in wanted]}.")
    return {spec.name: fit(spec, arrays[key]) for spec, key in keys.items()}


def _from_json(text: bytes, function: str, wanted: Sequence[TensorSpec]) -> dict[str, Array]:
    """A V1 or V2 request's body, tensors by name, or one bare tensor. The server's rules hold."""
    document: Any = json.loads(text)
    names = {spec.name for spec in wanted}
    if not isinstance(document, dict):
        wanted, text = wanted[:1], b'{"inputs":%b}' % text
    elif not document.keys() & {"inputs", "instances"} or (
        len(names) > 1 and document.keys() == names
    ):
        text, document = b'{"inputs":%b}' % text, {"inputs": document}
    given = document.get("inputs") if isinstance(document, dict) else None
    if isinstance(given, dict) and given and given.keys() < names:
        wanted = [spec for spec in wanted if spec.name in given]
    is_v2 = isinstance(given, list) and any(isinstance(each, dict) for each in given[:1])
    if isinstance(document, dict) and "outputs" in document and "outputs" not in names:
        text = json.dumps({**document, "outputs": None}).encode()  # Only inputs are read.
    envelope = Envelope(
        text, None, {function: Signature.of_tensors(function, tuple(wanted), ())}, function
    )
    decoded = (decode_inference if is_v2 else decode_call)(envelope)
    return dict(decoded.inputs)
