"""Decides what is served, and has the workers carry out the plan for each model."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from jitserve.core.control import OnDisk, Verdict
from jitserve.core.snapshot import ModelStatus, Snapshot
from jitserve.repository import copies, ocr_models
from jitserve.repository.held import HeldVersions
from jitserve.repository.load_steps import LoadSteps, Workers
from jitserve.repository.loads import Load
from jitserve.repository.models import ManagedModel
from jitserve.repository.on_demand.lifecycle import OnDemand
from jitserve.repository.plan import LoadVersion, next_step
from jitserve.repository.scanning import writers
from jitserve.repository.scanning.scan import Obstacle, Scan, ScannedModel, ScannedVersion, scan
from jitserve.repository.sources.source import Source
from jitserve.system.background import in_daemon_thread, start_task
from jitserve.tasks.ocr.parts import TASK
from jitserve.wire.quoting import not_found
from jitserve_engines.errors import LoadError

log = logging.getLogger(__name__)


class Repository:
    """Use it only on the supervisor's event loop. Models change side by side."""

    def __init__(
        self,
        sources: Sequence[Source],
        workers: Workers,
        allow_python: bool = False,
        model_memory: int | None = None,
    ) -> None:
        self.sources = sources
        self.models: dict[str, ManagedModel] = {}
        self.unreadable: list[str] = []
        self.left_out: frozenset[Path] = frozenset()
        self._workers = workers
        self._allow_python = allow_python
        self._loading = LoadSteps(self.models, workers, self.publish)
        self._held = HeldVersions(workers.has_sequences, workers.publish)
        self._on_demand = (
            OnDemand(model_memory, self, self._loading, workers, self._held)
            if model_memory
            else None
        )
        self.residency = self._on_demand.residency if self._on_demand else None
        self._missing_at_start: set[str] = set()
        self._repositories: frozenset[Path] = frozenset()
        self._skipped: frozenset[str] = frozenset()
        self._absent: dict[str, str] = {}

    def snapshot(self) -> Snapshot:
        is_lacking = self._missing_at_start or any(each.required for each in self.models.values())
        is_started = not self._loading.is_starting
        return Snapshot(
            {name: each.published or self._status(each) for name, each in self.models.items()},
            frozenset(self._loading.pending),
            is_started,
            is_started and not is_lacking,
            tuple(self.unreadable),
            held=frozenset(self._held.loads),
            absent=self._absent,
        )

    def serving(self) -> Iterator[Load]:
        for model in self.models.values():
            yield from model.versions.values()

    def kept(self) -> list[Load]:
        """All that every worker must have."""
        return [*self.serving(), *self._held.loads.values()]

    def model(self, name: str) -> ManagedModel:
        if name not in self.models:
            raise not_found("there is no model", name, sorted(self.models))
        return self.models[name]

    @property
    def awaited(self) -> set[str]:
        """The models that have a copy in progress."""
        return {name for name, model in self.models.items() if model.awaits_copy}

    async def scan(self, recheck: str = "") -> Scan:
        last = (model.scanned for model in self.models.values())
        known = {each.name: each for each in last if each and not each.is_implied}

        def look() -> Scan:
            roots = [source.root for source in self.sources]
            found = scan(roots, self._allow_python, self._repositories)
            return copies.mark_unfinished(found, known, recheck)

        found = await in_daemon_thread(look)
        self._repositories = found.repositories
        if implied := ocr_models.implied_model(self.models):
            return replace(found, models={implied.name: implied, **found.models})
        return found

    async def on_disk(self) -> dict[str, OnDisk]:
        models = (await self.scan()).models
        return {
            name: OnDisk(tuple(each.versions), each.obstacle.reason if each.obstacle else None)
            for name, each in models.items()
        }

    async def start(self) -> "asyncio.Task[None]":
        """Begin to load all that is there, and return what waits for that.

        Raises `LoadError` only if two models have one name.
        """
        found = await self._fetch_and_scan(self.sources)
        if found.clashes:
            raise LoadError(found.clashes[0])
        self._missing_at_start = set(map(str, found.unreadable))
        self.note_omissions(found)
        updates = [self.start_update(name, scanned) for name, scanned in found.models.items()]
        for model in self.models.values():
            model.required = True
        return start_task(self._finish_start(updates))

    async def publish(self, changed: ManagedModel) -> None:
        changed.published = None
        await self._workers.publish()
        if self.residency is not None:
            self.residency.reconsider()

    def publish_soon(self, changed: ManagedModel | None = None) -> None:
        if changed is not None:
            changed.published = None
        start_task(self._workers.publish())

    def note_omissions(self, found: Scan) -> None:
        for file in sorted(found.left_out - self.left_out):
            log.warning("%s is left out. To run it, start the server with --allow-python.", file)
        self.left_out = found.left_out
        for note in sorted(found.skipped - self._skipped):
            log.warning("%s", note)
        self._skipped = found.skipped
        unfetched = {source.path: source.problem for source in self.sources if source.problem}
        reasons = list({**found.unreadable, **unfetched}.values())
        for reason in set(reasons) - set(self.unreadable):
            log.error("%s", reason)
        if self.unreadable != reasons:
            self.publish_soon()
        self.unreadable = reasons
        self._missing_at_start &= set(map(str, found.unreadable))

    def start_update(
        self, name: str, scanned: ScannedModel | None, again: bool = False
    ) -> "asyncio.Task[None]":
        """Bring a model in line with its files. `again` also reloads what has not changed."""
        model = self.models.setdefault(name, ManagedModel(name, scanned))

        def prepare() -> None:
            model.scanned = scanned
            model.unloaded &= not again
            present = [] if scanned is None or again else list(scanned.versions.values())
            model.failures = {
                n: each for n, each in model.failures.items() if each.scanned in present
            }
            if scanned is not None and scanned.obstacle is not None:
                model.report(name, scanned.obstacle)

        return self._change(model, prepare, again)

    async def load(self, name: str) -> None:
        """Load a model, or load it again. Raises `LoadError` if any part of that fails."""
        known = self.models[name].scanned if name in self.models else None
        sources = [s for s in self.sources if not known or known.path.is_relative_to(s.path)]
        found = await self._fetch_and_scan(sources, recheck=name)
        self.note_omissions(found)
        origin = found.models[name].path if name in found.models else None
        for source in sources:
            if source.problem and (origin is None or origin.is_relative_to(source.path)):
                raise LoadError(source.problem)
        if name not in found.models:
            raise not_found("the repository has no model", name, sorted(found.models))
        await self.start_update(name, found.models[name], again=True)
        if name in self.models and (problems := self.models[name].status.load_problems):
            raise LoadError(f"model '{name}': {' '.join(problems)}")

    async def unload(self, name: str) -> None:
        """Take a model out of service until `load`, whatever happens to its files."""
        model = self.model(name)

        def prepare() -> None:
            model.unloaded, model.required = True, False
            model.failures.clear()

        await self._change(model, prepare)

    def give_up(self, load: Load, obstacle: Obstacle) -> None:
        """A version that serves cannot load for a new worker or a call, so none may serve it."""
        reason = obstacle.reason
        if self._held.loads.pop(load.id, None):
            log.error("the sequences on an earlier version of %s are lost: %s", load.model, reason)
        model, number = self.models.get(load.model), load.scanned.number
        if model is not None and number in model.versions and model.versions[number].id == load.id:
            del model.versions[number]
            model.fail(load.scanned, obstacle)
            model.route(self._wanted(model))
            self._change(model, lambda: None)

    def withdraw(self, verdict: Verdict) -> None:
        """Take a canary's traffic away."""
        if verdict.model in self.models and self.models[verdict.model].rollout.accept(verdict):
            self.publish_soon(self.models[verdict.model])

    def _status(self, model: ManagedModel) -> ModelStatus:
        resident = (each for each in model.versions.values() if not each.is_dormant)
        nbytes = sum(map(self.residency.weight, resident)) if self.residency else 0
        model.published = replace(model.status, resident_bytes=nbytes)
        return model.published

    async def _fetch_and_scan(self, sources: Sequence[Source], recheck: str = "") -> Scan:
        """It waits for files that are probably finished, where only time can tell."""
        await asyncio.gather(*(in_daemon_thread(source.refresh) for source in sources))
        found = await self.scan(recheck)
        if any(copies.is_only_recent(m) for n, m in found.models.items() if recheck in ("", n)):
            await asyncio.sleep(writers.QUIET_SECONDS)
            found = await self.scan(recheck)
        return found

    async def _finish_start(self, updates: Sequence[Awaitable[None]]) -> None:
        await asyncio.gather(*updates)
        await self._follow_parts()
        self._loading.is_starting = False
        await self._workers.publish()

    def _change(
        self, model: ManagedModel, prepare: Callable[[], None], again: bool = False
    ) -> "asyncio.Task[None]":
        async def change() -> None:
            try:
                async with model.lock:
                    prepare()
                    model.published = None
                    await self._follow_plan(model, again)
            finally:
                model.changes -= 1
                model.published = None
            if model.scanned is None and not model.is_changing:
                del self.models[model.name]
            if not (self._loading.is_starting or ocr_models.joins_parts(model.scanned)):
                await self._follow_parts()
            await self.publish(model)

        model.changes += 1
        model.published = None
        return start_task(change())

    async def _follow_parts(self) -> None:
        """Bring the models that join others in line with those."""
        implied, present = ocr_models.implied_model(self.models), self.models.get(TASK)
        choice = ocr_models.choice_needed(self.models)
        why_not = choice or ocr_models.part_lacking(self.models)
        self._absent = {TASK: why_not} if why_not and not implied else {}
        if implied and present is None:
            await self.start_update(TASK, implied)
        elif not implied and present and present.scanned and present.scanned.is_implied:
            await self.start_update(TASK, None)
        elif TASK not in self.models and choice:
            log.warning("%s", choice)
        joining = [each for each in self.models.values() if ocr_models.joins_parts(each.scanned)]
        await asyncio.gather(*(self._change(model, lambda: None) for model in joining))

    async def _follow_plan(self, model: ManagedModel, again: bool) -> None:
        is_reload = again and not model.rollout.is_edited_in(model.scanned)
        stale = set(model.versions) if is_reload else set()
        while True:
            loaded = {n: None if n in stale else load.scanned for n, load in model.versions.items()}
            model.route(wanted := self._wanted(model))
            step = next_step(wanted, loaded, model.failed_versions, model.rollout.routing.versions)
            if step is None:
                return
            if isinstance(step, LoadVersion):
                stale.discard(step.scanned.number)
                await self._wait_for_namesakes(model.name)
                await self._load(model, step.scanned, again)
            else:
                self._held.take(model.versions[step.number])
                model.retire(step.number)
                model.route(wanted)
                await self.publish(model)
                log.info("%s version %d is no longer served", model.name, step.number)

    def _wanted(self, model: ManagedModel) -> ScannedModel | None:
        """What it should serve now. One that joins others serves only while they do."""
        scanned, before, model.lack = None if model.unloaded else model.scanned, model.lack, None
        if scanned is None or not ocr_models.joins_parts(scanned):
            return scanned
        if isinstance(whole := ocr_models.with_parts(scanned, self.models), ScannedModel):
            return whole
        model.lack = whole
        if whole != before and not whole.will_pass:
            log.error("%s cannot serve: %s", model.name, whole.reason)
        return None

    async def _wait_for_namesakes(self, name: str) -> None:
        """If `m.f` names a model and a function of `m`, the function wins, whichever is quicker."""
        while "." in name:
            name = name.rpartition(".")[0]
            if name in self.models:
                async with self.models[name].lock:
                    pass

    async def _load(self, model: ManagedModel, scanned: ScannedVersion, is_asked_for: bool) -> None:
        """`is_asked_for` by an operator, who then also means any loss of functions."""
        outcome = scanned.obstacle or await self._take_up(model, scanned, is_asked_for)
        if isinstance(outcome, Load) and not is_asked_for:
            outcome = copies.loss_of_functions(outcome, model.versions) or outcome
        if isinstance(outcome, Obstacle):
            model.fail(scanned, outcome)
            return
        self._held.take(model.versions.get(scanned.number))
        model.add(outcome)
        model.route(self._wanted(model))
        await self.publish(model)
        if outcome.result is not None:
            log.info("%s version %d is ready (%.2f s)", model.name, scanned.number, outcome.seconds)

    async def _take_up(
        self, model: ManagedModel, scanned: ScannedVersion, is_asked_for: bool
    ) -> Load | Obstacle:
        load = Load(0, model.name, scanned, None)
        if self._on_demand is None:
            return await self._loading.attempt(model, load)
        return await self._on_demand.take_up(model, load, is_asked_for)
