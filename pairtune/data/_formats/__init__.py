"""From a file or a data frame to a Table. The content decides the format, never the file's name."""
