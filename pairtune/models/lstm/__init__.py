"""The LSTM of `--model lstm`: its architecture, and how it learns from the user's own texts."""
