"""The Python examples in the docs run as they are written."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize(("page", "result"), [("graphs.md", "scores"), ("python.md", "merged")])
def test_the_examples_of_a_page_run_in_order(page, result, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").symlink_to(ROOT / "models")
    names = {}
    for example in re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/reference" / page).read_text(), re.S
    ):
        exec(example, names)
    assert len(names[result]) == 2
