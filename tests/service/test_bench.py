"""`jitserve bench`, against the real server and against servers that misbehave.

Latencies are asserted only from below, where a mock's own delay sets them.
"""

import json
import re
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
import trustme
from tritonclient.grpc import service_pb2, service_pb2_grpc
from typer.testing import CliRunner

from jitserve import InputError, TensorSpec
from jitserve.bench import verdict
from jitserve.bench.inputs import make_inputs
from jitserve.bench.recorder import Recorder
from jitserve.bench.session import bottlenecks
from jitserve.cli.commands import app
from jitserve.wire.datatypes import DTYPES
from jitserve.wire.signature import Signature
from tests.service.mock_server import INPUTS, OUTPUTS, MockServer, reply
from tests.serving import PATIENCE, wait_until


@pytest.fixture
def bench(tmp_path):
    """Every run writes both files, so each kind of result also passes through the report."""

    def run(url, model, flags="", *more):
        data, page = tmp_path / "results.json", tmp_path / "report.html"
        defaults = f"--duration 0.2 --warmup 0 --timeout {PATIENCE} --json {data} --html {page}"
        arguments = ["bench", url, model, *defaults.split(), *flags.split(), *map(str, more)]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        ran = SimpleNamespace(code=result.exit_code, text=result.output)
        if result.exit_code != 2:
            ran.results, ran.html = json.loads(data.read_text()), page.read_text()
            ran.steps = ran.results["steps"]
        return ran

    return run


@pytest.fixture
def released():
    event = threading.Event()
    yield event
    event.set()


def test_a_sweep_counts_what_the_server_counts(bench, shared_server):
    labels = {"model": "multi_combined", "function": "infer", "outcome": "ok"}
    before = shared_server.metric("jitserve_calls_total", **labels)
    ran = bench(shared_server.url, "multi_combined.infer", "--concurrency 1,4 --rate 50")
    assert ran.code == 0 and ran.results["format"] == "binary"
    assert [(s["concurrency"], s["rate"]) for s in ran.steps] == [(1, None), (4, None), (None, 50)]
    counted = shared_server.metric("jitserve_calls_total", **labels) - before
    assert counted == 1 + sum(step["successes"] for step in ran.steps)  # One call tries the input.
    assert ran.steps[2]["requests"] == 10
    for step in ran.steps:
        latency = step["latency_ms"]
        assert 0 < latency["min"] <= latency["p50"] <= latency["p95"] <= latency["p99"]
        assert 0 < step["server_queue_ms"] + step["server_compute_ms"] < latency["max"]
    assert re.search(r"p50 +p95 +p99 +queue +compute", ran.text)


@pytest.mark.parametrize("form", ["json", "binary"])
@pytest.mark.parametrize("model", ["scalars", "echo.BF16", "echo.BYTES", "echo.BOOL", "my 模型.v2"])
def test_invented_inputs_are_accepted(bench, shared_server, model, form):
    ran = bench(shared_server.url, model, f"--rate 1 --duration 0.01 --format {form}")
    assert (ran.code, ran.steps[0]["successes"]) == (0, 1)


def test_a_request_that_the_server_refuses_stops_the_test_with_its_reason(bench, shared_server):
    ran = bench(shared_server.url, "lookup", "--range ids=50:60")
    assert ran.code == 2 and "refuses a request with (ids: int64[1, 1])" in ran.text
    ran = bench(shared_server.url, "two_tower")
    assert ran.code == 2 and "two_tower.encode_doc" in ran.text


def test_grpc_is_counted_as_the_server_counts(bench, shared_server):
    url, labels = f"grpc://{shared_server.grpc_address}", {"model": "adder", "outcome": "ok"}
    for flags in ("--concurrency 1,4 --rate 50", "--concurrency 2 --shape x:100,1000"):
        before = shared_server.metric("jitserve_calls_total", **labels)
        ran = bench(url, "adder", flags)
        assert ran.code == 0 and ran.results["server"].startswith("jitserve")
        counted = shared_server.metric("jitserve_calls_total", **labels) - before
        assert counted == 1 + sum(step["requests"] for step in ran.steps)
        assert all(step["server_compute_ms"] and not step["errors"] for step in ran.steps)
    for model in ("scalars", "echo.BYTES", "my 模型.v2"):
        assert bench(url, model, "--rate 1 --duration 0.01").steps[0]["successes"] == 1


