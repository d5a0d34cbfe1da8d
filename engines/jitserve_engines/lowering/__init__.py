"""Programs to ONNX graphs."""
