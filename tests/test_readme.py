"""The README's examples run."""

import json
import re
import subprocess

import jitserve
from tests.manual.hub import ocr_hub
from tests.manual.markdown import ROOT

README = (ROOT / "README.md").read_text()


def test_the_opening_commands_read_a_page(serve):
    sources = re.search(r"^jitserve serve (hf:\S+) (hf:\S+)$", README, re.M).groups()
    with ocr_hub() as env:
        server = serve(*sources, env=env)
    curl = re.search(r"^curl .*/ocr/.*", README, re.M)[0].replace("127.0.0.1:8000", server.address)
    reply = json.loads(subprocess.check_output(curl.split(), cwd=ROOT))
    assert reply["outputs"]["result"][0]["text"] == "CORNER BAKERY"


def test_the_python_example_prints_a_label(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(re.search(r"```python\n(import jitserve.*?)```", README, re.DOTALL)[1], {})
    assert capsys.readouterr().out.strip() in set("0123456789")


def test_the_public_names_are_the_released_ones():
    functions = {"export", "function", "load", "split", "summarize"}
    classes = {"AsyncClient", "Client", "Context", "Engine", "Function", "Graph", "Layer"}
    kinds = "Call Deadline Device Forbidden Graph Input Load NotFound Tolerance TooLarge"
    errors = {f"{kind}Error" for kind in f"{kinds} Unauthorized Unavailable Unsupported".split()}
    assert set(jitserve.__all__) == functions | classes | errors | {"Error", "TensorSpec"}
    assert all(issubclass(getattr(jitserve, name), jitserve.Error) for name in errors)
    assert all(callable(getattr(jitserve, name)) for name in jitserve.__all__)
