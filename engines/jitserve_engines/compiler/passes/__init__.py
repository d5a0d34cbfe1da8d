"""Rewrites and analyses of ONNX graphs, one to a file."""
