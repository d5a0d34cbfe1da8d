"""Tries a refused call again without onnxruntime's optimisers.

A fused kernel can refuse shapes that the saved ops take, and no trial at load meets every shape.
"""

import logging
import threading
from collections.abc import Sequence

from jitserve_engines.backends.onnxruntime.workspace import Execute, Workspace
from jitserve_engines.backends.onnxruntime.workspaces import Workspaces
from jitserve_engines.errors import InputError, LoadError, TooLargeError
from jitserve_engines.runtime.devices import host_cpu
from jitserve_engines.runtime.engine import Run
from jitserve_engines.storage.compiled import CompiledFunction
from jitserve_engines.tensors.signature import Array

_log = logging.getLogger(__name__)


class PlainSession:
    """Opens at the first refusal. It maps the weights and keeps no working memory. Thread-safe."""

    def __init__(self, function: CompiledFunction) -> None:
        self._function = function
        self._lock = threading.Lock()
        self._workspaces = Workspaces(function.plain(), host_cpu())
        self._usual: Workspace | None = None
        self._possible = not function.is_plain
        self._logged = False

    def retry(
        self, refusal: InputError, inputs: Sequence[Array], run: Run, execute: Execute
    ) -> list[Array]:
        """What `execute` gives or raises on the plain session, or `refusal` if there is none."""
        if isinstance(refusal, TooLargeError) or (usual := self._open()) is None:
            raise refusal
        try:
            outputs = self._workspaces.run(usual, inputs, run, execute)
        finally:
            if self._workspaces.scratch_bytes:
                self._workspaces.drop_scratch()
        if not self._logged:
            self._logged = True
            _log.warning(
                "function '%s' answers some calls without onnxruntime's optimisers, because "
                "only the optimised graph refuses them: %s",
                self._function.name,
                refusal,
            )
        return outputs

    def _open(self) -> Workspace | None:
        with self._lock:
            if self._usual is None and self._possible:
                try:
                    self._usual = self._workspaces.open()
                except LoadError:  # Some ops have a kernel only once they are fused.
                    self._possible = False
            return self._usual
