"""Loads saved layers into engines. Synchronous, and knows nothing of HTTP.

The public names are those that `jitserve` exports.
"""

import os

# onnxruntime reads this when it is imported, and otherwise sends telemetry.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
