"""Pairs to token ids: the tokenizer, the lengths and the cache."""
