"""Two real servers behind HAProxy, under load, scraped by Prometheus."""

import json
import re
import shutil
import sys
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import httpx
import pytest
import yaml

from tests.deploy.programs import DEPLOY, ROOT, output, program
from tests.deploy.stack import HOSTS, free_port, prometheus, proxy, start_replica
from tests.serving import wait_until

CALL = "/v1/models/digits/functions/forward"
CALLERS = 4
PAUSE = 0.005
BRIEFLY = ("--duration=0.1", "--warmup=0", "--timeout=60")

DASHBOARD = json.loads((DEPLOY / "grafana" / "dashboards" / "jitserve.json").read_text())
(ALERTS,) = yaml.safe_load((DEPLOY / "prometheus" / "alerts.yml").read_text())["groups"]


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("only Linux has several loopback addresses")
    program("haproxy"), program("prometheus")
    folder, port = tmp_path_factory.mktemp("stack"), free_port()
    models = folder / "models"
    shutil.copytree(ROOT / "models" / "digits", models / "digits" / "1")
    (models / "digits" / "2").mkdir()  # A version that fails, so that every metric has a series.
    (models / "digits" / "2" / "model.onnx").write_bytes(b"damaged")
    with ExitStack() as cleanup:

        def start(host, wait=False):
            return cleanup.enter_context(start_replica(models, host, port, wait))

        monitor = cleanup.enter_context(prometheus(folder, port))
        replicas = {host: start(host, wait=True) for host in HOSTS}
        front = cleanup.enter_context(proxy(folder, port))
        wait_until(lambda: front.get("/v2/health/ready").is_success, "the proxy")
        (spec,) = front.get("/v2/models/digits").json()["inputs"]
        body = {"inputs": _filled([max(size, 1) for size in spec["shape"]])}
        yield SimpleNamespace(
            start=start, replicas=replicas, proxy=front, prometheus=monitor, body=body
        )
        for replica in replicas.values():
            replica.process.kill()


def _filled(shape):
    return [_filled(shape[1:])] * shape[0] if shape else 0.5


@contextmanager
def load(stack):
    """Calls through the proxy with no retry, and yields a list of how each call ended."""
    endings, stop = [], threading.Event()

    def call():
        while not stop.wait(PAUSE):
            try:
                endings.append(stack.proxy.post(CALL, json=stack.body).status_code)
            except httpx.HTTPError as error:
                endings.append(repr(error))

    callers = [threading.Thread(target=call) for _ in range(CALLERS)]
    for caller in callers:
        caller.start()
    try:
        yield endings
    finally:
        stop.set()
        for caller in callers:
            caller.join()


def wait_for_traffic(replica, endings):
    def has_served():
        assert set(endings) <= {200}, Counter(endings)
        return replica.metric("jitserve_calls_total", outcome="ok") > 20

    wait_until(has_served, "traffic")


def query(stack, expression):
    reply = stack.prometheus.get("/api/v1/query", params={"query": expression})
    assert reply.is_success, f"{expression}: {reply.text}"
    return [float(each["value"][1]) for each in reply.json()["data"]["result"]]


def test_a_rolling_restart_under_load_loses_no_request(stack):
    with load(stack) as endings:
        for host in HOSTS:
            old = stack.replicas[host]
            wait_for_traffic(old, endings)
            old.stop()
            assert old.process.returncode == 0
            stack.replicas[host] = stack.start(host)
            wait_for_traffic(stack.replicas[host], endings)
    assert list(Counter(endings)) == [200], Counter(endings)


def test_every_dashboard_query_returns_data_from_both_servers(stack):
    variables = {"$__rate_interval": "20s", "$model": ".*"}  # What Grafana puts in.
    with load(stack):
        wait_until(lambda: query(stack, 'up{job="jitserve"}') == [1, 1], "both scrapes")
        served = 'count(sum by (instance) (rate(jitserve_calls_total{outcome="ok"}[20s])) > 0)'
        wait_until(lambda: query(stack, served) == [2], "a rate for both servers")
    for panel in DASHBOARD["panels"]:
        for target in panel["targets"]:
            expression = re.sub(r"\$\w+", lambda name: variables[name[0]], target["expr"])
            if "ALERTS" not in expression:  # Which has no series while all is well.
                expression = expression.removesuffix(" or vector(0)")
            assert any(value >= 0 for value in query(stack, expression)), panel["title"]
            for label in re.findall(r"{{(\w+)}}", target.get("legendFormat", "")):
                assert query(stack, f'({expression}) and on ({label}) {{{label}=~".+"}}'), label
    chooser = DASHBOARD["templating"]["list"][1]["query"]
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", chooser).groups()
    assert query(stack, f'{metric}{{{label}="digits"}}')


def test_alerts_are_loaded_and_select_series_that_exist(stack):
    (group,) = stack.prometheus.get("/api/v1/rules").json()["data"]["groups"]
    assert [rule["name"] for rule in group["rules"]] == [rule["alert"] for rule in ALERTS["rules"]]
    wait_until(lambda: len(query(stack, "jitserve_load_failed")) == 2, "both scrapes")
    for rule in ALERTS["rules"]:
        query(stack, rule["expr"])
        selectors = re.findall(r"\b(?:jitserve_\w+|process_\w+|up)(?:{.*?})?", rule["expr"])
        assert selectors
        for selector in selectors:
            assert query(stack, selector), selector


def test_the_proxy_passes_the_servers_own_errors_on(stack):
    reply = stack.proxy.post(CALL, json={"inputs": [1]})
    assert reply.status_code == 400
    assert reply.json()["error"] and reply.headers["x-request-id"]


def test_composes_load_test_passes_through_the_proxy(stack):
    command = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]["bench"]
    values = {"http://proxy:8080": stack.proxy.base_url, "${MODEL_NAME:-digits}": "digits"}
    arguments = [values.get(each, each) for each in command["command"]]
    assert str(stack.proxy.base_url) in map(str, arguments)
    assert "p99" in output(sys.executable, "-m", "jitserve", *arguments, *BRIEFLY)


def test_with_no_server_the_proxy_answers_as_a_server_would(tmp_path):
    with proxy(tmp_path, free_port()) as front:
        reply = front.post(CALL, json={})
    assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
    assert "no server is ready" in reply.json()["error"]


def test_each_alert_fires_on_its_fault_and_none_on_a_healthy_service():
    cases = DEPLOY / "prometheus" / "alerts.test.yml"
    output(program("promtool"), "test", "rules", cases)
    output(program("promtool"), "check", "config", cases.with_name("prometheus.yml"))
    assert all(rule["alert"] in cases.read_text() for rule in ALERTS["rules"])
