"""What goes into and comes out of every codec."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from jitserve.signature import Signature, quote
from jitserve_engines.errors import InputError
from jitserve_engines.signature import Array

Buffer: TypeAlias = bytes | bytearray | memoryview
Headers: TypeAlias = tuple[tuple[bytes, bytes], ...]

JSON: Headers = ((b"content-type", b"application/json"),)


@dataclass(slots=True)
class Reply:
    status: int
    body: bytes
    headers: Headers = JSON


@dataclass(slots=True)
class Envelope:
    """A request's body, and what its route and headers say about it."""

    body: Buffer
    json_length: int | None
    """How much of the body is JSON, if binary tensors follow."""
    signatures: Mapping[str, Signature]
    function: str
    content_type: bytes = b""
    """Only a Python function looks at it."""


@dataclass(slots=True)
class Decoded:
    """A valid call, which remembers how its caller wants the answer."""

    function: str
    inputs: Sequence[Array]
    outputs: Sequence[tuple[str, int]]
    """The chosen outputs' names and positions."""
    timeout: float | None

    @property
    def is_all_binary(self) -> bool:
        return False

    def encode(self, model: str, version: str, arrays: Sequence[Array]) -> Reply:
        raise NotImplementedError


Decoder: TypeAlias = Callable[[Envelope], Decoded]


def in_input_order(signature: Signature, by_name: Mapping[str, Any], where: str = "") -> list[Any]:
    try:
        if len(by_name) == len(signature.inputs):
            return [by_name[spec.name] for spec in signature.inputs]
    except KeyError:
        pass
    names = [spec.name for spec in signature.inputs]
    if unknown := [name for name in by_name if name not in names]:
        problem = f"there is no input {quote(unknown[0])}"
    else:
        problem = f"input '{next(name for name in names if name not in by_name)}' is missing"
    raise InputError(f"{problem}{where}. {signature.describe_inputs()}")


def choose_outputs(signature: Signature, names: Any) -> list[tuple[str, int]]:
    """No names means all of them."""
    every = [(spec.name, position) for position, spec in enumerate(signature.outputs)]
    if names is None or (type(names) is list and not names):
        return every
    positions = dict(every)
    known = f"Function '{signature.name}' has the outputs: {', '.join(positions)}."
    if type(names) is not list:
        raise InputError(f"'outputs' is {quote(names)}, expected a list of names. {known}")
    chosen: dict[str, int] = {}
    for name in names:
        if type(name) is not str or name not in positions:
            raise InputError(f"there is no output {quote(name)}. {known}")
        if name in chosen:
            raise InputError(f"output '{name}' is asked for twice. Name each output once.")
        chosen[name] = positions[name]
    return list(chosen.items())
