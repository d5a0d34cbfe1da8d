"""Embedding and reranking, for a Hugging Face folder. See docs/reference/text.md."""
