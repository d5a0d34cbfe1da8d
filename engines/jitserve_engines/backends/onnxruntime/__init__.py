"""onnxruntime on the CPU, which every other back end is checked against."""

from jitserve_engines.backends.onnxruntime import installation

installation.require_onnxruntime()
