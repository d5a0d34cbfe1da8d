"""HTTP/2 frame by frame: what gRPC's libraries seldom send, and clients that are slow or wrong."""

import asyncio
import contextlib
import random
import socket
from types import SimpleNamespace

import hpack
import numpy as np
import pytest
import uvloop
from tritonclient.grpc import service_pb2 as pb

from jitserve.settings import Settings
from jitserve.transports.grpc.connection import MAX_CALLS, Connection
from jitserve.wire.grpc import frames, http2
from jitserve.wire.grpc.calls import PREFIX, prefixed, status_of
from jitserve.wire.grpc.frames import (
    CONTINUATION,
    DATA,
    END_HEADERS,
    END_STREAM,
    GOAWAY,
    HEADERS,
    PING,
    RST_STREAM,
    SETTINGS,
    WINDOW_UPDATE,
    Reason,
    frame,
)
from tests.onnx_models import ENDLESS, adder, counter
from tests.service.grpc_calls import add, count_to, outputs, request, stub_for
from tests.serving import FOR_A_CLIENT_TO_CLOSE, PATIENCE, Server, wait_until

INFER = "/inference.GRPCInferenceService/ModelInfer"
ADD = prefixed(add().SerializeToString())
LARGE = prefixed(request("adder", x=np.ones((1, 4000), np.float32)).SerializeToString())
EXPANDING = hpack.Encoder().encode([("a", "b" * 4000)] * 1000)  # 4 MB from 4 KB.


class Peer:
    """A client that sends only what it is told to."""

    def __init__(self, server, settings=None):
        host, port = server.grpc_address.split(":")
        self.socket = socket.create_connection((host, int(port)), PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.data = b""
        self._file = self.socket.makefile("rb")
        self._encoder, self._decoder = hpack.Encoder(), hpack.Decoder()
        self.send(frames.PREFACE, settings_frame(settings or {}))

    def send(self, *pieces):
        self.socket.sendall(b"".join(pieces))

    def block(self, path=INFER, **more):
        fields = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "test"}
        fields |= {"content-type": "application/grpc", "authorization": "Bearer one"}
        return self._encoder.encode(fields | {k.replace("_", "-"): v for k, v in more.items()})

    def open(self, stream, data=None, flags=END_STREAM, **fields):
        start = frame(HEADERS, END_HEADERS, stream, self.block(**fields))
        self.send(start, b"" if data is None else frame(DATA, flags, stream, data))

    def frames(self):
        while head := self._file.read(9):
            kind, flags, payload = head[3], head[4], self._file.read(int.from_bytes(head[:3]))
            self.data += payload if kind == DATA else b""
            if kind == HEADERS:
                payload = dict(self._decoder.decode(payload, raw=True))
            yield kind, flags, int.from_bytes(head[5:]), payload

    def next(self, kind, flags=0):
        """The stream and payload of the next such frame."""
        return next(
            each[2:] for each in self.frames() if each[0] == kind and each[1] & flags == flags
        )

    def status(self):
        code, details = status_of(self.next(HEADERS, END_STREAM)[1])
        return code.name, details

    def result(self):
        assert self.status()[0] == "OK"
        data, self.data = self.data, b""
        return outputs(pb.ModelInferResponse.FromString(data[PREFIX.size :]))["y"]

    def catch_up(self):
        """Returns when the server has read all that was sent."""
        self.send(frame(PING, 0, 0, b"12345678"))
        assert self.next(PING, frames.ACK) == (0, b"12345678")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._file.close()
        self.socket.close()


def settings_frame(settings):
    return frame(SETTINGS, 0, 0, b"".join(frames.SETTING.pack(*pair) for pair in settings.items()))


def grow(stream, more):
    return frame(WINDOW_UPDATE, 0, stream, more.to_bytes(4))


@pytest.fixture(scope="module")
def server(shared_server):
    yield shared_server
    assert outputs(stub_for(shared_server).ModelInfer(add())) == {"y": [[2]]}


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    with Server(
        *(adder(folder / "adder", 1), adder(folder / "other", 1), counter(folder / "counter")),
        *("--grpc-port", 0, "--workers", 1, "--max-uploads", 2, "--max-queue-bytes", "20KiB"),
        *("--upload-timeout", 1, "--idle-timeout", 1, "--grace", 0.2),
        env={"JITSERVE_API_KEYS": "one"},
    ) as running:
        yield running


