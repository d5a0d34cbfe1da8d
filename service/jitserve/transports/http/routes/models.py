"""The V1 routes that describe models."""

import asyncio
from typing import Any

from fastapi import APIRouter, Response
from pydantic import BaseModel

from jitserve.core.servable import Servable
from jitserve.core.served import Model, ServedVersion
from jitserve.telemetry.rollouts import RolloutReport, rollout_report
from jitserve.transports.http.examples import example_body
from jitserve.transports.http.routes.context import TheCatalog, VersionName, model_route
from jitserve.transports.http.routes.tf_serving import VersionStatus, version_statuses
from jitserve.wire.json_writing import plain_numbers
from jitserve.wire.signature import Kind, Parameter, Signature
from jitserve_engines.tensors.signature import AttributeType, TensorSpec, dtype_name

router = APIRouter(prefix="/v1", tags=["models"])


class ModelEntry(BaseModel):
    """As OpenAI's clients expect it."""

    id: str
    object: str = "model"
    created: int = 0
    owned_by: str = "jitserve"


class ModelList(BaseModel):
    models: list[str]
    object: str = "list"
    data: list[ModelEntry]


class Tensor(BaseModel):
    name: str
    dtype: str
    shape: list[int] | None


class OptionalTensor(Tensor):
    optional: bool


class Batching(BaseModel):
    enabled: bool
    reason: str
    max_rows: int


class Pool(BaseModel):
    device: str
    provider: str
    engines: int


class PythonValue(BaseModel):
    name: str
    hint: str
    kind: Kind
    dtype: str | None
    is_list: bool
    required: bool
    json_schema: dict[str, Any] | None
    """With its default and description. References point into `/openapi.json`."""


class Python(BaseModel):
    description: str
    parameters: list[PythonValue]
    result: PythonValue
    yields: PythonValue | None = None
    """Each value of its stream, if it has one."""


class State(BaseModel):
    input: str
    output: str
    shape: list[int]


class Function(BaseModel):
    name: str
    inputs: list[OptionalTensor | Tensor]
    outputs: list[Tensor]
    state: list[State]
    """What the steps of a sequence neither send nor receive."""
    batching: Batching
    precision: str | None
    pools: list[Pool]
    python: Python | None
    """Set for a Python function, whose `inputs` and `outputs` are then its V2 tensors."""


class Residency(BaseModel):
    """Without `--model-memory`, every version that serves is in memory."""

    resident: bool
    """Whether the version that is described is in memory."""
    versions: list[str]
    """All that are."""
    loads: int
    evictions: int


class ModelStatus(ModelEntry):
    name: str
    ready: bool
    state: str
    errors: list[str]
    versions: list[str]
    model_version_status: list[VersionStatus]
    """The same, as TF Serving has it."""
    rollout: RolloutReport
    residency: Residency
    version: str | None = None
    task: str | None = None
    devices: list[str] = []
    parameter_bytes: int = 0
    functions: dict[str, Function] = {}
    attributes: dict[str, Any] = {}


class Attributes(BaseModel):
    attributes: dict[str, Any]


class TypedAttribute(BaseModel):
    name: str
    type: AttributeType
    value: Any


@router.get("/models")
async def list_models(catalog: TheCatalog) -> ModelList:
    """Every model that was found, whether or not it serves."""
    names = sorted(catalog.models)
    return ModelList(models=names, data=[ModelEntry(id=name) for name in names])


@model_route(router, "")
async def describe_model(model: str, version: VersionName, catalog: TheCatalog) -> ModelStatus:
    """A model's state, and the functions and attributes of its main or the named version."""
    found = catalog.model(model)
    status = ModelStatus(
        id=model,
        name=model,
        ready=found.ready,
        state=found.state,
        errors=found.problems,
        versions=found.version_names,
        model_version_status=version_statuses(found, version),
        rollout=rollout_report(found),
        residency=_residency(found, version),
    )
    if found.routing.shares:
        served = found.version(version)
        functions = served.functions.values()
        status.version, status.task = served.name, served.task
        pools = (pool for each in functions for pool in each.pools if pool.is_device)
        status.devices = list(dict.fromkeys(pool.device for pool in pools))
        status.parameter_bytes = served.parameter_bytes
        status.functions = {each.name: _function(each) for each in functions}
        status.attributes = _attributes(served)
    return status


@model_route(router, "/attributes")
async def list_attributes(model: str, version: VersionName, catalog: TheCatalog) -> Attributes:
    return Attributes(attributes=_attributes(catalog.model(model).version(version)))


@model_route(router, "/attributes/{name:path}")
async def get_attribute(
    model: str, name: str, version: VersionName, catalog: TheCatalog
) -> TypedAttribute:
    """The name may have Paddle's `ClassName.` before it."""
    attribute = catalog.model(model).version(version).attribute(name)
    return TypedAttribute(
        name=attribute.name, type=attribute.type, value=plain_numbers(attribute.value)
    )


@model_route(router, "/functions/{function}/example")
async def get_example(
    model: str, function: str, version: VersionName, catalog: TheCatalog
) -> Response:
    """A body of invented values to call the function with."""
    served = catalog.model(model).version(version).function(function)
    return Response(await asyncio.to_thread(example_body, served), media_type="application/json")


def _residency(model: Model, version: str | None) -> Residency:
    return Residency(
        resident=bool(model.routing.shares) and model.version(version).dormancy is None,
        versions=[each.name for _, each in sorted(model.versions.items()) if each.dormancy is None],
        loads=model.status.loads.get("ok", 0),
        evictions=model.status.evictions,
    )


def _attributes(version: ServedVersion) -> dict[str, Any]:
    return {attribute.name: plain_numbers(attribute.value) for attribute in version.attributes}


def _function(function: Servable) -> Function:
    signature, batching = function.signature, function.batching
    return Function(
        name=function.name,
        inputs=list(map(_input, signature.parameters)),
        outputs=list(map(_tensor, signature.outputs)),
        state=[State(input=s.input, output=s.output, shape=[*s.shape]) for s in signature.state],
        batching=Batching(
            enabled=batching.enabled, reason=batching.reason, max_rows=batching.max_rows
        ),
        precision=function.precision,
        pools=[
            Pool(device=pool.device, provider=pool.provider, engines=pool.size)
            for pool in function.pools
        ],
        python=None if signature.has_only_tensors else _python(signature),
    )


def _python(signature: Signature) -> Python:
    return Python(
        description=signature.description,
        parameters=list(map(_python_value, signature.parameters)),
        result=_python_value(signature.results[0]),
        yields=signature.yields and _python_value(signature.yields),
    )


def _python_value(value: Parameter) -> PythonValue:
    dtype = None if value.dtype is None else _tensor(value.spec).dtype
    return PythonValue(**{**vars(value), "dtype": dtype, "json_schema": value.schema})


def _input(parameter: Parameter) -> Tensor:
    tensor = _tensor(parameter.spec)
    return tensor if parameter.required else OptionalTensor(**vars(tensor), optional=True)


def _tensor(spec: TensorSpec) -> Tensor:
    dtype = dtype_name(spec.dtype)
    return Tensor(name=spec.name, dtype=dtype, shape=None if spec.shape is None else [*spec.shape])
