"""What the Open Inference Protocol says of a server and its models, over HTTP and gRPC alike.

Each answer is a dict with the protocol's own field names.
"""

import json
import time
from collections.abc import Mapping
from typing import Any

from jitserve.core.catalog import Catalog
from jitserve.core.control import OnDisk
from jitserve.core.servable import Servable
from jitserve.core.served import Model, ServedVersion
from jitserve.core.snapshot import ModelStatus
from jitserve.settings import Settings
from jitserve.version import __version__
from jitserve.wire.datatypes import DATATYPES
from jitserve.wire.json_writing import plain_numbers
from jitserve.wire.signature import Signature
from jitserve_engines.errors import ForbiddenError, UnavailableError
from jitserve_engines.tensors.signature import DYNAMIC, TensorSpec

Answer = dict[str, Any]

_EXTENSIONS = [
    "binary_tensor_data",
    "model_configuration",
    "model_repository",
    "sequence",
    "sequence(string_id)",
    "statistics",
]


def server_metadata() -> Answer:
    return {"name": "jitserve", "version": __version__, "extensions": _EXTENSIONS}


def model_readiness(catalog: Catalog, name: str, version: str | None) -> Answer:
    """With an `error` if it takes no calls. Raises `NotFoundError` for an unknown name."""
    model, function = catalog.split_name(name)
    try:
        served = model.version(version)
    except UnavailableError as error:
        return {"name": name, "ready": False, "error": str(error)}
    is_named = function is not None and served.is_opened
    called = served.function(function) if is_named else served.functions.get("forward")
    if called is not None and called.quarantine is not None:
        return {"name": name, "ready": False, "error": called.quarantine}
    return {"name": name, "ready": served.has_devices}


def model_metadata(catalog: Catalog, name: str, version: str | None) -> Answer:
    served, function = _find(catalog, name, version)
    return {
        "name": name,
        "versions": catalog.model(served.model).version_names,
        "platform": served.platform,
        "inputs": list(map(_tensor, function.signature.of_steps.inputs)),
        "outputs": list(map(_tensor, function.signature.of_steps.outputs)),
        "properties": _properties(served, function),
    }


def model_config(catalog: Catalog, settings: Settings, name: str, version: str | None) -> Answer:
    """Triton's ModelConfig, which perf_analyzer needs."""
    served, function = _find(catalog, name, version)
    signature, batching = function.signature, function.batching
    specs = (*signature.inputs, *signature.outputs)
    has_rows = batching.enabled and all(spec.shape and spec.shape[0] == DYNAMIC for spec in specs)
    properties = _properties(served, function)
    return {
        "name": name,
        "platform": served.platform,
        "backend": "jitserve",
        "max_batch_size": batching.max_rows if has_rows else 0,
        "input": [_configured(spec, has_rows) for spec in signature.of_steps.inputs],
        "output": [_configured(spec, has_rows) for spec in signature.of_steps.outputs],
        "instance_group": [
            {
                "name": pool.device,
                "kind": "KIND_GPU" if pool.is_gpu else "KIND_CPU",
                "count": pool.size,
            }
            for pool in function.pools
        ],
        **_scheduling(signature, has_rows, settings),
        **({"model_transaction_policy": {"decoupled": True}} if signature.yields else {}),
        "parameters": {key: {"string_value": value} for key, value in properties.items()},
    }


def statistics(catalog: Catalog, name: str | None = None, version: str | None = None) -> Answer:
    """Without a name, of every function. Without a version, an entry for each."""
    if name is None:
        functions = ((each, f) for each in catalog.versions() for f in each.functions.values())
        return {"model_stats": [_statistics(_name_of(*pair), *pair) for pair in functions]}
    served, function = _find(catalog, name, version)
    versions = [served] if version else catalog.model(served.model).versions.values()
    return {
        "model_stats": [
            _statistics(name, each, each.functions[function.name])
            for each in versions
            if function.name in each.functions
        ]
    }


def repository_index(
    catalog: Catalog, on_disk: Mapping[str, OnDisk], only_ready: bool
) -> list[Answer]:
    entries = []
    for name in sorted(on_disk.keys() | catalog.models.keys()):
        model = catalog.models.get(name) or Model(
            ModelStatus(name, problem=on_disk[name].problem), {}
        )
        entries += _index_entries(model, set(on_disk[name].versions if name in on_disk else ()))
    return [entry for entry in entries if entry["state"] == "READY" or not only_ready]


def check_load_parameters(parameters: Mapping[str, Any]) -> None:
    if parameters:
        raise ForbiddenError(
            "a load takes no 'config' or files. Put them in the model's folder, then load it."
        )


