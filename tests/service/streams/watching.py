"""Waits for what the functions of `code/streams.py` do."""

import time

from tests.service.functions.folders import post, result
from tests.serving import wait_until


def progress(server, key):
    return result(post(server, "s.progress", key=key))


def await_closing(server, key):
    wait_until(lambda: progress(server, key)["closed"], "its `finally`")


def await_standstill(server, key):
    """How many values it has made by then."""

    def stands_still():
        before = progress(server, key)["made"]
        time.sleep(0.2)
        return before if before == progress(server, key)["made"] else 0

    return wait_until(stands_still, "it to be held back")
