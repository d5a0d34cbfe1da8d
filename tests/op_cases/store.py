"""The stored cases: one archive for each family and dialect, with a layer's folder a case."""

import io
import tarfile
from pathlib import Path

STORED = Path(__file__).parent / "stored"


def read_archive(path):
    """Return {case: {file name: bytes}}."""
    cases = {}
    with tarfile.open(path) as archive:
        for member in archive:
            name, file = member.name.rsplit("/", 1)
            cases.setdefault(name, {})[file] = archive.extractfile(member).read()
    return cases


def write_archive(path, cases):
    partial = path.with_suffix(".partial")
    with tarfile.open(partial, "w:xz") as archive:
        for name, files in sorted(cases.items()):
            for file, contents in sorted(files.items()):
                member = tarfile.TarInfo(f"{name}/{file}")
                member.size = len(contents)
                archive.addfile(member, io.BytesIO(contents))
    partial.replace(path)


def unpack(files, folder):
    for file, contents in files.items():
        (folder / file).write_bytes(contents)
    return folder
