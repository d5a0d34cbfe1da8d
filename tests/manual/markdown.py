"""The manual's pages, and the little Markdown that its generators and tests need."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [*ROOT.glob("*.md"), *DOCS.rglob("*.md"), *ROOT.glob("examples/*/README.md")]


def code(*names):
    return ", ".join(f"`{name}`" for name in names if name)


def table(header, rows):
    """Its lines, and an empty one."""
    cells = [header, ["---"] * len(header), *rows]
    return [
        *(f"| {' | '.join(cell.replace('|', '&#124;') for cell in row)} |" for row in cells),
        "",
    ]


def code_blocks(page):
    """Pairs of a language and a text."""
    return re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}
