"""What goes into and comes out of every codec."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from jitserve.signature import Signature, quote
from jitserve_engines.errors import InputError
from jitserve_engines.feeding import checked_seed, in_engine_order
from jitserve_engines.signature import Array, TensorSpec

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
    seed: int | None = field(default=None, kw_only=True)

    @property
    def is_all_binary(self) -> bool:
        return False

    def encode(self, model: str, version: str, arrays: Sequence[Array]) -> Reply:
        raise NotImplementedError


Decoder: TypeAlias = Callable[[Envelope], Decoded]


def check_names(signature: Signature, given: Mapping[str, Any], where: str = "") -> None:
    """Raises `InputError` unless `given` has each required input, and nothing but inputs."""
    names = [spec.name for spec in signature.inputs]
    if unknown := [name for name in given if name not in names]:
        problem = f"there is no input {quote(unknown[0])}"
    elif missing := [spec.name for spec in signature.required if spec.name not in given]:
        problem = f"input '{missing[0]}' is missing"
    else:
        return
    raise InputError(f"{problem}{where}. {signature.describe_inputs()}")


def read_tensors(
    signature: Signature, given: Mapping[str, Any], read: Callable[[TensorSpec, Any], Array]
) -> list[Array]:
    """A saved function's inputs as its engine takes them, each made by `read`."""
    if len(given) == len(signature.required):
        try:
            values = [given[spec.name] for spec in signature.required]
        except KeyError:
            pass
        else:
            return list(map(read, signature.required, values))
    check_names(signature, given)
    arrays = {s.name: read(s, given[s.name]) for s in signature.inputs if s.name in given}
    return in_engine_order(signature.inputs, arrays)


def one_seed(*given: Any) -> int | None:
    """A request may have its seed in several places, if they agree."""
    seeds = {checked_seed(seed) for seed in given if seed is not None}
    if len(seeds) > 1:
        raise InputError("the request has two different values for 'seed'. Give it once.")
    return seeds.pop() if seeds else None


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
