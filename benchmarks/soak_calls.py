"""What the parts of the soak share: a lean client, and a row of their table."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import numpy as np

ADMIN = "Authorization: Bearer soak"
PROBE = b"GET /v2/health/ready HTTP/1.1\r\nConnection: close\r\n\r\n"
MIB = 1 << 20


class Row(NamedTuple):
    measure: str
    result: str
    holds: bool


class Caller:
    """One kept-alive connection. Lean, because it shares the cores with the server."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._streams = None

    @property
    def is_connected(self) -> bool:
        return self._streams is not None

    async def send(self, request: bytes) -> tuple[int, bytes]:
        await self.write(request)
        return await self.read()

    async def write(self, data: bytes) -> None:
        self._streams = self._streams or await asyncio.open_connection("127.0.0.1", self._port)
        self._streams[1].write(data)

    async def read(self) -> tuple[int, bytes]:
        reader, _ = self._streams
        head = await reader.readuntil(b"\r\n\r\n")
        length = int(head.partition(b"\ncontent-length: ")[2].partition(b"\r")[0])
        body = await reader.readexactly(length)
        if b"\nconnection: close" in head:
            self.close()
        return int(head[9:12]), body

    def close(self) -> None:
        """The next call opens a new connection."""
        if self._streams:
            self._streams[1].transport.abort()
        self._streams = None


def post(path: str, body: object = b"", *headers: str) -> bytes:
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    lines = [f"POST {path} HTTP/1.1", f"Content-Length: {len(data)}", *headers, "", ""]
    return "\r\n".join(lines).encode() + data


def post_tensor(model: str, x: np.ndarray) -> bytes:
    tensor = {"name": "x", "datatype": "FP32", "shape": x.shape}
    inputs = [{**tensor, "parameters": {"binary_data_size": x.nbytes}}]
    head = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    length = f"Inference-Header-Content-Length: {len(head)}"
    return post(f"/v2/models/{model}/infer", head + x.tobytes(), length)


async def together(count: int, work: Callable[[], Awaitable[None]]) -> None:
    await asyncio.gather(*(work() for _ in range(count)))
