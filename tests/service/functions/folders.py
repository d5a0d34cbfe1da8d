"""Model folders with Python functions, and short ways to call them."""

import shutil
from pathlib import Path

CODE = Path(__file__).parent / "code"


def copy_code(name, folder):
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(CODE / f"{name}.py", folder / "functions.py")
    return folder


def write_code(folder, text):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "functions.py").write_text(f"import jitserve\n{text}\n")
    return folder


def route(name):
    return "/v1/models/{}/functions/{}".format(*name.split("."))


def post(server, name, /, headers=None, **inputs):
    return server.post(route(name), {"inputs": inputs}, headers=headers)


def result(reply):
    assert reply.status_code == 200, reply.text
    return reply.json()["outputs"]["result"]
