"""Tasks, metrics, comparison, predictions and the report."""
