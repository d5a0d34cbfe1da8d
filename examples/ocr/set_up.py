"""Puts PP-OCR's three models and this example's code into a folder that jitserve can serve."""

import argparse
import shutil
from pathlib import Path

PARTS = {"ocr_detector": "det", "ocr_orientation": "cls", "ocr_recognizer": "rec"}


def set_up(source: Path, models: Path) -> None:
    layers = sorted({file.parent for file in source.rglob("*.pdiparams")})
    folders = {
        name: _only(f"model folder named *{word}*", [f for f in layers if word in f.name], source)
        for name, word in PARTS.items()
    }
    alphabet = _only("alphabet named *keys*.txt", list(source.rglob("*keys*.txt")), source)
    for name, folder in folders.items():
        shutil.copytree(folder, models / name, dirs_exist_ok=True)
    shutil.copytree(Path(__file__).parent / "ocr", models / "ocr", dirs_exist_ok=True)
    shutil.copy(alphabet, models / "ocr" / "alphabet.txt")


def _only(what: str, found: list[Path], source: Path) -> Path:
    if len(found) != 1:
        raise SystemExit(f"{source} must hold one {what}, but has {len(found)}.")
    return found[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="holds the models and the alphabet, at any depth")
    parser.add_argument("models", type=Path, help="the folder to fill")
    arguments = parser.parse_args()
    set_up(arguments.source, arguments.models)
    print(f"Now run: jitserve serve {arguments.models} --allow-python")
