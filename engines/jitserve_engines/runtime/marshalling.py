"""Strings, bfloat16 and seeds in the forms that back ends take and give."""

import hashlib
import os
from collections.abc import Sequence

import numpy as np

from jitserve_engines.errors import InputError
from jitserve_engines.storage.compiled import BFLOAT16, CompiledFunction
from jitserve_engines.tensors.signature import Array, TensorSpec

KEY = "jitserve.key"
"""The hidden input of a graph that draws random numbers: see `seeding.py`."""


def key_feed(input_names: Sequence[str], seed: int | None) -> dict[str, Array]:
    """What a graph with these inputs needs besides the caller's: a new key, or that of a seed."""
    if KEY not in input_names:
        return {}
    given = os.urandom(8) if seed is None else int(seed).to_bytes(8, "little")
    # Hashed, so that neighbouring seeds have nothing in common.
    digest = hashlib.blake2b(given, digest_size=8).digest()
    return {KEY: np.array(int.from_bytes(digest, "little", signed=True), np.int64)}


def needed(function: CompiledFunction) -> bool:
    specs = (*function.inputs, *function.outputs)
    return any(spec.dtype == BFLOAT16 or spec.dtype.kind == "O" for spec in specs)


def marshal_inputs(specs: Sequence[TensorSpec], inputs: Sequence[Array]) -> list[Array]:
    return [_marshalled(spec, array) for spec, array in zip(specs, inputs, strict=True)]


def unmarshal_outputs(specs: Sequence[TensorSpec], outputs: Sequence[Array]) -> list[Array]:
    pairs = zip(specs, outputs, strict=True)
    return [array.astype(spec.dtype, copy=False) for spec, array in pairs]


def _marshalled(spec: TensorSpec, array: Array) -> Array:
    if spec.dtype == BFLOAT16:
        return array.astype(np.float32)
    if spec.dtype.kind != "O":
        return array
    # onnxruntime would take bytes as their repr, b'...' included.
    texts = np.empty(array.size, object)
    for index, item in enumerate(array.flat):
        try:
            texts[index] = (item if isinstance(item, bytes) else item.encode()).decode()
        except UnicodeError as error:
            raise InputError(
                f"input '{spec.name}' is not valid UTF-8 in element {index}. "
                "ONNX strings are text: encode binary data, for example as base64."
            ) from error
    return texts.reshape(array.shape)
