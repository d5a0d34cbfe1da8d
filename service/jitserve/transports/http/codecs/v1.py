"""The bodies of `/v1/models/{m}/functions/{f}`, and of TF Serving's `:predict`."""

import base64
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import orjson

from jitserve.transports.http.codecs.file_inputs import is_upload, read_upload
from jitserve.transports.http.codecs.messages import Decoded, Envelope, Reply, decode_step, one_seed
from jitserve.transports.http.codecs.stray_files import explaining_files
from jitserve.wire.json_reading import parse_object
from jitserve.wire.json_writing import LongArrays, dumps
from jitserve.wire.quoting import not_found, quote
from jitserve.wire.signature import Parameter, Signature
from jitserve.wire.spellings import is_b64
from jitserve.wire.steps import STEP_KEYS, Step, step_of
from jitserve.wire.values import from_json, length_of, to_fragment
from jitserve_engines.advice import did_you_mean
from jitserve_engines.errors import InputError

_CALL_KEYS = {"inputs", "instances", "outputs", "id", "parameters", "seed", *STEP_KEYS}
_DEFAULT_SIGNATURES = (None, "", "serving_default")


@dataclass(slots=True)
class FunctionCall(Decoded):
    def encode(self, model: str, version: str, results: Sequence[Any]) -> Reply:
        long = LongArrays()
        outputs = {each.name: _written(results[position], long) for each, position in self.outputs}
        reply = {"model": model, "version": version, "function": self.function, "outputs": outputs}
        return Reply(200, long.fill(dumps(reply)))


@dataclass(slots=True)
class Prediction(Decoded):
    instances: int | None
    """How many came, or None if the request had `inputs`."""

    def encode(self, model: str, version: str, results: Sequence[Any]) -> Reply:
        chosen = {each.name: _as_tf_serving(each, results[n]) for each, n in self.outputs}
        if self.instances is not None:
            _check_divisible(chosen, self.instances)
        answer: Any
        long = LongArrays()
        if len(chosen) == 1:
            answer = _written(next(iter(chosen.values())), long)
        elif self.instances is None:
            answer = {name: _written(value, long) for name, value in chosen.items()}
        else:
            answer = [
                {name: _written(array[row, ...], long) for name, array in chosen.items()}
                for row in range(self.instances)
            ]
        key = "outputs" if self.instances is None else "predictions"
        return Reply(200, long.fill(dumps({key: answer})))


def _written(value: Any, long: LongArrays) -> orjson.Fragment:
    return orjson.Fragment(gap) if (gap := long.gap_for(value)) else to_fragment(value)


@explaining_files
def decode_call(envelope: Envelope) -> Decoded:
    signature = envelope.signatures[envelope.function]
    if is_upload(signature, envelope.content_type, envelope.body):
        inputs, seed = read_upload(signature, envelope)
        return FunctionCall(signature.name, inputs, signature.choose_outputs(None), None, seed)
    may_be_empty = not envelope.body and not signature.required
    body = {} if may_be_empty else _parsed(envelope)
    if step := _step(body):
        return decode_step(signature, step, partial(_call, envelope, body))
    return _call(envelope, body, signature)


def _call(envelope: Envelope, body: dict[str, Any], signature: Signature) -> Decoded:
    inputs = _inputs(signature, body)
    if unknown := body.keys() - _CALL_KEYS:
        raise _unknown_key(min(unknown), "'outputs' and 'seed'")
    outputs = signature.choose_outputs(body.get("outputs"))
    return FunctionCall(signature.name, inputs, outputs, None, _seed(envelope, body))


@explaining_files
def decode_predict(envelope: Envelope) -> Decoded:
    body = _parsed(envelope)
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
    if step := _step(body):
        return decode_step(signature, step, partial(_prediction, envelope, body))
    return _prediction(envelope, body, signature)


def _prediction(envelope: Envelope, body: dict[str, Any], signature: Signature) -> Decoded:
    inputs = _inputs(signature, body)
    instances = len(body["instances"]) if "instances" in body else None
    outputs = signature.choose_outputs(body.get("outputs"))
    return Prediction(signature.name, inputs, outputs, None, _seed(envelope, body), instances)


def _parsed(envelope: Envelope) -> dict[str, Any]:
    return envelope.document or parse_object(envelope.body, unique_keys=True)


def _step(body: dict[str, Any]) -> Step | None:
    """Its keys may stand beside the inputs, or under `parameters` as in V2."""
    if type(parameters := body.get("parameters")) is not dict:
        return step_of(body)
    if twice := STEP_KEYS & body.keys() & parameters.keys():
        raise InputError(f"the body has '{min(twice)}' in two places. Give it once.")
    return step_of(parameters | body)


def _seed(envelope: Envelope, body: dict[str, Any]) -> int | None:
    if len(body) == 1 and "seed" not in body and "parameters" not in body and not envelope.query:
        return None
    parameters = body.get("parameters")
    nested = parameters.get("seed") if type(parameters) is dict else None
    return one_seed(envelope.query, body.get("seed"), nested)


