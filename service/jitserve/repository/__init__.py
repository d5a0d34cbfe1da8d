"""Which models are served: scan the folders, plan a step, then load, warm, swap and drain."""
