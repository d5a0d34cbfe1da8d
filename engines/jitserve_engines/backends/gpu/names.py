"""What the GPU back ends are called. It imports nothing, so a server's supervisor can ask it."""

CUDA, TENSORRT = "cuda", "tensorrt"
CUDA_ALIASES = ("gpu",)  # As Paddle says.


def is_gpu(device: str) -> bool:
    """For a device's name as a user gives it."""
    return device.strip().lower().partition(":")[0] in (CUDA, *CUDA_ALIASES, TENSORRT)