def test_padding_priorities_and_fragments_may_come_a_byte_at_a_time(server):
    with Peer(server) as peer:
        block, padded = peer.block(), frames.PADDED
        pieces = [
            frame(0x77, 0, 0, b"an extension"),
            frame(frames.PRIORITY, 0, 9, bytes(5)),
            frame(
                HEADERS, padded | frames.HAS_PRIORITY, 1, b"\2" + bytes(5) + block[:9] + bytes(2)
            ),
            frame(CONTINUATION, END_HEADERS, 1, block[9:]),
            *(frame(DATA, padded, 1, b"\1%c\0" % byte) for byte in ADD),
            frame(DATA, END_STREAM, 1),
        ]
        for byte in b"".join(pieces):
            peer.send(bytes([byte]))
        assert peer.result() == [[2]]


def test_a_reply_keeps_to_the_windows_and_does_not_hold_up_others(server):
    with Peer(server, {frames.INITIAL_WINDOW_SIZE: 100}) as peer:
        peer.open(1, LARGE)
        assert len(peer.next(DATA)[1]) == 100
        start, peer.data = peer.data, b""
        peer.open(3, ADD)
        assert peer.result() == [[2]]
        peer.send(settings_frame({frames.INITIAL_WINDOW_SIZE: 50}), grow(1, 57))
        assert len(peer.next(DATA)[1]) == 7
        peer.send(settings_frame({frames.INITIAL_WINDOW_SIZE: 1 << 20}))
        peer.data = start + peer.data
        assert (peer.result() == np.full((1, 4000), 2)).all()
        for stream in (5, 7, 9):
            peer.open(stream, LARGE)
            assert peer.result().size == 4000
        peer.open(11, LARGE)  # Which the connection's own window has no room for.
        assert len(peer.next(DATA)[1]) < 2000
        peer.send(grow(0, 1 << 20))
        assert peer.result().size == 4000


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (frame(DATA, 0, 0), "PROTOCOL_ERROR"),
        (frame(DATA, 0, 7), "PROTOCOL_ERROR"),
        (frame(HEADERS, END_HEADERS, 2), "PROTOCOL_ERROR"),
        (frame(HEADERS, END_HEADERS, 1, b"\xff\x7f"), "COMPRESSION_ERROR"),
        (frame(HEADERS, END_HEADERS | frames.PADDED, 1, b"\5"), "PROTOCOL_ERROR"),
        (frame(HEADERS, 0, 1) + frame(PING, 0, 0, bytes(8)), "PROTOCOL_ERROR"),
        (frame(HEADERS, 0, 1) + frame(CONTINUATION, 0, 1) * 99, "ENHANCE_YOUR_CALM"),
        (frame(HEADERS, END_HEADERS, 1, b"\x90" * 2000), "ENHANCE_YOUR_CALM"),
        (frame(HEADERS, 0, 1) + frame(CONTINUATION, 0, 1, bytes(16000)) * 5, "ENHANCE_YOUR_CALM"),
        (frame(HEADERS, END_HEADERS, 1, EXPANDING), "ENHANCE_YOUR_CALM"),
        (frames.head(DATA, 0, 1, 1 << 20), "FRAME_SIZE_ERROR"),
        (frame(PING, 0, 0), "FRAME_SIZE_ERROR"),
        (frame(SETTINGS, 0, 0, b"x"), "FRAME_SIZE_ERROR"),
        (settings_frame({frames.MAX_FRAME_SIZE: 0}), "PROTOCOL_ERROR"),
        (grow(0, frames.LARGEST), "FLOW_CONTROL_ERROR"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_rule_ends_the_connection_with_its_reason(server, data, reason):
    with Peer(server) as peer:
        peer.send(data)
        *_, (kind, _, _, payload) = peer.frames()
        assert (kind, Reason(payload[7]).name) == (GOAWAY, reason)


def test_damaged_bytes_never_reach_the_log(server):
    generator, before = random.Random(0), len(server.log)
    for _ in range(300):
        with Peer(server) as peer, contextlib.suppress(ConnectionError):
            start = frame(HEADERS, END_HEADERS, 1, peer.block(grpc_timeout="9S"))
            data = bytearray(
                start + frame(DATA, 0, 1, ADD) + frame(DATA, END_STREAM, 1) + grow(1, 5)
            )
            for _ in range(2):
                data[generator.randrange(len(data))] = generator.choice([0, 1, 3, 9, 127, 255])
            peer.send(data)
            peer.socket.shutdown(socket.SHUT_WR)
            list(peer.frames())
    assert "Traceback" not in server.log[before:]


def test_wrong_metadata_fails_only_its_call(server):
    with Peer(server) as peer:
        peer.open(1, ADD, content_type="text/plain")
        assert peer.next(HEADERS, END_STREAM) == (1, {b":status": b"415"})
        compressed = b"\1" + ADD[1:]
        for stream, data, fields, code in (
            (3, ADD, {"grpc_timeout": "soon"}, "INVALID_ARGUMENT"),
            (5, ADD, {"grpc_timeout": "1n"}, "DEADLINE_EXCEEDED"),
            (7, compressed, {}, "INVALID_ARGUMENT"),
            (9, compressed, {"grpc_encoding": "gzip"}, "INVALID_ARGUMENT"),
            (11, compressed, {"grpc_encoding": "snappy"}, "UNIMPLEMENTED"),
            (13, ADD[:-1], {}, "INVALID_ARGUMENT"),
        ):
            peer.open(stream, data, **fields)
            assert peer.status()[0] == code
        peer.open(15, ADD)
        assert peer.result() == [[2]]


def test_calls_beyond_the_announced_number_are_refused_unread(server):
    with Peer(server) as peer:
        for stream in range(1, 2 * MAX_CALLS + 2, 2):
            peer.open(stream, path="/grpc.health.v1.Health/Check")
        assert peer.next(RST_STREAM) == (stream, Reason.REFUSED_STREAM.to_bytes(4))


def test_a_storm_of_resets_leaves_nothing_running_or_queued(server):
    endless = prefixed(count_to(ENDLESS).SerializeToString())
    with Peer(server) as peer:
        for n in range(1, 4 * MAX_CALLS, 2):
            start = frame(HEADERS, END_HEADERS, n, peer.block())
            peer.send(start, frame(DATA, END_STREAM, n, endless), frame(RST_STREAM, 0, n, bytes(4)))
        peer.open(n + 2, ADD)
        assert peer.result() == [[2]]
        assert not server.metric("jitserve_queue_depth", model="counter")
        wait_until(lambda: not server.metric("jitserve_engines_busy", model="counter"))


@pytest.mark.parametrize("flood", [frame(PING, 0, 0, bytes(8)), settings_frame({})], ids=len)
def test_a_flood_is_read_in_turns_and_only_while_its_answers_are(flood, monkeypatch):
    """In this process, to see the server's buffer. Each answer is as long as its frame."""
    monkeypatch.setattr(http2, "_TURN_SECONDS", 0)
    monkeypatch.setattr(http2, "_MOST_BUFFERED", 8000)

    async def run(ours, theirs):
        loop, site = asyncio.get_running_loop(), SimpleNamespace(settings=Settings())
        site.connections = set()
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        theirs.sendall(frames.PREFACE + flood * 5000)
        theirs.setblocking(False)
        transport, _ = await loop.connect_accepted_socket(lambda: Connection(site, int), ours)
        transport.set_write_buffer_limits(1000)
        sizes = []
        for _ in range(6000):
            await asyncio.sleep(0)
            sizes.append(transport.get_write_buffer_size())
        assert max(np.diff(sizes)) < 100 and 8000 < max(sizes) < 8100
        answers = 0
        while answers < len(flood) * 5000:
            answers += len(await asyncio.wait_for(loop.sock_recv(theirs, 1 << 16), PATIENCE))
        transport.abort()

    ours, theirs = socket.socketpair()
    with theirs:
        uvloop.run(run(ours, theirs))


def test_closing_the_connection_stops_its_calls(server):
    with Peer(server) as peer:
        peer.open(1, prefixed(count_to(ENDLESS).SerializeToString()))
        wait_until(lambda: server.metric("jitserve_engines_busy", model="counter"))
    wait_until(lambda: not server.metric("jitserve_engines_busy", model="counter"))


def test_a_call_is_refused_before_its_message_has_arrived(strict):
    missing = prefixed(add("missing").SerializeToString())
    with Peer(strict) as peer:
        for stream, data, fields, code in (
            (1, None, {"authorization": "Bearer two"}, "UNAUTHENTICATED"),
            (3, PREFIX.pack(False, 1 << 30), {}, "RESOURCE_EXHAUSTED"),
            (5, missing[:20], {}, "NOT_FOUND"),
            (7, PREFIX.pack(False, 9999), {"path": "/grpc.health.v1.Health/Check"}, "RESOURCE"),
        ):
            peer.open(stream, data, 0, **fields)
            assert peer.status()[0].startswith(code)
            assert peer.next(RST_STREAM) == (stream, Reason.NO_ERROR.to_bytes(4))
            peer.send(frame(DATA, 0, stream, b"still under way"))


def test_slow_uploads_are_bounded_for_each_model_and_time_out(strict):
    other = prefixed(add("other").SerializeToString())
    with Peer(strict) as peer:
        for stream in (1, 3, 5):
            peer.open(stream, ADD[:20], 0)
        peer.open(7, other[:20], 0)
        peer.send(frame(DATA, END_STREAM, 7, other[20:]))
        peer.open(9)
        peer.open(11, path="/inference.GRPCInferenceService/ServerLive")
        ends = dict(peer.next(HEADERS, END_STREAM) for _ in range(6))
        codes = {stream: status_of(trailers)[0].name for stream, trailers in ends.items()}
        assert (codes.pop(5), codes.pop(7)) == ("UNAVAILABLE", "OK")
        assert set(codes.values()) == {"DEADLINE_EXCEEDED"}
        peer.open(13, ADD[:20], 0)
        peer.send(frame(DATA, END_STREAM, 13, ADD[20:]))
        assert peer.status()[0] == "OK"


def test_idle_and_unread_connections_are_closed_but_busy_ones_are_not(strict):
    host, port = strict.grpc_address.split(":")
    with (
        Peer(strict) as busy,
        Peer(strict) as idle,
        Peer(strict, {frames.INITIAL_WINDOW_SIZE: 0}) as unread,
        socket.create_connection((host, int(port)), PATIENCE) as silent,
    ):
        busy.open(1, prefixed(b""), path="/grpc.health.v1.Health/Watch")
        for stream in (1, 3):
            unread.open(stream, LARGE)
            unread.next(HEADERS)
        unread.open(5, ADD)
        assert unread.status()[0] == "UNAVAILABLE"
        assert [each[0] for each in idle.frames()].count(GOAWAY) == 2
        assert DATA not in [each[0] for each in unread.frames()]
        assert silent.recv(1) == b""
        busy.catch_up()


def test_a_call_that_was_under_way_at_a_goaway_is_answered(serve, tmp_path):
    flags = "--grpc-port", 0, "--idle-timeout", 600, "--grace", 600
    server = serve(adder(tmp_path / "adder", 1), *flags, patient=[FOR_A_CLIENT_TO_CLOSE])
    with Peer(server) as peer:
        peer.catch_up()
        server.process.terminate()
        peer.next(GOAWAY)
        peer.open(1, ADD)
        assert peer.result() == [[2]]


def test_a_call_that_outlasts_the_grace_period_is_told_so(strict):
    with Peer(strict) as peer:
        peer.open(1, prefixed(count_to(ENDLESS).SerializeToString()))
        peer.catch_up()
        strict.process.terminate()
        assert peer.status() == ("UNAVAILABLE", "the server stopped before this call had ended.")
    assert strict.process.wait(PATIENCE) == 0 and "Traceback" not in strict.log
