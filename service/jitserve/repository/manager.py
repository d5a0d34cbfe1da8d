"""Carries out the plan for each model, and answers which version serves a name."""

import asyncio
import gc
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from jitserve.background import in_daemon_thread
from jitserve.repository.plan import Load, next_step
from jitserve.repository.scan import ModelSource, Root, Scan, VersionSource, as_text, scan
from jitserve.repository.served import Failure, Model, ServedVersion
from jitserve.scheduling.scheduler import Scheduler
from jitserve.signature import not_found
from jitserve_engines.errors import Error, LoadError, UnavailableError
from jitserve_engines.runtime.memory import release_heap

log = logging.getLogger(__name__)

Loader = Callable[[str, VersionSource], ServedVersion]

_DRAIN_POLL_SECONDS = 0.05


class Repository:
    """Use it only on the event loop."""

    def __init__(
        self,
        roots: Sequence[Root],
        loader: Loader,
        scheduler: Scheduler,
        allow_python: bool = False,
    ) -> None:
        self.roots = roots
        self.models: dict[str, Model] = {}
        self.unreadable: list[str] = []
        self.left_out: frozenset[Path] = frozenset()
        self.started = False
        self.stopping = False
        self._loader = loader
        self._allow_python = allow_python
        self._scheduler = scheduler
        self._changing = asyncio.Lock()  # One load at a time bounds the memory and cores they take.
        self._draining: set[asyncio.Task[None]] = set()
        self._missing_at_start: set[str] = set()
        self._repositories: frozenset[Path] = frozenset()
        self._skipped: frozenset[str] = frozenset()

    @property
    def live(self) -> bool:
        return all(version.has_devices for version in self.versions())

    @property
    def ready(self) -> bool:
        """Whether every model found at start-up has loaded, and something is being served."""
        models = self.models.values()
        if not self.started or self.stopping or self._missing_at_start or not self.live:
            return False
        return any(each.versions for each in models) and not any(each.required for each in models)

    def versions(self) -> Iterator[ServedVersion]:
        for model in self.models.values():
            yield from model.versions.values()

    def model(self, name: str) -> Model:
        if name in self.models:
            return self.models[name]
        if not self.started and not self.models:
            raise UnavailableError("the server is starting. Try again shortly.")
        raise not_found("there is no model", name, sorted(self.models))

    def split_name(self, name: str) -> tuple[Model, str | None]:
        """V2 calls function `f` of model `m` by the name `m.f`."""
        exact = self.models.get(name)
        if exact is not None and exact.versions:
            return exact, None
        model = name
        while "." in model:  # Both names may have dots, and the longer model's wins.
            model = model.rpartition(".")[0]
            function = name[len(model) + 1 :]
            if model in self.models and (exact is None or self._serves(model, function)):
                return self.models[model], function
        return self.model(name), None

    def _serves(self, model: str, function: str) -> bool:
        """A model that was refused for its name must not hide the function that has it."""
        return any(function in each.functions for each in self.models[model].versions.values())

    async def scan(self) -> Scan:
        found = await asyncio.to_thread(scan, self.roots, self._allow_python, self._repositories)
        self._repositories = found.repositories
        return found

    async def start(self) -> None:
        """Load all that is there. Raises `LoadError` only if two models have one name."""
        found = await self.scan()
        if found.clashes:
            raise LoadError(found.clashes[0])
        self._missing_at_start = set(map(str, found.unreadable))
        self.note_omissions(found)
        for name, source in found.models.items():
            self.models[name] = Model(name, source, required=True)
        for name, source in found.models.items():
            await self.update(name, source)
        self.started = True

    def note_omissions(self, found: Scan) -> None:
        for file in sorted(found.left_out - self.left_out):
            log.warning("%s is left out. To run it, start the server with --allow-python.", file)
        self.left_out = found.left_out
        for note in sorted(found.skipped - self._skipped):
            log.warning("%s", note)
        self._skipped = found.skipped
        for reason in set(found.unreadable.values()) - set(self.unreadable):
            log.error("%s", reason)
        self.unreadable = list(found.unreadable.values())
        self._missing_at_start &= set(map(str, found.unreadable))

    async def update(self, name: str, source: ModelSource | None, again: bool = False) -> None:
        """Bring a model in line with its files. `again` also reloads what has not changed."""
        async with self._changing:
            model = self.models.setdefault(name, Model(name))
            model.source = source
            present = [] if source is None else list(source.versions.values())
            model.failures = {
                number: failure
                for number, failure in model.failures.items()
                if failure.source in present and not again
            }
            if source is not None and source.problem is not None:
                model.loads["failed"] += 1
                log.error("%s cannot load: %s", name, source.problem)
            await self._follow_plan(model, stale=set(model.versions) if again else set())
            if source is None:
                del self.models[name]

    async def load(self, name: str) -> None:
        """Load a model, or load it again. Raises `LoadError` if any part of that fails."""
        found = await self.scan()
        if name not in found.models:
            raise not_found("the repository has no model", name, sorted(found.models))
        if name in self.models:
            self.models[name].unloaded = False
        await self.update(name, found.models[name], again=True)
        if name in self.models and (problems := self.models[name].problems):
            raise LoadError(f"model '{name}': {' '.join(problems)}")

    async def unload(self, name: str) -> None:
        """Take a model out of service until `load`, whatever happens to its files."""
        async with self._changing:
            model = self.model(name)
            model.unloaded, model.required = True, False
            model.failures.clear()
            await self._follow_plan(model, set())

    async def _follow_plan(self, model: Model, stale: set[int]) -> None:
        model.loading = True
        try:
            while True:
                loaded = {
                    number: None if number in stale else version.source
                    for number, version in model.versions.items()
                }
                failed = [failure.source for failure in model.failures.values()]
                step = next_step(None if model.unloaded else model.source, loaded, failed)
                if step is None:
                    return
                if isinstance(step, Load):
                    stale.discard(step.source.number)
                    await self._load(model, step.source)
                else:
                    log.info("%s version %d is no longer served", model.name, step.number)
                    self._retire(model.versions.pop(step.number))
        finally:
            model.loading = False

    async def _load(self, model: Model, source: VersionSource) -> None:
        log.info("loading %s version %d from %s", model.name, source.number, source.path)
        version = None
        try:
            version = await in_daemon_thread(self._loader, model.name, source)
            if self.started and await asyncio.to_thread(source.has_changed):
                raise LoadError("its files changed while it was loading.")
            self._check_names(version)
        except Exception as error:
            if version is not None:
                self._retire(version)
            reason = as_text(str(error) if isinstance(error, Error) else f"unexpected {error!r}")
            model.failures[source.number] = Failure(source, reason)
            model.loads["failed"] += 1
            message = "%s version %d cannot load: %s"
            unexpected = not isinstance(error, Error)
            log.error(message, model.name, source.number, reason, exc_info=unexpected)
            return
        replaced = model.versions.get(source.number)
        model.versions[source.number] = version
        model.required = False
        model.loads["ok"] += 1
        log.info("%s version %s is ready (%.2f s)", model.name, version.name, version.load_seconds)
        if replaced is not None:
            self._retire(replaced)

    def _check_names(self, version: ServedVersion) -> None:
        """V2 must be able to tell every model and function apart."""
        if version.model == "stats":
            raise LoadError("the name 'stats' is a V2 route. Rename it, or use NAME=PATH.")
        for other in self.versions():
            for first, second in ((version, other), (other, version)):
                model, function = second.model, first.model.removeprefix(f"{second.model}.")
                if function != first.model and function in second.functions:
                    raise LoadError(
                        f"'{first.model}' would name both a model and function '{function}' of "
                        f"model '{model}'. Rename one of the models."
                    )

    def _retire(self, version: ServedVersion) -> None:
        task = asyncio.create_task(self._drain([version]))
        self._draining.add(task)
        task.add_done_callback(self._draining.discard)

    async def _drain(self, holder: list[ServedVersion]) -> None:
        """Takes the version in a list, so that it can let go of the last reference."""
        while holder[0].leases or any(f.lane.running for f in holder[0].functions.values()):
            await asyncio.sleep(_DRAIN_POLL_SECONDS)
        self._forget(holder[0])
        await in_daemon_thread(_free, holder)

    def _forget(self, version: ServedVersion) -> None:
        for function in version.functions.values():
            for pool in function.lane.pools:
                self._scheduler.scratch.forget(pool)


def _free(holder: list[ServedVersion]) -> None:
    holder.pop().close()
    gc.collect()
    release_heap()
