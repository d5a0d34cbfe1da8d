"""What all the calls that one request causes have in common."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from jitserve.functions.errors import CallError
from jitserve.scheduling.scheduler import Scheduler
from jitserve.signature import not_found
from jitserve_engines.errors import NotFoundError

if TYPE_CHECKING:
    from jitserve.repository.manager import Repository
    from jitserve.repository.served import ServedFunction, ServedVersion

    Target = tuple[ServedVersion, ServedFunction]


class Request:
    """Leases one version of each model that is called. Its methods are for the event loop."""

    def __init__(
        self,
        repository: "Repository",
        scheduler: Scheduler,
        version: "ServedVersion",
        request_id: str,
        expires_at: float,
        is_alone: Callable[[], bool],
    ) -> None:
        """Whoever makes it holds the lease on `version`."""
        self.loop = asyncio.get_running_loop()
        self.scheduler = scheduler
        self.id = request_id
        self.expires_at = expires_at
        self.is_alone = is_alone
        self.has_ended = False
        self._repository = repository
        self._versions = {version.model: version}
        self._leased: list[ServedVersion] = []

    def find(self, name: str) -> "Target":
        """Function `f` of model `m` is `m.f`, and `m` alone is its `forward`."""
        model, _, function = name.rpartition(".")
        known = self._versions.keys() | self._repository.models.keys()
        try:
            if name in known and not self._is_function(model, function):
                model, function = name, "forward"
            elif model not in known:
                raise not_found("there is no model", model or name, sorted(known))
            version = self._versions.get(model) or self._lease(model)
            return version, version.function(function)
        except NotFoundError as error:
            raise CallError(f"a function calls '{name}', but {error}") from None

    def release(self) -> None:
        self.has_ended = True
        while self._leased:
            self._leased.pop().leases -= 1

    def _is_function(self, model: str, function: str) -> bool:
        if model in self._versions:
            return function in self._versions[model].functions
        found = self._repository.models.get(model)
        return bool(found and found.versions and function in found.version().functions)

    def _lease(self, model: str) -> "ServedVersion":
        version = self._versions[model] = self._repository.model(model).version()
        version.leases += 1
        self._leased.append(version)
        return version
