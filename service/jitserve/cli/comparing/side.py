"""One of the two versions, served within this process."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from jitserve.cli.fetching import fetched
from jitserve.core.catalog import Catalog
from jitserve.core.served import Model
from jitserve.core.target import Target
from jitserve.server.local import LocalServer
from jitserve.settings import Settings
from jitserve.tasks.ocr.parts import TASK
from jitserve.tasks.registry import PREVIEW
from jitserve_engines.errors import InputError, LoadError
from jitserve_engines.formats.versions import find_files
from jitserve_engines.layer import Layer
from jitserve_engines.loading import load
from jitserve_engines.verification.generating import generate_inputs
from jitserve_engines.verification.sample_file import Sample, read_samples, samples_path

_SEED = 0  # So that both sides make the same random draws.
_LONGEST_SECONDS = 300.0


class Side:
    def __init__(self, path: str, model: str | None, device: str, allow_python: bool) -> None:
        """Raises `Error` if it does not load as it is. No lower version stands in for it."""
        # A server's JITSERVE_* variables, such as its keys, are not meant for this.
        settings = Settings.model_construct(
            devices=[device], timeout=_LONGEST_SECONDS, allow_python=allow_python
        )
        source = fetched(path, allow_python)
        self.location = source.location
        self._server = LocalServer(source, settings)
        found = _chosen(self._server.catalog, model)
        if problems := found.status.load_problems:
            raise LoadError(f"{self.location}: {' '.join(problems)}")
        self.version = found.version()
        self._scanned = (
            self._server.repository.models[found.name].versions[int(self.version.name)].scanned
        )

    def depends_on_model(self, function: str) -> bool:
        """A task's preview only shows its input, so its agreement would prove nothing."""
        return not (self.version.task and function == PREVIEW)

    def run(self, function: str, inputs: Mapping[str, Any]) -> Sequence[Any]:
        """Raises what a caller would be told of."""
        target = Target(self.version.model, self.version.name, function)
        return self._server.run(target, inputs, _SEED)

    def stored_inputs(self, function: str) -> list[Mapping[str, Any]]:
        signature = self.version.signatures[function]
        samples = (each.inputs for each in self._samples if each.function == function)
        return [
            each
            if each.keys() == signature.by_name.keys()
            else signature.bind([*each.values()], {})
            for each in samples
        ]

    def generated_inputs(self, function: str) -> Sequence[Mapping[str, Any]]:
        """Only a saved function shows which values it accepts."""
        if not self.version.signatures[function].has_only_tensors:
            return []
        return generate_inputs(self._layer.function(function), {}, _SEED)

    @cached_property
    def _samples(self) -> list[Sample]:
        if not self._scanned.has_layer:
            return []
        return read_samples(
            samples_path(find_files(self._scanned.path, self._scanned.settings.prefix))
        )

    @cached_property
    def _layer(self) -> Layer:
        settings = self._scanned.settings
        return load(self._scanned.path, prefix=settings.prefix, exclude=settings.exclude)


def _chosen(catalog: Catalog, name: str | None) -> Model:
    """The one named `ocr` stands for its parts."""
    names = sorted(catalog.models)
    if name is None and len(names) > 1 and TASK not in names:
        raise InputError(f"there are several models: {', '.join(names)}. Pick one with --model.")
    return catalog.model(name or (TASK if TASK in names else names[0]))