def test_a_grpcio_server_that_has_only_the_two_methods_can_be_tested(bench):
    class Service(service_pb2_grpc.GRPCInferenceServiceServicer):
        def ModelMetadata(self, request, context):
            tensor = {"name": "x", "datatype": "FP32", "shape": [1, 100_000]}
            return service_pb2.ModelMetadataResponse(inputs=[tensor])

        def ModelInfer(self, request, context):
            sizes.append(len(request.raw_input_contents[0]))
            return service_pb2.ModelInferResponse(raw_output_contents=request.raw_input_contents)

    sizes, server = [], grpc.server(ThreadPoolExecutor(2))
    service_pb2_grpc.add_GRPCInferenceServiceServicer_to_server(Service(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        [step] = bench(f"grpc://127.0.0.1:{port}", "any", "--concurrency 2").steps
    finally:
        server.stop(0).wait()
    assert sizes == [400_000] * (1 + step["successes"]) and step["successes"] and not step["errors"]


def test_grpc_errors_have_their_status_or_stop_the_test(bench, shared_server):
    url = f"grpc://{shared_server.grpc_address}"
    flags = f"--concurrency 1 --range n={2**62}:{2**62} -H x-request-timeout:0.02"
    [step] = bench(url, "counter", flags).steps
    assert step["errors"] == {"gRPC DEADLINE_EXCEEDED": step["requests"]}
    assert "deadline of 0.02 s" in step["error_examples"]["gRPC DEADLINE_EXCEEDED"]
    for arguments, reason in (
        ((url, "lookup", "--range ids=50:60"), "refuses a request with (ids: int64[1, 1])"),
        ((url, "two_tower"), "two_tower.encode_doc"),
        ((url, "adder", "--format json"), "gRPC has no JSON"),
        ((f"{url}/path", "adder"), "has no path"),
        ((f"grpc://{shared_server.address}", "adder"), "is not gRPC"),
    ):
        ran = bench(*arguments)
        assert ran.code == 2 and reason in ran.text


def invent(specs, shapes=(), ranges=()):
    specs = tuple(TensorSpec(name, DTYPES[kind], shape) for name, kind, shape in specs)
    return make_inputs(Signature.of_tensors("f", specs, ()), {}, shapes, ranges)


def test_dynamic_sizes_are_one_and_integers_are_zero_or_one():
    ids = invent([("ids", "INT32", (-1, 99, -1))])["ids"]
    assert (ids.shape, ids.dtype, set(ids.flat)) == ((1, 99, 1), "int32", {0, 1})


@pytest.mark.parametrize("shape", ["x:0:2,300", "x:0=2x300", "x:0=[2, 300]", "2,300"])
def test_shapes_and_ranges_apply_to_names_with_colons(shape):
    specs = [("x:0", "INT64", (-1, -1)), ("x", "FP16", (-1, -1))]
    made = invent(specs, ["x:1,50", shape], ["x:0=-1:1", "x=2.5..3"])
    assert (made["x:0"].shape, set(made["x:0"].flat)) == ((2, 300), {-1, 0, 1})
    assert made["x"].shape == (1, 50) and 2.5 <= made["x"].min() < made["x"].max() <= 3


@pytest.mark.parametrize(
    ("shapes", "ranges"),
    [
        (["z:1,2"], []),
        (["x:1,3"], []),
        (["x:-1,2"], []),
        (["x:99999999999,2"], []),
        ([], ["x=0:256"]),
        ([], ["x=0:1.5"]),
        ([], ["x=5:1"]),
        ([], ["x=1"]),
    ],
)
def test_a_shape_or_range_that_does_not_fit_is_refused(shapes, ranges):
    with pytest.raises(InputError):
        invent([("x", "UINT8", (-1, 2))], shapes, ranges)


def test_a_server_with_only_metadata_gets_json_keys_and_headers_over_tls(bench, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    np.save(tmp_path / "x.npy", [[0.1, 2]])
    flags = f"--rate 20 --version 3 --api-key secret -H X-Team:a --input {tmp_path}/x.npy"
    with MockServer(pages={"/base/v2/models/m/versions/3": {"inputs": INPUTS}}, tls=tls) as mock:
        assert "certificate" in bench(f"{mock.url}/base", "m", flags).text
        ran = bench(f"{mock.url}/base/", "m", flags, "--ca-cert", tmp_path / "ca.pem")
    path, headers, body = mock.calls[-1]
    assert path == "/base/v2/models/m/versions/3/infer"
    assert (headers["authorization"], headers["x-team"]) == ("Bearer secret", "a")
    assert json.loads(body)["inputs"] == [{**INPUTS[0], "shape": [1, 2], "data": [0.1, 2]}]
    assert (ran.steps[0]["successes"], ran.steps[0]["server_queue_ms"]) == (4, None)
    assert "secret" not in ran.text + ran.html + json.dumps(ran.results)


@pytest.mark.parametrize(("flags", "sent"), [("", {}), ("--range k=7:7", {"k": [7]})])
def test_a_file_may_give_some_inputs_and_optional_ones_are_left_out(bench, tmp_path, flags, sent):
    inputs = [*INPUTS, *({"name": name, "datatype": "INT64", "shape": [1]} for name in "nk")]
    pages = {
        "/v2/models/m": {"inputs": inputs},
        "/v2/models/m/config": {"input": [{"name": "n"}, {"name": "k", "optional": True}]},
    }
    (tmp_path / "some.json").write_text('{"x": [[1, 2]]}')
    with MockServer(pages=pages) as mock:
        bench(mock.url, "m", f"--rate 10 --range n=3:3 --input {tmp_path}/some.json {flags}")
    body = json.loads(mock.calls[-1][2])
    assert {each["name"]: each["data"] for each in body["inputs"]} == {"x": [1, 2], "n": [3]} | sent


CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
REPLIES = {
    "chunked": ([CHUNKED, b"1\r\n{\r\n", b"1\r\n}\r\n0\r\n\r\n"], None),
    "closing": ([reply(200, OUTPUTS, "Connection: close"), None], None),
    "ended by closing": ([b"HTTP/1.0 200 OK\r\n\r\n", OUTPUTS, None], None),
    "after a 100": ([b"HTTP/1.1 100 Continue\r\n\r\n", reply()], None),
    "overloaded": (reply(503, b'{"error": "busy"}'), "HTTP 503"),
    "cut short": ([reply()[:-5], None], "closed"),
    "cut chunks": ([CHUNKED, b"1\r\n{\r\n", None], "closed"),
    "hung up": (None, "closed"),
    "not HTTP": (b"nonsense\r\n", "bad reply"),
}


@pytest.mark.parametrize(("answer", "kind"), REPLIES.values(), ids=REPLIES)
def test_each_reply_is_a_success_or_an_error_of_its_kind(bench, answer, kind):
    with MockServer(lambda n: answer if n % 2 else reply()) as mock:
        step = bench(mock.url, "m", "--rate 100 --duration 0.1 --max-connections 2").steps[0]
    assert len(mock.calls) == 11
    assert (step["successes"], step["errors"]) == ((5, {kind: 5}) if kind else (10, {}))


def test_an_open_loop_counts_a_stall_against_every_request_that_it_held_up(bench):
    def stall_once(n):
        time.sleep(0.8 if n == 1 else 0)
        return reply()

    with MockServer(stall_once) as mock:
        ran = bench(mock.url, "m", "--rate 100 --duration 0.4 --max-connections 1")
    # One request was slow at the server. The others were due by 0.4 s, and went after 0.8 s.
    assert ran.steps[0]["successes"] == 40 and ran.steps[0]["latency_ms"]["min"] >= 400
    assert "every connection was busy" in ran.text


def test_an_open_loop_keeps_sending_while_replies_are_out(bench, released):
    def answer_when_all_have_come(n):
        if n == 20:
            released.set()
        return reply() if n == 0 or released.wait(PATIENCE) else None

    with MockServer(answer_when_all_have_come) as mock:
        assert bench(mock.url, "m", "--rate 100 --poisson").steps[0]["successes"] == 20


@pytest.mark.parametrize(
    ("flags", "count"), [("--concurrency 3", 3), ("--rate 50000 --max-connections 2", 10_000)]
)
def test_requests_that_never_end_are_errors(bench, released, flags, count):
    with MockServer(lambda n: reply() if n == 0 or released.wait(PATIENCE) else None) as mock:
        ran = bench(mock.url, "m", f"{flags} --timeout 0.3")
    assert (ran.steps[0]["errors"], ran.steps[0]["latency_ms"]) == ({"timeout": count}, None)
    assert ran.code == 1 and "no request succeeded" in ran.text


def test_a_server_that_goes_away_gives_connect_errors_without_a_flood(bench):
    def stop_listening(_):
        mock.shutdown()
        mock.socket.shutdown(socket.SHUT_RDWR)  # The port stays ours.
        return reply()

    with MockServer(stop_listening) as mock:
        step = bench(mock.url, "m", "--concurrency 2").steps[0]
    assert list(step["errors"]) == ["connect"] and step["requests"] <= 12


def test_percentiles_are_of_successes_after_the_warm_up(bench):
    def script(n):
        if n % 2 or n <= 5:
            return reply(500, b"")
        time.sleep(0.05)
        return reply()

    with MockServer(script) as mock:
        ran = bench(mock.url, "m", "--rate 50 --warmup 0.1")
    assert (ran.code, ran.steps[0]["errors"]) == (0, {"HTTP 500": 5})
    assert ran.steps[0]["latency_ms"]["min"] >= 50 and "HTTP 500: 5" in ran.text


def test_percentiles_are_exact():
    recorder = Recorder(1.0)
    for n in np.random.default_rng(0).permutation(200) + 1:
        recorder.succeed(recorder.started_at + n / 201, n / 1000)
    latency = recorder.latency()
    assert (latency.p50, latency.p95, latency.p99, latency.max) == (100, 190, 198, 200)
    assert sum(each.throughput * each.seconds for each in recorder.timeline(1.0)) == 200


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("--max-p99 99999 --max-error-rate 0.25 --min-throughput 0.01", 0),
        ("--max-p99 0.001", 1),
        ("--max-error-rate 0.2", 1),
        ("--min-throughput 41", 1),
    ],
)
def test_thresholds_set_the_exit_code(bench, flags, code):
    with MockServer(lambda n: reply(503 if n == 1 else 200)) as mock:
        ran = bench(mock.url, "m", f"--rate 40 --duration 0.1 {flags}")
    assert (ran.code, len(ran.results["failures"])) == (code, code)


@pytest.mark.parametrize("first", [3, 700, 40_000])
def test_the_search_closes_in_on_the_highest_rate(first):
    tries = []
    while rate := verdict.next_rate(tries, first, 1, 1e6):
        tries.append(SimpleNamespace(rate=rate, held=rate <= 130))
    assert 130 / 1.06 <= max(each.rate for each in tries if each.held) <= 130


@pytest.mark.parametrize("held", [True, False])
def test_the_search_ends_when_every_rate_holds_or_none_does(held):
    tries = []
    while rate := verdict.next_rate(tries, 100, 1e-9, 1e12):
        tries.append(SimpleNamespace(rate=rate, held=held))
    assert len(tries) == 12


@pytest.mark.slow
def test_a_search_reports_a_rate_that_the_server_can_keep_up(bench):
    one_at_a_time = threading.Lock()

    def at_most_fifty_a_second(_):
        with one_at_a_time:
            time.sleep(0.02)
        return reply()

    with MockServer(at_most_fifty_a_second) as mock:
        ran = bench(mock.url, "m", "--p99-limit 50000 --rate 80 --duration 0.4")
        held = [step["rate"] for step in ran.steps if step["held"]]
        assert ran.steps[0]["held"] is False
        assert ran.steps[0]["successes"] == 32 and ran.steps[0]["throughput"] < 60
        assert ran.results["highest_rate"] == max(held, default=None)
        assert all(rate < 60 for rate in held)
        ran = bench(mock.url, "m", "--p99-limit 10 --concurrency 1")
    assert (ran.code, ran.results["highest_rate"]) == (1, None)


def test_it_warns_only_when_it_may_be_the_bottleneck():
    assert not list(bottlenecks(busy=0.5, late_sends=5, cap_waits=0, requests=1000))
    assert "bottleneck" in next(bottlenecks(busy=0.97, late_sends=0, cap_waits=0, requests=1000))
    assert "bottleneck" in next(bottlenecks(busy=0.2, late_sends=50, cap_waits=0, requests=1000))


def test_statistics_of_other_requests_are_not_shown(bench):
    def statistics():
        totals = {"count": len(mock.calls) * 100, "ns": len(mock.calls)}
        parts = dict.fromkeys(("success", "queue", "compute_infer"), totals)
        return {"model_stats": [{"inference_stats": parts}]}

    with MockServer() as mock:
        mock.pages["/v2/models/m/stats"] = statistics
        assert bench(mock.url, "m", "--rate 20").steps[0]["server_compute_ms"] is None


def test_the_report_is_self_contained_and_escapes_what_the_server_says(bench):
    markup = '<img src="x">\x1b[/b]'
    pages = {
        "/v2": {"name": markup},
        "/v2/models/%3Cu%3E": {"inputs": [{**INPUTS[0], "name": markup}]},
    }
    refusal = reply(500, json.dumps({"error": markup}).encode())
    with MockServer(lambda n: refusal if n % 2 else reply(), pages) as mock:
        ran = bench(mock.url, "<u>", "--rate 20,40")
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(ran.html)
    names = [tag for tag, _ in tags]
    assert names.count("svg") == 3 and "polyline" in names and "&lt;img" in ran.html
    assert not {"img", "u", "script", "link"} & set(names) and "url(" not in ran.html
    assert not any({"src", "href"} & set(attributes) for _, attributes in tags)
    assert "\x1b" not in ran.text


@pytest.mark.parametrize(
    "flags",
    [
        "--concurrency 1,x",
        "--concurrency 0",
        "--rate 0",
        "--rate 1e12",
        "--duration nan",
        "--max-error-rate 5",
        "--p99-limit 5 --rate 1,2",
        "--json /missing/results.json",
        "-H nothing",
        "--shape x:1,3",
    ],
)
def test_a_wrong_flag_is_refused_before_any_load(bench, flags):
    with MockServer() as mock:
        ran = bench(mock.url, "m", flags)
    assert (ran.code, mock.calls) == (2, []) and ran.text.startswith("error: ")


@pytest.mark.slow
def test_ctrl_c_still_reports(tmp_path, released):
    flags = f"--concurrency 2,4 --duration 600 --warmup 0 --timeout 600 --json {tmp_path}/r.json"
    with MockServer(lambda n: reply() if n <= 9 or released.wait(PATIENCE) else None) as mock:
        command = [sys.executable, "-m", "jitserve", "bench", mock.url, "m", *flags.split()]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        try:
            wait_until(lambda: len(mock.calls) == 12)
            process.send_signal(signal.SIGINT)
            text = process.communicate(timeout=PATIENCE)[0]
        finally:
            process.kill()
    [step] = json.loads((tmp_path / "r.json").read_text())["steps"]
    assert (step["successes"], step["errors"]) == (9, {"unfinished": 2})
    assert process.returncode == 130 and "interrupted" in text
