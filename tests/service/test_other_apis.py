"""OpenAI's, Cohere's and PaddleX's routes on a real server, and files that come by URL."""

import base64
import contextlib
import gzip
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import openai
import pytest

from tests.onnx_models import save
from tests.service.functions.folders import post, result
from tests.service.tasks.stand_ins import encoded, noise
from tests.service.tasks.text_models import hub_folder, ids_of, score_of, unit, vector_of
from tests.serving import PATIENCE, Server

KEY = "secret"
MAX_BODY = 1 << 20
TEXTS = ["cat", "dog mat tax law cat dog mat", "tax law"]
IMAGE = encoded(noise(8, 8))
CLASSIFY = "/image-classification"
CLASSIFIER = """
PreProcess: {transform_ops: [{NormalizeImage: null}, {ToCHWImage: null}]}
PostProcess: {Topk: {label_list: [red, green, blue]}}
"""


class Files(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        moves = {"/moved": "/image", "/loop": "/loop"}
        moves["/away"] = f"http://localhost:{self.server.server_port}/elsewhere"
        bodies = {"/image": IMAGE, "/large": bytes(MAX_BODY + 1), "/stalled": b""}
        self.send_response(302 if self.path in moves else 200 if self.path in bodies else 404)
        self.send_header("Location", moves.get(self.path, ""))
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(bodies.get(self.path, b""))
            if self.path == "/stalled":
                self.rfile.read()
                self.server.was_left.set()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def files():
    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as files:
        files.asked, files.was_left = [], threading.Event()
        files.url = f"http://127.0.0.1:{files.server_port}"
        threading.Thread(target=files.serve_forever, args=(0.01,), daemon=True).start()
        yield files
        files.shutdown()


@pytest.fixture(scope="module")
def server(tmp_path_factory, files):
    def channel_means(g):
        image = g.input("image", "float32", [-1, 3, -1, -1])
        g.output("scores", g.op("Softmax", g.op("Flatten", g.op("GlobalAveragePool", image))))

    root = tmp_path_factory.mktemp("models")
    hub_folder(root / "mini")
    hub_folder(root / "other", {"1_Pooling/config.json": {"pooling_mode": "cls"}})
    hub_folder(root / "ranker", outputs=["logits"])
    (save(root / "colours/inference.onnx", channel_means) / "inference.yml").write_text(CLASSIFIER)
    hosts = f"{files.url}/, LOCALHOST:{files.server_port}"
    env = {"JITSERVE_API_KEYS": KEY, "JITSERVE_WORKERS": "2"}
    with Server(root, "--url-hosts", hosts, "--max-body", MAX_BODY, env=env) as server:
        server.http.headers["authorization"] = f"Bearer {KEY}"
        yield server


@pytest.fixture(scope="module")
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY, max_retries=0) as client:
        yield client


def assert_vectors(reply, expected):
    assert [each.index for each in reply.data] == list(range(len(expected)))
    np.testing.assert_allclose([each.embedding for each in reply.data], expected, atol=1e-5)


def classify(server, image, path=CLASSIFY, headers=None, **fields):
    return server.post(path, {"image": image, "visualize": False, **fields}, headers=headers)


def assert_paddlex_error(reply, status, text):
    assert reply.json().keys() == {"logId", "errorCode", "errorMsg"}
    assert reply.status_code == reply.json()["errorCode"] == status
    assert text in reply.json()["errorMsg"]


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}])
def test_openais_client_gets_vectors_and_usage(client, options):
    reply = client.embeddings.create(model="publisher/mini", input=TEXTS, **options)
    assert_vectors(reply, list(map(vector_of, TEXTS)))
    assert (reply.model, reply.usage.prompt_tokens, reply.usage.total_tokens) == ("mini", 16, 16)


@pytest.mark.parametrize("given", ["tax law", ids_of("tax law"), [ids_of("tax law")]])
def test_one_input_may_be_a_text_or_tokens(client, given):
    reply = client.embeddings.create(model="mini", input=given, dimensions=4)
    assert_vectors(reply, [unit(vector_of("tax law")[:4])])


def test_large_and_compressed_bodies_give_the_same(server, client):
    texts = ["cat" + " " * 300, "tax law"] * 500
    assert_vectors(client.embeddings.create(model="mini", input=texts), list(map(vector_of, texts)))
    body = gzip.compress(
        json.dumps({"model": "mini", "input": [[6] * 35] * 200}).encode("utf-8-sig")
    )
    reply = server.http.post("/v1/embeddings", content=body, headers={"content-encoding": "gzip"})
    assert reply.json()["usage"]["total_tokens"] == 37 * 200


def test_a_vector_does_not_depend_on_other_requests(server):
    texts = ["dog " * (n % 7) + "cat" for n in range(64)]
    with ThreadPoolExecutor(16) as pool:
        found = list(pool.map(lambda t: result(post(server, "mini.embed", texts=[t]))[0], texts))
    np.testing.assert_allclose(found, list(map(vector_of, texts)), atol=1e-5)


