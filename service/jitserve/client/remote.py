"""What a client asks of a served model. V1 describes it, and V2's binary tensors call it."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jitserve.client.addresses import model_path, segment
from jitserve.client.bodies import JSON_LENGTH, binary_request, read_reply, step_headers
from jitserve.client.requests import Allowance, Answer, Steps, T, understanding
from jitserve.client.streams import OpenStream
from jitserve.wire import events
from jitserve.wire.quoting import not_found
from jitserve.wire.signature import Parameter, Signature, State
from jitserve.wire.steps import Step
from jitserve.wire.values import from_tensor, to_tensor
from jitserve_engines.errors import InputError, NotFoundError, UnavailableError
from jitserve_engines.tensors.feeding import checked_seed, split_seed
from jitserve_engines.tensors.signature import Array, AttributeValue, DType, TensorSpec

_NON_FINITE = ("NaN", "Infinity", "-Infinity")
_LONGEST_TIMEOUT = 1e6


@dataclass(frozen=True)
class Description:
    versions: frozenset[str]
    """Those that may answer a call without this being stale."""
    functions: Mapping[str, Signature]
    attributes: Mapping[str, Any]


class RemoteModel:
    """Remembers the last description, and asks again when a call shows that it may be stale.

    Threads may share it: its only state is that one immutable value.
    """

    def __init__(
        self, name: str, version: str | int | None, timeout: float | None, retries: int
    ) -> None:
        if timeout is not None and not timeout > 0:
            raise InputError(f"timeout is {timeout}, expected a positive number of seconds.")
        if retries < 0:
            raise InputError(f"retries is {retries}, expected 0 or more.")
        self.name = name
        self._version = version
        self._path = model_path("v1", name, version)
        self._timeout = None if (timeout or math.inf) > _LONGEST_TIMEOUT else timeout
        self._retries = retries
        self._known: Description | None = None

    def function_names(self) -> Steps[list[str]]:
        return list((yield from self._describe(self._allowance())).functions)

    def known_signature(self, function: str) -> Signature | None:
        return None if (known := self._known) is None else known.functions.get(function)

    def signature(self, function: str) -> Steps[Signature]:
        return self.known_signature(function) or (
            yield from self._find(function, self._allowance())
        )

    def attributes(self) -> Steps[dict[str, AttributeValue]]:
        allowance = self._allowance()
        values = dict((yield from self._describe(allowance)).attributes)
        for name, value in values.items():
            # Only its type tells a float that JSON cannot spell from a string.
            if any(item in _NON_FINITE for item in (value if isinstance(value, list) else [value])):
                values[name] = yield from self.attribute(name, allowance)
        return values

    def attribute(self, name: str, allowance: Allowance | None = None) -> Steps[AttributeValue]:
        path = f"{self._path}/attributes/{segment(name)}"
        answer = yield from (allowance or self._allowance()).ask(path)
        with understanding("an attribute"):
            typed = json.loads(answer.body)
            value: Any = typed["value"]
            if typed["type"] in ("float", "floats"):
                value = np.array(value, float).tolist()
            result: AttributeValue = value
            return result

    def call(
        self,
        function: str,
        positional: Sequence[Any],
        named: Mapping[str, Any],
        seed: int | None = None,
    ) -> Steps[dict[str, Any]]:
        """The outputs by name, in saved order. A Python function's result is a plain value."""
        return self._attempt(
            function,
            lambda found, allowance: self._infer(found, positional, named, seed, allowance),
        )

    def open_stream(
        self,
        function: str,
        positional: Sequence[Any],
        named: Mapping[str, Any],
        seed: int | None = None,
    ) -> Steps[OpenStream]:
        """Returns when its first value has been made."""

        def send(signature: Signature, allowance: Allowance) -> Steps[OpenStream]:
            if signature.yields is not None:
                step = self._step_of_a_stream()
                headers = {"accept": events.MEDIA_TYPE, **(step_headers(step) if step else {})}
                answer = yield from self._post(
                    signature, positional, named, seed, allowance, headers, step
                )
                known = self._known
                if known and answer.headers.get("x-model-version") not in known.versions:
                    self._known = None
                if answer.stream is not None:
                    return OpenStream(answer.stream, signature.yields)
            raise InputError(f"function '{function}' does not yield, so it has no stream. Call it.")

        return self._attempt(function, send)

    def _step_of_a_stream(self) -> Step | None:
        return None

    def _attempt(self, function: str, send: Callable[[Signature, Allowance], Steps[T]]) -> Steps[T]:
        allowance = self._allowance()
        remembered = self.known_signature(function)
        signature = remembered or (yield from self._find(function, allowance))
        try:
            return (yield from send(signature, allowance))
        except (InputError, NotFoundError):
            # A reload may have changed what the function takes.
            if remembered is None:
                raise
            signature = yield from self._find(function, allowance)
            if (signature.parameters, signature.yields) == (
                remembered.parameters,
                remembered.yields,
            ):
                raise
        return (yield from send(signature, allowance))

    def _allowance(self) -> Allowance:
        return Allowance(self._timeout, self._retries)

    def _find(self, function: str, allowance: Allowance) -> Steps[Signature]:
        functions = (yield from self._describe(allowance)).functions
        if function not in functions:
            raise not_found(f"model '{self.name}' has no function", function, list(functions))
        return functions[function]

    def _describe(self, allowance: Allowance) -> Steps[Description]:
        while True:
            answer = yield from allowance.ask(self._path)
            with understanding("jitserve's description of a model"):
                status = json.loads(answer.body)
                if status["versions"] and status["version"] is not None:
                    described = self._known = _description(status, self._version is None)
                    return described
                why = " ".join([f"it is {status['state']}.", *status["errors"]])
            error = UnavailableError(f"model '{self.name}' is not ready, {why}")
            if status["state"] != "loading":
                raise error
            yield allowance.pause_or_raise(error, 1.0)  # As the server's own 503 would ask.

    def _infer(
        self,
        signature: Signature,
        positional: Sequence[Any],
        named: Mapping[str, Any],
        seed: int | None,
        allowance: Allowance,
        step: Step | None = None,
    ) -> Steps[dict[str, Any]]:
        headers = step_headers(step) if step else {}
        answer = yield from self._post(signature, positional, named, seed, allowance, headers, step)
        with understanding("a function's outputs"):
            version, outputs = read_reply(answer.body, answer.headers.get(JSON_LENGTH))
        known = self._known
        if known and (version not in known.versions or not _are_as_described(signature, outputs)):
            self._known = None
        with understanding("a function's outputs"):
            results = {each.name: each for each in signature.results if not each.is_array}
            return outputs | {
                name: from_tensor(each, outputs[name]) for name, each in results.items()
            }

    def _post(
        self,
        signature: Signature,
        positional: Sequence[Any],
        named: Mapping[str, Any],
        seed: int | None,
        allowance: Allowance,
        headers: dict[str, str],
        step: Step | None = None,
    ) -> Steps[Answer]:
        name = self.name if signature.name == "forward" else f"{self.name}.{signature.name}"
        if seed is None:
            named, seed = split_seed(signature.inputs, named)
        body, own = binary_request(_bind(signature, positional, named), checked_seed(seed), step)
        return allowance.ask(f"{model_path('v2', name, self._version)}/infer", body, own | headers)


