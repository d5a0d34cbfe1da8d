"""JSON programs, as Paddle 3 saves them."""
