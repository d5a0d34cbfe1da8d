"""URLs and the hub."""

import base64
import hashlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import jitserve
from jitserve.cli.pull import pull
from jitserve.repository.sources import hub
from jitserve_engines.errors import LoadError
from tests.layers import LAYERS
from tests.onnx_models import lookup
from tests.service.sources.servers import Site, amounts, fetched, files_of, opened, packed, running
from tests.service.updating import answer, load


@pytest.fixture
def url(site, adds):
    site.files["/m.tar.gz"] = packed({"model.onnx": adds[1]})
    return f"{site.url}/m.tar.gz"


@pytest.fixture
def the_hub(site, monkeypatch):
    """The library has read its variables already, and servers have yet to."""
    template = site.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setenv("HF_ENDPOINT", site.url)
    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", site.url)
    monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    assert hub.HfApi().endpoint == site.url
    return site


def test_a_file_is_downloaded_once_and_again_when_it_changes(site, url, adds):
    with ThreadPoolExecutor(3) as pool:
        source, *_ = pool.map(fetched, [url, f"{url}?X-Amz-Signature=1", f"{url}?sig=2"])
    assert (amounts(source), len(site.downloads)) == ({"m": 1}, 1)
    assert opened(f"{url}?id=2").path != source.path
    site.files["/m.tar.gz"] = packed({"model.onnx": adds[2]}, "zip")
    site.files["/net.onnx"] = adds[3]
    assert amounts(fetched(url)) | amounts(fetched(f"{site.url}/net.onnx")) == {"m": 2, "net": 3}


def test_a_broken_transfer_is_tried_again_and_never_kept(site, url, tmp_path):
    site.faults = ["cut"] * 3
    with pytest.raises(LoadError, match="cannot fetch"):
        fetched(url)
    assert files_of(tmp_path / "cache") == {}
    site.faults = [503, "cut"]
    assert amounts(fetched(url)) == {"m": 1}


def test_digests_and_the_limit_are_checked(site, url):
    data = site.files["/m.tar.gz"]
    with pytest.raises(LoadError, match="larger than the limit of 9 bytes"):
        fetched(url, max_download=9)
    with pytest.raises(LoadError, match="does not match its sha256"):
        fetched(f"{url}#sha256={'0' * 64}")
    site.faults = ["flip"] * 3
    site.headers["/m.tar.gz"] = {
        "Content-MD5": base64.b64encode(hashlib.md5(data).digest()).decode()
    }
    with pytest.raises(LoadError, match="does not match its md5"):
        fetched(url)
    fetched(pinned := f"{url}#sha256={hashlib.sha256(data).hexdigest()}")
    site.is_down = True
    assert amounts(fetched(pinned)) == {"m": 1}


def test_a_password_follows_no_redirect_to_another_server(site, adds):
    with running(other := Site()) as elsewhere:
        other.files["/file"] = packed({"model.onnx": adds[1]})
        site.headers["/m.tar"] = {"Location": f"{elsewhere}/file"}
        assert amounts(fetched(site.url.replace("//", "//me:secret@") + "/m.tar")) == {"m": 1}
    assert site.requests[0][1].startswith("Basic ") and other.requests == [("/file", None)]


@pytest.mark.parametrize(
    "text",
    [
        "az://models/m?sig=secret",
        "hf://secret@org/name",
        "hf://org/name?token=secret",
        "http://me:secret/x@127.0.0.1/m.tar",
        "http://127.0.0.1/m.tar#secret",
        "'http://me:secret@127.0.0.1/m.tar'",
        "=http://127.0.0.1/m.tar?sig=secret",
        "org/name=http://me:secret@127.0.0.1/m.tar",
    ],
)
def test_a_malformed_url_is_not_repeated(text):
    with pytest.raises(LoadError) as caught:
        opened(text)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("end", ["%3Fsig=secret", "&sig=secret", ";jsessionid=secret"])
def test_parameters_in_a_path_are_not_shown(end):
    source = opened(f"http://127.0.0.1/R&D/m.tar{end}")
    assert (source.location, source.path.name) == ("http://127.0.0.1/R&D/m.tar", "m")


