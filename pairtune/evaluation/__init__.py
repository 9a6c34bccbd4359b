"""Judging outputs: scores and their intervals, baselines, comparisons, and error analysis."""
