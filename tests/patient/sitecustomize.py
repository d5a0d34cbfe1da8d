"""Raises the workers' limits that `TEST_PATIENT` names. `Server(patient=...)` sets it."""

import importlib
import os
import sys

if "jitserve.server.worker_main" in sys.orig_argv:
    for limit in os.environ["TEST_PATIENT"].split():
        path, _, name = limit.rpartition(".")
        module = importlib.import_module(f"jitserve.{path}")
        setattr(module, name, 10_000 * getattr(module, name))
