"""The path of a call: a `Request` goes through the `Dispatcher` to a `Servable` of the `Catalog`.

It knows no transport and no kind of servable. All of it belongs to a worker's event loop.
"""
