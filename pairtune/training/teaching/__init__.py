"""Training on an LLM's labels, alone or beside trusted rows that judge and correct them."""
