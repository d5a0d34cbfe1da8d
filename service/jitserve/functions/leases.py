"""The versions that one request's inner calls see: one of each model, until it ends."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jitserve.core.catalog import Catalog
from jitserve.core.errors import CallError
from jitserve.core.servable import Servable
from jitserve.core.served import ServedVersion
from jitserve.core.target import splits
from jitserve.wire.quoting import not_found
from jitserve_engines.errors import NotFoundError


class Callee(NamedTuple):
    version: ServedVersion
    function: Servable


class DormantError(Exception):
    """The version that a name leads to must be loaded first."""

    def __init__(self, version: ServedVersion) -> None:
        self.version = version


class Leases:
    """Use it only on the event loop."""

    def __init__(
        self, catalog: Catalog, own: ServedVersion, headers: Mapping[bytes, bytes] | None = None
    ) -> None:
        """The request itself holds the lease on `own`. Its routing key chooses the others."""
        self._headers = headers
        self.are_released = False
        self._catalog = catalog
        self._versions = {own.model: own}
        self._leased: list[ServedVersion] = []

    def find(self, name: str) -> Callee:
        """Function `f` of model `m` is `m.f`, and `m` alone is its `forward`.

        Raises `CallError` or `DormantError`.
        """
        known = self._versions.keys() | self._catalog.models.keys()
        readings = [(model, function) for model, function in splits(name) if model in known]
        served = [each for each in readings if self._is_function(*each)]
        try:
            if name in known and not served:
                model, function = name, "forward"
            elif readings:
                model, function = (served or readings)[0]
            else:
                raise not_found("there is no model", name.rpartition(".")[0] or name, sorted(known))
            version = self._versions.get(model) or self._lease(model)
            return Callee(version, version.function(function))
        except NotFoundError as error:
            raise CallError(f"a function calls '{name}', but {error}") from None

    def held(self) -> Sequence[ServedVersion]:
        return list(self._versions.values())

    def take(self, version: ServedVersion) -> ServedVersion:
        """Lease it, unless the request has a version of that model already."""
        if version.model not in self._versions:
            self._versions[version.model] = version
            version.leases += 1
            self._leased.append(version)
        return self._versions[version.model]

    def release(self) -> None:
        self.are_released = True
        while self._leased:
            self._leased.pop().leases -= 1

    def _is_function(self, model: str, function: str) -> bool:
        if model in self._versions:
            return function in self._versions[model].functions
        found = self._catalog.models.get(model)
        return bool(found and found.routing.shares and function in found.version().functions)

    def _lease(self, model: str) -> ServedVersion:
        version = self._catalog.model(model).choose(None, self._headers)
        if version.dormancy is not None:
            raise DormantError(version)
        return self.take(version)
