"""A model server for saved Paddle jit layers and ONNX models."""
