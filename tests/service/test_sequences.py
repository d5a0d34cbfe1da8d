"""State on the server, with two workers. Each answer shows all that its sequence has been sent."""

import asyncio
import json
import random
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as triton_grpc
import tritonclient.http as triton_http
from tritonclient.utils import InferenceServerException
from typer.testing import CliRunner

import jitserve
from jitserve.cli.commands import app
from tests import onnx_models
from tests.service.functions.folders import write_code
from tests.service.test_workers import kill_and_await
from tests.service.updating import load
from tests.serving import PATIENCE, Server, wait_until

KEY = {"Authorization": "Bearer one"}
OTHER_KEY = {"Authorization": "Bearer two"}
STATE = '[functions.forward.state]\nseen = { from = "new_seen", shape = [1, 0] }\n'
MOST_BYTES = 4 << 20


def recorder(folder, amount=0, name="x", settings=STATE):
    """`y` is all `x` so far, plus `amount`. It has `plus`, a function without state, too."""

    def build(g):
        x, seen = g.input(name, "float32", [-1, -1]), g.input("seen", "float32", [-1, -1])
        seen = g.op("Concat", seen, x, axis=1)
        g.output("new_seen", seen)
        g.output("y", seen + amount)

    onnx_models.save(folder / "model.onnx", build)
    onnx_models.adder(folder, amount, "model.plus.onnx")
    (folder / "jitserve.toml").write_text(settings)


def slow(folder):
    """Counts to `n`, and answers how many steps have succeeded, from 100."""

    def build(g):
        n, steps = g.input("n", "int64", []), g.input("steps", "int64", [])
        (count,) = g.while_(n > 0, [g.constant(0)], lambda count: (count + 1 < n, count + 1))
        g.output("y", steps + 1 + count - n)
        g.output("new_steps", steps + 1)

    onnx_models.save(folder / "model.onnx", build)
    (folder / "jitserve.toml").write_text(
        '[functions.forward.state]\nsteps = { from = "new_steps", value = 100 }'
    )


def delay(folder):
    """Answers the text of the step before."""

    def build(g):
        g.output("next", g.input("x", object, [-1]))
        g.output("y", g.input("last", object, [-1]))

    onnx_models.save(folder / "model.onnx", build)
    (folder / "jitserve.toml").write_text('functions.forward.state.last = {from="next", shape=[1]}')


def cell(folder):
    """Its only output is its state: the sum so far."""

    def build(g):
        g.output("y", g.input("x", "float32", [1, 1]) + g.input("sum", "float32", [1, 1]))

    onnx_models.save(folder / "model.onnx", build)
    (folder / "jitserve.toml").write_text('functions.forward.state.sum.from = "y"')


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("sequences")
    for name in ("m", "reloaded", "renamed", "crashing", "client", "benched"):
        recorder(root / name)
    recorder(root / "batched", settings=f"batching = true\n{STATE}")
    recorder(root / "versioned" / "1")
    for number in (1, 2):
        recorder(root / "split" / str(number), 1000 * number)
    (root / "split" / "jitserve.toml").write_text("[traffic]\n1 = 50\n2 = 50")
    for number in (1, 2):
        recorder(folder := root / "pair" / str(number), 1000 * number)
        shutil.copy(folder / "model.onnx", folder / "model.other.onnx")
        (folder / "jitserve.toml").unlink()
    both = STATE + STATE.replace("forward", "other")
    (root / "pair" / "jitserve.toml").write_text(f"{both}[traffic]\n1 = 50\n2 = 50")
    slow(root / "slow")
    delay(root / "delay")
    cell(root / "cell")
    return root


@pytest.fixture(scope="module")
def server(root):
    env = {"JITSERVE_API_KEYS": "one,two", "JITSERVE_ADMIN_KEYS": "root"}
    flags = "--workers", 2, "--grpc-port", 0, "--max-sequence-bytes", MOST_BYTES
    with Server(root, *flags, "--sequence-idle", 600, env=env) as server:
        server.http.headers.update(KEY)
        yield server


