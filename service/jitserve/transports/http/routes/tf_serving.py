"""What TF Serving's clients read about a model."""

from typing import Any, Literal

from fastapi import APIRouter
from pydantic import BaseModel

from jitserve.core.served import Model
from jitserve.transports.http.routes.context import TheCatalog, VersionName, model_route
from jitserve.wire.signature import Signature
from jitserve_engines.tensors.signature import TensorSpec

router = APIRouter(prefix="/v1", tags=["models"])

_DTYPES = {"float16": "HALF", "float32": "FLOAT", "float64": "DOUBLE", "object": "STRING"}


class LoadStatus(BaseModel):
    error_code: Literal["OK", "UNKNOWN"] = "OK"
    error_message: str = ""


class VersionStatus(BaseModel):
    version: str
    state: Literal["AVAILABLE", "LOADING", "END"]
    status: LoadStatus = LoadStatus()


class Metadata(BaseModel):
    model_spec: dict[str, str]
    metadata: dict[str, Any]


def version_statuses(model: Model, only: str | None) -> list[VersionStatus]:
    """Those that serve come first, highest first, because clients look at the first entry."""
    status = model.status
    found = [VersionStatus(version=name, state="AVAILABLE") for name in model.version_names[::-1]]
    if status.loading_version is not None and status.loading_version not in model.versions:
        found.append(VersionStatus(version=str(status.loading_version), state="LOADING"))
    for number in sorted(status.failures.keys() - model.versions.keys(), reverse=True):
        failure = LoadStatus(error_code="UNKNOWN", error_message=status.failures[number])
        found.append(VersionStatus(version=str(number), state="END", status=failure))
    return [each for each in found if only is None or each.version == model.number_of(only)]


@model_route(router, "/metadata")
async def model_metadata(model: str, version: VersionName, catalog: TheCatalog) -> Metadata:
    """Each function as a signature of TF Serving. `forward` is also `serving_default`."""
    served = catalog.model(model).version(version)
    signatures = {name: _signature(each) for name, each in served.signatures.items()}
    if "forward" in signatures:
        signatures = {"serving_default": signatures["forward"], **signatures}
    return Metadata(
        model_spec={"name": model, "signature_name": "", "version": served.name},
        metadata={"signature_def": {"signature_def": signatures}},
    )


def _signature(signature: Signature) -> dict[str, Any]:
    return {
        "inputs": {spec.name: _tensor(spec) for spec in signature.inputs},
        "outputs": {spec.name: _tensor(spec) for spec in signature.outputs},
        "method_name": "tensorflow/serving/predict",
    }


def _tensor(spec: TensorSpec) -> dict[str, Any]:
    """Protobuf's JSON has 64-bit integers as strings."""
    sizes = [{"size": str(size), "name": ""} for size in spec.shape or ()]
    return {
        "dtype": f"DT_{_DTYPES.get(spec.dtype.name, spec.dtype.name.upper())}",
        "tensor_shape": {"dim": sizes, "unknown_rank": spec.shape is None},
        "name": spec.name,
    }
