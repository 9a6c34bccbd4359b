"""Writing a checkpoint for other runtimes, and checking what was written against it."""
