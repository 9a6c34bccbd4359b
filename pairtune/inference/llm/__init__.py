"""An LLM as a `Scorer`: its description, the ways to reach it, and what it has answered."""
