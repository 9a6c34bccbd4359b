"""File formats: from bytes, or a frame, to a table of cells with its header found."""
