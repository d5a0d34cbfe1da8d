"""A served model that is called like a local layer. Needs neither onnxruntime nor the server.

`clients` moves bytes, blocking or with asyncio. What to send and what an answer means is written
once for both, in `remote` and `requests`.
"""

from jitserve.client.clients import AsyncClient, AsyncFunction, Client, RemoteFunction

__all__ = ["AsyncClient", "AsyncFunction", "Client", "RemoteFunction"]
