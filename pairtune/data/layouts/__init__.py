"""Layouts: the conventions by which a table holds pairs, one file for each."""
