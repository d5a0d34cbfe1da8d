"""onnxruntime on the CPU, which every other back end is checked against."""