def post(server, path, name, inputs, start=False, end=False, headers=None):
    """On a new connection."""
    model, _, function = path.partition(".")
    parameters = {"sequence_id": name, "sequence_start": start, "sequence_end": end}
    return server.post(
        f"/v1/models/{model}/functions/{function or 'forward'}",
        {"inputs": inputs, "parameters": parameters},
        headers={"Connection": "close", **(headers or {})},
    )


def step(server, path, name, x, **options):
    """The answer, or the status and the error."""
    reply = post(server, path, name, x if isinstance(x, dict) else [[x]], **options)
    if reply.status_code != 200:
        return f"{reply.status_code} {reply.json()['error']}"
    ((output, y),) = reply.json()["outputs"].items()
    assert output == "y"
    return y[0] if isinstance(y, list) else y


def triton_client(server, triton):
    return triton.InferenceServerClient(
        server.address if triton is triton_http else server.grpc_address
    )


def triton_step(server, triton, model, name, x, input_name="x", **options):
    array = np.array(x, "float32").reshape(1, -1)
    inputs = [triton.InferInput(input_name, list(array.shape), "FP32").set_data_from_numpy(array)]
    headers = {"authorization": KEY["Authorization"]}
    with triton_client(server, triton) as client:
        result = client.infer(model, inputs, sequence_id=name, headers=headers, **options)
    assert result.as_numpy("new_seen") is None
    return result.as_numpy("y")[0]


def raw_step(server, model, name, inputs):
    """Returns the connection, without waiting for the answer."""
    body = json.dumps({"inputs": inputs, "sequence_id": name})
    connection = socket.create_connection(("127.0.0.1", server.port), PATIENCE)
    connection.sendall(
        f"POST /v1/models/{model}/functions/forward HTTP/1.1\r\nHost: test\r\n"
        f"Authorization: {server.http.headers['authorization']}\r\nConnection: close\r\n"
        f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
    )
    return connection


def raw_answer(connection):
    with connection, connection.makefile("rb") as reply:
        return json.loads(reply.read().partition(b"\r\n\r\n")[2])["outputs"]["y"]


def await_metric(server, name, value, **labels):
    wait_until(lambda: server.metric(f"jitserve_{name}", **labels) == value, f"{name} {value}")


@pytest.mark.slow
def test_interleaved_sequences_on_new_connections_end_right_through_a_reload(server, root):
    names = [*range(1, 9), *map(str, range(1, 9))]
    sent = {name: [] for name in names}
    rng = random.Random(0)

    def go_on(name, x, last):
        sent[name].append(x)
        options = {"sequence_start": len(sent[name]) == 1, "sequence_end": last}
        triton = (triton_http, triton_grpc)[x % 2]
        assert triton_step(server, triton, "reloaded", name, x, **options).tolist() == sent[name]

    with ThreadPoolExecutor(5) as pool:
        for number in range(6):
            if number == 2:
                recorder(root / "reloaded", 1000)
                reload = pool.submit(load, server, "reloaded")
            if number == 4:
                assert reload.result().status_code == 200
                assert server.metric("jitserve_sequences", model="reloaded") == 16
                assert step(server, "reloaded", 99, 1, start=True, end=True) == [1001]
            steps = [(name, rng.randrange(100), number == 5) for name in rng.sample(names, 16)]
            list(pool.map(go_on, *zip(*steps, strict=True)))
    assert server.metric("jitserve_sequences", model="reloaded") == 0
    assert server.metric("jitserve_sequence_bytes", model="reloaded") == 0


