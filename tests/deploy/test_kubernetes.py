"""The manifests against the real schemas, and their containers' commands against the server."""

import tomllib
from functools import cache

import pytest
import yaml

from jitserve.settings import Settings
from tests.deploy.programs import DEPLOY, ROOT, kustomize, output
from tests.deploy.schemas import NEWEST, OLDEST, mistakes

FOLDERS = sorted(folder.name for folder in (DEPLOY / "kubernetes").iterdir())


@cache
def _built(folder):
    return output(*kustomize(), DEPLOY / "kubernetes" / folder)


def built(folder):
    return {resource["kind"]: resource for resource in yaml.safe_load_all(_built(folder))}


def pod_of(folder):
    return built(folder)["Deployment"]["spec"]["template"]["spec"]


def kserve(name):
    return yaml.safe_load((DEPLOY / "kserve" / f"{name}.yaml").read_text())


def variables(container):
    return {each["name"]: each["value"] for each in container["env"] if "value" in each}


def seconds_to_stop(container):
    given = variables(container).items()
    settings = Settings(**{name[9:].lower(): v for name, v in given if "CACHE" not in name})
    return settings.drain_delay + settings.grace + 1


@pytest.mark.parametrize("kubernetes", [OLDEST, NEWEST])
@pytest.mark.parametrize("folder", FOLDERS)
def test_kustomize_builds_valid_resources(folder, kubernetes):
    resources = built(folder)
    assert len(resources) == 4
    assert [each for kind in resources for each in mistakes(resources[kind], kubernetes)] == []


@pytest.mark.parametrize("name", ["serving-runtime", "inference-service"])
def test_kserves_resources_are_valid(name):
    assert mistakes(kserve(name)) == []


def test_the_schemas_catch_mistakes():
    deployment, runtime = built("base")["Deployment"], kserve("serving-runtime")
    deployment["spec"]["template"]["spec"]["containers"][0]["readinesProbe"] = {}
    runtime["spec"]["containers"][0]["env"][0]["value"] = 7
    runtime["spec"]["supportedModelFormats"][0]["autoselect"] = True
    service = kserve("inference-service")
    del service["spec"]["predictor"]["model"]["modelFormat"]
    assert [len(mistakes(each)) for each in (deployment, runtime, service)] == [1, 2, 1]


def test_the_service_budget_and_autoscaler_find_the_pods():
    base = built("base")
    labels = base["Deployment"]["spec"]["template"]["metadata"]["labels"]
    assert base["Service"]["spec"]["selector"] == labels
    assert base["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == labels
    target = base["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]
    assert target["name"] == base["Deployment"]["metadata"]["name"]
    (container,) = pod_of("base")["containers"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    assert {port["targetPort"]: port["port"] for port in base["Service"]["spec"]["ports"]} == ports
    assert ports["http"] == Settings.model_fields["port"].default
    assert ports["grpc"] == int(variables(container)["JITSERVE_GRPC_PORT"])


@pytest.mark.parametrize("name", [*FOLDERS, "serving-runtime"])
def test_no_pod_starts_without_keys_unless_that_is_chosen(name):
    (container,) = (pod_of(name) if name in FOLDERS else kserve(name)["spec"])["containers"]
    secrets = {each["name"]: each["valueFrom"] for each in container["env"] if "valueFrom" in each}
    if name == "without-keys":
        assert (secrets, container.get("envFrom")) == ({}, None)
    else:
        required = {"secretKeyRef": {"name": "jitserve", "key": "JITSERVE_API_KEYS"}}
        assert secrets == {"JITSERVE_API_KEYS": required}
        assert "optional" not in yaml.safe_dump(container)


def test_a_bucket_is_followed_and_downloaded_to_a_volume():
    pod = pod_of("with-bucket")
    (container,) = pod["containers"]
    assert container["args"] == ["serve", "s3://YOUR-BUCKET/models", "--watch"]
    (mount,) = (each for each in container["volumeMounts"] if "/var/cache" in each["mountPath"])
    assert f"JITSERVE_CACHE_DIR={mount['mountPath']}" in (ROOT / "Dockerfile").read_text()
    assert mount["name"] in [each["name"] for each in pod["volumes"] if "emptyDir" in each]


def test_a_pod_is_given_time_to_drain():
    pod = pod_of("base")
    assert seconds_to_stop(pod["containers"][0]) < pod["terminationGracePeriodSeconds"]
    assert seconds_to_stop(kserve("serving-runtime")["spec"]["containers"][0]) < 30


def test_the_images_are_of_this_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    pods = [*map(pod_of, FOLDERS), kserve("serving-runtime")["spec"]]
    images = {pod["containers"][0]["image"] for pod in pods}
    assert images == {f"jitserve:{version}", f"jitserve:{version}-gpu"}


@pytest.mark.slow
def test_the_runtime_names_the_model_after_its_service_and_probes_need_no_key(serve):
    runtime, service = kserve("serving-runtime"), kserve("inference-service")
    assert service["spec"]["predictor"]["model"]["runtime"] == runtime["metadata"]["name"]
    name, (container,) = service["metadata"]["name"], runtime["spec"]["containers"]
    command, *arguments = (
        each.replace("{{.Name}}", name)
        .replace("/mnt/models", str(ROOT / "models" / "digits"))
        .replace(f"--port={container['ports'][0]['containerPort']}", "--port=0")
        for each in container["args"]
    )
    assert command == "serve"
    server = serve(*arguments, env=variables(container) | {"JITSERVE_API_KEYS": "k" * 32})
    key = {"authorization": f"Bearer {'k' * 32}"}
    assert server.get("/v1/models", headers=key).json()["models"] == [name]
    assert server.get(f"/v2/models/{name}/ready", headers=key).status_code == 200
    for each in (container, *pod_of("base")["containers"]):
        for probe in (each[field] for field in each if field.endswith("Probe")):
            assert server.get(probe["httpGet"]["path"]).status_code == 200
    server.process.kill()
