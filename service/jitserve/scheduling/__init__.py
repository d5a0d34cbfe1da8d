"""Takes calls to engines: queues, batches, pools and the threads that they share.

All state here belongs to the event loop. Worker threads only run a batch and hand it back.
"""
