"""Steps a second of examples/recogniser: its caches on the server, or sent to and fro.

    python -m benchmarks.sequences [--callers N] [--seconds S] [--rounds N]

Exits 1 if state on the server is not three times as quick as caches in JSON.
"""

import argparse
import contextlib
import http.client
import statistics
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import orjson

from jitserve.client.bodies import JSON_LENGTH, binary_request, read_reply
from jitserve.wire.datatypes import DATATYPES, DTYPES
from jitserve.wire.steps import Step
from tests.serving import Server

EXAMPLE = Path(__file__).parents[1] / "examples" / "recogniser"
PATH = "/v2/models/recogniser.forward_encoder_chunk/infer"
STEPS, LEAST_RATIO = 24, 3
CHUNK = np.random.default_rng(0).standard_normal((1, 67, 80), "float32")
FIRST_STATE = {
    "offset": np.zeros((1, 1), "int64"),
    "att_cache": np.zeros((1, 3, 4, 0, 32), "float32"),
    "cnn_cache": np.zeros((1, 3, 64, 14), "float32"),
}


def post(connection, body, headers):
    connection.request("POST", PATH, body, headers)
    reply = connection.getresponse()
    text = reply.read()
    assert reply.status == 200, text
    return text, reply.getheader(JSON_LENGTH)


def as_binary(connection, inputs, step):
    return read_reply(*post(connection, *binary_request(inputs, step=step)))[1]


def as_json(connection, inputs, step):
    """With orjson, so that the client's own cost flatters nothing."""
    tensors = [
        {"name": name, "datatype": DATATYPES[each.dtype], "shape": each.shape, "data": each.ravel()}
        for name, each in inputs.items()
    ]
    request = {"inputs": tensors, "parameters": step.parameters if step else {}}
    text, _ = post(connection, orjson.dumps(request, option=orjson.OPT_SERIALIZE_NUMPY), {})
    return {
        each["name"]: np.array(each["data"], DTYPES[each["datatype"]]).reshape(each["shape"])
        for each in orjson.loads(text)["outputs"]
    }


def on_the_server(call):
    name = uuid.uuid4().hex
    for number in range(STEPS):
        outputs = call({"xs": CHUNK}, Step(name, number == 0, number == STEPS - 1))
    return outputs["encoded"]


def to_and_fro(call):
    state = FIRST_STATE
    for _ in range(STEPS):
        outputs = call({"xs": CHUNK, **state}, None)
        state = {name: outputs[f"new_{name}"] for name in state}
    return outputs["encoded"]


WAYS = {
    "caches to and fro, JSON": (to_and_fro, as_json),
    "caches to and fro, binary": (to_and_fro, as_binary),
    "state on the server, JSON": (on_the_server, as_json),
    "state on the server, binary": (on_the_server, as_binary),
}


def measure(port, way, callers, seconds):
    """Steps a second, and the last step's answer."""
    run, form = way

    def keep_calling(_):
        answers = []
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            while not answers or time.monotonic() < started + seconds:
                answers.append(run(partial(form, connection)))
        return answers

    started = time.monotonic()
    with ThreadPoolExecutor(callers) as pool:
        answers = [each for own in pool.map(keep_calling, range(callers)) for each in own]
    return len(answers) * STEPS / (time.monotonic() - started), answers


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--callers", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=1.5)
    parser.add_argument("--rounds", type=int, default=7)
    flags = parser.parse_args()
    rates = {name: [] for name in WAYS}
    with Server(EXAMPLE, "--workers", 2) as server:
        _, (expected, *_) = measure(server.port, (to_and_fro, as_json), 2, 0)
        for _ in range(flags.rounds):
            for name, way in WAYS.items():
                rate, answers = measure(server.port, way, flags.callers, flags.seconds)
                assert np.allclose(answers, expected, atol=1e-4), name
                rates[name].append(rate)
    base, _, ours, _ = medians = list(map(statistics.median, rates.values()))
    for name, rate in zip(WAYS, medians, strict=True):
        print(f"{name:28} {rate:7.0f} steps/s {rate / base:5.1f}x")
    return 0 if ours >= LEAST_RATIO * base else 1


if __name__ == "__main__":
    sys.exit(main())
