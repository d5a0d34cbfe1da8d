"""`[functions.NAME.state]`: the inputs that the server keeps from step to step of a sequence."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from jitserve.scheduling.sequence_table import LARGEST_STATE
from jitserve.wire.signature import Signature, State
from jitserve_engines.errors import InputError, LoadError
from jitserve_engines.formats.settings_file import FILE_NAME
from jitserve_engines.tensors.conversion import fit
from jitserve_engines.tensors.signature import DYNAMIC, TensorSpec, describe_all


class StateTable(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    output: str = Field(
        alias="from", description="The output that feeds it. Its type and shape must fit the input."
    )
    shape: list[Annotated[int, Field(ge=0, le=LARGEST_STATE)]] | None = Field(
        None, description="The shape at the first step; else the input's, if no size varies."
    )
    value: Any = Field(None, description='What fills it at the first step; else 0 or "".')

    @model_validator(mode="before")
    @classmethod
    def _is_a_table(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError('expected a table such as { from = "new_cache", shape = [1, 0, 64] }')
        return given


def with_state(signature: Signature, tables: Mapping[str, StateTable]) -> Signature:
    """Raises `LoadError` if they do not fit the function."""
    try:
        state = tuple(_state(signature, name, table) for name, table in tables.items())
        signature = replace(signature, state=state)
        if (nbytes := signature.first_state_bytes) > LARGEST_STATE:
            raise LoadError(f"it starts with {nbytes} bytes, and the limit is {LARGEST_STATE}.")
    except LoadError as error:
        raise LoadError(f"{FILE_NAME}, state of function '{signature.name}': {error}") from None
    return signature


def _state(signature: Signature, name: str, table: StateTable) -> State:
    if name not in signature.by_name:
        raise LoadError(f"'{name}' is no input. The inputs are: {describe_all(signature.inputs)}.")
    outputs = {each.name: each for each in signature.outputs}
    if table.output not in outputs:
        raise LoadError(
            f"'{name}' is from '{table.output}', which is no output. The outputs are: "
            f"{describe_all(signature.outputs)}. To name them, add `outputs`."
        )
    spec, source = signature.by_name[name].spec, outputs[table.output]
    if not source.is_compatible(spec):
        differs = "type" if source.dtype != spec.dtype else "shape"
        raise LoadError(f"output ({source}) cannot feed input ({spec}): it has another {differs}.")
    return State(name, source.name, _first_shape(spec, table), _first_value(spec, table))


def _first_shape(spec: TensorSpec, table: StateTable) -> tuple[int, ...]:
    if table.shape is None:
        if spec.shape is None or DYNAMIC in spec.shape:
            raise LoadError(f"input ({spec}) has sizes that vary, so it needs its first `shape`.")
        return spec.shape
    if not spec.accepts_shape(tuple(table.shape)):
        raise LoadError(f"the `shape` {table.shape} does not fit input ({spec}).")
    return tuple(table.shape)


def _first_value(spec: TensorSpec, table: StateTable) -> Any:
    if table.value is None:
        return "" if spec.dtype.hasobject else 0
    try:
        fit(TensorSpec(spec.name, spec.dtype, ()), table.value)
    except InputError:
        raise LoadError(f"the `value` {table.value!r} is no element of input ({spec}).") from None
    return table.value
