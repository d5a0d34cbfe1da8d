"""The back end for NVIDIA's GPUs: onnxruntime's CUDA and TensorRT providers."""
