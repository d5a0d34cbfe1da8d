"""Tries a refused call again without onnxruntime's optimisers.

A fused kernel can refuse shapes that the saved ops take, and no trial at load meets every shape.
"""

import logging
import threading
from collections.abc import Callable
from typing import Any

from jitserve_engines.backends.onnxruntime import sessions
from jitserve_engines.errors import InputError, LoadError, TooLargeError
from jitserve_engines.runtime.devices import host_cpu
from jitserve_engines.storage.compiled import CompiledFunction
from jitserve_engines.tensors.signature import Array

_log = logging.getLogger(__name__)


class PlainSession:
    """Opens at the first refusal. It maps the weights and keeps no working memory. Thread-safe."""

    def __init__(self, function: CompiledFunction) -> None:
        self._function = function
        self._lock = threading.Lock()
        self._session: Any = None
        self._possible = not function.is_plain
        self._logged = False

    def retry(self, refusal: InputError, run: Callable[[Any], list[Array]]) -> list[Array]:
        """What `run` gives or raises on the plain session. Raises `refusal` if there is none."""
        if isinstance(refusal, TooLargeError) or (session := self._open()) is None:
            raise refusal
        outputs = run(session)
        if not self._logged:
            self._logged = True
            _log.warning(
                "function '%s' answers some calls without onnxruntime's optimisers, because "
                "only the optimised graph refuses them: %s",
                self._function.name,
                refusal,
            )
        return outputs

    def _open(self) -> Any:
        with self._lock:
            if self._session is None and self._possible:
                try:
                    self._session = sessions.open_session(self._function.plain(), host_cpu())
                except LoadError:  # Some ops have a kernel only once they are fused.
                    self._possible = False
            return self._session
