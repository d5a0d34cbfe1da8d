"""The README's example runs, its links hold, and the docs list the whole public surface."""

import json
import re
import subprocess
from pathlib import Path

import jitserve
from jitserve.settings import Settings
from tests.published import published
from tests.service.sources.servers import Site, files_of, running

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*/README.md")]


def test_the_opening_commands_read_a_page(serve):
    """A hub on loopback offers PP-OCRv4's published folders under the README's names."""
    text = PAGES[0].read_text()
    detector, recogniser = re.search(r"^jitserve serve (hf:\S+) (hf:\S+)$", text, re.M).groups()
    alphabet = published("ppocr_alphabet").read_text().split("\n")
    settings = {"PostProcess": {"name": "CTCLabelDecode", "character_dict": alphabet}}
    yml = {"inference.yml": json.dumps(settings, ensure_ascii=False).encode()}
    hub = Site()
    hub.add_repository(detector.removeprefix("hf://"), files_of(published("ppocrv4_det")))
    hub.add_repository(recogniser.removeprefix("hf://"), files_of(published("ppocrv4_rec")) | yml)
    with running(hub) as url:
        server = serve(detector, recogniser, env={"HF_ENDPOINT": url})
    curl = re.search(r"^curl .*/ocr/.*", text, re.M)[0].replace("127.0.0.1:8000", server.address)
    reply = json.loads(subprocess.check_output(curl.split(), cwd=ROOT))
    assert reply["outputs"]["result"][0]["text"] == "CORNER BAKERY"


def test_the_python_example_prints_a_label(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(re.search(r"```python\n(import jitserve.*?)```", PAGES[0].read_text(), re.DOTALL)[1], {})
    assert capsys.readouterr().out.strip() in set("0123456789")


def test_every_link_leads_to_a_file_and_a_heading():
    for page in PAGES:
        for file, anchor in re.findall(
            r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()
        ):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                slugs = [
                    re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
                ]
                assert anchor in slugs, f"{page.name}: {file}#{anchor}"


def test_every_setting_and_public_name_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    for name in Settings.model_fields:
        assert f"`--{name.replace('_', '-')}`" in text or f"JITSERVE_{name.upper()}" in text
    assert [name for name in jitserve.__all__ if name not in text] == []


def test_the_public_names_are_the_released_ones():
    functions = {"export", "function", "load", "split", "summarize"}
    classes = {"AsyncClient", "Client", "Context", "Engine", "Function", "Graph", "Layer"}
    kinds = "Call Deadline Device Forbidden Graph Input Load NotFound Tolerance TooLarge"
    errors = {f"{kind}Error" for kind in f"{kinds} Unauthorized Unavailable Unsupported".split()}
    assert set(jitserve.__all__) == functions | classes | errors | {"Error", "TensorSpec"}
    assert all(issubclass(getattr(jitserve, name), jitserve.Error) for name in errors)
    assert all(callable(getattr(jitserve, name)) for name in jitserve.__all__)
