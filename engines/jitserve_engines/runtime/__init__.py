"""Engines, their back ends and the devices that they run on."""

from jitserve_engines.runtime import installation

installation.require_onnxruntime()
