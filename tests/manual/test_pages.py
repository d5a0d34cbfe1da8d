"""Links hold, in the manual and wherever else a page is named, and no page is left out."""

import re

import pytest

import jitserve
from tests.manual.markdown import DOCS, PAGES, ROOT, anchors

NAMING_PAGES = ["service", "engines", "deploy", "examples", "benchmarks", "models", "tests", ".ci"]


def links(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)\s]+))?\)", page.read_text()):
        yield (page.parent / file).resolve() if file else page, anchor


def mentions():
    """Of a page's path, in a message, a comment or a recipe."""
    files = [*ROOT.iterdir(), *(file for name in NAMING_PAGES for file in (ROOT / name).rglob("*"))]
    for file in files:
        if file.is_file() and "__pycache__" not in file.parts:
            for path, anchor in re.findall(
                rb"\b(docs/[\w/-]+\.md)(?:#([\w-]+))?", file.read_bytes()
            ):
                yield file, ROOT / path.decode(), anchor.decode()


def leads_somewhere(target, anchor):
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_link_leads_to_a_file_and_a_heading():
    found = [(page, *link) for page in PAGES for link in links(page)]
    assert len(found) > 100
    assert [each for each in found if not leads_somewhere(*each[1:])] == []


def test_every_page_that_other_files_name_exists():
    found = list(mentions())
    assert any(file.suffix == ".py" for file, _, _ in found)
    assert [each for each in found if not leads_somewhere(*each[1:])] == []


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    listed = {target for target, _ in links(index)}
    assert {page.resolve() for page in DOCS.rglob("*.md") if page != index} - listed == set()


@pytest.mark.parametrize("name", jitserve.__all__)
def test_every_public_name_is_documented(name):
    assert any(name in page.read_text() for page in PAGES)
