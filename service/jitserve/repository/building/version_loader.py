"""Turns a version's files into servables, in a worker. It blocks, so it runs off the event loop."""

import asyncio
import contextlib
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from time import monotonic

from jitserve.core.dispatcher import Dispatcher
from jitserve.core.served import ServedVersion
from jitserve.functions.body import Body, LocalBody
from jitserve.functions.definition import Definition
from jitserve.functions.frame import Home
from jitserve.functions.importing import read_sources
from jitserve.functions.processes.body import UserCode
from jitserve.functions.processes.messages import Setup
from jitserve.functions.servable import PythonFunction
from jitserve.repository.building.function_rules import (
    check_function_names,
    choose_batching,
    signature_of,
)
from jitserve.repository.building.version_task import (
    as_its_task_needs,
    task_of,
    with_task_attributes,
)
from jitserve.repository.building.warming import Warmer
from jitserve.repository.loads import Load, LoadResult
from jitserve.repository.outline import Outline
from jitserve.repository.settings.model import FunctionSettings
from jitserve.saved_function import SavedFunction
from jitserve.scheduling.cores import Cores
from jitserve.scheduling.lane import Lane
from jitserve.scheduling.pool import EnginePool
from jitserve.scheduling.queue import CallQueue
from jitserve.scheduling.scheduler import Scheduler
from jitserve.scheduling.shared import Table
from jitserve.scheduling.statistics import RESTART_CAUSES, Counter
from jitserve.tasks.files import TaskFiles
from jitserve.tasks.registry import Finding
from jitserve_engines.errors import LoadError
from jitserve_engines.formats import LayerFiles
from jitserve_engines.formats.versions import find_files
from jitserve_engines.layer import Function, Layer
from jitserve_engines.loading import compile_files, open_stores
from jitserve_engines.runtime import ledger
from jitserve_engines.runtime.cores import usable_cores
from jitserve_engines.storage.compiled import CompiledLayer
from jitserve_engines.storage.store import Store
from jitserve_engines.verification.checking import require_stored_samples

log = logging.getLogger(__name__)

_PLAIN_CALLS = 16
_WAITING_CALLS = 64
"""For async functions, and for those that yield and so wait for their readers."""
_SMALL_CALLS_OF_A_TASK = 4