@pytest.mark.parametrize(
    ("fields", "status", "param", "text"),
    [
        ({"input": []}, 400, "input", "at least 1 item"),
        ({"input": ["cat", None]}, 400, "input", "'input[1]' is None"),
        ({"input": "cat " * 39}, 400, None, "set 'truncate'"),
        ({"dimensions": 0}, 400, "dimensions", "greater than or equal to 1"),
        ({"encoding_format": "int8"}, 400, "encoding_format", "'float' or 'base64'"),
        ({"model": "ranker"}, 404, None, "Available: mini, other"),
        ({"model": ""}, 404, None, "several models"),
        ({"input": " " * MAX_BODY}, 413, None, "--max-body"),
        ({"extra_headers": {"Authorization": "Bearer wrong"}}, 401, None, "not valid"),
        ({"extra_headers": {"X-Request-Timeout": "0.000001"}}, 504, None, "deadline"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_errors_have_openais_form(client, fields, status, param, text):
    with pytest.raises(openai.APIStatusError) as raised:
        client.embeddings.create(**{"model": "mini", "input": "cat", **fields})
    error = raised.value
    assert (error.status_code, error.param) == (status, param)
    assert text in error.body["message"] and error.type and error.request_id


def test_models_are_listed_for_openais_client_too(server, client):
    names = ["colours", "mini", "other", "ranker"]
    assert [each.id for each in client.models.list()] == names
    assert server.get("/v1/models").json()["models"] == names
    assert client.models.retrieve("mini").id == "mini"


@pytest.mark.parametrize("path", ["/v1/rerank", "/v2/rerank"])
def test_reranking_has_coheres_form(server, path):
    documents = [TEXTS[0], {"text": TEXTS[1], "id": 7}, TEXTS[2]]
    body = {"query": "law", "documents": documents, "top_n": 2, "return_documents": True}
    best = sorted(range(3), key=lambda n: -score_of("law", TEXTS[n]))[:2]
    assert server.post(path, body).json()["results"] == [
        {
            "index": n,
            "relevance_score": pytest.approx(score_of("law", TEXTS[n]), abs=1e-5),
            "document": {"text": TEXTS[n]},
        }
        for n in best
    ]
    refused = server.post(path, {"query": "law", "documents": [{"title": "cat"}]})
    assert refused.status_code == 400 and "'documents[0]'" in refused.json()["message"]


def test_these_routes_are_counted_and_documented(server):
    labels = {"model": "ranker", "function": "rerank", "outcome": "ok"}
    before = server.metric("jitserve_calls_total", **labels)
    assert server.post("/v1/rerank", {"query": "law", "documents": ["tax"]}).is_success
    assert server.metric("jitserve_calls_total", **labels) == before + 1
    paths = server.get("/openapi.json").json()["paths"]
    schema = paths["/ocr"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    assert "textDetThresh" in schema["properties"] and "/v1/embeddings" in paths
    assert server.get("/v1/embeddings").status_code == 405


def test_health_has_paddlexs_fields_beside_ours(server):
    health = server.get("/health").json()
    assert (health["errorCode"], health["errorMsg"], health["status"]) == (0, "Healthy", "ok")


def test_base64_is_read_as_people_write_it(server):
    plain = base64.b64encode(IMAGE).decode()
    expected = classify(server, plain, logId="mine").json()
    assert expected["logId"] == "mine" and expected["errorCode"] == 0
    for text in (
        base64.encodebytes(IMAGE).decode().replace("\n", "\r\n"),
        base64.urlsafe_b64encode(IMAGE).decode().rstrip("="),
        f"data:image/png;base64,{plain}",
    ):
        assert classify(server, text).json()["result"] == expected["result"]
    named = classify(server, plain, f"/v1/models/colours/versions/1{CLASSIFY}")
    assert named.json()["result"] == expected["result"]


def test_errors_have_paddlexs_form(server):
    assert_paddlex_error(server.post(CLASSIFY, {}), 422, "'image' is missing")
    assert_paddlex_error(server.http.post(CLASSIFY, content=b"{"), 422, "not valid JSON")
    assert_paddlex_error(classify(server, "photo.jpg"), 422, "base64")
    assert_paddlex_error(classify(server, "AAAA"), 422, "image")
    assert_paddlex_error(classify(server, "AAAA", headers={"authorization": ""}), 401, "key")
    assert_paddlex_error(server.post("/ocr", {"file": "AAAA"}), 404, "no model has the task")
    for path in ("/predict/ocr_system", "/predict/other"):
        reply = server.post(path, {"images": ["AAAA"]})
        assert (reply.status_code, reply.json()["status"]) == (200, "111")


@pytest.mark.parametrize("path", ["/image", "/moved"])
def test_a_file_is_fetched_from_an_allowed_host(server, files, path):
    expected = classify(server, base64.b64encode(IMAGE).decode()).json()["result"]
    assert classify(server, files.url + path).json()["result"] == expected


def test_other_hosts_ports_and_schemes_are_never_asked(server, files):
    files.asked.clear()
    assert_paddlex_error(classify(server, f"{server.url}/health"), 422, "--url-hosts")
    assert_paddlex_error(classify(server, f"ftp{files.url[4:]}/image"), 422, "scheme is 'ftp'")
    assert_paddlex_error(classify(server, f"{files.url}/away"), 422, "another host")
    assert files.asked == ["/away"]


@pytest.mark.parametrize(
    ("path", "status", "text"),
    [("/missing", 422, "answered 404"), ("/loop", 422, "5 times"), ("/large", 413, "--max-body")],
)
def test_a_fetch_that_fails_says_why(server, files, path, status, text):
    assert_paddlex_error(classify(server, files.url + path), status, text)


def test_a_fetch_ends_with_its_request(server, files):
    assert classify(server, f"{files.url}/image").is_success  # The first one imports a library.
    reply = classify(server, f"{files.url}/stalled", headers={"x-request-timeout": "1"})
    assert_paddlex_error(reply, 504, "deadline")
    assert "/stalled" not in files.asked or files.was_left.wait(PATIENCE)
