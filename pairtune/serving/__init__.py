"""Deploying a model: behind HTTP, or as an exported folder."""
