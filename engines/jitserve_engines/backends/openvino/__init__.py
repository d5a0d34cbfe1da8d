"""The OpenVINO back end, an optional extra."""
