"""Write the parts of docs/reference that the code can give: `make docs`."""

import argparse
import sys

from tests.manual import commands, metrics, ops, settings
from tests.manual.markdown import DOCS

MARKER = "<!-- `make docs` writes what follows. -->\n"
GENERATORS = {
    "commands.md": commands.lines,
    "settings.md": settings.lines,
    "metrics.md": metrics.lines,
    "ops.md": ops.lines,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only fail if a page is outdated")
    only_check = parser.parse_args().check
    for name, lines in GENERATORS.items():
        page = DOCS / "reference" / name
        text = page.read_text()
        current = "\n".join([text.partition(MARKER)[0] + MARKER, *lines()])
        if not only_check:
            page.write_text(current)
        elif text != current:
            sys.exit(f"{name} is outdated. Run `make docs`.")


if __name__ == "__main__":
    main()
