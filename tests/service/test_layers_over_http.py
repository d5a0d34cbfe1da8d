"""Every saved layer gives Paddle's own answers through each way of calling it."""

import asyncio

import pytest
import tritonclient.http as triton
import tritonclient.http.aio as triton_aio
from tritonclient.utils import np_to_triton_dtype

from tests.layers import ALL, LAYERS, LOADABLE, REFUSED, assert_matches, cases, manifest
from tests.published import EXPECTED, published
from tests.serving import Server

pytestmark = pytest.mark.slow

OCR = ["ppocrv4_det", "ppocrv4_rec", "ppocrv2_cls"]


def model(layer):
    return layer.replace("/", "-")


@pytest.fixture(scope="module")
def server():
    layers = [f"{model(layer)}={LAYERS / layer}" for layer in ALL]
    with Server(*layers, *(f"{name}={published(name)}" for name in OCR)) as running:
        yield running


def triton_inputs(module, metadata, arrays, binary=True):
    return [
        module.InferInput(
            spec["name"], list(array.shape), np_to_triton_dtype(array.dtype)
        ).set_data_from_numpy(array, binary)
        for spec, array in zip(metadata["inputs"], arrays, strict=True)
    ]


def triton_call(server, name, arrays, binary=True):
    with triton.InferenceServerClient(server.address) as client:
        metadata = client.get_model_metadata(name)
        names = [spec["name"] for spec in metadata["outputs"]]
        outputs = None if binary else [triton.InferRequestedOutput(each, False) for each in names]
        result = client.infer(
            name, triton_inputs(triton, metadata, arrays, binary), outputs=outputs
        )
    return [result.as_numpy(each) for each in names]


@pytest.mark.parametrize("layer", LOADABLE)
def test_functions_match_paddle(server, layer):
    for function, inputs, outputs in cases(LAYERS / layer):
        name = f"{model(layer)}.{function}"
        assert_matches(server.call(model(layer), function, *inputs), outputs)
        assert_matches(triton_call(server, name, inputs), outputs)
        assert_matches(triton_call(server, name, inputs, binary=False), outputs)


@pytest.mark.parametrize("layer", LOADABLE)
def test_attributes_match_paddle(server, layer):
    served = server.get(f"/v1/models/{model(layer)}/attributes").json()
    assert served == {"attributes": manifest(LAYERS / layer)["attributes"]}


@pytest.mark.parametrize("name", OCR)
def test_published_models_match_paddle(server, name):
    for function, inputs, outputs in cases(EXPECTED / name):
        assert_matches(server.call(name, function, *inputs), outputs, atol=1e-3)
        assert_matches(triton_call(server, name, inputs), outputs, atol=1e-3)


def test_the_asyncio_client_works_with_its_defaults(server):
    function, inputs, outputs = next(cases(LAYERS / "paddle3/two_tower"))

    async def call(name):
        async with triton_aio.InferenceServerClient(server.address) as client:
            assert await client.is_server_live() and await client.is_model_ready(name)
            metadata = await client.get_model_metadata(name)
            result = await client.infer(name, triton_inputs(triton_aio, metadata, inputs))
            return [result.as_numpy(spec["name"]) for spec in metadata["outputs"]]

    assert_matches(asyncio.run(call(f"paddle3-two_tower.{function}")), outputs)


@pytest.mark.parametrize(("layer", "cause"), REFUSED.items())
def test_a_refused_layer_says_why_while_the_others_serve(server, layer, cause):
    reply = server.post(f"/v1/models/{model(layer)}/functions/forward", {"inputs": [[0] * 8]})
    assert (reply.status_code, cause in reply.json()["error"]) == (503, True)
    assert cause in server.get("/health").json()["models"][model(layer)]["errors"][0]
    assert server.get("/v2/health/ready").status_code == 503
    assert server.get("/v2/health/live").status_code == 200


def test_every_example_in_the_docs_works(server):
    paths = server.get("/openapi.json").json()["paths"]
    called = 0
    for path, operations in paths.items():
        if "/functions/" in path and "{" not in path:
            example = operations["post"]["requestBody"]["content"]["application/json"]["example"]
            assert server.post(path, example).status_code == 200, path
            called += 1
    assert called > len(LOADABLE)
