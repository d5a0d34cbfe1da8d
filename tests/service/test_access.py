"""Keys, TLS, CORS, logs and traces."""

import json
import os
import signal
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trustme
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from jitserve.core.access import Access
from jitserve.output.logs import printable
from jitserve.settings import Settings
from jitserve.transports.http.statuses import error_reply
from jitserve_engines.errors import LoadError, UnauthorizedError
from tests.onnx_models import adder
from tests.serving import PATIENCE, Server, wait_until

ADD = "/v1/models/adder:predict"
BODY = {"inputs": [[1]]}
ORIGIN = "https://app.example"


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def spans():
    return []


@pytest.fixture(scope="module")
def collector(spans):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                spans.extend(span for scope in resource.scope_spans for span in scope.spans)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{listener.server_port}"
        listener.shutdown()


@pytest.fixture(scope="module")
def server(tmp_path_factory, collector):
    folder = tmp_path_factory.mktemp("guarded")
    authority, trust = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trust)
    certificate = authority.issue_cert("127.0.0.1")
    certificate.private_key_and_cert_chain_pem.write_to_path(folder / "tls.pem")
    (folder / "keys").write_bytes(b"\xef\xbb\xbf# callers\r\nfrom-file\r\n\r\n")
    with Server(
        adder(folder / "adder", 1),
        *("--api-keys-file", folder / "keys", "--tls-cert", folder / "tls.pem"),
        *("--cors-origins", ORIGIN, "--log-format", "json", "--access-log", "--traces", collector),
        env={
            "JITSERVE_API_KEYS": "one, two",
            "JITSERVE_ADMIN_KEYS": "root",
            "OTEL_BSP_SCHEDULE_DELAY": "50",
        },
        verify=trust,
    ) as running:
        yield running


@pytest.mark.parametrize("key", ["one", "two", "from-file", "root"])
def test_every_key_opens_inference_over_tls(server, key):
    assert server.url.startswith("https://")
    assert server.post(ADD, BODY, headers=bearer(key)).json() == {"outputs": [[2]]}


@pytest.mark.parametrize(
    "headers", [{}, bearer("on"), bearer("# callers"), {"Authorization": "one"}]
)
def test_all_but_the_probes_need_a_key(server, headers):
    paths = ["/v1/models", "/health", "/metrics", "/docs", "/openapi.json", "/v2", "/nothing"]
    replies = [server.get(path, headers=headers) for path in paths]
    replies += [server.post(path, BODY, headers=headers) for path in (ADD, "/v2/models/x/infer")]
    replies.append(server.post(ADD, BODY, headers={**headers, "Expect": "100-continue"}))
    assert {reply.status_code for reply in replies} == {401}
    assert all("Bearer" in reply.headers["WWW-Authenticate"] for reply in replies)
    assert server.get("/v2/health/live").is_success and server.get("/v2/health/ready").is_success


def test_a_browsers_password_reads_pages_but_calls_nothing(server):
    assert server.get("/docs", auth=("", "one")).status_code == 200
    assert server.post(ADD, BODY, auth=("", "one")).status_code == 401


def test_only_an_admin_key_changes_state(server, shared_server):
    path = "/v2/repository/models/adder/load"
    statuses = [server.post(path, headers=bearer(key)).status_code for key in ("x", "one", "root")]
    assert statuses == [401, 403, 200]
    assert shared_server.post(path, headers=bearer("root")).status_code == 403


@pytest.mark.parametrize("kind", ["API", "ADMIN"])
@pytest.mark.parametrize("text", ["", " \t", "\r\n", ",", " , ,", "# old, key\n", '""', "\ufeff"])
def test_keys_that_are_given_but_blank_are_refused_even_beside_good_ones(
    tmp_path, monkeypatch, kind, text
):
    variable, file = f"JITSERVE_{kind}_KEYS", tmp_path / "keys"
    for listed, saved, path, culprit in (
        (text, "good", file, f"^{variable} "),
        ("good", text, file, f"^{file}"),
        ("good", "good", "", f"{variable}_FILE is empty"),
    ):
        file.write_text(saved)
        monkeypatch.setenv(variable, listed)
        monkeypatch.setenv(f"{variable}_FILE", str(path))
        with pytest.raises(LoadError, match=f"{culprit}.*holds no key"):
            Access(Settings())


