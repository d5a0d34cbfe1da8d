"""Compose's services as processes on loopback, with only addresses changed in their files."""

import json
import shutil
import socket
import socketserver
import struct
import threading
from contextlib import contextmanager

import httpx
import yaml

from tests.deploy.programs import DEPLOY, ROOT, program, running, substituted
from tests.serving import Server, http_client, wait_until

HOSTS = ("127.0.0.2", "127.0.0.3")
"""Like containers, the servers have one port and an address each."""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def start_replica(models, host, port, wait=True):
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    address = {"JITSERVE_HOST": host, "JITSERVE_PORT": str(port), "JITSERVE_GRPC_PORT": "0"}
    # Compose passes on a variable without a value from its own environment.
    given = {name: value for name, value in services["replica"]["environment"].items() if value}
    return Server(models, env=given | address, wait=wait)


class _Names(socketserver.BaseRequestHandler):
    """Stands for Docker's DNS: `servers` has every address in HOSTS."""

    QUESTION = b"\x07servers\x00\x00\x01\x00\x01"

    def handle(self):
        query, transport = self.request
        question = query[12 : query.index(0, 12) + 5]
        hosts = HOSTS if question == self.QUESTION else ()
        head = query[:2] + struct.pack("!5H", 0x8180, 1, len(hosts), 0, 0)
        record = struct.pack("!3HIH", 0xC00C, 1, 1, 600, 4)
        answers = b"".join(record + socket.inet_aton(host) for host in hosts)
        transport.sendto(head + question + answers, self.client_address)


@contextmanager
def _name_server():
    with socketserver.UDPServer(("127.0.0.1", 0), _Names) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


@contextmanager
def _client(port, log):
    def answers():
        log()
        try:
            return client.get("/")
        except httpx.TransportError:
            return False

    url = f"http://127.0.0.1:{port}"
    with http_client(url) as client:
        wait_until(answers, url)
        yield client


@contextmanager
def proxy(folder, servers_port):
    port, config = free_port(), folder / "haproxy.cfg"
    with _name_server() as dns_port:
        addresses = {
            "parse-resolv-conf": f"nameserver test 127.0.0.1:{dns_port}",
            "bind :8080": f"bind 127.0.0.1:{port}",
            "servers:8000": f"servers:{servers_port}",
        }
        config.write_text(substituted((DEPLOY / "proxy" / config.name).read_text(), addresses))
        with (
            running(program("haproxy"), "-db", "-f", config) as log,
            _client(port, log) as client,
        ):
            yield client


@contextmanager
def prometheus(folder, servers_port):
    """Prometheus asks only the system's resolver, so here it gets the addresses as a list."""
    port, config = free_port(), folder / "prometheus.yml"
    settings = yaml.safe_load((DEPLOY / "prometheus" / config.name).read_text())
    (job,) = settings["scrape_configs"]
    del job["dns_sd_configs"]
    job["static_configs"] = [{"targets": [f"{host}:{servers_port}" for host in HOSTS]}]
    config.write_text(json.dumps(settings))
    shutil.copy(DEPLOY / "prometheus" / "alerts.yml", folder)
    flags = (
        f"--config.file={config}",
        f"--storage.tsdb.path={folder}/data",
        f"--web.listen-address=127.0.0.1:{port}",
    )
    with running(program("prometheus"), *flags) as log, _client(port, log) as client:
        wait_until(lambda: client.get("/-/ready").is_success, "Prometheus")
        yield client