def test_only_the_files_that_are_loaded_come_from_the_hub(the_hub, adds):
    needed = ["1_Pooling/config.json", "config.json", "modules.json", "tokenizer.json"]
    others = ["README.md", "model.safetensors", "vocab.txt", ".gitattributes", "train.py"]
    others += ["onnx/model_int8.onnx", "onnx/tokenizer.json", "openvino/model.bin", "../../x.json"]
    files = {**dict.fromkeys(needed + others, b"{}"), "onnx/model.onnx": adds[1]}
    the_hub.add_repository("org/mini", files)
    source = fetched("hf://org/mini")
    assert set(files_of(source.path)) == {*needed, "onnx/model.onnx"}
    assert (amounts(source), len(the_hub.downloads)) == ({"mini": 1}, 5)
    assert {header for _, header in the_hub.requests} == {"Bearer dummy-secret"}
    the_hub.add_repository("org/mini", {**files, "onnx/model.onnx": adds[2]})
    assert (amounts(fetched("hf://org/mini")), len(the_hub.downloads)) == ({"mini": 2}, 6)
    the_hub.add_repository("org/mini", {**files, "onnx/model_int8.onnx": adds[3]}, "refs/pr/1")
    assert amounts(fetched("hf://org/mini/onnx/model_int8.onnx@refs/pr/1")) == {"model_int8": 3}


def test_a_hubs_settings_versions_and_external_weights_are_followed(the_hub, tmp_path):
    layer = files_of(LAYERS / "paddle3/multi_combined")
    versions = {f"{n}/{name}": data for n in (1, 2) for name, data in layer.items()}
    the_hub.add_repository("org/layer", {**versions, "jitserve.toml": b"versions = [1]"})
    own = {f"1/{name}" for name in layer if name.startswith("model.")}
    assert set(files_of(fetched("hf://org/layer").path)) == {"jitserve.toml", *own}
    model = onnx.load(lookup(tmp_path / "inline") / "model.onnx")
    (tmp_path / "split").mkdir()
    options = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(model, tmp_path / "split/model.onnx", convert_attribute=True, **options)
    the_hub.add_repository("org/split", files_of(tmp_path / "split"))
    path = fetched("hf://org/split").path
    assert set(files_of(path)) == {"model.onnx", "weights"}
    assert jitserve.load(path).forward(np.array([[3]]))[0] == 30


def test_a_hubs_paddle_model_comes_with_its_yml_and_the_labels_that_it_names(the_hub):
    layer = files_of(LAYERS / "paddle3/multi_combined")
    yml = b"PostProcess: {Topk: {class_id_map_file: lists/birds.txt}}"
    needed = {"inference.yml": yml, "lists/birds.txt": b"wren"}
    the_hub.add_repository("org/birds", {**layer, **needed, "lists/other.txt": b"x"})
    assert set(files_of(fetched("hf://org/birds").path)) - set(layer) == set(needed)


def test_the_hubs_failures_are_named(the_hub, adds):
    the_hub.add_repository("org/torch", {"model.safetensors": b"x"})
    the_hub.add_repository("org/m", {"model.onnx": adds[1]})
    the_hub.faults = ["flip"] * 3
    for name, cause in (("torch", "PyTorch weights"), ("absent", "404"), ("m", "its sha256")):
        with pytest.raises(LoadError, match=f"hf://org/{name}: .*{cause}"):
            fetched(f"hf://org/{name}")


@pytest.mark.slow
def test_what_was_pulled_is_served_without_the_network_and_no_key_shows(
    serve, the_hub, url, adds, capsys
):
    the_hub.add_repository("org/hubbed", {"model.onnx": adds[2]})
    signed = url.replace("//", "//me:secret@") + "?X-Amz-Signature=secret"
    pull(paths := [f"web={signed}", "hf://org/hubbed"])
    printed = "".join(capsys.readouterr())
    assert "(100%)" in printed
    the_hub.is_down = True
    with pytest.raises(LoadError, match="cannot fetch") as caught:
        pull(paths)
    server = serve(*paths, "--log-level", "debug", env={"JITSERVE_ADMIN_KEYS": "root"})
    assert (answer(server, "web"), answer(server, "hubbed")) == ((1, 1), (1, 2))
    health, refused = server.get("/health"), load(server, "web")
    assert (health.json()["status"], health.json()["ready"]) == ("degraded", True)
    assert (refused.status_code, "cached copy" in refused.text) == (400, True)
    shown = [printed, str(caught.value), health.text, refused.text, server.get("/metrics").text]
    assert "secret" not in "".join([*shown, server.log])
    the_hub.is_down = False
    the_hub.files["/m.tar.gz"] = packed({"model.onnx": adds[3]})
    assert (load(server, "web").status_code, answer(server, "web")) == (200, (1, 3))
