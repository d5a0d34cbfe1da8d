"""What `jitserve optimize --precision int8` reports for published models, through their tasks.

    python -m benchmarks.int8_tasks [-k REGEX] [--fonts DIR]

The samples are rendered pages, crops of scikit-image's photographs, and sentences of Python's help.
"""

import argparse
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

from PIL import Image

from benchmarks import ocr_samples
from tests.published import MINILM, from_hub, published
from tests.service.tasks import references

PHOTOS = ("astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png", "rocket.jpg")


def crops(folder):
    """Each fourth is of the cameraman or the coins, which calibration so never sees."""
    draw = random.Random(0)
    for number in range(32):
        name = draw.choice(("camera.png", "coins.png") if number % 4 == 3 else PHOTOS)
        image = Image.open(published("photos") / name).convert("RGB")
        left, top, right, bottom = (draw.randrange(side // 5) for side in image.size * 2)
        box = left, top, image.width - right, image.height - bottom
        image.crop(box).save(folder / f"{number:02}.jpg")


def sentences(folder):
    found = re.split(r"(?<=\.) ", " ".join(" ".join(topics.values()).split()))
    chosen = random.Random(0).sample([each for each in found if 30 < len(each) < 300], 200)
    (folder / "texts.txt").write_text("\n".join(chosen), "utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-k", default="", help="only the models whose names match")
    parser.add_argument("--fonts", type=Path, default=Path("/usr/share/fonts"))
    options = parser.parse_args()

    def pages(folder):
        ocr_samples.render(folder, options.fonts, 12, seed=0)

    models = {
        "all-MiniLM-L6-v2": (lambda _: from_hub(MINILM), sentences),
        "PP-OCRv6": (lambda _: published("ppocrv6"), pages),
        "PP-LCNetV2": (references.classifier, crops),
        "PicoDet": (lambda _: published("picodet"), crops),
    }
    for name, (model, make_samples) in models.items():
        if re.search(options.k, name):
            with tempfile.TemporaryDirectory() as scratch:
                source, out, samples = (Path(scratch, each) for each in (name, "int8", "samples"))
                samples.mkdir()
                make_samples(samples)
                command = [sys.executable, "-m", "jitserve", "optimize", model(source), out]
                print(name, flush=True)
                subprocess.run([*command, "--precision", "int8", "--samples", samples], check=False)


if __name__ == "__main__":
    main()