class VersionLoader:
    """For one load, and made on the event loop. `cores` has an entry for each of its devices."""

    def __init__(
        self,
        load: Load,
        table: Table,
        cores: Sequence[Cores],
        dispatcher: Dispatcher,
        scheduler: Scheduler,
    ) -> None:
        scanned = self._scanned = load.scanned
        self.version = ServedVersion(load.model, str(scanned.number), scanned.folder, table)
        self.python_bytes = 0
        """What the process of its code holds after the imports."""
        self._earlier = load.result
        self._task_files = load.result.task_files if load.result else TaskFiles()
        self._saved: list[Function] = []
        self._warmer = Warmer(load)
        self._loop = asyncio.get_running_loop()
        self._cores = cores
        self._dispatcher = dispatcher
        self._scheduler = scheduler
        self._settings = dispatcher.settings

    def load(self) -> LoadResult:
        """Fill `version`. Raises `Error` if any function cannot be served on every device."""
        started, scanned, version = monotonic(), self._scanned, self.version
        with contextlib.ExitStack() as on_failure:
            stores = self._add_layer() if scanned.has_layer else []
            found = task_of(
                version.model, scanned, self._saved, version.attributes, self._task_files
            )
            version.attributes = with_task_attributes(version.attributes, found)
            code = None if scanned.code is None else self._import(scanned.code)
            if code is not None:
                on_failure.callback(code.close)
                version.on_close.append(code.close)
                self.python_bytes = code.private_bytes
            bodies = code.bodies if code else {}
            check_function_names(scanned, version.functions, bodies, found)
            for body in bodies.values():
                self._add_python(body)
            self._add_task(found)
            functions = tuple(version.functions)
            if self._earlier is not None and functions != self._earlier.functions:
                raise LoadError("its functions have changed since it was loaded. Load it again.")
            on_failure.pop_all()
        shared = [handle for store in stores if (handle := store.share()) is not None]
        result = self._earlier or LoadResult(
            functions,
            version.platform,
            monotonic() - started,
            shared * (len(shared) == len(stores)),
            code.sources if code else {},
            self._warmer.examples,
            self._task_files,
            found.task.role,
            found.refusal,
            Outline.of(version) if self._settings.model_memory else None,
        )
        version.load_seconds = result.seconds
        return result

    def _import(self, file: Path) -> UserCode:
        version, settings = self.version, self._settings
        home = Home(version.model, version.name, file.parent, version.folder, version.attributes)
        setup = Setup(home, file, self._python(), settings.log_format, settings.log_level)
        restarts = version.python_restarts = Counter(RESTART_CAUSES, version.table)
        most = self._scanned.settings.processes or usable_cores()
        return UserCode(setup, most, restarts, self._loop)

    def _python(self) -> Mapping[Path, bytes]:
        """All files beside the code, since a function may import one only when it is called."""
        if self._earlier is not None:
            return self._earlier.sources
        return read_sources(path for path, *_ in self._scanned.fingerprint)

    def _add_layer(self) -> Sequence[Store]:
        """Only the first worker reads the files. The others map what it has compiled."""
        version, own = self.version, self._scanned.settings
        if self._earlier is not None and self._earlier.stores:
            version.platform = self._earlier.platform
            stores = [Store.adopt(*handle) for handle in self._earlier.stores]
            layers = self._open(stores)
        else:
            files = find_files(self._scanned.path, own.prefix, own.declarations)
            version.platform = "onnx" if files.kind == "onnx" else "paddle_jit"
            stores, layers = self._compile(files)
            if looser := as_its_task_needs(
                files, version.model, self._scanned, layers[0], self._task_files
            ):
                stores, layers = self._compile(files := looser)
            for note in files.notes:
                log.info("%s: %s", version.model, note)
            if count := require_stored_samples(files, layers, own.exclude):
                log.info("%s: %d stored samples pass on every device", version.model, count)
        version.attributes = layers[0].saved_attributes
        version.parameter_bytes = layers[0].parameter_bytes
        for name in layers[0].function_names:
            self._add_saved([layer.function(name) for layer in layers], own.for_function(name))
        return stores

    def _compile(self, files: LayerFiles) -> tuple[list[Store], list[Layer]]:
        stores = compile_files(files, self._scanned.settings.exclude)
        nbytes = CompiledLayer.from_store(stores[0]).parameter_bytes
        with ledger.reserve(nbytes, "mapping its weights"):
            return stores, self._open(stores)

    def _open(self, stores: Sequence[Store]) -> list[Layer]:
        return [open_stores(stores, cores.device) for cores in self._cores]

    def _add_saved(self, copies: Sequence[Function], own: FunctionSettings) -> None:
        """`copies` has the function once for each device."""
        function, table, settings = copies[0], self.version.table, self._settings
        self._saved.append(function)
        signature = signature_of(function.name, function.inputs, function.outputs, self._scanned)
        example = self._warmer.warm(function.name, [copy.engine for copy in copies])
        pools = [
            EnginePool(copy.engine, cores, table, own.engines or settings.engines)
            for copy, cores in zip(copies, self._cores, strict=True)
        ]
        batching = choose_batching(function.traits, own)
        lane = Lane(self._queue(function.name), pools, batching, function.traits.bounded)
        timeout = own.timeout or settings.timeout
        saved = SavedFunction(function, signature, lane, self._scheduler, timeout, example, table)
        self.version.add(saved)

    def _add_task(self, found: Finding) -> None:
        """It comes last, since saved functions and the owner's Python win a clash of names."""
        version = self.version
        version.task, version.task_refusal = found.name, found.refusal
        version.role, version.task_steps = found.task.role, found.task.steps
        for name, function in found.task.functions.items():
            if name not in version.functions:
                definition = Definition(version.model, name, function)
                self._add_python(LocalBody(definition, version.folder), _SMALL_CALLS_OF_A_TASK)
        if found.refusal is not None and self._earlier is None:
            log.warning("%s has no task, because %s", version.model, found.refusal)

    def _add_python(self, body: Body, small_calls: int = 0) -> None:
        settings, version, name = self._scanned.settings, self.version, body.signature.name
        if name in settings.exclude:
            return
        usual = _WAITING_CALLS if body.is_async or body.signature.yields else _PLAIN_CALLS
        stated = self._stated_threads(name)
        threads, small_calls = (
            (stated, 0) if stated else (max(usual, 2 * usable_cores()), small_calls)
        )
        queue, timeout = (
            self._queue(name),
            settings.for_function(name).timeout or self._settings.timeout,
        )
        version.add(
            PythonFunction(body, version, self._dispatcher, queue, threads, timeout, small_calls)
        )

    def _stated_threads(self, name: str) -> int | None:
        """A number of engines that is meant for a layer says nothing about threads that wait."""
        settings = self._scanned.settings
        own = (
            settings.functions.get(name) if self._scanned.has_layer else settings.for_function(name)
        )
        return own.engines if own else None

    def _queue(self, function: str) -> CallQueue:
        name, settings = f"{self.version.model}.{function}", self._settings
        return CallQueue(name, settings.max_queue, settings.max_queue_bytes, self.version.table)