def test_a_version_stays_for_its_sequences_and_goes_after_them(server, root):
    assert step(server, "versioned", 1, 1, start=True) == [1]
    assert step(server, "versioned", 2, 5, start=True) == [5]
    recorder(root / "versioned" / "2", 1000)
    assert load(server, "versioned").status_code == 200

    assert step(server, "versioned", 1, 2) == [1, 2]
    assert step(server, "versioned/versions/1", 1, 3) == [1, 2, 3]
    assert step(server, "versioned.plus", 1, 3) == [3]
    assert step(server, "versioned.plus", 3, 3) == [1003]
    assert "is on version 1" in step(server, "versioned/versions/2", 1, 9)
    assert "404" in step(server, "versioned/versions/1", 3, 1, start=True)
    assert "404" in step(server, "versioned/versions/1", 0, {"x": [[1]], "seen": [[1]]})
    assert step(server, "versioned", 2, 6, start=True, end=True) == [1006]
    assert server.metric("jitserve_model_ready", model="versioned") == 1
    assert server.metric("jitserve_engines", model="versioned", version="1") > 0
    assert step(server, "versioned", 1, 4, end=True) == [1, 2, 3, 4]
    await_metric(server, "engines", 0, model="versioned", version="1")


@pytest.mark.slow
def test_a_split_chooses_once_for_each_sequence(server, root):
    firsts = {name: step(server, "split", name, 1, start=True)[0] for name in range(1, 25)}
    assert set(firsts.values()) == {1001, 2001}
    for name, first in firsts.items():
        assert step(server, "split", name, 1) == [first] * 2
    (root / "split" / "jitserve.toml").write_text("[traffic]\n2 = 100")
    assert load(server, "split").status_code == 200
    for name, first in firsts.items():
        assert step(server, "split", name, 1, end=True) == [first] * 3


@pytest.mark.slow
def test_all_functions_of_a_sequence_have_one_version(server):
    """As a transducer's encoder and predictor must."""
    with jitserve.Client(server.url, "pair", api_key="one") as model:
        for _ in range(16):
            with model.sequence() as sequence:
                assert sequence([[1]]) == sequence.function("other")([[1]])
    assert step(server, "pair/versions/1", 1, 1, start=True) == [1001]
    assert "is on version 1" in step(server, "pair/versions/2.other", 1, 1, start=True)
    assert step(server, "pair.other", 1, 2, start=True, end=True) == [1002]
    assert step(server, "pair", 1, 2, end=True) == [1001, 1002]


