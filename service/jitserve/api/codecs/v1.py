"""The bodies of `/v1/models/{m}/functions/{f}`, and of TF Serving's `:predict`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitserve.api.codecs.json_reading import parse_object
from jitserve.api.codecs.json_tensors import to_array
from jitserve.api.codecs.json_writing import dumps, tensor_json
from jitserve.api.codecs.messages import (
    Decoded,
    Envelope,
    Reply,
    check_names,
    choose_outputs,
    one_seed,
    read_tensors,
)
from jitserve.api.codecs.python_calls import (
    is_upload,
    named_values,
    needed_parameters,
    python_call,
    read_upload,
)
from jitserve.signature import Signature, not_found, quote
from jitserve_engines.errors import InputError
from jitserve_engines.signature import Array, TensorSpec

_CALL_KEYS = {"inputs", "instances", "outputs", "id", "parameters", "seed"}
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
    if signature.parameters is not None:
        return _decode_python(signature, envelope)
    body = parse_object(envelope.body, unique_keys=True)
    inputs = _inputs(signature, body)
    if unknown := body.keys() - _CALL_KEYS:
        raise _unknown_key(min(unknown))
    outputs = choose_outputs(signature, body.get("outputs"))
    return FunctionCall(signature.name, inputs, outputs, None, seed=_seed(body))


def decode_predict(envelope: Envelope) -> Decoded:
    body = parse_object(envelope.body, unique_keys=True)
    if unknown := body.keys() - _CALL_KEYS - {"signature_name"}:
        raise _unknown_key(min(unknown), "'outputs', 'seed' and 'signature_name'")
    name = body.get("signature_name")
    if not isinstance(name, str | None):
        raise InputError(f"'signature_name' is {quote(name)}, expected a function's name.")
    if name not in envelope.signatures and name in _DEFAULT_SIGNATURES:
        name = envelope.function
    if name not in envelope.signatures:
        what = "'signature_name' must name a function, and the model has no"
        raise not_found(what, str(name), list(envelope.signatures))
    signature = envelope.signatures[str(name)]
    if signature.parameters is not None:
        key = "predictions" if "instances" in body else "outputs"
        return python_call(signature, _python_values(signature, body), envelope, key, _seed(body))
    inputs = _inputs(signature, body)
    instances = len(body["instances"]) if "instances" in body else None
    outputs = choose_outputs(signature, body.get("outputs"))
    return Prediction(signature.name, inputs, outputs, None, instances, seed=_seed(body))


def _seed(body: dict[str, Any]) -> int | None:
    if len(body) == 1 and "inputs" in body:
        return None
    parameters = body.get("parameters")
    return one_seed(body.get("seed"), parameters.get("seed") if type(parameters) is dict else None)


def _unknown_key(key: str, optional: str = "'outputs' and 'seed'") -> InputError:
    return InputError(
        f"the body has the unknown key {quote(key)}. "
        f"Expected 'inputs' or 'instances', and optionally {optional}."
    )


def _decode_python(signature: Signature, envelope: Envelope) -> Decoded:
    if is_upload(signature, envelope.content_type, envelope.body):
        return python_call(signature, read_upload(signature, envelope), envelope)
    body = parse_object(envelope.body, unique_keys=True) if envelope.body else {}
    if unknown := body.keys() - _CALL_KEYS:
        raise _unknown_key(min(unknown))
    return python_call(signature, _python_values(signature, body), envelope, seed=_seed(body))


def _python_values(signature: Signature, body: dict[str, Any]) -> Mapping[str, Any]:
    choose_outputs(signature, body.get("outputs"))
    if "instances" not in body:
        return named_values(signature, body.get("inputs", {}))
    if "inputs" in body:
        raise InputError("the body has both, expected either 'inputs' or 'instances'.")
    needed = needed_parameters(signature)
    for each in needed:
        if not (each.is_list or each.kind == "array" or each.hint.startswith("list[")):
            raise InputError(
                f"input '{each.name}' is not a list, so 'instances' cannot be stacked. "
                "Send its value in 'inputs'."
            )
    instances, names = body["instances"], [each.name for each in needed]
    first = instances[0] if type(instances) is list and instances else None
    if len(names) == 1 and type(first) is dict and list(first) != names:
        return {names[0]: instances}  # Each is a model's fields.
    stacked = Signature(signature.name, tuple(each.spec for each in needed), ())
    return _columns(stacked, instances)


def _inputs(signature: Signature, body: dict[str, Any]) -> list[Array]:
    if "inputs" in body and "instances" not in body:
        values = _whole_tensors(signature, body["inputs"])
    elif "instances" in body and "inputs" not in body:
        values = _columns(signature, body["instances"])
    elif "inputs" in body or signature.required:
        got = "both" if "inputs" in body else f"the keys {quote(list(body))}"
        raise InputError(
            f"the body has {got}, expected either 'inputs' or 'instances'. "
            f"{signature.describe_inputs()}"
        )
    else:
        values = {}
    return read_tensors(signature, values, to_array)


def _whole_tensors(signature: Signature, inputs: Any) -> dict[str, Any]:
    if type(inputs) is dict:
        return inputs
    if type(inputs) is list and inputs and type(inputs[0]) is dict and "datatype" in inputs[0]:
        raise InputError("'inputs' has V2's form. Send it to /v2/models/NAME/infer.")
    if len(needed := signature.required or signature.inputs) != 1:
        raise InputError(
            f"'inputs' is {quote(inputs)}, expected an object with a tensor for each name. "
            f"{signature.describe_inputs()}"
        )
    return {needed[0].name: inputs}


def _columns(signature: Signature, instances: Any) -> dict[str, Any]:
    """For each input that is given, its sample from every instance."""
    needed = signature.required or signature.inputs
    _check_have_rows(signature.required)
    if not isinstance(instances, list | np.ndarray) or not len(instances):
        raise InputError(f"'instances' is {quote(instances)}, expected a list of samples.")
    if len(needed) == 1 and (isinstance(instances, np.ndarray) or dict not in map(type, instances)):
        return {needed[0].name: instances}
    if isinstance(instances, np.ndarray):
        instances = instances.tolist()
    rows = [_row(signature, entry, number) for number, entry in enumerate(instances)]
    if signature.optional:
        _check_have_rows([spec for spec in signature.inputs if spec.name in rows[0]])
        if odd := {name for row in rows for name in row.keys() ^ rows[0].keys()}:
            raise InputError(
                f"input '{min(odd)}' is in some instances only. Give it in all or in none."
            )
    return {name: [row[name] for row in rows] for name in rows[0]}


def _check_have_rows(specs: Sequence[TensorSpec]) -> None:
    for spec in specs:
        if spec.shape == ():
            raise InputError(
                f"input '{spec.name}' is 0-d, so 'instances' cannot be stacked. "
                "Send whole tensors as 'inputs'."
            )


def _row(signature: Signature, entry: Any, number: int) -> dict[str, Any]:
    names = [spec.name for spec in signature.inputs]
    needed = len(signature.required or names)
    if type(entry) is dict:
        if list(entry) != names:
            check_names(signature, entry, f" in instance {number}")
        return entry
    if needed == 1:
        return {names[0]: entry}
    if not isinstance(entry, list | np.ndarray) or not needed <= len(entry) <= len(names):
        raise InputError(
            f"instance {number} is {quote(entry)}, expected an object by name or a list of "
            f"{needed} samples. {signature.describe_inputs()}"
        )
    samples = entry.tolist() if isinstance(entry, np.ndarray) else entry
    return dict(zip(names, samples, strict=False))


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
