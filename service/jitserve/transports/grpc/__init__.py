"""The Open Inference Protocol over gRPC, with gRPC's own health and reflection services.

A `Connection` makes an `Rpc` of each stream. `server` says which kind: an `Exchange` for inference,
or one of those in `methods`, `health` and `reflection`.

It does not use grpcio, which cannot serve a connection that was accepted for it, shows a message
only once all of it has arrived, and costs more for a call than a small model's run.
"""
