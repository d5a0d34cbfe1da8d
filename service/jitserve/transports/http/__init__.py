"""HTTP/1.1. `server.py` gives inference requests to an `Exchange`, and all others to FastAPI."""