def _bind(
    signature: Signature, positional: Sequence[Any], named: Mapping[str, Any]
) -> dict[str, Array]:
    given = signature.bind(positional, named)
    present = (each for each in signature.parameters if each.name in given)
    try:
        return {each.name: to_tensor(each, given[each.name]) for each in present}
    except InputError:
        raise
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"a value cannot be sent: {error}.") from error


def _are_as_described(signature: Signature, outputs: Mapping[str, Array]) -> bool:
    return list(outputs) == [each.name for each in signature.results] and all(
        each.dtype is None or (array.dtype == each.dtype and each.spec.accepts_shape(array.shape))
        for each, array in zip(signature.results, outputs.values(), strict=True)
    )


def _description(status: Mapping[str, Any], follows_traffic: bool) -> Description:
    functions = {name: _signature(name, each) for name, each in status["functions"].items()}
    shares = status.get("rollout", {}).get("traffic", {}) if follows_traffic else {}
    versions = frozenset([status["version"], *(name for name, share in shares.items() if share)])
    return Description(versions, functions, dict(status["attributes"]))


def _signature(name: str, function: Mapping[str, Any]) -> Signature:
    if (python := function.get("python")) is None:
        saved = Signature.of_tensors(name, _specs(function["inputs"]), _specs(function["outputs"]))
        states = function.get("state", ())
        return replace(
            saved, state=tuple(State(s["input"], s["output"], (*s["shape"],)) for s in states)
        )
    parameters = tuple(map(_parameter, python["parameters"]))
    yields = _parameter(python["yields"]) if python.get("yields") else None
    return Signature(name, parameters, (_parameter(python["result"]),), yields=yields)


def _parameter(value: Mapping[str, Any]) -> Parameter:
    dtype = None if value["dtype"] is None else _dtype(value["dtype"])
    return Parameter(
        value["name"], value["hint"], value["kind"], dtype, value["is_list"], value["required"]
    )


def _dtype(name: str) -> DType:
    return np.dtype(object if name == "string" else name)


def _specs(tensors: Sequence[Mapping[str, Any]]) -> tuple[TensorSpec, ...]:
    return tuple(
        TensorSpec(
            tensor["name"],
            _dtype(tensor["dtype"]),
            None if tensor["shape"] is None else tuple(tensor["shape"]),
            tensor.get("optional", False),
        )
        for tensor in tensors
    )
