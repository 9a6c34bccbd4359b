"""The loop, the engine, the optimizer, and the state that lets a run resume."""
