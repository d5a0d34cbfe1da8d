"""Object and layout detection, as PaddleDetection and PaddleX do it."""
