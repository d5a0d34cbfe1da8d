"""The Open Inference Protocol's metadata, configuration and statistics."""

from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel

from jitserve.transports import open_inference
from jitserve.transports.http.routes.context import (
    CountedCatalog,
    TheCatalog,
    TheDispatcher,
    VersionName,
    model_route,
)

router = APIRouter(prefix="/v2", tags=["V2"])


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
    return ServerMetadata(**open_inference.server_metadata())


@router.get("/models/stats")
async def all_statistics(catalog: CountedCatalog) -> Statistics:
    return Statistics(**open_inference.statistics(catalog))


@model_route(router, "")
async def model_metadata(model: str, version: VersionName, catalog: TheCatalog) -> ModelMetadata:
    """Function `f` of model `m` is the model `m.f`, and `m` alone is `forward`."""
    return ModelMetadata(**open_inference.model_metadata(catalog, model, version))


@model_route(router, "/config")
async def model_config(
    model: str, version: VersionName, dispatcher: TheDispatcher
) -> dict[str, Any]:
    """Triton's ModelConfig, which perf_analyzer needs."""
    return open_inference.model_config(dispatcher.catalog, dispatcher.settings, model, version)


@model_route(router, "/stats")
async def model_statistics(model: str, version: VersionName, catalog: CountedCatalog) -> Statistics:
    """Without a version, one entry for each."""
    return Statistics(**open_inference.statistics(catalog, model, version))