def test_a_server_whose_secret_is_unset_does_not_start():
    command = [sys.executable, "-m", "jitserve", "serve", "--port=0"]
    env = {**os.environ, "JITSERVE_API_KEYS": ""}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 1
    assert "JITSERVE_API_KEYS is given but holds no key" in done.stderr


@pytest.mark.slow
def test_a_key_file_that_is_emptied_opens_nothing_even_in_a_new_worker(serve, tmp_path):
    (tmp_path / "keys").write_text("one")
    server = serve(adder(tmp_path / "adder", 1), "--api-keys-file", tmp_path / "keys")
    (tmp_path / "keys").write_text("")
    os.kill(first := server.workers[0], signal.SIGKILL)
    wait_until(lambda: server.workers and first not in server.workers)
    replies = [server.post(ADD, BODY, headers=headers) for headers in ({}, bearer("one"))]
    assert [reply.status_code for reply in replies] == [401, 200]


def test_only_the_named_origin_may_call_from_a_browser(server):
    asking = {"Access-Control-Request-Method": "POST", "Origin": ORIGIN}
    assert server.http.options(ADD, headers=asking).status_code == 200
    for origin, allowed in ((ORIGIN, ORIGIN), ("https://other.example", None)):
        reply = server.post(ADD, BODY, headers={"Origin": origin, **bearer("one")})
        assert reply.headers.get("Access-Control-Allow-Origin") == allowed


def test_log_lines_are_json_with_the_request_id_and_no_key(server):
    server.post("/v1/models/a%0Ab:predict", headers={"X-Request-Id": "r1", **bearer("from-file")})
    server.wait_for_log('"r1"}\n')
    (line,) = [each for each in map(json.loads, server.log.splitlines()) if "r1" in each.values()]
    assert (line["status"], line["request_id"]) == (404, "r1")
    assert "from-file" not in server.log


def test_a_callers_text_cannot_forge_a_line_of_a_text_log():
    assert printable("a\nb\x1b[2J飞") == "a\\nb\\x1b[2J飞"


def test_our_own_fault_shows_only_an_id_to_the_caller(caplog):
    reply = error_reply(KeyError("secret"), "r2")
    assert (reply.status, b"r2" in reply.body, b"secret" in reply.body) == (500, True, False)
    assert "secret" in caplog.text and caplog.records[0].fields == {"request_id": "r2"}


@pytest.mark.slow
def test_an_idle_tls_client_does_not_hold_up_the_exit(serve, tmp_path):
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        tmp_path / "c"
    )
    server = serve("--tls-cert", tmp_path / "c", "--grace", 600, verify=False)
    assert server.get("/v2/health/live").is_success
    server.process.terminate()
    assert server.process.wait(25) == 0  # TLS itself would give up after 30 s.


def test_a_trace_continues_the_callers_with_queue_and_compute_spans(server, spans):
    trace = "ab" * 16
    server.post(ADD, BODY, headers={"traceparent": f"00-{trace}-{'cd' * 8}-01", **bearer("one")})

    def ours():
        return {span.name: span for span in spans if span.trace_id.hex() == trace}

    wait_until(lambda: len(ours()) == 3)
    request, queue, compute = (ours()[name] for name in ("adder.forward", "queue", "compute"))
    assert request.parent_span_id.hex() == "cd" * 8
    assert queue.parent_span_id == compute.parent_span_id == request.span_id
    assert request.start_time_unix_nano <= queue.end_time_unix_nano <= compute.end_time_unix_nano


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_key_file_is_read_as_any_editor_saves_it(tmp_path, encoding):
    (tmp_path / "keys").write_bytes("first\r\n\r\nsecond\r\n".encode(encoding))
    access = Access(Settings(api_keys_file=tmp_path / "keys"))
    access.check(b"Bearer first")
    access.check(b"Bearer second")
    with pytest.raises(UnauthorizedError):
        access.check(b"Bearer third")
