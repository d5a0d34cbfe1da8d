"""gRPC as it goes over the wire, for the server and the load generator alike. Needs `hpack`.

From the bottom: `frames` and `headers` are HTTP/2's syntax, and `http2` one end of a connection.
`calls` is what gRPC adds to a stream, and `messages` what the calls carry.
"""
