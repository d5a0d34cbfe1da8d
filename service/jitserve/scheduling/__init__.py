"""Takes calls to engines: queues, batches, pools and the threads that they share.

All state here belongs to one worker's event loop. Threads only run a batch and hand it back. What
the workers must agree on, such as how many cores are busy, lies in shared memory.
"""
