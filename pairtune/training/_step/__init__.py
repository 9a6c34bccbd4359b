"""One step: the engine, its optimizer and graphs, and the other processes."""
