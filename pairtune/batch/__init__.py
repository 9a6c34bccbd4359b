"""Scoring many rows: from many files, on several workers, and resumably."""
