"""What is wrong with a data set, for `check` and for the start of every run."""
