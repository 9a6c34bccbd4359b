"""From a Table to its header, its rows, and the role of each column."""