@pytest.mark.slow
def test_a_stream_follows_its_sequence_to_its_version(serve, tmp_path):
    for number in (1, 2):
        recorder(folder := tmp_path / "m" / str(number), 1000 * number)
        write_code(folder, f"@jitserve.function\ndef spell():\n    yield from [{number}] * 2")
        (folder / "jitserve.toml").unlink()
    (tmp_path / "m" / "jitserve.toml").write_text(f"{STATE}[traffic]\n1 = 50\n2 = 50")
    with jitserve.Client(serve(tmp_path, "--allow-python").url, "m") as model:
        for _ in range(16):
            with model.sequence() as sequence:
                [y] = sequence([[0]])
                assert list(sequence.function("spell").stream()) == [y.item() // 1000] * 2


def test_a_sequence_keeps_its_versions_signature(server, root):
    assert step(server, "renamed", 1, {"x": [[1]]}, start=True) == [1]
    recorder(root / "renamed", 1000, name="z", settings="")
    assert load(server, "renamed").status_code == 200

    assert step(server, "renamed", 1, {"x": [[2]]}) == [1, 2]
    assert triton_step(server, triton_grpc, "renamed", 1, 3).tolist() == [1, 2, 3]
    assert "no input 'z'" in step(server, "renamed", 1, {"z": [[9]]})
    long = [0.123456789] * 20_000  # It is decoded in another process.
    assert step(server, "renamed", 1, {"x": [long]}, end=True)[:4] == pytest.approx(
        [1, 2, 3, long[0]]
    )


def test_a_call_without_an_id_gives_and_gets_everything(server):
    path = "/v1/models/m/functions/forward"
    outputs = server.post(path, {"inputs": {"x": [[2]], "seen": [[1]]}}).json()["outputs"]
    assert outputs == {"new_seen": [[1, 2]], "y": [[1, 2]]}
    error = server.post(path, {"inputs": {"x": [[2]]}}).json()["error"]
    assert "'seen' is missing" in error and "'sequence_id'" in error


def test_every_json_route_takes_steps(server):
    first = {"inputs": [[1]], "sequence_id": "routes", "sequence_start": True}
    assert server.post("/v1/models/m/functions/forward", first).json()["outputs"] == {"y": [[1]]}
    second = {"instances": [[2]], "sequence_id": "routes"}
    assert server.post("/v1/models/m:predict", second).json() == {"predictions": [[1, 2]]}
    x = {"name": "x", "datatype": "FP32", "shape": [1, 1], "data": [3]}
    for expected in ([1, 2, 3], [1, 2, 3, 3], [1, 2, 3, 3, 3]):  # The same text each time.
        body = {"inputs": [x], "parameters": {"sequence_id": "routes"}}
        assert server.post("/v2/models/m/infer", body).json()["outputs"][0]["data"] == expected
    assert step(server, "m", "routes", 4, start=True, end=True) == [4]


def test_a_state_is_the_answer_too_where_there_is_no_other(server):
    assert step(server, "cell", 1, 1, start=True) == [1]
    assert triton_step(server, triton_grpc, "cell", 1, 2, sequence_end=True) == [3]
    with jitserve.Client(server.url, "cell", api_key="one") as model, model.sequence() as sequence:
        assert [sequence([[x]])[0].item() for x in (4, 5)] == [4, 9]


def test_strings_are_state_too(server):
    words = ["Zürich", "", "東京"]
    answers = [step(server, "delay", 1, {"x": [w]}, start=w == words[0]) for w in words]
    assert answers == ["", *words[:-1]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": -1}, "'sequence_id' is -1"),
        ({"name": True}, "'sequence_id' is True"),
        ({"name": 1.5}, "'sequence_id' is 1.5"),
        ({"name": "x" * 257}, "up to 256 characters"),
        ({"name": 0, "start": True}, "needs a 'sequence_id'"),
        ({"name": 5, "start": "yes"}, "'sequence_start' is 'yes'"),
        ({"name": 5, "start": True, "x": {"x": [[1]], "seen": [[1]]}}, "the server keeps 'seen'"),
    ],
)
def test_a_bad_step_is_refused(server, options, message):
    answer = step(server, "m", **{"x": 1, **options})
    assert answer.startswith("400") and message in answer


def test_an_unknown_or_ended_sequence_never_starts_from_zeros(server):
    assert "404 sequence 'gone' of 'm.forward' is unknown" in step(server, "m", "gone", 1)
    assert step(server, "m", "gone", "text", start=True).startswith("400")
    assert "is unknown" in step(server, "m", "gone", 1)
    assert step(server, "m", "gone", 1, start=True, end=True) == [1]
    for triton in (triton_http, triton_grpc):
        with pytest.raises(InferenceServerException, match="has ended"):
            triton_step(server, triton, "m", "gone", 1)


def test_another_key_can_neither_touch_nor_see_a_sequence(server):
    unknown = step(server, "m", "mine", 9, headers=OTHER_KEY)
    assert step(server, "m", "mine", 1, start=True) == [1]
    assert step(server, "m", "mine", 9, end=True, headers=OTHER_KEY) == unknown
    assert step(server, "m", "mine", 9, start=True, end=True, headers=OTHER_KEY) == [9]
    assert step(server, "m", "mine", 2, end=True) == [1, 2]


