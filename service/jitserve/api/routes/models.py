"""The V1 routes that describe models."""

import asyncio
from typing import Any

from fastapi import APIRouter, Response
from pydantic import BaseModel

from jitserve.api.codecs.json_writing import plain_number
from jitserve.api.examples import example_body
from jitserve.api.routes.context import TheRepository, VersionName, model_route
from jitserve.repository.served import ServedFunction, ServedVersion
from jitserve.signature import Kind, Parameter
from jitserve_engines.backends import traits_of
from jitserve_engines.signature import Attribute, AttributeType, TensorSpec

router = APIRouter(prefix="/v1", tags=["models"])


class ModelList(BaseModel):
    models: list[str]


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


class Python(BaseModel):
    description: str
    parameters: list[PythonValue]
    result: PythonValue


class Function(BaseModel):
    name: str
    inputs: list[OptionalTensor | Tensor]
    outputs: list[Tensor]
    batching: Batching
    precision: str | None
    pools: list[Pool]
    python: Python | None
    """Set for a Python function, whose `inputs` and `outputs` are then its V2 tensors."""


class ModelStatus(BaseModel):
    name: str
    ready: bool
    state: str
    errors: list[str]
    versions: list[str]
    version: str | None = None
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
async def list_models(repository: TheRepository) -> ModelList:
    """Every model that was found, whether or not it serves."""
    return ModelList(models=sorted(repository.models))


@model_route(router, "")
async def describe_model(
    model: str, version: VersionName, repository: TheRepository
) -> ModelStatus:
    """A model's state, and the functions and attributes of its highest or the named version."""
    found = repository.model(model)
    status = ModelStatus(
        name=model,
        ready=found.ready,
        state=found.state,
        errors=found.problems,
        versions=found.version_names,
    )
    if found.versions:
        served = found.version(version)
        functions = served.functions.values()
        status.version = served.name
        pools = (pool for each in functions if each.python is None for pool in each.lane.pools)
        status.devices = list(dict.fromkeys(pool.device for pool in pools))
        status.parameter_bytes = served.parameter_bytes
        status.functions = {each.name: _function(each) for each in functions}
        status.attributes = attribute_values(served)
    return status


@model_route(router, "/attributes")
async def list_attributes(
    model: str, version: VersionName, repository: TheRepository
) -> Attributes:
    return Attributes(attributes=attribute_values(repository.model(model).version(version)))


@model_route(router, "/attributes/{name:path}")
async def get_attribute(
    model: str, name: str, version: VersionName, repository: TheRepository
) -> TypedAttribute:
    """The name may have Paddle's `ClassName.` before it."""
    attribute = repository.model(model).version(version).attribute(name)
    return TypedAttribute(name=attribute.name, type=attribute.type, value=_value(attribute))


@model_route(router, "/functions/{function}/example")
async def get_example(
    model: str, function: str, version: VersionName, repository: TheRepository
) -> Response:
    """A body of invented values to call the function with."""
    served = repository.model(model).version(version).function(function)
    return Response(await asyncio.to_thread(example_body, served), media_type="application/json")


def attribute_values(version: ServedVersion) -> dict[str, Any]:
    return {attribute.name: _value(attribute) for attribute in version.attributes}


def _value(attribute: Attribute) -> Any:
    value = attribute.value
    return list(map(plain_number, value)) if isinstance(value, list) else plain_number(value)


def _function(function: ServedFunction) -> Function:
    batching = function.lane.batching
    return Function(
        name=function.name,
        inputs=list(map(_tensor, function.signature.inputs)),
        outputs=list(map(_tensor, function.signature.outputs)),
        batching=Batching(
            enabled=batching.enabled, reason=batching.reason, max_rows=batching.max_rows
        ),
        precision=None if function.python else traits_of(function.lane.pools[0].engine).precision,
        pools=[
            Pool(device=pool.device, provider=pool.engine.provider, engines=pool.size)
            for pool in function.lane.pools
        ],
        python=_python(function),
    )


def _python(function: ServedFunction) -> Python | None:
    signature = function.signature
    if function.python is None or signature.result is None:
        return None
    return Python(
        description=function.python.definition.description,
        parameters=list(map(_python_value, signature.parameters or ())),
        result=_python_value(signature.result),
    )


def _python_value(value: Parameter) -> PythonValue:
    dtype = None if value.dtype is None else _tensor(value.spec).dtype
    return PythonValue(**{**vars(value), "dtype": dtype})


def _tensor(spec: TensorSpec) -> Tensor:
    dtype = "string" if spec.dtype.kind == "O" else spec.dtype.name
    tensor = Tensor(
        name=spec.name, dtype=dtype, shape=None if spec.shape is None else [*spec.shape]
    )
    return OptionalTensor(**vars(tensor), optional=True) if spec.optional else tensor
