"""The bodies of `/v1/models/{m}/functions/{f}`, and of TF Serving's `:predict`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitserve.api.codecs.json_reading import parse_object
from jitserve.api.codecs.json_tensors import to_array
from jitserve.api.codecs.json_writing import dumps, tensor_json
from jitserve.api.codecs.messages import Decoded, Envelope, Reply, choose_outputs, in_input_order
from jitserve.signature import Signature, not_found, quote
from jitserve_engines.errors import InputError
from jitserve_engines.signature import Array

_CALL_KEYS = {"inputs", "instances", "outputs", "id", "parameters"}
_DEFAULT_SIGNATURES = (None, "", "serving_default")


@dataclass(slots=True)
class FunctionCall(Decoded):
    def encode(self, model: str, version: str, arrays: Sequence[Array]) -> Reply:
        outputs = {name: tensor_json(arrays[position]) for name, position in self.outputs}
        reply = {"model": model, "version": version, "function": self.function, "outputs": outputs}
        return Reply(200, dumps(reply))


@dataclass(slots=True)
class Prediction(Decoded):
    instances: int | None
    """How many came, or None if the request had `inputs`."""

    def encode(self, model: str, version: str, arrays: Sequence[Array]) -> Reply:
        chosen = {name: arrays[position] for name, position in self.outputs}
        result: Any
        if len(chosen) == 1:
            result = tensor_json(*chosen.values())
        elif self.instances is None:
            result = {name: tensor_json(array) for name, array in chosen.items()}
        else:
            result = _by_instance(chosen, self.instances)
        return Reply(200, dumps({"outputs" if self.instances is None else "predictions": result}))


def decode_call(envelope: Envelope) -> Decoded:
    signature = envelope.signatures[envelope.function]
    body = parse_object(envelope.body, unique_keys=True)
    inputs = _inputs(signature, body)
    if unknown := body.keys() - _CALL_KEYS:
        raise InputError(
            f"the body has the unknown key {quote(min(unknown))}. "
            "Expected 'inputs' or 'instances', and optionally 'outputs'."
        )
    outputs = choose_outputs(signature, body.get("outputs"))
    return FunctionCall(signature.name, inputs, outputs, None)


def decode_predict(envelope: Envelope) -> Decoded:
    body = parse_object(envelope.body, unique_keys=True)
    name = body.get("signature_name")
    if not isinstance(name, str | None):
        raise InputError(f"'signature_name' is {quote(name)}, expected a function's name.")
    if name not in envelope.signatures and name in _DEFAULT_SIGNATURES:
        name = envelope.function
    if name not in envelope.signatures:
        what = "'signature_name' must name a function, and the model has no"
        raise not_found(what, str(name), list(envelope.signatures))
    signature = envelope.signatures[str(name)]
    inputs = _inputs(signature, body)
    instances = len(body["instances"]) if "instances" in body else None
    outputs = choose_outputs(signature, body.get("outputs"))
    return Prediction(signature.name, inputs, outputs, None, instances)


def _inputs(signature: Signature, body: dict[str, Any]) -> list[Array]:
    if "inputs" in body and "instances" not in body:
        values = _whole_tensors(signature, body["inputs"])
    elif "instances" in body and "inputs" not in body:
        values = _columns(signature, body["instances"])
    elif "inputs" in body or signature.inputs:
        got = "both" if "inputs" in body else f"the keys {quote(list(body))}"
        raise InputError(
            f"the body has {got}, expected either 'inputs' or 'instances'. "
            f"{signature.describe_inputs()}"
        )
    else:
        values = []
    return list(map(to_array, signature.inputs, values))


def _whole_tensors(signature: Signature, inputs: Any) -> list[Any]:
    if type(inputs) is dict:
        return in_input_order(signature, inputs)
    if type(inputs) is list and inputs and type(inputs[0]) is dict and "datatype" in inputs[0]:
        raise InputError("'inputs' has V2's form. Send it to /v2/models/NAME/infer.")
    if len(signature.inputs) != 1:
        raise InputError(
            f"'inputs' is {quote(inputs)}, expected an object with a tensor for each name. "
            f"{signature.describe_inputs()}"
        )
    return [inputs]


def _columns(signature: Signature, instances: Any) -> list[Any]:
    """For each input, its sample from every instance."""
    count = len(signature.inputs)
    for spec in signature.inputs:
        if spec.shape == ():
            raise InputError(
                f"input '{spec.name}' is 0-d, so 'instances' cannot be stacked. "
                "Send whole tensors as 'inputs'."
            )
    if not isinstance(instances, list | np.ndarray) or not len(instances):
        raise InputError(f"'instances' is {quote(instances)}, expected a list of samples.")
    if count == 1 and (isinstance(instances, np.ndarray) or dict not in map(type, instances)):
        return [instances]
    if isinstance(instances, np.ndarray):
        instances = instances.tolist()
    rows = [_row(signature, entry, number) for number, entry in enumerate(instances)]
    return [list(column) for column in zip(*rows, strict=True)]


def _row(signature: Signature, entry: Any, number: int) -> list[Any]:
    if type(entry) is dict:
        return in_input_order(signature, entry, f" in instance {number}")
    if len(signature.inputs) == 1:
        return [entry]
    if not isinstance(entry, list | np.ndarray) or len(entry) != len(signature.inputs):
        raise InputError(
            f"instance {number} is {quote(entry)}, expected an object by name or a list of "
            f"{len(signature.inputs)} samples. {signature.describe_inputs()}"
        )
    return list(entry.tolist() if isinstance(entry, np.ndarray) else entry)


def _by_instance(outputs: dict[str, Array], count: int) -> list[dict[str, Any]]:
    for name, array in outputs.items():
        if array.shape[:1] != (count,):
            raise InputError(
                f"output '{name}' has shape {list(array.shape)}, so it cannot be divided among "
                f"{count} instances. Send whole tensors as 'inputs'."
            )
    return [
        {name: tensor_json(array[row, ...]) for name, array in outputs.items()}
        for row in range(count)
    ]
