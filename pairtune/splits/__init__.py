"""From the user's data to train, dev and test: loading, holding out, and adding negatives."""
