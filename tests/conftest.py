import compileall
import gc
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

from tests.serving import Server

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# A second worker doubles the cost of each start. The shared server and test_workers.py have two.
os.environ.setdefault("JITSERVE_WORKERS", "1")

ROOT = Path(__file__).parents[1]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Tests neither read nor fill the user's compile cache. xdist's workers inherit this one."""
    if hasattr(config, "workerinput"):
        return
    folder = os.environ["JITSERVE_CACHE_DIR"] = tempfile.mkdtemp(prefix="jitserve-tests-")
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def pytest_sessionstart(session):
    """Under PYTHONDONTWRITEBYTECODE, each process of each server would compile the source again."""
    if not hasattr(session.config, "workerinput"):  # Once, before xdist's workers start.
        for folder in ("engines", "service"):
            compileall.compile_dir(ROOT / folder, quiet=2)


def _keep_examples_apart_from_earlier_tests():
    """Hypothesis draws constants from our imported modules, and tests import more as they run."""
    collected = {getattr(module, "__file__", None) for module in list(sys.modules.values())}
    is_ours = providers.is_local_module_file
    providers.is_local_module_file = lambda path: path in collected and is_ours(path)


def pytest_collection_finish():
    _keep_examples_apart_from_earlier_tests()
    # Loading a model makes many objects, and each full collection would walk all the tests.
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture
def serve():
    """Starts servers that stop with the test: `serve(path, "--watch", env={...})`."""
    servers = []

    def start(*arguments, **options):
        servers.append(Server(*arguments, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()
