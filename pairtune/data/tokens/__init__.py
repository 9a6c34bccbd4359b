"""From pairs to token ids."""