def _find(catalog: Catalog, name: str, version: str | None) -> tuple[ServedVersion, Servable]:
    model, function = catalog.split_name(name)
    served = model.version(version)
    return served, served.function(function)


def _name_of(version: ServedVersion, function: Servable) -> str:
    return version.model if function.name == "forward" else function.label


def _sizes(spec: TensorSpec) -> list[int]:
    """The protocol cannot say that a rank is unknown."""
    return [DYNAMIC] if spec.shape is None else list(spec.shape)


def _tensor(spec: TensorSpec) -> Answer:
    tensor = {"name": spec.name, "datatype": DATATYPES[spec.dtype], "shape": _sizes(spec)}
    return tensor | _optional(spec)


def _configured(spec: TensorSpec, has_rows: bool) -> Answer:
    data_type = "TYPE_" + DATATYPES[spec.dtype].replace("BYTES", "STRING")
    dims = _sizes(spec)[has_rows:]
    return {"name": spec.name, "data_type": data_type, "dims": dims} | _optional(spec)


def _scheduling(signature: Signature, has_rows: bool, settings: Settings) -> Answer:
    """As in Triton, a state is listed here, and not among the inputs and outputs."""
    if not signature.state:
        return {"dynamic_batching": {"max_queue_delay_microseconds": 0}} if has_rows else {}
    states = []
    for each in signature.state:
        tensor = _configured(signature.by_name[each.input].spec, has_rows)
        names = {"input_name": each.input, "output_name": each.output}
        states.append({**names, "data_type": tensor["data_type"], "dims": tensor["dims"]})
    return {
        "sequence_batching": {
            "max_sequence_idle_microseconds": int(settings.sequence_idle * 1e6),
            "oldest": {"max_candidate_sequences": settings.max_sequences},
            "state": states,
        }
    }


def _optional(spec: TensorSpec) -> Answer:
    return {"optional": True} if spec.optional else {}


def _properties(version: ServedVersion, function: Servable) -> dict[str, str]:
    """The protocol's values are strings, so other attributes are given as JSON."""
    values = {
        **{attribute.name: plain_numbers(attribute.value) for attribute in version.attributes},
        "jitserve.functions": list(version.functions),
        "jitserve.batching": function.batching.enabled,
        "jitserve.batching_reason": function.batching.reason,
        "jitserve.providers": {pool.device: pool.provider for pool in function.pools},
    }
    return {
        name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for name, value in values.items()
    }


def _statistics(name: str, version: ServedVersion, function: Servable) -> Answer:
    parts = function.statistics.values()
    outcomes, sums = [part.outcomes for part in parts], [part.sums for part in parts]
    good = sum(each["ok"] for each in outcomes)
    bad = sum(sum(each.values()) for each in outcomes) - good
    last = max(part.last_at for part in parts)
    durations = {
        "success": (good, sum(part.seconds.read()[1] for part in parts)),
        "fail": (bad, sum(each.failed_seconds for each in sums)),
        "queue": (good, sum(each.queue_seconds for each in sums)),
        "compute_input": (good, sum(each.decode_seconds for each in sums)),
        "compute_infer": (good, sum(each.compute_seconds for each in sums)),
        "compute_output": (good, sum(each.encode_seconds for each in sums)),
        "cache_hit": (0, 0.0),
        "cache_miss": (0, 0.0),
    }
    runs = (sum(pool.statistics.batch_rows.read()[0]) for pool in function.pools)
    return {
        "name": name,
        "version": version.name,
        "last_inference": int((time.time() - time.monotonic() + last) * 1e3) if last else 0,
        "inference_count": int(sum(each.samples for each in sums)),
        "execution_count": int(sum(runs)),
        "inference_stats": {
            key: {"count": int(count), "ns": int(seconds * 1e9)}
            for key, (count, seconds) in durations.items()
        },
        "batch_stats": [],
    }


def _index_entries(model: Model, on_disk: set[int]) -> list[Answer]:
    entries, status = [], model.status
    idle = "LOADING" if status.loading else "UNAVAILABLE"
    for number in sorted(on_disk | model.versions.keys()):
        reason = status.failures.get(number) or status.problem or ""
        if (version := model.versions.get(number)) is None:
            names, state = [model.name], idle
            reason = reason or ("unloaded" if status.unloaded else "not loaded")
        else:
            functions = (_name_of(version, each) for each in version.functions.values())
            names, state = list(dict.fromkeys([model.name, *functions])), "READY"
        entry = {"version": str(number), "state": state, "reason": reason}
        entries += [{"name": name, **entry} for name in names]
    return entries or [{"name": model.name, "state": idle, "reason": status.problem or ""}]
