"""Strict JSON schemas: Kubernetes's from kubernetes-validate, and KServe's from its SDK."""

import ast
import json
import re
from functools import cache
from importlib.resources import files

from jsonschema import Draft202012Validator

from tests.deploy.programs import TOOLS, missing

KSERVE_MODELS = TOOLS / "kserve" / "kserve" / "models"
OLDEST, NEWEST = "1.27", "1.37"

_PLAIN = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}


def mistakes(resource, kubernetes=NEWEST):
    definitions = dict(_kubernetes(kubernetes))
    group, _, version = resource["apiVersion"].rpartition("/")
    if group == "serving.kserve.io":
        schema = _of_type(version.capitalize() + resource["kind"], definitions)
    else:
        schema = {"$ref": f"#/$defs/io.k8s.api.{group or 'core'}.{version}.{resource['kind']}"}
    validator = Draft202012Validator({**schema, "$defs": definitions})
    return [f"{error.json_path}: {error.message}" for error in validator.iter_errors(resource)]


@cache
def _kubernetes(version):
    folder = files("kubernetes_validate") / "kubernetes-json-schema" / f"v{version}.0-local-strict"
    return json.loads((folder / "_definitions.json").read_text())["$defs"]


def _of_type(name, definitions):
    """The schema of a type as the SDK spells it, such as `list[V1Container]`."""
    if name in _PLAIN:
        return {"type": _PLAIN[name]}
    if match := re.fullmatch(r"list\[(.*)\]", name):
        return {"type": "array", "items": _of_type(match[1], definitions)}
    if match := re.fullmatch(r"dict\(str, (.*)\)", name):
        return {"type": "object", "additionalProperties": _of_type(match[1], definitions)}
    if source := _kserve_sources().get(name):
        return _of_model(source, definitions)
    tail = ".api.resource.Quantity" if name == "ResourceQuantity" else f".v1.{name[2:]}"
    found = [key for key in definitions if key.endswith(tail)]
    # A field of a type that neither side defines is refused if a manifest uses it.
    return {"$ref": f"#/$defs/{min(found, key=lambda key: 'core' not in key)}"} if found else False


def _of_model(source, definitions):
    types, keys = (
        ast.literal_eval(re.search(rf"{table} = ({{.*?}})", source, re.DOTALL)[1])
        for table in ("openapi_types", "attribute_map")
    )
    required = re.findall(r"Invalid value for `(\w+)`, must not be `None`", source)
    return {
        "type": "object",
        "properties": {keys[field]: _of_type(kind, definitions) for field, kind in types.items()},
        "required": [keys[field] for field in required],
        "additionalProperties": False,
    }


@cache
def _kserve_sources():
    """Read, not imported: the SDK's dependencies conflict with ours."""
    if not KSERVE_MODELS.is_dir():
        missing("KServe's SDK")
    sources = (path.read_text() for path in KSERVE_MODELS.glob("v1*.py"))
    return {re.search(r"^class (\w+)", source, re.MULTILINE)[1]: source for source in sources}
