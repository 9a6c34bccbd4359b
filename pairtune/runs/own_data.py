"""TEMPORARY: moved to stored_data."""

from pairtune.runs.stored_data import own_splits

__all__ = ["own_splits"]
