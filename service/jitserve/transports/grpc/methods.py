"""The Open Inference Protocol's methods, but for inference."""

import asyncio
from typing import Any

from jitserve.transports import open_inference
from jitserve.transports.grpc import health
from jitserve.transports.grpc.small_rpc import SmallRpc
from jitserve.transports.grpc.statuses import UnimplementedError
from jitserve.transports.open_inference import Answer
from jitserve.wire.grpc.messages import INFERENCE
from jitserve.wire.quoting import quote


class Probe(SmallRpc):
    needs_key = False

    def on_message(self, message: Any) -> None:
        catalog = self.dispatcher.catalog
        self.answer({"live": catalog.live, "ready": catalog.ready})


class ServerMetadata(SmallRpc):
    def on_message(self, message: Any) -> None:
        self.answer(open_inference.server_metadata())


class Ready(SmallRpc):
    def on_message(self, message: Any) -> None:
        """An unknown model is not ready. Clients ask before a load, and fail on a status."""
        ready = health.is_ready(self.dispatcher.catalog, message.name, message.version or None)
        self.answer({"ready": ready or False})


class WaitingRpc(SmallRpc):
    """Waits for the supervisor, or for the other workers."""

    _task: "asyncio.Task[None] | None" = None

    async def ask(self, message: Any) -> Answer:
        raise NotImplementedError

    def on_message(self, message: Any) -> None:
        self._task = asyncio.create_task(self._answer(message))

    def on_end(self) -> None:
        if self._task is not None:
            self._task.cancel()

    async def _answer(self, message: Any) -> None:
        try:
            self.answer(await self.ask(message))
        except Exception as error:
            self.fail(error)


class Metadata(WaitingRpc):
    async def ask(self, message: Any) -> Answer:
        name, version = message.name, message.version or None
        await self.dispatcher.waiting_room.open(name, version)
        return open_inference.model_metadata(self.dispatcher.catalog, name, version)


class Config(WaitingRpc):
    async def ask(self, message: Any) -> Answer:
        catalog, settings = self.dispatcher.catalog, self.dispatcher.settings
        name, version = message.name, message.version or None
        await self.dispatcher.waiting_room.open(name, version)
        return {"config": open_inference.model_config(catalog, settings, name, version)}


class Statistics(WaitingRpc):
    async def ask(self, message: Any) -> Answer:
        await self.dispatcher.waiting_room.open(message.name, message.version or None)
        await self.dispatcher.barrier.wait()
        catalog = self.dispatcher.catalog
        return open_inference.statistics(catalog, message.name or None, message.version or None)


class Index(WaitingRpc):
    async def ask(self, message: Any) -> Answer:
        catalog, on_disk = self.dispatcher.catalog, await self.dispatcher.on_disk()
        return {"models": open_inference.repository_index(catalog, on_disk, message.ready)}


class Change(WaitingRpc):
    def on_start(self) -> None:
        self.control = self.dispatcher.control(self.headers.get(b"authorization"))


class LoadModel(Change):
    async def ask(self, message: Any) -> Answer:
        open_inference.check_load_parameters(message.parameters)
        await self.control.load(message.model_name)
        return {}


class UnloadModel(Change):
    async def ask(self, message: Any) -> Answer:
        await self.control.unload(message.model_name)
        return {}


class Unknown(SmallRpc):
    def on_start(self) -> None:
        raise UnimplementedError(f"there is no method {quote(self.path.decode('latin-1'))}.")


METHODS: dict[bytes, type[SmallRpc]] = {
    INFERENCE.path("ServerLive"): Probe,
    INFERENCE.path("ServerReady"): Probe,
    INFERENCE.path("ServerMetadata"): ServerMetadata,
    INFERENCE.path("ModelReady"): Ready,
    INFERENCE.path("ModelMetadata"): Metadata,
    INFERENCE.path("ModelConfig"): Config,
    INFERENCE.path("ModelStatistics"): Statistics,
    INFERENCE.path("RepositoryIndex"): Index,
    INFERENCE.path("RepositoryModelLoad"): LoadModel,
    INFERENCE.path("RepositoryModelUnload"): UnloadModel,
}
