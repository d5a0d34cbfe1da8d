"""Makes a version's servables in a worker, or their stand-ins while it is dormant."""
