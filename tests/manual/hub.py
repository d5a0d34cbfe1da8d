"""A hub on loopback, which offers PP-OCRv4's published folders under the manual's names."""

import contextlib
import json

from tests.published import published
from tests.service.sources.servers import Site, files_of, running


@contextlib.contextmanager
def ocr_hub():
    """Yields the variables that send a server there."""
    alphabet = published("ppocr_alphabet").read_text().split("\n")
    settings = {"PostProcess": {"name": "CTCLabelDecode", "character_dict": alphabet}}
    yml = {"inference.yml": json.dumps(settings, ensure_ascii=False).encode()}
    hub = Site()
    hub.add_repository("PaddlePaddle/PP-OCRv5_mobile_det", files_of(published("ppocrv4_det")))
    hub.add_repository("PaddlePaddle/PP-OCRv5_mobile_rec", files_of(published("ppocrv4_rec")) | yml)
    with running(hub) as url:
        yield {"HF_ENDPOINT": url}
