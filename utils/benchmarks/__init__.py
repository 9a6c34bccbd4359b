"""The benchmarks behind the manual. `peers` and `few_labels` only serve the others."""
