"""Declared sizes and names, optional inputs and seeds, against a real server."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import tritonclient.http as triton
from typer.testing import CliRunner

import jitserve
from jitserve.cli.commands import app
from tests.layers import LAYERS, assert_matches, cases
from tests.serving import Server

REPORTS = LAYERS.parent / "reports"
SCALED = """
    g (float[N, 2] x, float[1] gain, float[N, 2] y, float[M, 2] bias) => (float[N, 2] z)
    <float[1] gain = {2}, float[1, 2] bias = {10, 20}>
    { a = Mul(x, gain) b = Add(a, y) z = Add(b, bias) }
"""
NOISE = "g (float[N, 4] x) => (float[N, 4] y) { y = RandomNormalLike(x) }"
CODE = """
import numpy as np
import jitserve

@jitserve.function
def twice(context: jitserve.Context) -> list[list[float]]:
    calls = context.call_many("noise", [np.zeros((1, 4), "f4")] * 2)
    return [outputs[0][0].tolist() for outputs in calls]

@jitserve.function
def tripled(context: jitserve.Context) -> list[list[float]]:
    return context.call("scaled", [[1, 2]], [[0, 0]], gain=[3])[0].tolist()
"""
V1, PREDICT, V2 = "/v1/models/{}/functions/forward", "/v1/models/{}:predict", "/v2/models/{}/infer"
XY = {"x": [[1, 2]], "y": [[0, 1]]}


def write(folder, text, settings=""):
    folder.mkdir()
    header = '<ir_version: 8, opset_import: ["" : 17]>'
    onnx.save(onnx.parser.parse_model(header + text), folder / "model.onnx")
    (folder / "jitserve.toml").write_text(settings)


def v2_body(inputs, **parameters):
    arrays = {name: np.array(value) for name, value in inputs.items()}
    tensors = [
        {"name": name, "datatype": "FP32", "shape": each.shape, "data": each.ravel().tolist()}
        for name, each in arrays.items()
    ]
    return {"inputs": tensors, "parameters": parameters}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("signatures")
    shutil.copytree(REPORTS / "paddle2" / "declared_width", root / "wide")
    with (root / "wide" / "jitserve.toml").open("a") as file:
        file.write('\n[functions.forward]\noutputs = ["logit"]\n')
    for name in ("fixed", "misnamed"):
        shutil.copytree(REPORTS / "paddle3" / "declared_width", root / name)
    (root / "fixed" / "jitserve.toml").unlink()
    (root / "misnamed" / "jitserve.toml").write_text("functions.forward.shapes.image = [1]")
    (root / "fixed" / "_opt_cache").mkdir()
    for place in (root / "fixed", root / "fixed" / "_opt_cache"):
        shutil.copy(root / "fixed" / "model.json", place / "_optimized.json")
        shutil.copy(root / "fixed" / "model.pdiparams", place / "_optimized.pdiparams")
    shutil.copytree(LAYERS / "paddle2" / "two_tower", root / "unsure")
    (root / "unsure" / "jitserve.toml").unlink()
    shutil.copytree(REPORTS / "onnx" / "default_that_a_caller_overrides", root / "gain")
    write(root / "scaled", SCALED, "batching = true")
    write(root / "noise", NOISE, "batching = true")
    (root / "code").mkdir()
    (root / "code" / "functions.py").write_text(CODE)
    return root


@pytest.fixture(scope="module")
def server(root):
    with Server(root, "--allow-python") as server:
        yield server


def test_settings_free_a_size_and_name_the_outputs(server, root):
    with jitserve.Client(server.url, "wide") as client:
        for _, inputs, expected in cases(root / "wide"):
            outputs = client.function("forward").by_name(*inputs)
            assert list(outputs) == ["logit"]
            assert_matches(list(outputs.values()), expected)


def test_a_fixed_size_points_to_the_setting_on_every_route(server):
    x = np.zeros((1, 3, 4, 8), "f4")
    raw = {"inference-header-content-length": "0"}
    replies = [
        server.post(V1.format("fixed"), {"inputs": x.tolist()}),
        server.post(PREDICT.format("fixed"), {"instances": x.tolist()}),
        server.post(V2.format("fixed"), v2_body({"x": x})),
        server.post(V2.format("fixed"), content=x.tobytes(), headers=raw),
    ]
    for reply in replies:
        assert reply.status_code == 400
        assert "`shapes` in jitserve.toml" in reply.json()["error"]


def test_leftovers_of_paddle_inference_are_no_models(server):
    assert server.get("/v1/models/fixed").json()["ready"]
    assert "_opt" not in server.log


@pytest.mark.parametrize(
    ("model", "cause"), [("misnamed", "names the input 'image'"), ("unsure", "skip_forward = true")]
)
def test_serve_and_inspect_refuse_with_the_cause(server, root, model, cause):
    (error,) = server.get(f"/v1/models/{model}").json()["errors"]
    assert cause in error
    result = CliRunner().invoke(app, ["inspect", str(root / model)])
    assert result.exit_code == 1
    assert cause in result.output


def test_optional_inputs_are_listed_last_and_marked(server):
    v1 = server.get("/v1/models/scaled").json()["functions"]["forward"]["inputs"]
    v2 = server.get("/v2/models/scaled").json()["inputs"]
    config = server.get("/v2/models/scaled/config").json()["input"]
    for inputs in (v1, v2, config):
        marks = [(each["name"], each.get("optional")) for each in inputs]
        assert marks == [("x", None), ("y", None), ("gain", True), ("bias", True)]
    example = server.get("/v1/models/scaled/functions/forward/example").json()
    assert list(example["inputs"]) == ["x", "y"]


@pytest.mark.parametrize(
    ("given", "expected"),
    [({}, [12, 25]), ({"gain": [3]}, [13, 27]), ({"bias": [[0, 0]]}, [2, 5])],
)
def test_an_optional_input_may_be_given_or_not_on_every_route(server, given, expected):
    inputs = XY | given
    assert server.post(V1.format("scaled"), {"inputs": inputs}).json()["outputs"]["z"] == [expected]
    instance = {name: value[0] for name, value in inputs.items()}
    reply = server.post(PREDICT.format("scaled"), {"instances": [instance]})
    assert reply.json() == {"predictions": [expected]}
    for _ in range(2):  # The second is read by its frame.
        reply = server.post(V2.format("scaled"), v2_body(inputs))
        assert reply.json()["outputs"][0]["data"] == expected
    with jitserve.Client(server.url, "scaled") as client:
        assert client(**inputs)[0].tolist() == [expected]


def test_the_one_required_input_may_be_bare(server):
    assert server.post(PREDICT.format("gain"), {"inputs": [1, 2]}).json() == {"outputs": [2, 4]}
    assert server.post(PREDICT.format("gain"), {"instances": [3]}).json() == {"predictions": [6]}
    raw = {"inference-header-content-length": "0"}
    reply = server.post(V2.format("gain"), content=np.float32([4]).tobytes(), headers=raw)
    assert reply.content.endswith(np.float32([8]).tobytes())


def test_an_optional_input_in_some_instances_only_is_refused(server):
    instances = [{"x": [1, 2], "y": [0, 0]}, {"x": [1, 2], "y": [0, 0], "bias": [0, 0]}]
    reply = server.post(PREDICT.format("scaled"), {"instances": instances})
    assert (reply.status_code, "some instances only" in reply.text) == (400, True)


def test_calls_with_and_without_an_optional_input_get_their_own_answers(server):
    def call(n):
        given = {"gain": [n]} if n % 2 else {}
        reply = server.post(V1.format("scaled"), {"inputs": {"x": [[n, 1]], "y": [[0, 0]]} | given})
        gain = n if given else 2
        assert reply.json()["outputs"]["z"] == [[n * gain + 10, gain + 20]]

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(call, range(80)))


def test_call_and_inner_calls_take_optional_inputs(server, tmp_path):
    for given, expected in (({}, [12, 25]), ({"bias": [[0, 0]]}, [2, 5])):
        (tmp_path / "in.json").write_text(json.dumps(XY | given))
        result = CliRunner().invoke(app, ["call", server.url, "scaled", str(tmp_path / "in.json")])
        assert json.loads(result.output) == {"outputs": {"z": [expected]}}
    reply = server.post("/v1/models/code/functions/tripled")
    assert reply.json()["outputs"]["result"] == [[13, 26]]


def test_bench_invents_an_optional_input_only_if_it_is_named(server):
    command = ["bench", server.url, "gain", "--duration", "0.05", "--concurrency", "1"]
    plain = CliRunner().invoke(app, [*command, "--shape", "4"])
    named = CliRunner().invoke(app, [*command, "--range", "gain=1:2"])
    assert "; x: float32[4];" in plain.output
    assert "; x: float32[1], gain: float32[1];" in named.output


def test_a_seed_gives_the_same_draws_by_every_way(server, root, tmp_path):
    x, seed = [[0.0] * 4], 2**64 - 1
    (expected,) = jitserve.load(root / "noise")(x, seed=seed)
    bodies = [{"seed": seed}, {"parameters": {"seed": seed}}]
    drawn = [server.post(PREDICT.format("noise"), {"inputs": x, **each}) for each in bodies]
    drawn = [reply.json()["outputs"] for reply in drawn]
    for query, body in [("", bodies[0]), ("", bodies[1]), (f"?seed={seed}", {})]:
        reply = server.post(V1.format("noise") + query, {"inputs": x, **body})
        drawn.append(reply.json()["outputs"]["y"])
    tensor = triton.InferInput("x", [1, 4], "FP32").set_data_from_numpy(np.float32(x))
    with triton.InferenceServerClient(server.address) as client:
        drawn.append(client.infer("noise", [tensor], parameters={"seed": seed}).as_numpy("y"))
    with jitserve.Client(server.url, "noise") as client:
        drawn += [*client(x, seed=seed), *client.function("forward").run([x], seed=seed)]
        assert not np.array_equal(client(x)[0], client(x)[0])
        assert not np.array_equal(client(x, seed=1)[0], expected)
    np.save(tmp_path / "x.npy", x)
    arguments = ["call", server.url, "noise", str(tmp_path / "x.npy"), "--seed", str(seed)]
    drawn.append(json.loads(CliRunner().invoke(app, arguments).output)["outputs"]["y"])
    for each in drawn:
        np.testing.assert_array_equal(np.float32(each), expected)


def test_a_seeded_call_repeats_whatever_else_is_queued(server):
    def call(n):
        body = v2_body({"x": [[0] * 4]}, **({"seed": 7} if n % 2 else {}))
        return tuple(server.post(V2.format("noise"), body).json()["outputs"][0]["data"])

    with ThreadPoolExecutor(8) as threads:
        drawn = list(threads.map(call, range(80)))
    assert (len(set(drawn[1::2])), len(set(drawn[::2]))) == (1, 40)
    batching = server.get("/v1/models/noise").json()["functions"]["forward"]["batching"]
    assert not batching["enabled"]


def test_a_seed_makes_inner_calls_repeatable_but_not_alike(server):
    def call(query):
        return server.post(f"/v1/models/code/functions/twice{query}").json()["outputs"]["result"]

    first, second = call("?seed=3")
    assert first != second
    assert call("?seed=3") == [first, second] != call("?seed=4")
    assert call("") != call("")


@pytest.mark.parametrize("seed", [-1, 2**64, 1.5, "seven", True, [1]])
def test_a_bad_seed_is_refused(server, seed):
    replies = [
        server.post(V1.format("gain"), {"inputs": [1], "seed": seed}),
        server.post(PREDICT.format("gain"), {"inputs": [1], "parameters": {"seed": seed}}),
        server.post(V2.format("gain"), v2_body({"x": [1]}, seed=seed)),
        server.post(V1.format("gain"), {"inputs": [1]}, params={"seed": str(seed)}),
    ]
    assert {(reply.status_code, "'seed' is" in reply.text) for reply in replies} == {(400, True)}


def test_a_seed_is_harmless_where_nothing_is_drawn_but_two_must_agree(server):
    reply = server.post(PREDICT.format("gain") + "?seed=1", {"inputs": [1], "seed": 1})
    assert reply.json() == {"outputs": [2]}
    reply = server.post(PREDICT.format("gain") + "?seed=2", {"inputs": [1], "seed": 1})
    assert reply.status_code == 400