def test_a_failed_late_or_abandoned_step_leaves_the_state(server):
    endless, brief = {"n": onnx_models.ENDLESS}, {"X-Request-Timeout": "0.05"}
    assert step(server, "slow", 1, {"n": 0}, start=True) == 101
    for flags in ({}, {"start": True}, {"end": True}):
        assert step(server, "slow", 1, {"n": "many"}, **flags).startswith("400")
        assert step(server, "slow", 1, endless, headers=brief, **flags).startswith("504")
    await_metric(server, "engines_busy", 0, model="slow")
    with raw_step(server, "slow", 1, endless):
        await_metric(server, "engines_busy", 1, model="slow")
        assert "while waiting" in step(server, "slow", 1, {"n": 0}, headers=brief)
    assert step(server, "slow", 1, {"n": 0}, end=True) == 102


@pytest.mark.slow
def test_steps_that_wait_run_in_the_order_of_their_arrival_on_any_worker(server):
    assert step(server, "slow", 2, {"n": 0}, start=True) == 101
    await_metric(server, "engines_busy", 0, model="slow")
    waiting = []
    with raw_step(server, "slow", 2, {"n": onnx_models.ENDLESS}):
        await_metric(server, "engines_busy", 1, model="slow")
        for count in range(1, 7):
            waiting.append(raw_step(server, "slow", 2, {"n": 0}))
            await_metric(server, "steps_waiting", count)
    assert list(map(raw_answer, waiting)) == list(range(102, 108))


def test_steps_sent_all_at_once_each_see_all_before_them(server):
    assert step(server, "m", "crowd", 0, start=True) == [0]
    connections = [raw_step(server, "m", "crowd", [[x]]) for x in range(1, 41)]
    answers = sorted((raw_answer(each)[0] for each in connections), key=len)
    assert sorted(answers[-1]) == list(range(41))
    assert answers == [answers[-1][:count] for count in range(2, 42)]


def test_steps_of_different_sequences_batch(server):
    names = range(1, 17)
    sent = {name: step(server, "batched", name, name, start=True) for name in names}

    def have_joined():
        connections = {name: raw_step(server, "batched", name, [[name]]) for name in names}
        for name, connection in connections.items():
            sent[name].append(name)
            assert raw_answer(connection) == [sent[name]]
        runs = server.metric("jitserve_batch_size_count", model="batched")
        return server.metric("jitserve_batch_size_sum", model="batched") > runs

    wait_until(have_joined, "a batch")


