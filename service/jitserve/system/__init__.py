"""Small services of the operating system: threads, exit codes, descriptors and shared memory."""
