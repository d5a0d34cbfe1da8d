"""Embedding and reranking, for a Hugging Face folder. docs/text.md says which settings count."""
