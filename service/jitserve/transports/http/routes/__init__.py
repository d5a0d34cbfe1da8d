"""Everything but inference, served by FastAPI."""
