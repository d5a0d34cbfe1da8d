"""Reads the image that each input line names with RapidOCR, and prints its lines as JSON."""

import json
import sys
from pathlib import Path

sys.modules["openvino_telemetry"] = None  # Else importing OpenVINO sends an analytics event.

from rapidocr import EngineType, RapidOCR  # noqa: E402

settings = {f"{part}.engine_type": EngineType.OPENVINO for part in ("Det", "Cls", "Rec")}
settings["EngineConfig.openvino.inference_num_threads"] = int(sys.argv[1])
# Pinned, all its processes would share the first core.
settings["EngineConfig.openvino.enable_cpu_pinning"] = False
if sys.argv[2:] == ["fp32"]:  # Where the processor has bfloat16, OpenVINO rounds to it by default.
    import openvino

    compile_model, exact = openvino.Core.compile_model, {"INFERENCE_PRECISION_HINT": "f32"}
    openvino.Core.compile_model = lambda *given, **named: compile_model(
        *given, **named, config=exact
    )
engine = RapidOCR(params={**settings, "Global.log_level": "error"})
for line in sys.stdin:
    found = engine(Path(line.strip()).read_bytes())
    print("lines:", json.dumps(getattr(found, "txts", None) or ()), flush=True)