def test_large_states_are_kept_and_bounded(server):
    chunk = np.arange(MOST_BYTES // 4 * 3 // 8, dtype="float32")
    for count in (1, 2):
        y = triton_step(server, triton_http, "m", "large", chunk, sequence_start=count == 1)
        np.testing.assert_array_equal(y, np.tile(chunk, count))
    assert server.metric("jitserve_sequence_bytes", model="m") >= 2 * chunk.nbytes
    with pytest.raises(InferenceServerException, match=r"413.*--max-sequence-bytes"):
        triton_step(server, triton_http, "m", "large", chunk)
    with pytest.raises(InferenceServerException, match=r"503.*--max-sequence-bytes"):
        triton_step(server, triton_http, "m", "second", chunk, sequence_start=True)
    y = triton_step(server, triton_grpc, "m", "large", 7, sequence_end=True)
    np.testing.assert_array_equal(y, [*chunk, *chunk, 7])
    assert server.metric("jitserve_sequence_bytes") < chunk.nbytes


def test_the_metadata_is_tritons_for_a_model_with_state(server):
    headers = {"authorization": KEY["Authorization"]}
    with triton_client(server, triton_http) as http, triton_client(server, triton_grpc) as grpc:
        metadata, config = (
            http.get_model_metadata("m", "", headers),
            http.get_model_config("m", "", headers),
        )
        assert grpc.get_model_config(
            "m", "", headers
        ).config == triton_grpc.model_config_pb2.ModelConfig(**config)
    for described in (metadata["inputs"] + metadata["outputs"], config["input"] + config["output"]):
        assert [each["name"] for each in described] == ["x", "y"]
    assert config["sequence_batching"]["max_sequence_idle_microseconds"] == 600e6
    (state,) = config["sequence_batching"]["state"]
    assert (state["input_name"], state["output_name"]) == ("seen", "new_seen")


def test_a_last_step_without_inputs_only_ends_its_sequence(server):
    assert step(server, "m", "bare", 1, start=True) == [1]
    assert "is missing" in step(server, "m", "bare", {})
    assert post(server, "m", "bare", {}, end=True).json()["outputs"] == {}
    assert "has ended" in step(server, "m", "bare", {}, end=True)


def test_the_client_starts_and_ends_a_sequence_around_a_block(server, root):
    with jitserve.Client(server.url, "client", api_key="one") as model:
        with pytest.raises(KeyError), model.sequence("a b\n東") as one, model.sequence() as two:
            with pytest.raises(jitserve.InputError):
                one([["text"]])
            assert [each.name for each in one.function("forward").inputs] == ["x"]
            assert np.array_equal(one([[1]]), [[[1]]]) and np.array_equal(two([[5]]), [[[5]]])
            recorder(root / "client", 1000, name="z")
            assert load(server, "client").status_code == 200
            assert np.array_equal(model(z=[[2]], seen=[[1]])[1], [[1001, 1002]])
            assert np.array_equal(one(x=[[2]]), [[[1, 2]]])
            assert np.array_equal(one.function("plus")([[2]]), [[[2]]])
            assert np.array_equal(one(x=[[3]]), [[[1, 2, 3]]])
            raise KeyError
        assert server.metric("jitserve_sequences", model="client") == 0
        with pytest.raises(jitserve.NotFoundError, match="has ended"):
            one([[4]])

    async def two_steps():
        client = jitserve.AsyncClient(server.url, "client", api_key="one")
        async with client, client.sequence(7) as sequence:
            await sequence([[1]])
            return await sequence([[2]])

    assert np.array_equal(asyncio.run(two_steps()), [[[1001, 1002]]])
    assert server.metric("jitserve_sequences", model="client") == 0


@pytest.mark.slow
@pytest.mark.parametrize("form", ["json", "binary", "grpc"])
def test_bench_drives_a_sequence_on_each_connection_and_leaves_none(server, tmp_path, form):
    ended = server.metric("jitserve_sequences_closed_total")
    target = f"grpc://{server.grpc_address}" if form == "grpc" else f"{server.url} --format {form}"
    flags = f"--concurrency 3 --duration 0.2 --warmup 0 --timeout {PATIENCE} --max-error-rate 0"
    flags += f" --api-key one --json {tmp_path / 'results.json'}"
    result = CliRunner().invoke(app, f"bench {target} benched {flags}".split())
    assert result.exit_code == 0 and "sequences of 20 steps" in result.output, result.output
    steps = json.loads((tmp_path / "results.json").read_text())["steps"][0]["successes"]
    sequences = server.metric("jitserve_sequences_closed_total") - ended - 1  # One was a trial.
    assert steps / 20 <= sequences <= steps / 20 + 3
    assert server.metric("jitserve_sequences", model="benched") == 0


@pytest.mark.slow
def test_sequences_and_their_versions_outlive_all_workers(server, root):
    assert step(server, "crashing", 1, 1, start=True) == [1]
    recorder(root / "crashing", 1000)
    assert load(server, "crashing").status_code == 200
    assert step(server, "slow", 3, {"n": 0}, start=True) == 101
    await_metric(server, "engines_busy", 0, model="slow")
    with raw_step(server, "slow", 3, {"n": onnx_models.ENDLESS}):
        await_metric(server, "engines_busy", 1, model="slow")
        for pid in server.workers:
            kill_and_await(server, pid)
        assert step(server, "slow", 3, {"n": 0}, end=True) == 102
    assert step(server, "crashing", 1, 2, end=True) == [1, 2]
