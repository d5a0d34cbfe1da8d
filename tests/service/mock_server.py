"""A V2 server that has only metadata, and answers inference with whatever bytes a test scripts."""

import contextlib
import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

OUTPUTS = b'{"outputs":[{"name":"y","datatype":"FP32","shape":[1],"data":[7]}]}'
INPUTS = [{"name": "x", "datatype": "FP32", "shape": [-1, 2]}]
_FUNCTION = {
    "inputs": [{"name": "x", "dtype": "float32", "shape": [-1, 2]}],
    "outputs": [{"name": "y", "dtype": "float32", "shape": [1]}],
}
DESCRIPTION = {
    "versions": ["1"],
    "version": "1",
    "functions": {"forward": _FUNCTION},
    "attributes": {},
}


def reply(status=200, body=OUTPUTS, *headers):
    lines = [f"HTTP/1.1 {status} X", f"Content-Length: {len(body)}", *headers, "", ""]
    return "\r\n".join(lines).encode() + body


class MockServer(ThreadingHTTPServer):
    """`script(n)` gives the bytes for the nth call, or pieces of them. None hangs up."""

    request_queue_size = 256
    block_on_close = False

    def __init__(self, script=lambda n: reply(), pages=None, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls is not None:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        self.script = script
        self.pages = pages or {"/v2/models/m": {"inputs": INPUTS}, "/v1/models/m": DESCRIPTION}
        self.calls = []
        self.numbers = itertools.count()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def do_GET(self):
        page = self.server.pages.get(self.path)
        page = page() if callable(page) else page
        self.wfile.write(reply(404, b"") if page is None else reply(200, json.dumps(page).encode()))

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers["content-length"]))
        self.server.calls.append((self.path, self.headers, self.body))
        answer = self.server.script(next(self.server.numbers))
        for piece in [answer] if isinstance(answer, bytes | None) else answer:
            if piece is None:
                self.close_connection = True
                return
            self.wfile.write(piece)
