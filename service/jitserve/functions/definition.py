"""A marked function with the signature that its type hints give it."""

import inspect
import re
import typing
import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, get_origin

import numpy as np
from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode
from pydantic_core import core_schema

from jitserve.functions import hints
from jitserve.functions.adapting import adapter_for, to_array
from jitserve.functions.context import Context
from jitserve.functions.errors import FunctionError
from jitserve.wire.findings import place_of, problem_of, steps_to
from jitserve.wire.signature import RESULT, Parameter, Signature
from jitserve_engines.errors import InputError, LoadError

Schema = dict[str, Any]

_PIECE = 4096  # pydantic holds the interpreter while it checks, so a long list goes in pieces.
_MOST_FINDINGS = 3
_SUPPORTED = "numbers, strings, bytes, lists, pydantic models and numpy arrays"


class Definition:
    """Checking runs the owner's validators, so it belongs on the function's own threads."""

    def __init__(self, model: str, name: str, code: Callable[..., Any]) -> None:
        """Raises `LoadError` if the function cannot be served."""
        self.label = f"{model}.{name}"
        self.code = code
        self.is_async = _is(code, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
        self._contexts: list[str] = []
        self._checkers: dict[str, _Checker] = {}
        self._fields: dict[str, FieldInfo] = {}
        self._shown_defaults: dict[str, Schema] = {}
        try:
            self.signature = self._with_schemas(self._read(name))
        except Exception as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise LoadError(f"Python function '{name}' cannot be served: {cause}.") from error

    def check(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments as the function takes them. Raises `InputError`."""
        defaults = {
            name: field.get_default(call_default_factory=True, validated_data={})
            for name, field in self._fields.items()
            if name not in arguments
        }
        return defaults | {name: self._checkers[name](each) for name, each in arguments.items()}

    def call(self, checked: Mapping[str, Any], context: Context) -> Any:
        named = {**checked, **dict.fromkeys(self._contexts, context)}
        positional = [named.pop(each.name, each.default) for each in self._positional]
        return self.code(*positional, **named)

    def check_result(self, value: Any) -> Any:
        """For a function that yields, it takes each value."""
        result = self.signature.yields or self.signature.results[0]
        try:
            if result.kind == "array":
                return to_array(result.dtype, value, RESULT)
            if isinstance(value, np.ndarray | np.generic) and result.kind != "json":
                value = value.tolist()
            return self._result.validate(value)
        except InputError as error:
            verb = "yielded" if self.signature.yields else "returned"
            message = f"'{self.label}' {verb} what is not {result.hint}: {error}"
            raise FunctionError(message) from None

    def _read(self, name: str) -> Signature:
        if not re.fullmatch(r"[\w-]+", name):
            raise TypeError("a name may have only letters, digits, '_' and '-'")
        annotations = typing.get_type_hints(self.code, include_extras=True)
        declared = inspect.signature(self.code).parameters.values()
        self._positional = [each for each in declared if each.kind is each.POSITIONAL_ONLY]
        parameters = []
        for each in declared:
            hint, required = annotations.get(each.name, Any), each.default is each.empty
            if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                raise TypeError(f"'{each}' has no fixed name. Name each parameter")
            if list(map(hints.bare, hints.choices(hint))) == [Context]:
                self._contexts.append(each.name)
                continue
            if isinstance(each.default, FieldInfo):
                self._fields[each.name] = each.default
                hint, required = Annotated[hint, each.default], each.default.is_required()
            elif each.default is None and hint is not Any and not hints.allows_none(hint):
                hint = hint | None
            if type(each.default) in (bool, int, float, str):
                self._shown_defaults[each.name] = {"default": each.default}
            self._checkers[each.name] = _Checker(each.name, hint)
            parameters.append(hints.describe(each.name, hint, required))
        result, yields = self._read_result(annotations.get("return", Any))
        description = inspect.getdoc(self.code) or ""
        return Signature(name, tuple(parameters), (result,), description, yields=yields)

    def _read_result(self, hint: Any) -> tuple[Parameter, Parameter | None]:
        """Also what it yields."""
        describe = partial(hints.describe, RESULT, is_result=True)
        is_generator = _is(self.code, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
        if not (is_generator or hints.is_iterator(hint)):
            self._result = self._whole = _Checker(RESULT, hint)
            return describe(hint), None
        value, whole = hints.yielded(hint)
        self._result, self._whole = _Checker(RESULT, value), _Checker(RESULT, whole)
        return describe(whole), describe(value)

    def _with_schemas(self, signature: Signature) -> Signature:
        """Add the JSON schemas that OpenAPI shows."""
        prefix = re.sub(r"[^\w.-]", "_", self.label, flags=re.ASCII)
        if prefix != self.label:
            prefix += f"-{zlib.crc32(self.label.encode(errors='replace')):x}"
        wanted: list[tuple[str, JsonSchemaMode, TypeAdapter[Any]]] = [
            *((name, "validation", each.adapter) for name, each in self._checkers.items()),
            (RESULT, "serialization", self._whole.adapter),
        ]
        schemas, shared = TypeAdapter.json_schemas(
            wanted,
            ref_template=f"#/components/schemas/{prefix}.{{model}}",
            schema_generator=_SchemaWriter,
        )
        by_name = {
            name: schemas[name, "validation"] | self._shown_defaults.get(name, {})
            for name in self._checkers
        }
        return replace(
            signature,
            parameters=tuple(replace(p, schema=by_name[p.name]) for p in signature.parameters),
            results=(replace(signature.results[0], schema=schemas[RESULT, "serialization"]),),
            definitions={
                f"{prefix}.{name}": each for name, each in shared.get("$defs", {}).items()
            },
        )


class _Checker:
    def __init__(self, name: str, hint: Any) -> None:
        self._name = name
        self._is_plain_list = get_origin(hint) is list
        try:
            self.adapter = _type_adapter(hint)
            self.adapter.json_schema(schema_generator=_SchemaWriter)
        except Exception as error:
            raise TypeError(
                f"'{name}' has the type {hints.text(hint)}, which a call cannot carry. "
                f"Use {_SUPPORTED}"
            ) from error
        self._adapt = adapter_for(hint)

    def __call__(self, value: Any) -> Any:
        return self.validate(value if self._adapt is None else self._adapt(value, self._name))

    def validate(self, value: Any) -> Any:
        start = 0
        try:
            if not self._is_plain_list or type(value) is not list:
                return self.adapter.validate_python(value)
            items = []
            for start in range(0, len(value), _PIECE):
                items += self.adapter.validate_python(value[start : start + _PIECE])
            return items
        except ValidationError as error:
            raise InputError(self._describe(error, value, start)) from None

    def _describe(self, error: ValidationError, value: Any, first_index: int) -> str:
        findings = []
        for item in error.errors(include_url=False)[:_MOST_FINDINGS]:
            if item["loc"] and isinstance(index := item["loc"][0], int):
                item["loc"] = index + first_index, *item["loc"][1:]
            place = place_of(self._name, steps_to(item, value))
            findings.append(f"input '{place}' {problem_of(item)}")
        return "; ".join(findings) + "."


def _is(code: Callable[..., Any], *kinds: Callable[[Any], bool]) -> bool:
    """Also behind a decorator."""
    return any(is_kind(each) for is_kind in kinds for each in (code, inspect.unwrap(code)))


def _type_adapter(hint: Any) -> TypeAdapter[Any]:
    try:
        return TypeAdapter(hint, config=ConfigDict(arbitrary_types_allowed=True))
    except PydanticUserError as error:
        if error.code != "type-adapter-config-unused":
            raise
        return TypeAdapter(hint)  # A model has a configuration of its own.


class _SchemaWriter(GenerateJsonSchema):
    def bytes_schema(self, schema: core_schema.BytesSchema) -> Schema:
        return {"type": "string", "contentEncoding": "base64"}

    def is_instance_schema(self, schema: core_schema.IsInstanceSchema) -> Schema:
        if hints.is_array(schema["cls"]):
            return {"type": "array", "items": {}, "description": "A tensor, as nested lists"}
        return super().is_instance_schema(schema)
