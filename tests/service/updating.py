"""Follows what a server answers while its `adder` models change."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.serving import wait_until

ADMIN = {"Authorization": "Bearer root"}


def answer(server, model):
    """The version that answers and what it adds, or the status if it does not."""
    reply = server.post(f"/v1/models/{model}/functions/forward", {"inputs": [[0]]})
    if reply.status_code != 200:
        return reply.status_code
    return int(reply.json()["version"]), reply.json()["outputs"]["y"][0][0]


def await_answer(server, model, wanted):
    wait_until(lambda: answer(server, model) == wanted, f"{model} to answer {wanted}")


def errors(server, model):
    return server.get("/health").json()["models"].get(model, {}).get("errors")


@contextmanager
def under_load(server, model):
    """Yields the set of all answers that callers got meanwhile."""
    seen, done = set(), threading.Event()

    def call():
        while not done.wait(0.003):
            seen.add(answer(server, model))

    with ThreadPoolExecutor(3) as callers:
        futures = [callers.submit(call) for _ in range(3)]
        try:
            yield seen
        finally:
            done.set()
        for future in futures:
            future.result()


def await_error(server, model, text):
    wait_until(lambda: text in " ".join(errors(server, model) or ()), f"'{text}' in the status")


def load(server, model):
    return server.post(f"/v2/repository/models/{model}/load", headers=ADMIN)
