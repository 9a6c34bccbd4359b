"""Never losing a run: its folder, its saved state, and what may change on resuming."""
