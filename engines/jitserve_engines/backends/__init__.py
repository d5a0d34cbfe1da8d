"""What computes. `backend.py` says what a back end is, and `registry.py` lists them."""
