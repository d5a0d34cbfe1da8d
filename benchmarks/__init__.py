"""Measurements of speed and memory, as ratios within one run. See docs/performance.md."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
