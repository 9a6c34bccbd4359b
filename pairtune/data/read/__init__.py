"""From a file or a table to pairs."""
