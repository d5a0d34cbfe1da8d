"""Protobuf programs, as Paddle 1 and 2 save them."""
