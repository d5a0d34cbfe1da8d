"""Buckets, against moto's S3 server and an emulator of Google Cloud Storage."""

import re
import secrets
from functools import partial
from http.server import HTTPServer
from types import SimpleNamespace

import pytest

from jitserve.repository.scanning.scan import scan
from jitserve.repository.sources import bucket as buckets
from jitserve_engines.errors import LoadError
from tests.layers import LAYERS
from tests.service.sources.servers import amounts, fetched, files_of, opened, packed, running
from tests.service.updating import answer, await_answer, under_load
from tests.serving import wait_until

pytestmark = pytest.mark.slow  # The libraries take seconds to import.


@pytest.fixture(autouse=True)
def no_settling(monkeypatch):
    monkeypatch.setattr(buckets, "_SETTLE_SECONDS", 0)


@pytest.fixture
def s3(monkeypatch):
    """Listings have two keys a page. `spoil` may change any reply."""
    import boto3
    from moto.moto_server.werkzeug_app import create_backend_app
    from werkzeug import Request, Response
    from werkzeug.serving import make_server

    moto, name = create_backend_app("s3"), f"models-{secrets.token_hex(4)}"
    bucket = SimpleNamespace(url=f"s3://{name}", spoil=lambda request, reply: None)

    @Request.application
    def application(request):
        reply = Response.from_app(moto, request.environ, buffered=True)
        return bucket.spoil(request, reply) or reply

    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "2")
    with running(make_server("127.0.0.1", 0, application, threaded=True)) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        client = boto3.Session().client("s3")
        client.create_bucket(Bucket=name)
        bucket.put = lambda key, data: client.put_object(Bucket=name, Key=key, Body=data)
        bucket.delete = lambda key: client.delete_object(Bucket=name, Key=key)
        yield bucket


@pytest.fixture
def gcs(monkeypatch):
    from gcp_storage_emulator.handlers.buckets import create_bucket
    from gcp_storage_emulator.server import RequestHandler
    from gcp_storage_emulator.storage import Storage
    from google.cloud.storage import Client

    create_bucket("models", storage := Storage(use_memory_fs=True))
    with running(HTTPServer(("127.0.0.1", 0), partial(RequestHandler, storage))) as url:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", url)
        blob = Client(project=None).bucket("models").blob
        yield SimpleNamespace(
            url="gs://models",
            put=lambda key, data: blob(key).upload_from_string(data),
            delete=lambda key: blob(key).delete(),
        )


@pytest.fixture(params=["s3", "gcs"])
def bucket(request):
    return request.getfixturevalue(request.param)


def test_a_key_means_what_a_path_does(bucket, adds):
    files = {
        "all/a/1/model.onnx": adds[1],
        "all/a/2/model.onnx": adds[2],
        "all/b 模/x.onnx": adds[3],
    }
    files |= {"all-old/c/model.onnx": adds[4], "m.tar.gz": packed({"model.onnx": adds[4]})}
    files |= dict.fromkeys(["all/.new/model.onnx", "all/a/train.log", "all/a/jitserve.toml"], b" ")
    for key, data in files.items():
        bucket.put(key, data)
    meanings = {
        "all/": {"a": 2, "b 模": 3},
        "all/a": {"a": 2},
        "all/a/1": {"a": 1},
        "all/b 模/x": {"x": 3},
        "all/b 模/x.onnx": {"x": 3},
        "m.tar.gz": {"m": 4},
    }
    assert {key: amounts(fetched(f"{bucket.url}/{key}")) for key in meanings} == meanings
    assert len(files_of(fetched(f"{bucket.url}/all").path)) == 4
    assert (fetched(f"{bucket.url}/all/a/1").path.parent / "jitserve.toml").exists()
    for url, cause in ((f"{bucket.url}/al", "no object"), (f"{bucket.url}-absent", "404")):
        with pytest.raises(LoadError, match=cause):
            fetched(url)


def test_a_change_leaves_other_models_as_they_are_and_old_files_go(bucket, adds, tmp_path):
    for name, data in files_of(LAYERS / "paddle3/mlp", "steady/").items():
        bucket.put(name, data)
    source = fetched(bucket.url)
    before = scan([source.root]).models
    for amount in adds:
        bucket.put("m/model.onnx", adds[amount])
        source.fetch()
        assert (source.path / "m/model.onnx").read_bytes() == adds[amount]
    bucket.delete("m/model.onnx")
    source.fetch()
    assert scan([source.root]).models == before
    assert adds[3] not in files_of(tmp_path / "cache").values()


