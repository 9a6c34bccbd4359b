"""File -> table -> pairs -> tokens -> batches. Reading a file never imports torch."""
