"""The Open Inference Protocol's metadata, configuration and statistics."""

import json
import time
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel

from jitserve import __version__
from jitserve.api.exchange import default_function
from jitserve.api.routes.context import TheRepository, VersionName, model_route
from jitserve.api.routes.models import attribute_values
from jitserve.datatypes import DATATYPES
from jitserve.repository.manager import Repository
from jitserve.repository.served import ServedFunction, ServedVersion
from jitserve_engines.signature import DYNAMIC, TensorSpec

router = APIRouter(prefix="/v2", tags=["V2"])

EXTENSIONS = ["binary_tensor_data", "model_configuration", "model_repository", "statistics"]


class ServerMetadata(BaseModel):
    name: str
    version: str
    extensions: list[str]


class TensorMetadata(BaseModel):
    name: str
    datatype: str
    shape: list[int]


class OptionalMetadata(TensorMetadata):
    optional: bool


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str
    inputs: list[OptionalMetadata | TensorMetadata]
    outputs: list[TensorMetadata]
    properties: dict[str, str]


class Statistics(BaseModel):
    model_stats: list[dict[str, Any]]


@router.get("")
async def server_metadata() -> ServerMetadata:
    return ServerMetadata(name="jitserve", version=__version__, extensions=EXTENSIONS)


@router.get("/models/stats")
async def all_statistics(repository: TheRepository) -> Statistics:
    return Statistics(
        model_stats=[
            _statistics(v2_name(version, function), version, function)
            for version in repository.versions()
            for function in version.functions.values()
        ]
    )


@model_route(router, "")
async def model_metadata(
    model: str, version: VersionName, repository: TheRepository
) -> ModelMetadata:
    """Function `f` of model `m` is the model `m.f`, and `m` alone is `forward`."""
    served, function = _find(repository, model, version)
    return ModelMetadata(
        name=model,
        versions=repository.model(served.model).version_names,
        platform=served.platform,
        inputs=list(map(_tensor, function.signature.inputs)),
        outputs=list(map(_tensor, function.signature.outputs)),
        properties=_properties(served, function),
    )


@model_route(router, "/config")
async def model_config(
    model: str, version: VersionName, repository: TheRepository
) -> dict[str, Any]:
    """Triton's ModelConfig, which perf_analyzer needs."""
    served, function = _find(repository, model, version)
    batching = function.lane.batching
    specs = (*function.signature.inputs, *function.signature.outputs)
    has_rows = batching.enabled and all(spec.shape and spec.shape[0] == DYNAMIC for spec in specs)
    properties = _properties(served, function)
    optional = function.signature.optional
    return {
        "name": model,
        "platform": served.platform,
        "backend": "jitserve",
        "max_batch_size": batching.max_rows if has_rows else 0,
        "input": [
            _configured(spec, has_rows) | ({"optional": True} if spec.name in optional else {})
            for spec in function.signature.inputs
        ],
        "output": [_configured(spec, has_rows) for spec in function.signature.outputs],
        "instance_group": [
            {
                "name": pool.device,
                "kind": "KIND_GPU" if pool.workers.device.is_gpu else "KIND_CPU",
                "count": pool.size,
            }
            for pool in function.lane.pools
        ],
        **({"dynamic_batching": {"max_queue_delay_microseconds": 0}} if has_rows else {}),
        "parameters": {name: {"string_value": value} for name, value in properties.items()},
    }


@model_route(router, "/stats")
async def model_statistics(
    model: str, version: VersionName, repository: TheRepository
) -> Statistics:
    """Without a version, one entry for each."""
    served, function = _find(repository, model, version)
    versions = [served] if version else repository.model(served.model).versions.values()
    return Statistics(
        model_stats=[
            _statistics(model, each, each.functions[function.name])
            for each in versions
            if function.name in each.functions
        ]
    )


def v2_name(version: ServedVersion, function: ServedFunction) -> str:
    return version.model if function.name == "forward" else f"{version.model}.{function.name}"


def _find(
    repository: Repository, name: str, version: str | None
) -> tuple[ServedVersion, ServedFunction]:
    model, function = repository.split_name(name)
    served = model.version(version)
    return served, default_function(served) if function is None else served.function(function)


def _sizes(spec: TensorSpec) -> list[int]:
    """The protocol cannot say that a rank is unknown."""
    return [DYNAMIC] if spec.shape is None else list(spec.shape)


def _tensor(spec: TensorSpec) -> TensorMetadata:
    tensor = TensorMetadata(name=spec.name, datatype=DATATYPES[spec.dtype], shape=_sizes(spec))
    return OptionalMetadata(**vars(tensor), optional=True) if spec.optional else tensor


def _configured(spec: TensorSpec, has_rows: bool) -> dict[str, Any]:
    data_type = "TYPE_" + DATATYPES[spec.dtype].replace("BYTES", "STRING")
    return {"name": spec.name, "data_type": data_type, "dims": _sizes(spec)[has_rows:]}


def _properties(version: ServedVersion, function: ServedFunction) -> dict[str, str]:
    """The protocol's values are strings, so other attributes are given as JSON."""
    batching = function.lane.batching
    values = {
        **attribute_values(version),
        "jitserve.functions": list(version.functions),
        "jitserve.batching": batching.enabled,
        "jitserve.batching_reason": batching.reason,
        "jitserve.providers": {pool.device: pool.engine.provider for pool in function.lane.pools},
    }
    return {
        name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for name, value in values.items()
    }


def _statistics(name: str, version: ServedVersion, function: ServedFunction) -> dict[str, Any]:
    parts = function.statistics.values()
    good = sum(part.outcomes["ok"] for part in parts)
    bad = sum(sum(part.outcomes.values()) for part in parts) - good
    last = max(part.last_at for part in parts)
    durations = {
        "success": (good, sum(part.seconds.total for part in parts)),
        "fail": (bad, sum(part.failed_seconds for part in parts)),
        "queue": (good, sum(part.queue_seconds for part in parts)),
        "compute_input": (good, sum(part.decode_seconds for part in parts)),
        "compute_infer": (good, sum(part.compute_seconds for part in parts)),
        "compute_output": (good, sum(part.encode_seconds for part in parts)),
        "cache_hit": (0, 0.0),
        "cache_miss": (0, 0.0),
    }
    return {
        "name": name,
        "version": version.name,
        "last_inference": int((time.time() - time.monotonic() + last) * 1e3) if last else 0,
        "inference_count": sum(part.samples for part in parts),
        "execution_count": sum(pool.statistics.batch_rows.count for pool in function.lane.pools),
        "inference_stats": {
            key: {"count": count, "ns": int(seconds * 1e9)}
            for key, (count, seconds) in durations.items()
        },
        "batch_stats": [],
    }