def test_python_finds_the_files_beside_it_and_is_not_loaded_again_for_others(s3):
    for key in ("functions.py", "m/functions.py", "m/data/words.txt", "m/1/model.onnx"):
        s3.put(key, key)
    source = fetched(s3.url)
    before = scan([source.root], allow_python=True).models["m"].versions[1]
    for key in ("m/2/model.onnx", "m/jitserve.toml", "other/model.onnx"):
        s3.put(key, b"")
        source.fetch()
    assert scan([source.root], allow_python=True).models["m"].versions[1] == before
    assert before.code.read_text() == "m/functions.py"
    assert (before.code.resolve().parent / "data/words.txt").read_text() == "m/data/words.txt"
    s3.put("m/data/words.txt", "new")
    source.fetch()
    assert (before.code.resolve().parent / "data/words.txt").read_text() == "new"


def test_keys_cannot_leave_the_cache_and_damage_is_noticed(s3, adds, tmp_path):
    for key in ("m/model.onnx", "m/", "m//extra", "m/../../../../../../escaped"):
        s3.put(key, adds[1])

    def flip(request, reply):
        if request.path.endswith(".onnx"):
            reply.data = reply.data[:-1] + b"?"
            for name in [name for name, _ in reply.headers if "checksum" in name.lower()]:
                del reply.headers[name]

    s3.spoil = flip
    with pytest.raises(LoadError, match=r"model\.onnx: .* md5"):
        fetched(s3.url)
    assert not opened(s3.url).has_files
    s3.spoil = lambda request, reply: None
    assert amounts(fetched(s3.url)) == {"m": 1}
    assert not list(tmp_path.rglob("escaped"))
    with pytest.raises(LoadError, match="no credentials") as caught:
        opened("s3://id:se/cret@models/m")
    assert "cret" not in str(caught.value)


def failing(request, reply):
    reply.status_code, reply.data = 500, b""


def failing_on_page_two(request, reply):
    if "continuation-token" in request.args:
        failing(request, reply)


def without_a_next_page(request, reply):
    reply.data = re.sub(rb"<NextContinuationToken>.*</NextContinuationToken>", b"", reply.data)


def silently_short(request, reply):
    if "list-type" in request.args:
        reply.data = reply.data.replace(b"<IsTruncated>true", b"<IsTruncated>false")


def empty(request, reply):
    reply.data = re.sub(rb"(?s)<Contents>.*</Contents>", b"", reply.data)


@pytest.mark.parametrize(
    "fault", [failing, failing_on_page_two, without_a_next_page, silently_short, empty]
)
def test_a_failed_or_partial_listing_takes_no_model_away(s3, adds, fault):
    for name in "abc":
        s3.put(f"{name}/model.onnx", adds[1])
    source = fetched(s3.url)
    s3.spoil = fault
    source.refresh()
    assert "cached copy" in source.problem
    assert list(scan([source.root]).models) == ["a", "b", "c"]


def test_watch_follows_a_bucket_through_an_outage(serve, s3, adds):
    for name in "abm":
        s3.put(f"live/{name}/1/model.onnx", adds[1])
    server = serve(f"{s3.url}/live", "--watch")
    with under_load(server, "m") as seen:
        s3.spoil = failing_on_page_two
        wait_until(lambda: server.get("/health").json()["errors"])
        assert server.get("/v2/health/ready").is_success
        s3.put("live/m/2/model.onnx", adds[2])
        s3.delete("live/b/1/model.onnx")
        s3.spoil = lambda request, reply: None
        await_answer(server, "m", (2, 2))
        await_answer(server, "b", 404)
    assert seen <= {(1, 1), (2, 2)} and answer(server, "a") == (1, 1)
    assert server.metric("jitserve_loads_total", model="a") == 1
    assert server.get("/health").json()["errors"] == []
    assert "dummy-" not in server.log


def test_a_google_bucket_is_served_and_followed(serve, gcs, adds):
    gcs.put("all/m/1/model.onnx", adds[1])
    server = serve(f"{gcs.url}/all", "--watch", "--workers", 2)
    assert answer(server, "m") == (1, 1)
    gcs.put("all/m/2/model.onnx", adds[2])
    wait_until(lambda: answer(server, "m") == (2, 2))
    gcs.put("all/m/jitserve.toml", b"traffic = { 1 = 100, 2 = 0 }")
    wait_until(lambda: answer(server, "m") == (1, 1))
