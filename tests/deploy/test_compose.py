"""docker-compose.yml as the real Compose tool reads it. That needs no Docker engine."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
import yaml

from jitserve.settings import Settings
from tests.deploy.programs import DEPLOY, ROOT, compose, output


@pytest.fixture
def services(tmp_path):
    shutil.copy(ROOT / "docker-compose.yml", tmp_path)  # Away from a developer's .env.

    def read(*profiles, **variables):
        flags = [f"--profile={profile}" for profile in profiles]
        clean = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
        command = (*compose(), *flags, "config", "--format=json")
        return json.loads(output(*command, cwd=tmp_path, env=clean | variables))["services"]

    return read


@pytest.mark.parametrize(
    ("profiles", "added"),
    [
        ([], set()),
        (["replicas"], {"replica", "proxy"}),
        (["monitoring"], {"prometheus", "grafana"}),
        (["load"], {"replica", "proxy", "bench"}),
    ],
)
def test_each_profile_stands_alone(services, profiles, added):
    assert set(services(*profiles)) == {"jitserve", *added}


def test_ports_stay_on_loopback_and_only_the_servers_can_be_opened(services):
    def public(found):
        ports = ((name, port) for name in found for port in found[name].get("ports", ()))
        return {name for name, port in ports if port.get("host_ip") != "127.0.0.1"}

    assert public(services("*")) == set()
    assert public(services("*", BIND="0.0.0.0")) == {"jitserve", "proxy"}


def test_every_mounted_file_exists(services, tmp_path):
    volumes = [volume for each in services("*").values() for volume in each.get("volumes", ())]
    sources = [Path(volume["source"]) for volume in volumes if volume["type"] == "bind"]
    assert sources
    assert [path for path in sources if not (ROOT / path.relative_to(tmp_path)).exists()] == []


def test_an_env_file_chooses_the_model_and_the_settings(services, tmp_path):
    (tmp_path / ".env").write_text("MODELS=./export\nMODEL_NAME=ocr\nJITSERVE_WATCH=true\n")
    found = services("load")
    for name in ("jitserve", "replica"):
        mount = found[name]["volumes"][0]
        assert (mount["source"], mount["target"]) == (str(tmp_path / "export"), "/models/ocr")
        assert found[name]["environment"]["JITSERVE_WATCH"] == "true"
    assert found["bench"]["command"][:3] == ["bench", "http://proxy:8080", "ocr"]


def test_keys_reach_the_servers_from_the_shell_or_the_env_file_even_if_empty(services, tmp_path):
    def keys(**shell):
        return services(**shell)["jitserve"]["environment"].get("JITSERVE_API_KEYS")

    assert [keys(), keys(JITSERVE_API_KEYS="a"), keys(JITSERVE_API_KEYS="")] == [None, "a", ""]
    (tmp_path / ".env").write_text("JITSERVE_API_KEYS=${SECRET}\n")
    assert [keys(), keys(SECRET="b")] == ["", "b"]


def test_the_services_find_each_other(services):
    found = services("*")
    (job,) = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())["scrape_configs"]
    (scraped,) = job["dns_sd_configs"]
    for server in (found["jitserve"], found["replica"]):
        (alias,) = server["networks"]["default"]["aliases"]
        port = int(server["environment"]["JITSERVE_PORT"])
        assert (scraped["names"], scraped["port"]) == ([alias], port)
        assert f" {alias}:{port} " in (DEPLOY / "proxy/haproxy.cfg").read_text()
    ports = [int(server["environment"][f"JITSERVE_{name}"]) for name in ("PORT", "GRPC_PORT")]
    assert [each["target"] for each in found["jitserve"]["ports"]] == ports
    (source,) = yaml.safe_load((DEPLOY / "grafana/datasource.yml").read_text())["datasources"]
    assert source["url"] == f"http://prometheus:{found['prometheus']['ports'][0]['target']}"
    (provider,) = yaml.safe_load((DEPLOY / "grafana/dashboard-provider.yml").read_text())[
        "providers"
    ]
    assert provider["options"]["path"] in [each["target"] for each in found["grafana"]["volumes"]]


def test_docker_waits_for_a_server_to_drain(services):
    server = services()["jitserve"]
    settings = Settings(drain_delay=server["environment"]["JITSERVE_DRAIN_DELAY"])
    waits = int(re.fullmatch(r"(\d+)s", server["stop_grace_period"])[1])
    assert waits > settings.drain_delay + settings.grace + 1
