"""A load generator for any server of the Open Inference Protocol.

From the top: `session` runs steps; `loops` sends their requests over `connection`s; `results`
holds what was measured, `verdict` judges it, and `report` and `plots` show it. HTTP and gRPC each
have a `target` and a `socket`.
"""
