"""A reply that waits for the rest of its batch is still sent, once and in order."""

import asyncio
import socket
from types import SimpleNamespace

import pytest

from jitserve.transports.http.codecs.messages import Reply
from jitserve.transports.http.connection import Connection
from jitserve.transports.http.outbox import Outbox
from tests.service.test_http_parser import post
from tests.service.test_scheduler import on_loop
from tests.serving import PATIENCE


class Server:
    """Its handlers only queue a way to answer with the request's own body."""

    idle_timeout, keeps_alive = PATIENCE, True

    def __init__(self):
        self.connections, self.outbox, self.asked = set(), Outbox(), asyncio.Queue()

    def handler(self, message, respond):
        def start(body):
            self.asked.put_nowait(lambda waits: respond(Reply(200, body, may_wait=waits), "id"))

        return SimpleNamespace(start=start, end=lambda: None, abandon=lambda: None)

    async def caller(self, body):
        ours, theirs = socket.socketpair()
        theirs.setblocking(False)
        loop, made = asyncio.get_running_loop(), Connection(self, lambda: None)
        await loop.connect_accepted_socket(lambda: made, ours)
        theirs.send(post(body))
        return SimpleNamespace(socket=theirs, connection=made, answer=await self.asked.get())


async def received(caller):
    reading = asyncio.get_running_loop().sock_recv(caller.socket, 4096)
    return await asyncio.wait_for(reading, PATIENCE)


@on_loop
async def test_the_last_reply_of_a_batch_takes_the_others_along():
    server = Server()
    first, last = await server.caller(b"one"), await server.caller(b"two")
    first.answer(waits=True)
    with pytest.raises(BlockingIOError):
        first.socket.recv(4096)
    last.answer(waits=False)
    assert [each.socket.recv(4096)[-3:] for each in (first, last)] == [b"one", b"two"]


@on_loop
async def test_a_reply_goes_before_the_next_on_its_connection_even_if_no_last_one_comes():
    server = Server()
    caller = await server.caller(b"one")
    caller.answer(waits=True)
    caller.connection.data_received(post(b"two"))
    assert server.asked.empty()
    assert (await received(caller)).endswith(b"one")
    (await server.asked.get())(waits=False)
    assert (await received(caller)).endswith(b"two")


@on_loop
async def test_neither_a_stop_nor_another_callers_leaving_loses_a_reply():
    server = Server()
    leaves, stays = await server.caller(b"one"), await server.caller(b"two")
    leaves.answer(waits=True)
    stays.answer(waits=True)
    leaves.connection.drop()
    stays.connection.close_when_answered()
    assert (await received(stays)).endswith(b"two")
    assert await received(stays) == b""
