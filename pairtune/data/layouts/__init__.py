"""Layouts: the conventions by which a table holds pairs, one file for each.

A layout's `recognise(columns)` returns a `Layout` if the table follows it, and otherwise None.
`pairtune.data.infer` lists them.
"""