def _unknown_key(key: str, optional: str) -> InputError:
    return InputError(
        f"the body has the unknown key {quote(key)}.{did_you_mean(key, _CALL_KEYS)} "
        f"Expected 'inputs' or 'instances', and optionally {optional}."
    )


def _inputs(signature: Signature, body: dict[str, Any]) -> dict[str, Any]:
    if "inputs" in body and "instances" not in body:
        values = by_name(signature, body["inputs"])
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
    parameters = signature.by_name
    if signature.has_only_tensors:
        signature.check_names(values)
    else:
        signature.bind((), values)  # In the words of a Python call.
    return {name: from_json(parameters[name], value) for name, value in values.items()}


def by_name(signature: Signature, inputs: Any) -> dict[str, Any]:
    """`inputs` may be the bare value, if there is only one to give and it is not an object."""
    if _is_named(signature, inputs):
        return dict(inputs)
    first = inputs[0] if type(inputs) is list and inputs else None
    if signature.has_only_tensors and type(first) is dict and "datatype" in first:
        raise InputError("'inputs' has V2's form. Send it to /v2/models/NAME/infer.")
    if len(signature.unnamed) != 1:
        raise InputError(
            f"'inputs' is {quote(inputs)}, expected an object with a value for each name. "
            f"{signature.describe_inputs()}"
        )
    return {signature.unnamed[0].name: inputs}


def _is_named(signature: Signature, value: Any) -> bool:
    return type(value) is dict and ("b64" in signature.by_name or not is_b64(value))


def _columns(signature: Signature, instances: Any) -> dict[str, Any]:
    """For each input that is given, its sample from every instance."""
    needed = signature.unnamed
    _check_have_rows(signature.required)
    if not isinstance(instances, list | np.ndarray) or not len(instances):
        raise InputError(f"'instances' is {quote(instances)}, expected a list of samples.")
    if len(needed) == 1 and _are_bare(needed[0], instances):
        _check_have_rows(needed)
        return {needed[0].name: instances}
    entries = instances.tolist() if isinstance(instances, np.ndarray) else instances
    rows = [_row(signature, entry, number) for number, entry in enumerate(entries)]
    if len(signature.required) < len(signature.parameters):
        _check_have_rows(signature.by_name[name] for name in rows[0])
        if odd := {name for row in rows for name in row.keys() ^ rows[0].keys()}:
            raise InputError(
                f"input '{min(odd)}' is in some instances only. Give it in all or in none."
            )
    return {name: [row[name] for row in rows] for name in rows[0]}


def _are_bare(parameter: Parameter, instances: Any) -> bool:
    if isinstance(instances, np.ndarray) or dict not in map(type, instances):
        return True
    # The items of such a list may be objects themselves.
    first = instances[0]
    return parameter.kind == "json" and type(first) is dict and list(first) != [parameter.name]


def _check_have_rows(parameters: Iterable[Parameter]) -> None:
    for each in parameters:
        is_list = each.is_list or each.hint.startswith("list[")
        if each.shape == () or not (each.is_array or is_list):
            raise InputError(
                f"input '{each.name}' is {'0-d' if each.is_array else 'not a list'}, so "
                "'instances' cannot be stacked. Send whole values as 'inputs'."
            )


def _row(signature: Signature, entry: Any, number: int) -> dict[str, Any]:
    if _is_named(signature, entry):
        signature.check_names(entry, f" in instance {number}")
        return dict(entry)
    needed = [each.name for each in signature.unnamed]
    if len(needed) == 1:
        return {needed[0]: entry}
    names = list(dict.fromkeys([*needed, *signature.by_name]))
    if not isinstance(entry, list | np.ndarray) or not len(needed) <= len(entry) <= len(names):
        raise InputError(
            f"instance {number} is {quote(entry)}, expected an object by name or a list of "
            f"{len(needed)} samples. {signature.describe_inputs()}"
        )
    samples = entry.tolist() if isinstance(entry, np.ndarray) else entry
    return dict(zip(names, samples, strict=False))


def _as_tf_serving(output: Parameter, value: Any) -> Any:
    """Its clients expect the strings of an output whose name ends in `_bytes` in base64."""
    if not output.name.endswith("_bytes") or output.kind != "tensor" or value.dtype.kind != "O":
        return value
    items = ({"b64": base64.b64encode(item.encode()).decode()} for item in value.flat)
    return np.fromiter(items, object, value.size).reshape(value.shape)


def _check_divisible(outputs: dict[str, Any], instances: int) -> None:
    for name, value in outputs.items():
        if (length := length_of(value)) != instances:
            has = "is no list" if length is None else f"has {length} entries"
            what = f"has shape {list(value.shape)}" if isinstance(value, np.ndarray) else has
            raise InputError(
                f"output '{name}' {what}, so it cannot be divided among {instances} instances. "
                "Send whole values as 'inputs'."
            )
