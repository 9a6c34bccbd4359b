"""Putting a model to work: `predict`, `load` and `export`."""
