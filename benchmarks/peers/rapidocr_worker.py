"""Reads the image that each input line names with rapidocr-paddle, and prints its lines as JSON."""

import json
import sys
from pathlib import Path

from rapidocr_paddle import RapidOCR

engine = RapidOCR(cpu_math_library_num_threads=int(sys.argv[1]))
for line in sys.stdin:
    found, _ = engine(Path(line.strip()).read_bytes())
    print("lines:", json.dumps([text for _, text, _ in found or ()]), flush=True)
