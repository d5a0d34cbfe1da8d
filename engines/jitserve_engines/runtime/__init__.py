"""What engines and their callers share: `Engine`, `Run`, `Device`, cores and memory."""
