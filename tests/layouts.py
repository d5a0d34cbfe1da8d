"""Copies of saved layers for a test to change, among them the layouts in data/formats."""

import shutil
from pathlib import Path

from tests.layers import DIALECTS, LAYERS
from tests.op_cases.store import read_archive

LAYOUTS = {
    f"{dialect}/{name}": files
    for dialect in DIALECTS
    for name, files in read_archive(
        Path(__file__).parent / f"data/formats/{dialect}.tar.xz"
    ).items()
}


def unpack_layout(name, root):
    folder = root / Path(name).name
    for file, contents in LAYOUTS[name].items():
        path = folder.joinpath(*file.split("|"))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents)
    return folder


def copy_layer(name, root):
    return Path(shutil.copytree(LAYERS / name, root / Path(name).name))
