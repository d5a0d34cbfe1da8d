"""What the server shows of itself: metrics, traces and the access log."""
