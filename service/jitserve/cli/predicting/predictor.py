"""Chooses the model and the function that answer for images."""

import sys
from collections.abc import Mapping
from typing import Any

import orjson

from jitserve.core.catalog import Catalog
from jitserve.core.servable import Servable
from jitserve.core.served import Model
from jitserve.core.target import Target
from jitserve.output.logs import printable
from jitserve.server.local import LocalServer
from jitserve.wire.values import to_json
from jitserve_engines.errors import InputError, LoadError


class Predictor:
    def __init__(self, server: LocalServer, name: str | None, options: Mapping[str, Any]) -> None:
        """Options that are None are left out. Raises `Error`."""
        model = server.catalog.model(name) if name else _obvious_model(server.catalog)
        if (function := _image_function(model)) is None:
            raise LoadError(_why_not(model))
        for other in server.catalog.models.values():
            for problem in other.problems:  # It may have been meant as a part of this one.
                print(printable(f"{other.name}: {problem}"), file=sys.stderr)
        self._server, self._model, self._function = server, model.name, function
        self._options = {key: value for key, value in options.items() if value is not None}
        if unknown := self._options.keys() - function.signature.by_name.keys():
            raise InputError(f"--{min(unknown).replace('_', '-')} is not for {model.task}.")

    def __call__(self, file: bytes, page: int) -> Any:
        """The result for one page, as JSON has it."""
        inputs = {"image": file, "pages": str(page), **self._options}
        (result,) = self._server.run(Target(self._model, None, self._function.name), inputs)
        return orjson.loads(to_json(result))


def _obvious_model(catalog: Catalog) -> Model:
    """The one named `ocr` stands for its parts, and none of them stands in for it."""
    if "ocr" in catalog.models:
        return catalog.models["ocr"]
    models = list(catalog.models.values())
    able = [model for model in models if _image_function(model)]
    if len(able) == 1 and (len(models) == 1 or not _is_part(able[0])):
        return able[0]
    reasons = [_why_not(model) for model in models if model not in able and not _is_part(model)]
    if able:
        names = ", ".join(model.name for model in able)
        reasons.insert(0, f"the folder holds several models. Pick one with --model: {names}.")
    raise LoadError(_in_one_line(reasons or list(map(_why_not, models))))


def _in_one_line(reasons: list[str]) -> str:
    """One that ends in a command goes last and alone, so that the command can be copied."""
    commands = [reason for reason in reasons if "pip install '" in reason]
    return " ".join([*(reason for reason in reasons if reason not in commands), *commands[:1]])


def _is_part(model: Model) -> bool:
    return model.task is not None and model.version().role is not None


def _image_function(model: Model) -> Servable | None:
    functions = model.version().functions.values() if model.task else ()
    return next((f for f in functions if {"image", "pages"} <= f.signature.by_name.keys()), None)


def _why_not(model: Model) -> str:
    if not model.routing.shares:
        return f"{model.name} could not be loaded: {' '.join(model.problems)}"
    if refusal := model.version().task_refusal:
        return f"{model.name} has no task, because {refusal}"
    return f"{model.name} has no task for images. Is its yml beside it?"
